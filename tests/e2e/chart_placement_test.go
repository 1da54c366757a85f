package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

func TestAReleaseThatRunsOnWorkersStaysThereAndUsesTheKubernetesService(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{})
	s.putKeys(v0Layout, s.Cloud.Credentials())
	s.join(testbed.NodeSpec{Edit: func(node *corev1.Node) { node.Labels["pool"] = "system" }})
	s.mustRun("helm", "install", "k8s-osc-ccm", "testdata/original-chart", "--server-side=false",
		`--set-json=nodeSelector={"pool": "system", "node-role.kubernetes.io/control-plane": null}`)

	upgrade := []string{
		"upgrade",
		"k8s-osc-ccm",
		chartDir,
		"--reset-then-reuse-values",
		"--set=image.repository=example.com/osc-ccm",
	}
	refusal, err := s.runTool("helm", upgrade...)
	require.Error(t, err)
	assert.Contains(t, refusal, "no pod would run; set affinity=null")

	assert.Contains(t, s.mustRun("helm", append(upgrade, "--set=affinity=null")...), "through the kubernetes Service")
	requireOnWorkers := func() {
		pod := s.preparePod(chartDaemonSet).spec
		assert.Nil(t, pod.Affinity)
		assert.Equal(t, map[string]string{"pool": "system"}, pod.NodeSelector)
		assert.NotContains(t, strings.Join(pod.Containers[0].Args, " "), "kubeconfig")
	}
	requireOnWorkers()

	t.Log("The next upgrade needs no reminder.")
	s.mustRun("helm", upgrade...)
	requireOnWorkers()
}
