package instances

import (
	"context"
	"errors"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang/mock/gomock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// testCluster is a cluster with one control plane.
type testCluster struct {
	*Instances
	inv *inventory.Inventory
	*inproc.World
	floating netip.Addr
}

func inCluster(t *testing.T, behavior simulator.Behavior, test func(*testing.T, *testCluster)) {
	inproc.Run(
		t,
		simulator.Options{Behavior: behavior},
		simulator.ClusterSpec{},
		func(t *testing.T, base *inproc.World) {
			w := &testCluster{World: base, inv: base.Inventory()}
			w.Cloud.AddVM(w.Cluster.ControlPlane(0))
			w.Instances = New(w.inv, Labels{}, func(context.Context) (netip.Addr, error) { return w.floating, nil })
			test(t, w)
		},
	)
}

func nodeOf(vm simulator.VM) *v1.Node {
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name:              vm.PrivateDNSName,
			UID:               types.UID(vm.ID),
			CreationTimestamp: metav1.Now().Rfc3339Copy(),
		},
		Spec: v1.NodeSpec{ProviderID: vm.ProviderID()},
	}
}

func (w *testCluster) addresses(t *testing.T, vm simulator.VM) (kinds []v1.NodeAddressType, values []string) {
	metadata, err := w.InstanceMetadata(t.Context(), nodeOf(vm))
	require.NoError(t, err)
	for _, address := range metadata.NodeAddresses {
		kinds, values = append(kinds, address.Type), append(values, address.Address)
	}
	assert.NotContains(t, values, "")
	return kinds, values
}

func TestThePrimaryAddressOfTheFirstNICComesFirst(t *testing.T) {
	inCluster(t, simulator.Behavior{ReversedLists: true}, func(t *testing.T, w *testCluster) {
		spec := w.Cluster.Worker(0)
		spec.ExtraNICs, spec.PublicIP = []simulator.NICSpec{spec.NICSpec}, true
		spec.SecondaryIPs = 1
		vm := w.Cloud.AddVM(spec)

		kinds, values := w.addresses(t, vm)
		require.Equal(
			t,
			[]v1.NodeAddressType{
				"InternalIP",
				"InternalIP",
				"InternalIP",
				"ExternalIP",
				"InternalDNS",
				"Hostname",
				"ExternalDNS",
			},
			kinds,
		)
		assert.Equal(t, []string{vm.IP().String(), vm.NICs[0].IPs[1].String(), vm.NICs[1].IPs[0].String()}, values[:3])

		w.floating = netip.MustParseAddr(values[3])
		kinds, _ = w.addresses(t, vm)
		assert.Equal(
			t,
			[]v1.NodeAddressType{"InternalIP", "InternalIP", "InternalIP", "InternalDNS", "Hostname"},
			kinds,
			"the floating IP belongs to no Node",
		)
	})
}

func TestAVMOutsideAnyNetHasItsAddress(t *testing.T) {
	inCluster(t, simulator.Behavior{}, func(t *testing.T, w *testCluster) {
		vm := w.Cloud.AddVM(simulator.VMSpec{})
		_, values := w.addresses(t, vm)
		assert.Equal(t, []string{vm.IP().String(), vm.PrivateDNSName, vm.PrivateDNSName}, values)
	})
}

func TestAVMCreatedAfterTheLastReadIsFoundByName(t *testing.T) {
	inCluster(t, simulator.Behavior{}, func(t *testing.T, w *testCluster) {
		require.NoError(t, w.inv.Read(t.Context(), inventory.VMs, inventory.Fresh))
		time.Sleep(1500 * time.Millisecond)
		vm := w.Cloud.AddVM(w.Cluster.Worker(0))
		node := nodeOf(vm)
		node.Spec.ProviderID = ""
		metadata, err := w.InstanceMetadata(t.Context(), node)
		require.NoError(t, err)
		assert.Equal(t, []string{"aws:///eu-west-2a/" + vm.ID, vm.Type, "eu-west-2a", "eu-west-2"},
			[]string{metadata.ProviderID, metadata.InstanceType, metadata.Zone, metadata.Region})
	})
}

