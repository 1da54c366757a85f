package deploy

import (
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/pkg/cloud"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
)

const originalValues = "--values=tests/deploy/testdata/original-values.yaml"

func helmTemplate(t *testing.T, args ...string) string {
	t.Helper()
	return mustRun(t, tool(t, "helm"), append([]string{"template", "deploy/helm"}, args...)...)
}

func render(t *testing.T, args ...string) objects {
	t.Helper()
	return parseObjects(t, helmTemplate(t, args...))
}

func TestTheChartPassesHelmsLinter(t *testing.T) {
	t.Parallel()
	mustRun(
		t,
		tool(t, "helm"),
		"lint",
		"--strict",
		"deploy/helm",
		"--set=labeler.enabled=true,serviceMonitor.enabled=true,prometheusRule.enabled=true",
	)
}

func TestTheChartRendersForTheKubernetesThatHelm3AssumesWithoutACluster(t *testing.T) {
	t.Parallel()
	assert.Contains(t, render(t, "--kube-version=1.29.0"), "DaemonSet/osc-cloud-controller-manager")
}

func TestTheValuesOfOutscalesChartKeepTheirEffect(t *testing.T) {
	t.Parallel()
	pod := render(t, originalValues).controller(t)
	container := pod.Spec.Containers[0]

	assert.Equal(t, "example.com/osc-ccm:v1.2.3", container.Image)
	assert.Equal(t, corev1.PullAlways, container.ImagePullPolicy)
	assert.Equal(t, "registry", pod.Spec.ImagePullSecrets[0].Name)
	assert.Equal(t, []corev1.EnvVar{
		{Name: "GOMEMLIMIT", Value: "200MiB"},
		{Name: "GOGC", Value: "50"},
		{Name: "HTTPS_PROXY", Value: "http://proxy.example.com:3128"},
		{Name: "NO_PROXY", Value: ".example.com,localhost"},
		{Name: "OSC_CLUSTER_ID", Value: "0123"},
		{Name: "OSC_ENDPOINT_API", Value: "https://api.example.com/api/v1"},
		{Name: "OSC_ENDPOINT_LBU", Value: "https://lbu.example.com"},
	}, slices.DeleteFunc(container.Env, func(v corev1.EnvVar) bool { return v.ValueFrom != nil }))
	assert.Equal(t, "keys", mountedAt(t, pod.Spec, "/etc/osc-ccm/credentials").Secret.SecretName)
	assert.Equal(
		t,
		&corev1.SecretVolumeSource{
			SecretName: "roots",
			Items:      []corev1.KeyToPath{{Key: "bundle.pem", Path: "ca-certificates.crt"}},
		},
		mountedAt(t, pod.Spec, "/etc/ssl/certs").Secret,
	)
	assert.Subset(t, pod.Labels, map[string]string{"team": "platform", "app": "osc-cloud-controller-manager"})
	assert.Equal(t, "1Gi", container.Resources.Limits.Memory().String())
	assert.Equal(t, map[string]string{"pool": "system"}, pod.Spec.NodeSelector)
	assert.Equal(
		t,
		"master",
		pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchExpressions[0].Key,
	)
	assert.Contains(t, pod.Spec.Tolerations, corev1.Toleration{Key: "dedicated", Operator: corev1.TolerationOpExists})
	assert.Contains(t, container.Args, "-v=5")

	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	new(cloud.Options).AddFlags(flags)
	require.NoError(
		t,
		flags.Parse(
			slices.DeleteFunc(container.Args, func(arg string) bool { return !strings.HasPrefix(arg, "--extra-") }),
		),
	)
	assert.Equal(t, "budget=1000000,team=web shop", flags.Lookup("extra-loadbalancer-tags").Value.String())
	assert.Equal(t, `kind={{ $t := index .Tags "a b" }}{{ $t }}`, flags.Lookup("extra-node-labels").Value.String())
}

