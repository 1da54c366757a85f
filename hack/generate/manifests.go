package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// podRange is outside 10.0.0.0/16, the range of Cluster API's Net, as native routes require.
const podRange = "10.42.0.0/16"

// clusterAPIValues name a Secret of our own, so that keys of another layout are never merged into it.
const clusterAPIValues = "--set=controlPlane.healthCheck=readyz,clusterCIDR=" + podRange + "," +
	"oscSecretName=osc-ccm-credentials,imagePullSecrets[0].name=osc-ccm-registry"

const (
	controllerArgs = `
          args:
            - --cloud-provider=osc`
	// routedRangeSources keep the routed range apart from the controller's manifest, which an upgrade replaces.
	routedRangeSources = `
          # CLUSTER_CIDR is empty, and no pod is routed, unless the second ConfigMap exists.
          envFrom:
            - configMapRef: {name: osc-ccm-defaults}
            - configMapRef: {name: osc-ccm-pod-routes, optional: true}`
)

var (
	helmNoise = regexp.MustCompile(`(?m)^(# Source: .*)?\n`)
	// variables puts variables into the rendered chart. The chart's schema would refuse them as values.
	variables = strings.NewReplacer(
		"localhost/osc-ccm:v0.0.0-dev", "${OSC_CCM_IMAGE}",
		"--control-plane-repair-routes=false", "--control-plane-repair-routes=${OSC_CCM_REPAIR_ROUTES:=false}",
		"--cluster-cidr="+podRange, "--cluster-cidr=$(CLUSTER_CIDR)",
		controllerArgs, routedRangeSources+controllerArgs,
	)
)

// flavour is what a Cluster API template is made from.
type flavour struct {
	// API is the version of Cluster API's own types. CAPOSC's are v1beta1 under both.
	API       string
	MultiZone bool
	PodRange  string
	// Manifest is what the template ships: the rendered chart, or guard's pod.
	Manifest string
}

// V1beta1 tells whether the template is in the older types.
func (f flavour) V1beta1() bool { return f.API == "v1beta1" }

// Group is the line of a reference that names a provider's API group.
func (f flavour) Group(provider string) string {
	if f.V1beta1() {
		return "apiVersion: " + provider + ".cluster.x-k8s.io/v1beta1"
	}
	return "apiGroup: " + provider + ".cluster.x-k8s.io"
}

// Arg is one entry of kubeadm's extra arguments, which v1beta2 turned from a map into a list.
func (f flavour) Arg(name, value string) string {
	if f.V1beta1() {
		return fmt.Sprintf("%s: %q\n", name, value)
	}
	return fmt.Sprintf("- name: %s\n  value: %q\n", name, value)
}

// KubeletArgs spell the provider id as CAPOSC does, since Cluster API pairs a Machine with its Node by it.
func (f flavour) KubeletArgs() string {
	return f.Arg("cloud-provider", "external") +
		f.Arg("provider-id", "aws:///{{ ds.meta_data.placement.availability_zone }}/{{ ds.meta_data.instance_id }}")
}

// ControlPlaneKubeletArgs register the Node with a label that kubeadm adds only at the end of a join. Until then,
// osc-ccm would take the Node for a worker, and link it to the LBU of every Service.
func (f flavour) ControlPlaneKubeletArgs() string {
	return f.KubeletArgs() + f.Arg("node-labels", "node.kubernetes.io/exclude-from-external-load-balancers=")
}

func writeManifests() error {
	plain, plainErr := renderChart()
	controller, controllerErr := renderChart(clusterAPIValues)
	guard, guardErr := os.ReadFile("deploy/guard/static-pod.yaml")
	if err := errors.Join(plainErr, controllerErr, guardErr); err != nil {
		return err
	}
	errs := []error{write("deploy/osc-ccm.yaml", "manifest.yaml.tmpl", plain)}
	dirs := map[string]string{"v1beta1": "deploy/cluster-api/", "v1beta2": "deploy/cluster-api/v1beta2/"}
	for api, dir := range dirs {
		standard := flavour{API: api, PodRange: podRange, Manifest: variables.Replace(controller)}
		multiZone := flavour{API: api, MultiZone: true, PodRange: podRange, Manifest: standard.Manifest}
		guardPatch := flavour{API: api, Manifest: variables.Replace(string(guard))}
		errs = append(errs,
			write(dir+"cluster-template.yaml", "cluster.yaml.tmpl", standard),
			write(dir+"cluster-template-multi-zone.yaml", "cluster.yaml.tmpl", multiZone),
			write(dir+"cluster-resource-set.yaml", "resource-set.yaml.tmpl", standard),
			write(dir+"guard-patch.yaml", "guard-patch.yaml.tmpl", guardPatch),
		)
	}
	return errors.Join(errs...)
}

func renderChart(args ...string) (string, error) {
	bin, err := output("hack/tools.sh", "helm")
	if err != nil {
		return "", err
	}
	args = append([]string{"template", "osc-ccm", "deploy/helm"}, args...)
	manifest, err := output(filepath.Join(bin, "helm"), args...)
	return strings.TrimPrefix(helmNoise.ReplaceAllString(manifest, ""), "---\n"), err
}
