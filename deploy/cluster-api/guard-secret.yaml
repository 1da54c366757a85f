# guard's keys, for guard-patch.yaml of either API version. See docs/cluster-api.md.
apiVersion: v1
kind: Secret
metadata:
  name: ${CLUSTER_NAME}-osc-ccm-guard
  labels:
    # Nothing owns this Secret. Without the label `clusterctl move` leaves it behind, and no control plane can be replaced.
    clusterctl.cluster.x-k8s.io/move: ""
stringData:
  access_key: "${OSC_CCM_GUARD_ACCESS_KEY}"
  secret_key: "${OSC_CCM_GUARD_SECRET_KEY}"