func TestANodeIsGivenUpOnlyWhenItsVMIsGone(t *testing.T) {
	state := func(state simulator.VMState) func(*testCluster, string, *v1.Node) {
		return func(w *testCluster, id string, _ *v1.Node) {
			w.Cloud.EditVM(id, func(vm *simulator.VM) { vm.State = state })
		}
	}
	providerID := func(id string) func(*testCluster, string, *v1.Node) {
		return func(_ *testCluster, _ string, node *v1.Node) { node.Name, node.Spec.ProviderID = "elsewhere", id }
	}
	for name, tt := range map[string]struct {
		arrange func(w *testCluster, vmID string, node *v1.Node)
		// want is the verdict at once, and after some minutes.
		want [2]string
	}{
		"stopping":   {state(simulator.VMStopping), [2]string{"up", "up"}},
		"quarantine": {state(simulator.VMQuarantine), [2]string{"up", "up"}},
		"stopped":    {state(simulator.VMStopped), [2]string{"shut down", "shut down"}},
		"terminated": {func(w *testCluster, id string, _ *v1.Node) { w.Cloud.TerminateVM(id) }, [2]string{"gone", "gone"}},
		"untagged": {func(w *testCluster, id string, _ *v1.Node) {
			w.Cloud.EditVM(id, func(vm *simulator.VM) { vm.Tags = nil })
		}, [2]string{"up", "up"}},
		"never listed":     {providerID("aws:///eu-west-2a/i-ffffffff"), [2]string{"up", "gone"}},
		"another provider": {providerID("aws:///us-east-1a/i-0123456789abcdef0"), [2]string{"up", "up"}},
		"RKE2's id, terminated": {func(w *testCluster, id string, node *v1.Node) {
			node.Spec.ProviderID = "rke2://" + node.Name
			w.Cloud.TerminateVM(id)
		}, [2]string{"up", "up"}},
		"no provider id": {providerID(""), [2]string{"up", "up"}},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, simulator.Behavior{}, func(t *testing.T, w *testCluster) {
				vm := w.Cloud.AddVM(w.Cluster.Worker(0))
				node := nodeOf(vm)
				tt.arrange(w, vm.ID, node)
				verdict := func() string {
					exists, err := w.InstanceExists(t.Context(), node)
					require.NoError(t, err)
					if !exists {
						return "gone"
					}
					down, err := w.InstanceShutdown(t.Context(), node)
					require.NoError(t, err)
					return map[bool]string{true: "shut down", false: "up"}[down]
				}
				got := [2]string{verdict()}
				for range 30 {
					time.Sleep(5 * time.Second)
					got[1] = verdict()
				}
				assert.Equal(t, tt.want, got)
			})
		})
	}
}

func TestManyNodesCostOneRead(t *testing.T) {
	inCluster(t, simulator.Behavior{PageSize: 100}, func(t *testing.T, w *testCluster) {
		var vms []simulator.VM
		for range 150 {
			vms = append(vms, w.Cloud.AddVM(w.Cluster.Worker(0)))
		}
		for _, vm := range vms {
			_, values := w.addresses(t, vm)
			require.Equal(t, vm.IP().String(), values[0])
		}
		assert.Equal(t, []string{"ReadVms", "ReadVms"}, w.Cloud.Calls().Actions(), "two pages")
	})
}

func TestASlowReadInitializesEveryNodeThatWaits(t *testing.T) {
	inCluster(t, simulator.Behavior{}, func(t *testing.T, w *testCluster) {
		w.Cloud.Configure(func(o *simulator.Options) { o.Timing.Latency = 19 * time.Second })
		var vms []simulator.VM
		for range 20 {
			vms = append(vms, w.Cloud.AddVM(w.Cluster.Worker(0)))
		}
		for _, vm := range vms {
			_, values := w.addresses(t, vm)
			require.Equal(t, vm.IP().String(), values[0])
		}
		assert.Len(t, w.Cloud.Calls(), 1)
	})
}

func TestAFailedOrEndlessReadIsAnErrorAndNoVerdict(t *testing.T) {
	node := &v1.Node{Spec: v1.NodeSpec{ProviderID: "i-0a1b2c3d"}}
	for _, read := range []func(context.Context, inventory.Kinds, inventory.Freshness) error{
		func(context.Context, inventory.Kinds, inventory.Freshness) error { return errors.New("HTTP 404") },
		func(ctx context.Context, _ inventory.Kinds, _ inventory.Freshness) error {
			<-ctx.Done()
			return ctx.Err()
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			source := NewMockvmSource(gomock.NewController(t))
			source.EXPECT().Track(gomock.Any()).AnyTimes()
			source.EXPECT().Read(gomock.Any(), inventory.VMs, gomock.Any()).DoAndReturn(read).Times(3)
			instances := &Instances{source: source}

			exists, err := instances.InstanceExists(t.Context(), node)
			require.Error(t, err)
			assert.True(t, exists)
			down, err := instances.InstanceShutdown(t.Context(), node)
			require.Error(t, err)
			assert.False(t, down)
			_, err = instances.InstanceMetadata(t.Context(), node)
			assert.Error(t, err)
		})
	}
}