func TestAProfileFileIsMountedWhereOutscalesChartHasItAndGivesTheEndpoints(t *testing.T) {
	t.Parallel()
	pod := render(t, originalValues, "--set=oscCredentialsFromFile=true").controller(t).Spec
	assert.Equal(t, "keys", mountedAt(t, pod, "/root/.osc").Secret.SecretName)
	assert.Contains(t, pod.Containers[0].Args, "--credentials-dir=/root/.osc")
	for _, variable := range pod.Containers[0].Env {
		assert.NotContains(t, variable.Name, "ENDPOINT")
	}
}

func TestOffTheControlPlaneThePodUsesTheKubernetesService(t *testing.T) {
	t.Parallel()
	all := render(t, "--set=apiServer.host=,affinity=null")
	pod := all.controller(t).Spec
	assert.Nil(t, pod.Affinity)
	assert.NotContains(t, strings.Join(pod.Containers[0].Args, " "), "kubeconfig")
	assert.NotContains(t, all, "ConfigMap/osc-ccm-kubeconfig")
	assert.Len(t, pod.Volumes, 1)
}

func TestTheLocalAPIServerIsUsedOnlyWhereEveryPodHasOne(t *testing.T) {
	t.Parallel()
	const (
		terms        = `--set-json=affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms=`
		controlPlane = `{"matchExpressions": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}]}`
		worker       = `{"matchExpressions": [{"key": "node-role.kubernetes.io/control-plane", "operator": "DoesNotExist"}]}`
		pool         = `{"matchExpressions": [{"key": "pool", "operator": "In", "values": ["system"]}]}`
	)
	for values, local := range map[string]bool{
		"--set=nodeSelector.pool=system":                                            true,
		terms + "[" + controlPlane + "]":                                            true,
		terms + "[" + worker + "]":                                                  false,
		terms + "[" + pool + "]":                                                    false,
		terms + "[" + pool + "," + controlPlane + "]":                               false,
		"--set=affinity=null":                                                       false,
		"--set=affinity.nodeAffinity=null":                                          false,
		"--set=affinity=null,apiServer.host=127.0.0.1":                              true,
		`--set=affinity=null,nodeSelector.node-role\.kubernetes\.io/control-plane=`: true,
	} {
		all := render(t, values)
		assert.Equal(t, local, strings.Contains(all["ConfigMap/osc-ccm-kubeconfig"], "https://127.0.0.1:6443"), values)
		assert.Equal(
			t,
			local,
			slices.Contains(all.controller(t).Spec.Containers[0].Args, "--kubeconfig=/etc/osc-ccm/kube/config"),
			values,
		)
	}
}

func TestACanarySharesNoObjectPodOrPortWithAFullRelease(t *testing.T) {
	t.Parallel()
	const extras = "--set=serviceMonitor.enabled=true,prometheusRule.enabled=true,grafanaDashboard.enabled=true,tlsSecretNamespaces={shop}"
	full, canary := render(t, extras), render(t, extras, "--set=canary=true")
	assert.Len(t, canary, len(render(t, extras, "--set=drainHold.enabled=false")))
	for name := range canary {
		assert.NotContains(t, full, name)
	}
	pod := decode[appsv1.DaemonSet](t, canary["DaemonSet/osc-ccm-canary"]).Spec.Template
	assert.NotEqual(t, full.controller(t).Labels["app"], pod.Labels["app"])
	assert.EqualValues(t, 10268, pod.Spec.Containers[0].Ports[0].HostPort)
	assert.Contains(t, pod.Spec.Containers[0].Args, "--secure-port=10268")

	service := decode[corev1.Service](t, canary["Service/osc-ccm-canary-metrics"])
	assert.Subset(t, pod.Labels, service.Spec.Selector)
	assert.NotEqual(t, decode[corev1.Service](t, full["Service/osc-ccm-metrics"]).Labels, service.Labels)
}

