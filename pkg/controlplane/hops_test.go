package controlplane

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

const (
	repairRoutes       = "--control-plane-repair-routes"
	onlyPrivateSubnets = "only restores the default route of a private subnet"
)

// breakage is one hop broken alone.
type breakage struct {
	name  string
	spec  simulator.ClusterSpec
	flag  string
	apply func(w *world) (resource string)
	hop   network.HopKind
	// refusal is part of the reason why the controller leaves it broken. Without one, it repairs it.
	refusal string
}

func closeLBU(w *world) string {
	w.closePort(w.Cluster.Groups.LoadBalancer, apiPort)
	return w.Cluster.Groups.LoadBalancer
}

func dropDefaultRoute(w *world) string {
	w.setRoutes(w.Cluster.Zones[0].Workers)
	return w.Cluster.Zones[0].Workers.RouteTableID
}

func deleteNAT(w *world) string {
	w.replaceNAT(false)
	return w.Cluster.Zones[0].NATServiceID
}

func closeOnPlanes(port int) func(*world) string {
	return func(w *world) string {
		w.closePort(w.Cluster.Groups.ControlPlane, port)
		return w.Cluster.Groups.ControlPlane
	}
}

var breakages = []breakage{
	{name: "a node's groups out", hop: network.HopGroupsOut, refusal: "adds no outbound rule", apply: func(w *world) string {
		for _, id := range []string{w.Cluster.Groups.Worker, w.Cluster.Groups.Node} {
			w.Cloud.EditGroup(id, func(g *simulator.Group) { g.Outbound = []simulator.Rule{} })
		}
		return w.Cluster.Groups.Worker
	}},
	{name: "no default route", hop: network.HopRouteTable, apply: dropDefaultRoute, flag: repairRoutes},
	{name: "no default route, unasked", hop: network.HopRouteTable, apply: dropDefaultRoute, refusal: repairRoutes},
	{name: "deleted NAT", hop: network.HopNAT, apply: deleteNAT, flag: repairRoutes},
	{name: "deleted NAT, unasked", hop: network.HopNAT, apply: deleteNAT, refusal: repairRoutes},
	{name: "no NAT left", hop: network.HopNAT, flag: repairRoutes, refusal: "no working NAT service", apply: func(w *world) string {
		w.Cloud.Edit(func(s *simulator.State) { clear(s.NATServices) })
		return w.Cluster.Zones[0].NATServiceID
	}},
	{name: "NAT still starting", hop: network.HopNAT, flag: repairRoutes, refusal: "not available yet", apply: func(w *world) string {
		w.Cloud.AddNATService(w.Cluster.Zones[0].Public.ID, nil)
		w.Cloud.Edit(func(s *simulator.State) { s.NATServices[w.Cluster.Zones[0].NATServiceID].State = simulator.NATPending })
		return w.Cluster.Zones[0].NATServiceID
	}},
	{name: "the public subnet's route", hop: network.HopRouteTable, flag: repairRoutes, refusal: onlyPrivateSubnets, apply: func(w *world) string {
		w.setRoutes(w.Cluster.Zones[0].Public)
		return w.Cluster.Zones[0].Public.RouteTableID
	}},
	{name: "internet service", hop: network.HopInternetService, refusal: "does not change internet services", apply: func(w *world) string {
		w.Cloud.Edit(func(s *simulator.State) { s.InternetServices[w.Cluster.InternetServiceID].NetID = "" })
		return w.Cluster.InternetServiceID
	}},
	{name: "a private node routed straight out", hop: network.HopPublicIP, flag: repairRoutes, refusal: "never gives a node a public IP", apply: func(w *world) string {
		w.setRoutes(w.Cluster.Zones[0].Workers, simulator.Route{Destination: simulator.Anywhere, GatewayID: w.Cluster.InternetServiceID})
		return w.worker.ID
	}},
	{name: "the LBU's groups in", hop: network.HopLBUGroupsIn, apply: closeLBU},
	{name: "an internal LBU's groups in", hop: network.HopLBUGroupsIn, apply: closeLBU, spec: simulator.ClusterSpec{KubeAPI: simulator.InternalKubeAPI}},
	{name: "a new NAT address", hop: network.HopLBUGroupsIn, spec: simulator.ClusterSpec{RestrictKubeAPI: []netip.Prefix{}}, apply: func(w *world) string {
		w.replaceNAT(true)
		return w.Cluster.Groups.LoadBalancer
	}},
	{name: "listener", hop: network.HopListener, refusal: "leaves this LBU's listeners alone", apply: func(w *world) string {
		w.editLBU(func(lb *simulator.LoadBalancer) { lb.Listeners = nil })
		return w.Cluster.KubeAPI
	}},
	{name: "listener's backend port", hop: network.HopListener, refusal: "forwards to port 8443", apply: func(w *world) string {
		w.editLBU(func(lb *simulator.LoadBalancer) { lb.Listeners[0].BackendPort = 8443 })
		return w.Cluster.KubeAPI
	}},
	{name: "vanished LBU", hop: network.HopLBU, flag: "--control-plane-lb=demo-k8s", refusal: "guard --create", apply: func(w *world) string {
		w.Cloud.DeleteLoadBalancer(w.Cluster.KubeAPI)
		return w.Cluster.KubeAPI
	}},
	{name: "backend link", hop: network.HopBackendLink, apply: func(w *world) string {
		w.editLBU(func(lb *simulator.LoadBalancer) { lb.Backends = nil })
		return w.Cluster.KubeAPI
	}},
	{name: "the LBU's groups out", hop: network.HopLBUGroupsOut, apply: func(w *world) string {
		w.Cloud.EditGroup(w.Cluster.Groups.LoadBalancer, func(g *simulator.Group) { g.Outbound = []simulator.Rule{} })
		return w.Cluster.Groups.LoadBalancer
	}},
	{name: "a control plane's groups in", hop: network.HopGroupsIn, apply: closeOnPlanes(apiPort)},
	{name: "the health check's port", hop: network.HopLBUGroupsOut, apply: func(w *world) string {
		for _, vm := range w.planes {
			w.Cloud.SetAnswer(vm.ID, 9000, simulator.Accepts)
		}
		w.editLBU(func(lb *simulator.LoadBalancer) { lb.Check.Port = 9000 })
		return w.Cluster.Groups.LoadBalancer
	}},
	{name: "backend health", hop: network.HopBackendHealth, apply: func(w *world) string {
		w.editLBU(func(lb *simulator.LoadBalancer) { lb.Backends[0].Stuck, lb.Backends[0].Health = true, simulator.Down })
		return w.Cluster.KubeAPI
	}},
	{name: "kubelet", hop: network.HopGroupsIn, apply: func(w *world) string {
		w.closePort(w.Cluster.Groups.Worker, 10250)
		return w.Cluster.Groups.Worker
	}},
	{name: "etcd", hop: network.HopGroupsIn, apply: closeOnPlanes(2379)},
	{name: "etcd, with no exclusive group", hop: network.HopGroupsIn, refusal: "no security group that only control planes carry", apply: func(w *world) string {
		w.Cloud.AddVM(simulator.VMSpec{
			NICSpec: simulator.NICSpec{SubnetID: w.Cluster.Zones[0].Workers.ID, GroupIDs: []string{w.Cluster.Groups.ControlPlane}},
			Tags:    simulator.Tags{"OscK8sClusterID/another": "owned"},
		})
		return closeOnPlanes(2379)(w)
	}},
}

