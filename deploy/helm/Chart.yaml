apiVersion: v2
name: osc-ccm
description: A Kubernetes cloud-controller-manager for the Outscale cloud
type: application
# `make dist` sets both versions.
version: 0.0.0-dev
appVersion: v0.0.0-dev
# There is no kubeVersion. Without a cluster, Helm 3.14 assumes Kubernetes 1.29, so `helm template` would fail.
keywords: [outscale, cloud-controller-manager, load-balancer]