func TestADrainIsHeldOnlyWhereSomethingEndsTheHold(t *testing.T) {
	t.Parallel()
	all := render(t)
	assert.Contains(t, all.controller(t).Spec.Containers[0].Args, "--drain-hold")
	deployment := decode[appsv1.Deployment](t, all["Deployment/osc-ccm-drain-hold"]).Spec
	assert.Nil(t, deployment.Replicas, "an upgrade would scale it")
	const clusterAPIsPeriod = 20
	assert.LessOrEqual(t, *deployment.Template.Spec.TerminationGracePeriodSeconds, int64(120-clusterAPIsPeriod))

	for _, value := range []string{"drainHold.enabled=false", "unlinkCordoned=false", "canary=true"} {
		assert.NotContains(t, helmTemplate(t, "--set="+value), "drain-hold", value)
	}
}

func TestTheLabelerGetsItsOwnVariablesAndNotTheControllers(t *testing.T) {
	t.Parallel()
	all := render(
		t,
		"--set=labeler.enabled=true,labeler.extraEnv[0].name=KUBERNETES_SERVICE_HOST,extraEnv[0].name=OSC_SECRET_KEY",
	)
	env := decode[appsv1.DaemonSet](t, all["DaemonSet/osc-ccm-labeler"]).Spec.Template.Spec.Containers[0].Env
	assert.Equal(t, []corev1.EnvVar{{Name: "KUBERNETES_SERVICE_HOST"}}, env[1:])
}

func TestThePodToleratesANewControlPlaneWhateverElseItIsToldToTolerate(t *testing.T) {
	t.Parallel()
	tolerations := render(t, originalValues).controller(t).Spec.Tolerations
	for _, taint := range []corev1.Taint{
		{Key: "node.cloudprovider.kubernetes.io/uninitialized", Value: "true", Effect: corev1.TaintEffectNoSchedule},
		{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule},
		// kubeadm and Talos.
		{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule},
		// RKE2.
		{Key: "node-role.kubernetes.io/etcd", Value: "true", Effect: corev1.TaintEffectNoExecute},
		{Key: "CriticalAddonsOnly", Value: "true", Effect: corev1.TaintEffectNoExecute},
	} {
		assert.True(t, slices.ContainsFunc(tolerations, func(toleration corev1.Toleration) bool {
			return toleration.ToleratesTaint(klog.Background(), &taint, false)
		}), taint.Key)
	}
}

func TestTheValuesForServicesReachTheirFlags(t *testing.T) {
	t.Parallel()
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	new(loadbalancer.Options).AddFlags(flags)
	given := func(values ...string) map[string]string {
		flags.ParseErrorsAllowlist.UnknownFlags = true
		require.NoError(t, flags.Parse(render(t, values...).controller(t).Spec.Containers[0].Args))
		set := map[string]string{}
		flags.Visit(func(flag *pflag.Flag) { set[flag.Name] = flag.Value.String() })
		return set
	}
	assert.Empty(t, given())
	assert.Equal(t, map[string]string{
		"default-annotations":   "additional-resource-tags=team=web,cost=1,internal=true",
		"trusted-namespaces":    "[edge,shop]",
		"tls-secret-namespaces": "[shop]",
		"unlink-cordoned":       "false",
		"load-balancer-class":   "example.com/osc",
		"classless-services":    "false",
	}, given(
		`--set-json=defaultAnnotations={"internal": true, "additional-resource-tags": "team=web,cost=1"}`,
		"--set=trustedNamespaces={edge,shop},tlsSecretNamespaces={shop},unlinkCordoned=false",
		"--set=loadBalancerClass=example.com/osc,classlessServices=false",
	))
}

func TestTheKubeAPILBUIsKeptUnlessAValueRulesThatOut(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"verbose=2":                                "auto",
		"controlPlane.loadBalancer=api":            "api",
		"controlPlane.loadBalancer=":               "",
		"controlPlane.ip=192.0.2.1":                "",
		"extraArgs={--control-plane-ip=192.0.2.1}": "",
		"canary=true":                              "",
	} {
		assert.Contains(t, helmTemplate(t, "--set="+values), "- --control-plane-lb="+want+"\n", values)
	}
}

