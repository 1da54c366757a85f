package instances

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestANodeThatGetsNoTrafficSaysWhyOnce(t *testing.T) {
	type arrange func(w *testCluster, vm simulator.VM, node *v1.Node)
	as := func(name, providerID string) arrange {
		return func(_ *testCluster, vm simulator.VM, node *v1.Node) {
			short, _, _ := strings.Cut(vm.PrivateDNSName, ".")
			node.Name, node.Spec.ProviderID = strings.ReplaceAll(name, "SHORT", short), providerID
		}
	}
	withNodeIP := func(more string) arrange {
		return func(_ *testCluster, vm simulator.VM, node *v1.Node) {
			node.Annotations = map[string]string{
				cloudproviderapi.AnnotationAlphaProvidedIPAddr: vm.IP().String() + more,
			}
			node.Spec.Taints = []v1.Taint{{Key: cloudproviderapi.TaintExternalCloudProvider}}
		}
	}
	for name, tt := range map[string]struct {
		arrange arrange
		want    string
	}{
		"ordinary":           {func(*testCluster, simulator.VM, *v1.Node) {}, ""},
		"short name":         {as("SHORT", ""), ""},
		"RKE2":               {as("SHORT", "rke2://worker"), ""},
		"own --node-ip":      {withNodeIP(""), ""},
		"unknown name":       {as("worker", ""), "no VM of the cluster has its name"},
		"RKE2, unknown name": {as("worker", "rke2://worker"), `"rke2://worker", and no VM of the cluster has its name`},
		"another provider":   {as("SHORT", "gce://p/z/worker"), "does not name an Outscale VM"},
		"dual-stack":         {withNodeIP(",fd00::5"), `--node-ip has "fd00::5"`},
		"rebuilt": {as("SHORT", "aws:///eu-west-2a/i-0000dead"), "names VM i-0000dead, but it was " +
			"rebuilt as i-"},
		"rebuilt, no address": {as("worker", "aws:///eu-west-2a/i-0000dead"), "does not list VM i-0000dead"},
		"rebuilt, same address": {func(_ *testCluster, vm simulator.VM, node *v1.Node) {
			node.Spec.ProviderID, node.Status.Addresses = "i-0000dead", []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: vm.IP().String()}}
		}, "it was rebuilt as i-"},
		"outside the Net": {func(w *testCluster, _ simulator.VM, node *v1.Node) {
			node.Spec.ProviderID = w.Cloud.AddVM(simulator.VMSpec{}).ProviderID()
		}, "outside the cluster's Net"},
		"another provider, excluded": {func(_ *testCluster, _ simulator.VM, node *v1.Node) {
			node.Spec.ProviderID, node.Labels[v1.LabelNodeExcludeBalancers] = "gce://p/z/worker", ""
		}, ""},
		"gone and not Ready": {func(w *testCluster, vm simulator.VM, node *v1.Node) {
			w.Cloud.TerminateVM(vm.ID)
			node.Status.Conditions = nil
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, simulator.Behavior{}, func(t *testing.T, w *testCluster) {
				w.Join(w.Cluster.Worker(0))
				w.Launch(func(ctx context.Context, env controller.Env) func() {
					WarnOfUnusableNodes(ctx, env)
					return nil
				})
				// The Node comes after a read, which therefore lacks its VM.
				w.Pass(inproc.Period + time.Second)
				vm := w.Cloud.AddVM(w.Cluster.Worker(0))
				w.Register("node", vm.ProviderID(), func(node *v1.Node) { tt.arrange(w, vm, node) })
				w.Pass(20 * time.Minute)

				if events := w.Kube.TakeEvents(); tt.want == "" {
					require.Empty(t, events)
				} else {
					require.Len(t, events, 1)
					require.Contains(t, events[0], tt.want)
				}
			})
		})
	}
}
