package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/lab/management"
	"github.com/osc-ccm/osc-ccm/tests/lab/provider"
)

const (
	// Cluster API 1.10 supports no later release than 1.33.
	firstRelease  = "v1.32.3"
	secondRelease = "v1.33.4"

	// These names come from the template.
	controlPlaneObject = "kubeadmcontrolplane/" + clusterName + "-control-plane"
	workersObject      = "machinedeployment/" + clusterName + "-workers"

	// unhealthySeconds replaces the five minutes that the MachineHealthCheck waits by default.
	unhealthySeconds = 30
	providerPeriod   = 500 * time.Millisecond
)

// clusterAPITools are what the machine's side has prepared for a run under Cluster API.
type clusterAPITools struct {
	// Programs has the controllers, clusterctl and etcd.
	Programs string
	// Releases has the folder of Kubernetes's programs by version. An OMI of the lab is named after its version.
	Releases map[string]string
}

func fetchClusterAPI(ctx context.Context) (*clusterAPITools, error) {
	fetch := func(tool, release string) (string, error) {
		cmd := exec.CommandContext(ctx, "hack/tools.sh", tool)
		cmd.Env = append(os.Environ(), "KUBE_VERSION="+strings.TrimPrefix(release, "v"))
		cmd.Stderr = os.Stderr
		folder, err := cmd.Output()
		if err != nil {
			return "", fmt.Errorf("%s: %w", cmd, err)
		}
		return strings.TrimSpace(string(folder)), nil
	}
	first, firstErr := fetch("kube", firstRelease)
	second, secondErr := fetch("kube", secondRelease)
	programs, programsErr := fetch("cluster-api", firstRelease)
	if err := errors.Join(firstErr, secondErr, programsErr); err != nil {
		return nil, err
	}
	// The rest of the lab's programs are those of the release that the cluster starts with.
	err := os.Setenv("KUBE_VERSION", strings.TrimPrefix(firstRelease, "v"))
	releases := map[string]string{firstRelease: first, secondRelease: second}
	return &clusterAPITools{Programs: programs, Releases: releases}, err
}

// bringUpWithClusterAPI follows docs/cluster-api.md. The lab makes no node and installs no osc-ccm itself.
func (l *lab) bringUpWithClusterAPI(ctx context.Context) error {
	if err := l.startManagement(ctx); err != nil {
		return err
	}
	l.say("Applying the template")
	if err := l.applyTemplate(ctx); err != nil {
		return err
	}
	if err := l.applyNetwork(ctx); err != nil {
		return err
	}
	err := await(ctx, "the cluster's kubeconfig", func(ctx context.Context) error {
		kubeconfig, err := l.clusterctl(ctx, "get", "kubeconfig", clusterName, "--namespace=default")
		if err != nil {
			return err
		}
		return l.connect([]byte(kubeconfig))
	})
	if err != nil {
		return err
	}
	if err := l.deployApplication(ctx); err != nil {
		return err
	}
	for controlPlanes := 1; controlPlanes <= nodesPerRole; controlPlanes++ {
		if err := l.awaitJoined(ctx, controlPlanes); err != nil {
			return err
		}
	}
	if err := l.awaitMachines(ctx, 2*nodesPerRole); err != nil {
		return err
	}
	return l.awaitSettled(ctx)
}

// startManagement runs Cluster API's controllers, and the stand-in for CAPOSC.
func (l *lab) startManagement(ctx context.Context) (err error) {
	l.say("Starting the management cluster")
	// The controllers find the cluster by the name of its LBU. Only the lab sees this mount.
	hosts := fmt.Sprintf("127.0.0.1 localhost\n%s %s\n", l.kubeAPI.Address(), l.kubeAPI.DNSName)
	err = errors.Join(
		os.WriteFile(l.path("hosts"), []byte(hosts), 0o644),
		syscall.Mount(l.path("hosts"), "/etc/hosts", "", syscall.MS_BIND, ""))
	if err != nil {
		return err
	}
	l.management, err = management.Start(management.Options{
		Kube:         l.Tools.Kube,
		ClusterAPI:   l.ClusterAPI.Programs,
		ProviderCRDs: l.path("files", "cluster-api", "crds.yaml"),
		Kubeconfig:   l.managementKubeconfig(),
		Logs:         filepath.Join(l.Dir, "management"),
		Fail:         l.fail,
	})
	if err != nil {
		return err
	}
	standIn := provider.New(l.management.Client, labHosts{l}, provider.NewKubeAPI(l.cloud, l.kubeAPI, l.providerKey))
	go func() {
		for sleep(ctx, providerPeriod) == nil {
			if err := standIn.Sync(ctx); err != nil {
				l.timeline.Printf("provider: %v", err)
			}
		}
	}()
	return nil
}

