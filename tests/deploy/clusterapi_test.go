package deploy

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/utils/ptr"
)

var (
	variables = map[string]string{
		"CLUSTER_NAME":                "shop",
		"KUBERNETES_VERSION":          "v1.34.3",
		"CONTROL_PLANE_MACHINE_COUNT": "3",
		"WORKER_MACHINE_COUNT":        "3",
		"OSC_REGION":                  "eu-west-2",
		"OSC_SUBREGION_NAME":          "eu-west-2a",
		"OSC_IMAGE_NAME":              "kubernetes",
		"OSC_KEYPAIR_NAME":            "admin",
		"OSC_CCM_IMAGE":               "example.com/osc-ccm:v1",
		"OSC_CCM_ACCESS_KEY":          "0123",
		"OSC_CCM_SECRET_KEY":          "4567",
		"OSC_CCM_GUARD_ACCESS_KEY":    "89",
		"OSC_CCM_GUARD_SECRET_KEY":    "01",
	}
	clusterTemplates = []string{
		"cluster-template.yaml", "cluster-template-multi-zone.yaml",
		"v1beta2/cluster-template.yaml", "v1beta2/cluster-template-multi-zone.yaml",
	}
	reference = regexp.MustCompile(`kind: (\w+)\n +name: "?([\w-]+)`)
)

// generate fills in a template as clusterctl does, and fails on a variable that the manual lacks.
func generate(t *testing.T, file string) objects {
	t.Helper()
	return parseObjects(t, os.Expand(read(t, "deploy/cluster-api/"+file), func(expression string) string {
		name, fallback, optional := strings.Cut(expression, ":=")
		assert.Contains(t, read(t, "docs/cluster-api.md"), "`"+name+"`")
		if optional {
			return fallback
		}
		require.Contains(t, variables, name)
		return variables[name]
	}))
}

// shipped returns what a template's ClusterResourceSet applies to the new cluster, apart from the Secrets.
func shipped(t *testing.T, template objects) objects {
	t.Helper()
	return parseObjects(t, decode[corev1.ConfigMap](t, template["ConfigMap/shop-osc-ccm"]).Data["osc-ccm.yaml"])
}

// routedRange returns the range that the controller in a cluster routes, or "". It fills in the variables of the
// arguments as a kubelet does: a later source wins, and a variable with no source stays as it is.
func routedRange(t *testing.T, cluster objects) string {
	t.Helper()
	container := cluster.controller(t).Spec.Containers[0]
	env := map[string]string{}
	for _, source := range container.EnvFrom {
		document, exists := cluster["ConfigMap/"+source.ConfigMapRef.Name]
		if exists || !ptr.Deref(source.ConfigMapRef.Optional, false) {
			maps.Copy(env, decode[corev1.ConfigMap](t, document).Data)
		}
	}
	if slices.Contains(container.Args, "--configure-cloud-routes=false") {
		return ""
	}
	var routed string
	for _, arg := range container.Args {
		if value, found := strings.CutPrefix(arg, "--cluster-cidr="); found {
			routed = value
		}
	}
	for name, value := range env {
		routed = strings.ReplaceAll(routed, "$("+name+")", value)
	}
	return routed
}

func TestApplyingTheResourceSetLeavesPodRoutesAsTheyWere(t *testing.T) {
	t.Parallel()
	for _, dir := range []string{"", "v1beta2/"} {
		for file, want := range map[string]string{
			"cluster-template.yaml":            "",
			"cluster-resource-set.yaml":        "",
			"cluster-template-multi-zone.yaml": "10.42.0.0/16",
		} {
			cluster := shipped(t, generate(t, dir+file))
			assert.Equal(t, want, routedRange(t, cluster), "in a cluster from %s", dir+file)

			// A ClusterResourceSet replaces the objects that it holds, and deletes none.
			maps.Copy(cluster, shipped(t, generate(t, dir+"cluster-resource-set.yaml")))
			assert.Equal(t, want, routedRange(t, cluster), "after an upgrade of a cluster from %s", dir+file)
		}
	}
}

func TestEveryClusterAPITemplateShipsTheControllerWithItsKeys(t *testing.T) {
	t.Parallel()
	resourceSets := []string{"cluster-resource-set.yaml", "v1beta2/cluster-resource-set.yaml"}
	for _, file := range slices.Concat(clusterTemplates, resourceSets) {
		all := generate(t, file)
		pod := shipped(t, all).controller(t).Spec
		assert.Equal(t, variables["OSC_CCM_IMAGE"], pod.Containers[0].Image)
		assert.Subset(t, pod.Containers[0].Args,
			[]string{"--control-plane-lb=auto", "--control-plane-repair-routes=false"})
		assert.Contains(t, pod.Containers[0].Args, "--control-plane-health-check=readyz")

		keys := decode[corev1.Secret](t, decode[corev1.Secret](t, all["Secret/shop-osc-ccm"]).StringData["secret.yaml"])
		assert.Equal(t, keys.Name, mountedAt(t, pod, "/etc/osc-ccm/credentials").Secret.SecretName)
		assert.Equal(t, map[string]string{"access_key": "0123", "secret_key": "4567"}, keys.StringData)

		login := decode[corev1.Secret](
			t,
			decode[corev1.Secret](t, all["Secret/shop-osc-ccm-registry"]).StringData["secret.yaml"],
		)
		assert.Equal(t, []corev1.LocalObjectReference{{Name: login.Name}}, pod.ImagePullSecrets)
		assert.JSONEq(t, `{"auths": {}}`, string(login.Data[corev1.DockerConfigJsonKey]))
		assert.Contains(t, all["ClusterResourceSet/shop-osc-ccm"], "name: shop-osc-ccm-registry")
	}
}