// works asks the simulator about every path.
func (w *world) works() bool {
	for _, from := range w.planes {
		for _, to := range w.planes {
			for _, port := range []int{2379, 2380, 10250} {
				if !w.Cloud.VMToVM(from.ID, to.ID, simulator.TCP, port).OK() {
					return false
				}
			}
		}
		if !w.Cloud.VMToVM(from.ID, w.worker.ID, simulator.TCP, 10250).OK() || !w.Cloud.VMToLoadBalancer(from.ID, w.Cluster.KubeAPI, apiPort).OK() {
			return false
		}
	}
	return slices.Equal(w.served(), ids(w.planes...)) && !slices.ContainsFunc(w.planes, func(vm simulator.VM) bool {
		return !w.Cloud.LoadBalancerToVM(w.Cluster.KubeAPI, vm.ID, w.lbu().Check.Port).OK()
	})
}

// eachBreakage runs a test in the layout of Cluster API v0 if the cloud is harsh, and in that of v1 if not.
func eachBreakage(t *testing.T, options simulator.Options, test func(*world, breakage)) {
	t.Helper()
	for _, b := range breakages {
		t.Run(b.name, func(t *testing.T) {
			if options.Behavior != (simulator.Behavior{}) {
				b.spec.Layout = simulator.ClusterAPIv0
			}
			withLBU(t, options, b.spec, func(w *world) {
				if b.flag != "" {
					w.flags = append(w.flags, b.flag)
				}
				// Cluster API v0 leaves etcd's peer port closed.
				w.Cloud.EditGroup(w.Cluster.Groups.ControlPlane, func(g *simulator.Group) { g.Inbound = append(g.Inbound, simulator.AllowGroup(2380, g.ID)) })
				time.Sleep(options.Timing.ReadLag)
				require.True(w, w.works())
				test(w, b)
			})
		})
	}
}