func TestSecretsCanBeReadOnlyInTheListedNamespaces(t *testing.T) {
	t.Parallel()
	assert.NotContains(t, helmTemplate(t, "--set=labeler.enabled=true"), "[secrets]")

	var roles, bindings []string
	for _, document := range strings.Split(helmTemplate(t, "--set=tlsSecretNamespaces={shop,kube-system}"), "\n---\n") {
		if !strings.Contains(document, "[secrets]") && !strings.Contains(document, "name: osc-ccm-tls-secrets") {
			continue
		}
		if strings.Contains(document, "\nkind: RoleBinding\n") {
			binding := decode[rbacv1.RoleBinding](t, document)
			assert.Equal(
				t,
				[]rbacv1.Subject{{Kind: "ServiceAccount", Name: "cloud-controller-manager", Namespace: "kube-system"}},
				binding.Subjects,
			)
			bindings = append(bindings, binding.Namespace+"/"+binding.RoleRef.Name)
			continue
		}
		role := decode[rbacv1.Role](t, document)
		assert.Equal(t, []string{"get", "list", "watch"}, role.Rules[0].Verbs)
		roles = append(roles, role.Namespace+"/"+role.Name)
	}
	assert.ElementsMatch(t, []string{"shop/osc-ccm-tls-secrets", "kube-system/osc-ccm-tls-secrets"}, roles)
	assert.ElementsMatch(t, roles, bindings)
}

func TestTheChartRefusesValuesThatCannotWork(t *testing.T) {
	t.Parallel()
	helm := tool(t, "helm")
	for values, reason := range map[string]string{
		"controlplane.ip=192.0.2.1": "controlplane",
		"drift.repair=off":          "/drift/repair",
		"clusterCIDR=10.42.0.0":     "/clusterCIDR",
		"controlPlane.loadBalancer=api,controlPlane.ip=192.0.2.1":   "exclude each other",
		"controlPlane.loadBalancer=,controlPlane.repairRoutes=true": "needs controlPlane.loadBalancer",
		`extraLoadBalancerTags.team=web\,shop`:                      "a comma separates",
		"classlessServices=false":                                   "needs loadBalancerClass",
		"tlsSecretNamespaces={*}":                                   "/tlsSecretNamespaces/0",
		"canary=true,clusterCIDR=10.42.0.0/16":                      "a canary changes no Node",
		"canary=true,controlPlane.loadBalancer=api":                 "a canary changes no Node",
		"canary=true,labeler.enabled=true":                          "a canary changes no Node",
		"caBundle.name=roots":                                       "needs caBundle.key",
		"image.repository=outscale/cloud-provider-osc":              "names Outscale's own CCM",
	} {
		output, err := run(t, helm, "template", "deploy/helm", "--set="+values)
		require.Error(t, err, values)
		assert.Contains(t, output, reason)
	}
}

func mountedAt(t *testing.T, pod corev1.PodSpec, path string) corev1.Volume {
	t.Helper()
	for _, mount := range pod.Containers[0].VolumeMounts {
		for _, volume := range pod.Volumes {
			if mount.MountPath == path && mount.Name == volume.Name {
				return volume
			}
		}
	}
	require.FailNow(t, "nothing is mounted at "+path)
	return corev1.Volume{}
}

func TestExtraEnvReplacesTheSoftMemoryLimit(t *testing.T) {
	pod := render(t, "--set=extraEnv[0].name=GOMEMLIMIT,extraEnv[0].value=1GiB").controller(t).Spec
	limits := slices.DeleteFunc(pod.Containers[0].Env, func(v corev1.EnvVar) bool { return v.Name != "GOMEMLIMIT" })
	assert.Equal(t, []corev1.EnvVar{{Name: "GOMEMLIMIT", Value: "1GiB"}}, limits)
}
