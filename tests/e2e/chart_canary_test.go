package e2e

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

func TestTheChartsCanaryRunsBesideOutscalesReleaseAndHandsOverToTheFullOne(t *testing.T) {
	t.Parallel()
	const canaryName = "osc-ccm-canary"
	s := newScene(t, testbed.Options{})
	local := s.serveLocalAPI()
	s.putKeys(v0Layout, s.Cloud.Credentials())
	s.mustRun("helm", "install", "k8s-osc-ccm", "testdata/original-chart", "--server-side=false")
	s.mustRun(
		"helm",
		slices.Concat([]string{"install", canaryName, chartDir, "--set=canary=true"}, s.bedValues(local))...)
	// The other controller would have initialised this Node.
	worker := s.join(testbed.NodeSpec{Edit: func(node *corev1.Node) { node.Spec.Taints = nil }})
	s.createService("theirs")
	untouched := []string{"get", "--namespace=default", "node/" + worker.Name, "service/theirs", "--output=yaml"}
	before := s.mustRun("kubectl", untouched...)

	t.Log("The canary serves its class, under a Lease of its own, and touches nothing else.")
	canary := s.preparePod(canaryName)
	canary.start()
	s.mustRun("kubectl", "apply", "--namespace=default", "--filename=../../deploy/examples/canary")
	lbu := s.awaitLBU("canary")
	web := testbed.Request{Host: lbu.DNSName, Port: 80}
	s.awaitPages(web, worker)
	assert.Equal(t, before, s.mustRun("kubectl", untouched...))
	assert.Len(t, s.Cloud.Snapshot().LoadBalancers, 1)
	leases := s.mustRun("kubectl", "get", "leases", "--output=name")
	assert.Contains(t, leases, "/"+canaryName)
	assert.NotContains(t, leases, "/"+chartAccount)
	s.requireNoRightToTheKeys(canaryAccount)
	answer, _ := s.runTool("kubectl", "auth", "can-i", "patch", "nodes", "--all-namespaces",
		"--as=system:serviceaccount:"+metav1.NamespaceSystem+":"+canaryName)
	assert.Equal(t, "no", answer)

	t.Log("The full release may neither share the class with the canary nor abandon it.")
	upgrade := slices.Concat([]string{"upgrade", "k8s-osc-ccm", chartDir}, s.bedValues(local))
	withClass := append(slices.Clone(upgrade), "--set=loadBalancerClass=osc-ccm")
	refusal, err := s.runTool("helm", withClass...)
	require.Error(t, err)
	assert.Contains(t, refusal, "uninstall the canary first")
	_, err = canary.Stop(s.ctx)
	s.must(err)
	s.mustRun("helm", "uninstall", canaryName)
	for _, class := range []string{"", "example.com/other"} {
		refusal, err = s.runTool("helm", append(slices.Clone(upgrade), "--set=loadBalancerClass="+class)...)
		require.Error(t, err)
		assert.Contains(t, refusal, "the Service default/canary has the canary's class")
	}

	t.Log("After the switch, the same LBU follows the Nodes.")
	s.mustRun("helm", withClass...)
	s.preparePod(chartDaemonSet).start()
	s.awaitPages(web, worker, s.join(testbed.NodeSpec{}))
	assert.Equal(t, lbu.Name, s.awaitLBU("canary").Name)
	s.deleteService("canary")
}