func TestSurveyNamesExactlyTheBrokenHopAndWritesNothing(t *testing.T) { kindAndHarsh(t, testSurvey) }

func testSurvey(t *testing.T, options simulator.Options) {
	eachBreakage(t, options, func(w *world, b breakage) {
		healthy := w.survey()
		require.Empty(w, healthy.Broken())
		require.Empty(w, slices.Concat(healthy.Warnings, healthy.Problems))
		require.Empty(w, healthy.Plan.Steps)

		resource := b.apply(w)
		require.False(w, w.works())
		time.Sleep(options.Timing.ReadLag)
		report := w.survey()

		require.NotEmpty(w, report.Broken())
		for _, path := range report.Broken() {
			hop, _ := path.FirstBroken()
			require.Equal(w, b.hop, hop.Kind, hop)
			require.Contains(w, hop.Resource, resource)
			require.NotEmpty(w, hop.Fix)
		}
		// It takes time to tell that a backend is stuck.
		require.Equal(w, b.refusal != "" || b.hop == network.HopBackendHealth, report.Plan.Empty())
		require.Empty(w, w.writes())
	})
}

func TestABrokenHopIsRepairedOrExplained(t *testing.T) {
	kindAndHarsh(t, func(t *testing.T, options simulator.Options) {
		eachBreakage(t, options, func(w *world, b breakage) {
			w.start()
			before := w.lbu()
			resource := b.apply(w)

			if b.refusal != "" {
				time.Sleep(2 * sweep)
				require.Empty(w, w.writes())
				require.Contains(w, w.condition(conditionRepaired).Message, b.refusal)
				require.Contains(w, w.condition(conditionPathsOpen).Message, resource)
				require.NotEqual(w, reasonUnexplained, w.condition(conditionReachable).Reason)
				return
			}
			w.within(5*period, "every path works again", w.works)
			time.Sleep(2 * sweep)
			for _, c := range w.service().Status.Conditions {
				require.Equal(w, metav1.ConditionTrue, c.Status, c)
			}
			require.NotEmpty(w, w.eventsOf(change.ReasonRepaired))
			require.Equal(w, before.Tags, w.lbu().Tags)
			require.Equal(w, before.Listeners, w.lbu().Listeners)
			require.Subset(w, w.lbu().GroupIDs, before.GroupIDs)

			w.Cloud.ResetCalls()
			time.Sleep(5 * period)
			require.Empty(w, w.writes())
			require.True(w, w.works())
		})
	})
}

func TestReportModeHoldsBackEveryRepair(t *testing.T) {
	eachBreakage(t, simulator.Options{}, func(w *world, b breakage) {
		w.Repair = controller.Report
		w.start()
		b.apply(w)
		time.Sleep(5 * period)

		require.Empty(w, w.writes())
		require.Equal(w, metav1.ConditionFalse, w.condition(conditionPathsOpen).Status)
		require.Equal(w, b.refusal == "", w.condition(conditionRepaired).Reason == "RepairHeld")
	})
}