func TestAClusterTemplateHoldsEveryObjectThatItRefersTo(t *testing.T) {
	t.Parallel()
	for _, file := range clusterTemplates {
		all := generate(t, file)
		for _, holder := range []string{"Cluster/shop", "KubeadmControlPlane/shop-control-plane", "MachineDeployment/shop-workers", "ClusterResourceSet/shop-osc-ccm"} {
			references := reference.FindAllStringSubmatch(all[holder], -1)
			require.NotEmpty(t, references, holder)
			for _, to := range references {
				assert.Contains(t, all, to[1]+"/"+to[2])
			}
		}
	}
}

func TestAClusterTemplateMakesUpForCAPOSCsDefaults(t *testing.T) {
	t.Parallel()
	type rule struct{ FromPortRange, ToPortRange int32 }
	type group struct {
		Roles []string
		Rules []rule
	}
	metrics := render(t).controller(t).Spec.Containers[0].Ports[0].ContainerPort
	for _, file := range clusterTemplates {
		all := generate(t, file)
		var cluster struct {
			Spec struct {
				Network struct {
					Subregions              []string
					AdditionalSecurityRules []group
				}
			}
		}
		require.NoError(t, yaml.Unmarshal([]byte(all["OscCluster/shop"]), &cluster))
		network := cluster.Spec.Network
		// CAPOSC finds a group by its list of roles, in this order.
		assert.Equal(t, []group{
			{Roles: []string{"controlplane", "worker"}, Rules: []rule{{5473, 5473}}},
			{Roles: []string{"controlplane"}, Rules: []rule{{metrics, metrics}}},
		}, network.AdditionalSecurityRules, file)

		assert.Regexp(
			t,
			"timeoutForControlPlane: 20m0s|controlPlaneComponentHealthCheckSeconds: 1200",
			all["KubeadmControlPlane/shop-control-plane"],
		)

		var workers map[string]any
		require.NoError(t, yaml.Unmarshal([]byte(all["OscMachineTemplate/shop-workers"]), &workers))
		spread, _, err := unstructured.NestedStringSlice(
			workers,
			"spec",
			"template",
			"spec",
			"node",
			"vm",
			"subregionNames",
		)
		require.NoError(t, err)
		if strings.Contains(file, "multi-zone") {
			assert.Len(t, spread, 3, file)
			assert.Equal(t, network.Subregions, spread, file)
		}
	}
}

func TestAClusterTemplateReplacesADeadWorkerButNotMostOfThem(t *testing.T) {
	t.Parallel()
	for _, file := range clusterTemplates {
		all := generate(t, file)
		check := all["MachineHealthCheck/shop-workers"]
		require.Contains(t, all, "MachineDeployment/shop-workers")
		assert.Contains(t, check, "cluster.x-k8s.io/deployment-name: shop-workers\n", file)
		wait, limit := "timeout: 300s", "maxUnhealthy: 50%"
		if strings.HasPrefix(file, "v1beta2") {
			wait, limit = "timeoutSeconds: 300", "unhealthyLessThanOrEqualTo: 50%"
		}
		assert.Contains(t, check, limit, file)
		for _, status := range []string{"Unknown", `"False"`} {
			assert.Regexp(t, `type: Ready\s+status: `+status+`\s+`+wait, check, file)
		}
	}
}

func TestAControlPlaneIsKeptOutOfTheLBUsOfServicesFromItsRegistration(t *testing.T) {
	t.Parallel()
	const label = corev1.LabelNodeExcludeBalancers + "="
	for _, file := range clusterTemplates {
		all := generate(t, file)
		initAndJoin := all["KubeadmControlPlane/shop-control-plane"]
		assert.Equal(t, 2, strings.Count(initAndJoin, label), file)
		assert.NotContains(t, all["KubeadmConfigTemplate/shop-workers"], label, file)
	}
}

func TestGuardsSecretMovesWithItsCluster(t *testing.T) {
	t.Parallel()
	secret := decode[corev1.Secret](t, generate(t, "guard-secret.yaml")["Secret/shop-osc-ccm-guard"])
	assert.Contains(t, secret.Labels, "clusterctl.cluster.x-k8s.io/move")
	assert.Equal(t, map[string]string{"access_key": "89", "secret_key": "01"}, secret.StringData)
	for _, file := range []string{"guard-patch.yaml", "v1beta2/guard-patch.yaml"} {
		assert.Contains(t, generate(t, file)["KubeadmControlPlane/shop-control-plane"], "name: "+secret.Name+"\n")
	}
}

func TestTheGuardPatchWritesTheStaticPodWithTheUsersImage(t *testing.T) {
	t.Parallel()
	var patch struct {
		Spec struct {
			KubeadmConfigSpec struct {
				Files []struct{ Path, Content string }
			}
		}
	}
	require.NoError(
		t,
		yaml.Unmarshal([]byte(generate(t, "guard-patch.yaml")["KubeadmControlPlane/shop-control-plane"]), &patch),
	)
	files := map[string]string{}
	for _, file := range patch.Spec.KubeadmConfigSpec.Files {
		files[file.Path] = file.Content
	}
	pod := decode[corev1.Pod](t, files["/etc/kubernetes/manifests/osc-ccm-guard.yaml"]).Spec
	assert.Equal(t, variables["OSC_CCM_IMAGE"], pod.Containers[0].Image)
	assert.Equal(t, new(int32(2000001000)), pod.Priority, "the value of system-node-critical")
	for _, key := range []string{"/access_key", "/secret_key"} {
		assert.Contains(t, files, mountedAt(t, pod, "/etc/osc-ccm/guard").HostPath.Path+key)
	}
}