func (l *lab) managementKubeconfig() string { return l.path("management.kubeconfig") }

func (l *lab) template(file string) string {
	return filepath.Join(l.Release.Deploy, "cluster-api", file)
}

// manage runs kubectl against the management cluster.
func (l *lab) manage(ctx context.Context, input string, args ...string) (string, error) {
	return l.kubectl(ctx, input, append(args, "--kubeconfig="+l.managementKubeconfig())...)
}

// clusterctl runs with the variables that docs/cluster-api.md has the user export. The templates of a
// release name its image.
func (l *lab) clusterctl(ctx context.Context, args ...string) (string, error) {
	command := []string{
		"KUBECONFIG=" + l.managementKubeconfig(),
		"CLUSTERCTL_DISABLE_VERSIONCHECK=true",
		"CLUSTER_NAME=" + clusterName,
		"OSC_SUBREGION_NAME=" + l.infra.Zones[0].Subregion,
		"OSC_KEYPAIR_NAME=admin",
		"OSC_IMAGE_NAME=" + firstRelease,
		"OSC_CCM_ACCESS_KEY=" + l.controllerKey.AccessKey,
		"OSC_CCM_SECRET_KEY=" + l.controllerKey.SecretKey,
		"OSC_CCM_GUARD_ACCESS_KEY=" + l.guardKey.AccessKey,
		"OSC_CCM_GUARD_SECRET_KEY=" + l.guardKey.SecretKey,
		"WORKER_UNHEALTHY_SECONDS=" + strconv.Itoa(unhealthySeconds),
		filepath.Join(l.ClusterAPI.Programs, "clusterctl"),
	}
	return l.run(ctx, "", "env", append(command, args...)...)
}

func (l *lab) applyTemplate(ctx context.Context) error {
	count := strconv.Itoa(nodesPerRole)
	generated, err := l.clusterctl(ctx, "generate", "cluster", clusterName, "--target-namespace=default",
		"--from", l.template("cluster-template.yaml"), "--kubernetes-version", firstRelease,
		"--control-plane-machine-count", count, "--worker-machine-count", count)
	if err != nil {
		return err
	}
	generated = addVariables(generated, l.endpointVariables())
	kustomization, err := l.render("cluster-api/kustomization.yaml.tmpl", l.clusterValues())
	err = errors.Join(err,
		os.Mkdir(l.path("cluster"), 0o700),
		os.WriteFile(l.path("cluster", "cluster.yaml"), []byte(generated), 0o600),
		os.WriteFile(l.path("cluster", "kustomization.yaml"), []byte(kustomization), 0o600))
	if err != nil {
		return err
	}
	_, err = l.manage(ctx, "", "apply", "--kustomize", l.path("cluster"))
	return err
}

// containerArgs matches the arguments of a container, one to a line, and the key of its variables if it has any.
var containerArgs = regexp.MustCompile(`(?m)^(( +)args:\n(?: +- .*\n)+)(?: +env:\n)?`)

// addVariables gives variables to osc-ccm or guard. A template has their manifests as text, where kustomize cannot
// reach them.
func addVariables(manifest string, variables []corev1.EnvVar) string {
	replacement := "${1}${2}env:\n"
	for _, variable := range variables {
		replacement += fmt.Sprintf("${2}  - {name: %s, value: %q}\n", variable.Name, variable.Value)
	}
	return containerArgs.ReplaceAllString(manifest, replacement)
}

// applyNetwork hands kube-proxy and a CNI to a ClusterResourceSet.
func (l *lab) applyNetwork(ctx context.Context) error {
	kubeProxy, err := l.render("kube-proxy.yaml.tmpl", l.clusterValues())
	if err != nil {
		return err
	}
	files := l.path("files", "cluster-api")
	if _, err := l.manage(ctx, kubeProxy, "create", "configmap", "kube-proxy", "--from-file=/dev/stdin"); err != nil {
		return err
	}
	if _, err := l.manage(ctx, "", "create", "configmap", "overlay", "--from-file="+files+"/overlay.yaml"); err != nil {
		return err
	}
	_, err = l.manage(ctx, "", "apply", "--filename="+files+"/network.yaml")
	return err
}