func TestRepairsSurvivePruningByClusterAPI(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(w *world) {
		theirs := []string{w.Cluster.Groups.LoadBalancer, w.Cluster.Groups.ControlPlane, w.Cluster.Groups.Worker, w.Cluster.Groups.Node}
		prune := func() {
			for _, id := range theirs {
				w.Cloud.EditGroup(id, func(g *simulator.Group) {
					g.Inbound = slices.DeleteFunc(g.Inbound, func(r simulator.Rule) bool { return r.GroupID == "" })
				})
			}
		}
		prune()
		w.start()
		w.within(sweep, "every path works", w.works)

		prune()
		require.True(w, w.works())
		require.False(w, w.Cloud.VMToVM(w.worker.ID, w.planes[0].ID, simulator.TCP, 2379).OK(), "etcd is open to a worker")
		require.False(w, w.Cloud.ClientToLoadBalancer(w.Cloud.Ranges().Client(0), w.Cluster.KubeAPI, apiPort).Admitted)
	})
}

func TestAFormerNATAddressIsWithdrawnFromOurGroupOnly(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{RestrictKubeAPI: []netip.Prefix{}}, func(w *world) {
		theirs, _ := w.Cloud.Group(w.Cluster.Groups.LoadBalancer)
		w.start()
		var address netip.Addr
		for range 2 {
			ip, _ := w.Cloud.PublicIP(w.replaceNAT(true).PublicIPID)
			address = ip.Address
			time.Sleep(sweep)
		}

		ours, _ := w.Cloud.GroupNamed(w.Cluster.NetID, "k8s-api-"+w.Cluster.ID)
		require.Equal(w, simulator.Allow(simulator.TCP, apiPort, apiPort, network.Host(address)), ours.Inbound)
		after, _ := w.Cloud.Group(theirs.ID)
		require.Equal(w, theirs, after)
	})
}

func TestAFormerNATAddressMakesRoomForTheNextInAFullGroup(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{RestrictKubeAPI: []netip.Prefix{}}, func(w *world) {
		w.start()
		w.replaceNAT(true)
		time.Sleep(sweep)
		ours, _ := w.Cloud.GroupNamed(w.Cluster.NetID, "k8s-api-"+w.Cluster.ID)
		w.Cloud.Configure(func(o *simulator.Options) { o.Quotas.RulesPerGroup = len(ours.Inbound) + len(ours.Outbound) })

		w.replaceNAT(true)
		require.Empty(w, w.served())
		w.awaitServed(sweep, w.planes...)
	})
}

// The unlink reads the groups afresh, but not the NAT services, beside which the guard's rule looks unused.
func TestAGuardsRuleIsNotWithdrawnOnTheReadForAnotherRemoval(t *testing.T) {
	options := simulator.Options{Behavior: simulator.Behavior{TerminatedBackend: simulator.BackendLingers}}
	for offset := time.Duration(0); offset < period; offset += period / 3 {
		withLBU(t, options, simulator.ClusterSpec{RestrictKubeAPI: []netip.Prefix{}}, func(w *world) {
			w.start()
			w.replaceNAT(true)
			time.Sleep(sweep + offset)

			ip, _ := w.Cloud.PublicIP(w.replaceNAT(true).PublicIPID)
			ours, _ := w.Cloud.GroupNamed(w.Cluster.NetID, "k8s-api-"+w.Cluster.ID)
			w.Cloud.EditGroup(ours.ID, func(g *simulator.Group) {
				g.Inbound = append(g.Inbound, simulator.Allow(simulator.TCP, apiPort, apiPort, network.Host(ip.Address))...)
			})
			w.Cloud.TerminateVM(w.planes[0].ID)
			w.Cloud.ResetCalls()
			time.Sleep(2 * sweep)

			require.Contains(w, w.writes(), unlink)
			require.Empty(w, w.Cloud.Calls().Where(func(c simulator.Call) bool {
				return c.Action == "DeleteSecurityGroupRule" && strings.Contains(c.Body, network.Host(ip.Address).String())
			}))
			require.Equal(w, ids(w.planes[1:]...), w.served())
		})
	}
}

func TestANodeWithoutTheMainGroupIsReported(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(w *world) {
		w.Cloud.EditVM(w.worker.ID, func(vm *simulator.VM) { vm.NICs[0].GroupIDs = []string{w.Cluster.Groups.Worker} })
		w.start()

		require.Contains(w, w.condition(conditionNoWarnings).Message, w.Cluster.Groups.Node+" is not on node-"+w.worker.ID)
		require.Empty(w, w.writes())
	})
}
