package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestTheTemplatesRenderAndOnlyTheFirstNodeFoundsTheCluster(t *testing.T) {
	l := &lab{state: t.TempDir(), cloud: simulator.New(simulator.Options{}), join: newJoinSecrets()}
	require.NoError(t, os.CopyFS(l.path("files"), os.DirFS("files")))
	for i, r := range []role{controlPlane, controlPlane, worker} {
		n := &node{label: randomHex(4), role: r, vm: l.cloud.AddVM(simulator.VMSpec{})}
		l.nodes = append(l.nodes, n)
		require.NoError(t, l.writeKubeadmConfig(n))
		config, err := os.ReadFile(l.nodeFile(n, kubeadmConfig))
		require.NoError(t, err)
		assert.Contains(t, string(config), n.vm.ProviderID())
		assert.Contains(t, string(config), l.join.token)
		assert.Equal(t, i > 0, strings.Contains(string(config), "kind: JoinConfiguration"))
	}
	manifest, err := l.render("kube-proxy.yaml.tmpl", l.clusterValues())
	require.NoError(t, err)
	assert.Contains(t, manifest, l.cloud.Ranges().Pods.String())
}
