package doctor_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cli/doctor"
	"github.com/osc-ccm/osc-ccm/internal/cli/target"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

type damage struct {
	endpoint simulator.KubeAPI
	// do breaks one hop and returns the resource to blame.
	do      func(*world) string
	subject string
	hop     network.HopKind
	// needsNodes marks damage that the cloud alone does not show.
	needsNodes bool
}

const (
	public, internal, floating = simulator.PublicKubeAPI, simulator.InternalKubeAPI, simulator.NoKubeAPI
	endpoint, service, pods    = "kube-api endpoint", "Service shop/web", "pod network"
)

func editAPI(edit func(*world, *simulator.LoadBalancer)) func(*world) string {
	return func(w *world) string {
		w.Cloud.EditLoadBalancer(w.Cluster.KubeAPI, func(lb *simulator.LoadBalancer) { edit(w, lb) })
		return w.Cluster.KubeAPI
	}
}

func editWeb(edit func(*world, *simulator.LoadBalancer)) func(*world) string {
	return func(w *world) string {
		w.Cloud.EditLoadBalancer(w.web.Name, func(lb *simulator.LoadBalancer) { edit(w, lb) })
		return w.web.Name
	}
}

func closeAPIFront(w *world) string {
	w.dropRules(6443, w.Cluster.Groups.LoadBalancer)
	return w.Cluster.Groups.LoadBalancer
}

func closeControlPlanes(port int) func(*world) string {
	return func(w *world) string {
		w.dropPodNetwork()
		w.dropRules(port, w.Cluster.Groups.ControlPlane)
		return w.Cluster.Groups.ControlPlane
	}
}

var damages = map[string]damage{
	"a node may not go out": {public, func(w *world) string {
		inNet := simulator.Allow(simulator.AnyProtocol, -1, -1, w.Cloud.Ranges().Net)
		w.dropOutbound(w.Cluster.Groups.Worker)
		w.Cloud.EditGroup(w.Cluster.Groups.Node, func(g *simulator.Group) { g.Outbound = inNet })
		return w.Cluster.Groups.Worker
	}, endpoint, network.HopGroupsOut, false},
	"a subnet has no default route": {public, func(w *world) string {
		return w.dropRoute(w.Cluster.Zones[1].Workers, simulator.Anywhere)
	}, endpoint, network.HopRouteTable, false},
	"a NAT service is deleted": {public, func(w *world) string {
		id := w.Cluster.Zones[1].NATServiceID
		w.Cloud.Edit(func(s *simulator.State) { s.NATServices[id].State = simulator.NATDeleted })
		return id
	}, endpoint, network.HopNAT, false},
	"a NAT service has no way out": {public, func(w *world) string {
		return w.dropRoute(w.Cluster.Zones[1].Public, simulator.Anywhere)
	}, endpoint, network.HopRouteTable, false},
	"the internet service is unlinked": {public, func(w *world) string {
		w.Cloud.Edit(func(s *simulator.State) { s.InternetServices[w.Cluster.InternetServiceID].NetID = "" })
		return w.Cluster.InternetServiceID
	}, "", network.HopInternetService, false},
	"the kube-api LBU admits nobody":          {public, closeAPIFront, endpoint, network.HopLBUGroupsIn, false},
	"the internal kube-api LBU admits nobody": {internal, closeAPIFront, endpoint, network.HopLBUGroupsIn, false},
	"the kube-api LBU has no listener": {
		public, editAPI(func(_ *world, lb *simulator.LoadBalancer) { lb.Listeners = nil }), endpoint, network.HopListener, false},
	"a control plane is not linked": {
		public, editAPI(func(w *world, lb *simulator.LoadBalancer) { lb.Unlink(w.controlPlanes[0].ID) }), endpoint, network.HopBackendLink, false},
	"a control plane is stuck DOWN": {
		public, editAPI(func(_ *world, lb *simulator.LoadBalancer) { lb.Backends[0].Stuck = true }), endpoint, network.HopBackendHealth, false},
	"the kube-api LBU may not go out": {public, func(w *world) string {
		w.dropOutbound(w.Cluster.Groups.LoadBalancer)
		return w.Cluster.Groups.LoadBalancer
	}, endpoint, network.HopLBUGroupsOut, false},
	"the kube-api LBU is gone": {public, func(w *world) string {
		w.setFlags("--control-plane-lb", w.Cluster.KubeAPI)
		w.Cloud.DeleteLoadBalancer(w.Cluster.KubeAPI)
		return w.Cluster.KubeAPI
	}, endpoint, network.HopLBU, false},
	"control planes do not admit the LBU": {public, closeControlPlanes(6443), endpoint, network.HopGroupsIn, false},
	"kubelets are closed":                 {public, closeControlPlanes(10250), endpoint, network.HopGroupsIn, false},
	"etcd is closed":                      {public, closeControlPlanes(2380), endpoint, network.HopGroupsIn, false},

	"the floating IP is unlinked": {floating, func(w *world) string {
		w.Cloud.UnlinkPublicIP(w.floating.ID)
		return w.floating.ID
	}, endpoint, network.HopPublicIP, false},
	"a stranger holds the floating IP": {floating, func(w *world) string {
		spec := w.Cluster.ControlPlane(0)
		spec.SubnetID, spec.Tags = w.Cluster.Zones[0].Public.ID, simulator.Tags{"OscK8sClusterID/other": "owned"}
		w.Cloud.LinkPublicIP(w.floating.ID, w.Cloud.AddVM(spec).ID)
		return w.floating.ID
	}, endpoint, network.HopPublicIP, false},
	"the floating IP's holder admits nobody": {floating, func(w *world) string {
		w.dropRules(6443, w.Cluster.Groups.ControlPlane)
		return w.Cluster.Groups.ControlPlane
	}, endpoint, network.HopGroupsIn, false},

	"a Service's LBU is gone": {public, func(w *world) string {
		w.Cloud.DeleteLoadBalancer(w.web.Name)
		return "(none)"
	}, service, network.HopLBU, true},
	"a Service's subnet has no way out": {internal, func(w *world) string {
		return w.dropRoute(*w.Cloud.Snapshot().Subnets[w.web.SubnetID], simulator.Anywhere)
	}, service, network.HopRouteTable, false},
	"a Service admits no client": {public, func(w *world) string {
		w.dropRules(80, w.web.GroupIDs...)
		return w.web.GroupIDs[0]
	}, service, network.HopLBUGroupsIn, false},
	"a Service has no listener": {
		public, editWeb(func(_ *world, lb *simulator.LoadBalancer) { lb.Listeners = nil }), service, network.HopListener, false},
	"a listener forwards to another port": {
		public, editWeb(func(_ *world, lb *simulator.LoadBalancer) { lb.Listeners[0].BackendPort++ }), service, network.HopListener, true},
	"a worker is not linked": {
		public, editWeb(func(w *world, lb *simulator.LoadBalancer) { lb.Unlink(w.workers[0].ID) }), service, network.HopBackendLink, true},
	"no worker is linked": {
		public, editWeb(func(_ *world, lb *simulator.LoadBalancer) { lb.Backends = nil }), service, network.HopBackendLink, false},
	"a worker is stuck DOWN": {
		public, editWeb(func(_ *world, lb *simulator.LoadBalancer) { lb.Backends[0].Stuck = true }), service, network.HopBackendHealth, false},
	"a Service's LBU may not go out": {public, func(w *world) string {
		w.dropOutbound(w.web.GroupIDs...)
		return w.web.GroupIDs[0]
	}, service, network.HopLBUGroupsOut, false},
	"workers do not admit a Service's LBU": {public, func(w *world) string {
		w.dropRules(nodePort, w.Cluster.Groups.Node, w.Cluster.Groups.Worker)
		return w.Cluster.Groups.Node
	}, service, network.HopGroupsIn, false},

	"a table lacks a pod route": {public, func(w *world) string {
		return w.dropRoute(w.Cluster.Zones[1].Workers, w.Cloud.Ranges().PodRange(0))
	}, pods, network.HopRouteTable, false},
	"a narrower route shadows a pod route": {public, func(w *world) string {
		table, half := w.Cluster.Zones[1].Workers.RouteTableID, netip.PrefixFrom(w.Cloud.Ranges().PodRange(0).Addr(), 25)
		w.Cloud.EditRouteTable(table, func(t *simulator.RouteTable) {
			t.Routes = append(t.Routes, simulator.Route{Destination: half, PeeringID: "pcx-00000001"})
		})
		return table
	}, pods, network.HopRouteTable, false},
	"a VM checks sources": {public, func(w *world) string {
		w.Cloud.EditVM(w.workers[0].ID, func(vm *simulator.VM) { vm.SourceDestCheck = true })
		return w.workers[0].ID
	}, pods, network.HopSourceDestCheck, false},
	"a worker does not admit pods": {public, func(w *world) string {
		w.Cloud.EditVM(w.workers[0].ID, func(vm *simulator.VM) { vm.NICs[0].GroupIDs = w.Cluster.Worker(0).GroupIDs })
		return w.Cluster.Groups.Worker
	}, pods, network.HopGroupsIn, false},
	"a pod CIDR is outside the cluster's": {public, func(w *world) string {
		w.EditNode("cp-0", func(n *v1.Node) { n.Spec.PodCIDRs = []string{w.Cloud.Ranges().ClientRange(0).String()} })
		return "cp-0"
	}, pods, network.HopPodCIDR, true},
}

func TestDoctorNamesExactlyTheHopThatWasBroken(t *testing.T) {
	for name, d := range damages {
		t.Run(name, func(t *testing.T) {
			inWorld(t, d.endpoint, func(w *world) {
				blamed := d.do(w)
				check := func() {
					report := w.examine()
					require.Equal(w, doctor.Broken, report.Verdict, report)
					for _, subject := range report.Subjects {
						for _, finding := range subject.Findings {
							if finding.State != network.Open {
								require.Contains(w, subject.Name, d.subject, report)
								require.Equal(w, d.hop, finding.Hop.Kind, report)
								require.Contains(w, finding.Hop.Resource, blamed, report)
								require.Contains(w, report.String(), "BROKEN  "+string(d.hop)+" "+finding.Hop.Resource)
							}
						}
					}
				}
				check()
				if !d.needsNodes {
					w.dropKubeconfig()
					check()
				}
			})
		})
	}
}

func TestAHealthyClusterHasNoWarningAndOneLineForEachPurpose(t *testing.T) {
	for _, kind := range []simulator.KubeAPI{public, internal, floating} {
		inWorld(t, kind, func(w *world) {
			report := w.examine()
			require.Empty(w, report.Warnings)
			require.Len(w, report.Subjects, 3)
			require.Equal(w, 1, strings.Count(report.String(), "node to kube-api endpoint"))
			w.dropKubeconfig()
			require.Equal(w, doctor.Healthy, w.examine().Verdict)
			require.Len(w, w.examine().Subjects, 3)
		})
	}
}

func TestTheFixForAGroupOfClusterAPIIsOneThatItDoesNotUndo(t *testing.T) {
	for name, field := range map[string]string{
		"a node may not go out":           "spec.network.allowToIPRanges",
		"the kube-api LBU admits nobody":  "spec.network.allowFromIPRanges",
		"the kube-api LBU may not go out": "spec.network.additionalSecurityRules",
		"a Service admits no client":      "fix     add an inbound rule for it\n",
	} {
		inWorld(t, public, func(w *world) {
			damages[name].do(w)
			require.Contains(w, w.examine().String(), field, name)
		})
	}
}

func TestTheTCPCheckOfTheKubeAPIIsOnlyANote(t *testing.T) {
	inWorld(t, public, func(w *world) {
		require.Regexp(w, "note: .*TCP.*/readyz", w.examine().String())
	})
}

func TestNodesThatShareAVerdictAreFolded(t *testing.T) {
	inWorld(t, public, func(w *world) {
		for i := range 20 {
			w.join(fmt.Sprint("extra-", i), w.Cluster.Worker(1))
		}
		w.converge()
		w.dropRoute(w.Cluster.Zones[1].Workers, simulator.Anywhere)
		report := w.examine()
		findings := slices.DeleteFunc(report.Subjects[0].Findings, func(f doctor.Finding) bool { return f.State == network.Open })
		require.Len(w, findings, 1)
		require.Len(w, findings[0].From, 21)
		require.Contains(w, w.examine().String(), "worker-1, extra-0, extra-1, and 18 more → demo-k8s")
	})
}

func TestUnderTheLocalPolicyOnlyNoHealthyNodeIsBroken(t *testing.T) {
	inWorld(t, public, func(w *world) {
		const checkPort = 31999
		w.service.Spec.ExternalTrafficPolicy, w.service.Spec.HealthCheckNodePort = v1.ServiceExternalTrafficPolicyLocal, checkPort
		w.converge()
		w.Cloud.SetAnswer(w.workers[0].ID, checkPort, simulator.Accepts)
		require.Equal(w, doctor.Healthy, w.examine().Verdict)
		w.dropKubeconfig()
		require.Equal(w, doctor.Healthy, w.examine().Verdict)
		w.Cloud.SetAnswer(w.workers[1].ID, checkPort, simulator.Accepts)
		require.Equal(w, doctor.Broken, w.examine().Verdict)
	})
}

func TestWhatBreaksNoPathIsAWarning(t *testing.T) {
	answer := func(addresses []netip.Addr, err error) func(*world) {
		return func(w *world) {
			w.request.Resolve = func(context.Context, string) ([]netip.Addr, error) { return addresses, err }
		}
	}
	for warning, cause := range map[string]func(*world){
		"does not resolve":        answer(nil, errors.New("no such host")),
		"resolves to [127.0.0.9]": answer([]netip.Addr{netip.MustParseAddr("127.0.0.9")}, nil),
		"has outlived its Service": func(w *world) {
			w.service.Spec.Type = v1.ServiceTypeNodePort
		},
		"node ports are closed between nodes": func(w *world) {
			w.dropPodNetwork()
			w.Cloud.EditGroup(w.Cluster.Groups.Node, func(g *simulator.Group) {
				g.Inbound = slices.DeleteFunc(g.Inbound, func(r simulator.Rule) bool { return r == betweenNodes(g.ID) })
			})
		},
		"lack the EIM actions api:CreateTags, api:DeleteRoute;": func(w *world) {
			w.deny("CreateTags", "DeleteRoute", "LinkPublicIp", "RegisterVmsInLoadBalancer")
		},
		"the paths to node worker-0 were not walked": func(w *world) { w.Cloud.StopVM(w.workers[0].ID) },
		"no LBU made by Cluster API was found": func(w *world) {
			w.Cloud.EditLoadBalancer(w.Cluster.KubeAPI, func(lb *simulator.LoadBalancer) { lb.Tags = nil })
		},
	} {
		t.Run(warning, func(t *testing.T) {
			inWorld(t, public, func(w *world) {
				cause(w)
				report := w.examine()
				require.Equal(w, doctor.Healthy, report.Verdict, report)
				require.Contains(w, strings.Join(report.Warnings, "\n"), warning)
			})
		})
	}
}

func TestANodeThatGetsNoTrafficIsAWarningWithItsRemedy(t *testing.T) {
	for remedy, register := range map[string]func(*world){
		"set the kubelet's --provider-id":                func(w *world) { w.Register("odd", "") },
		"label the Node " + v1.LabelNodeExcludeBalancers: func(w *world) { w.Register("odd", "kind://docker/kind/odd") },
		"the API does not list VM i-0badc0de":            func(w *world) { w.Register("odd", "aws:///eu-west-2a/i-0badc0de") },
	} {
		t.Run(remedy, func(t *testing.T) {
			inWorld(t, public, func(w *world) {
				register(w)
				for _, w.request.Only = range []target.Selection{{}, {Names: []string{"shop/web"}}} {
					report := w.examine()
					require.Equal(w, doctor.Healthy, report.Verdict, report)
					require.Regexp(w, "(?m)^warning: node odd gets no traffic: .*"+remedy, report.String())
					require.Equal(w, 1, strings.Count(report.String(), "gets no traffic"), report)
				}
			})
		})
	}
}

func (w *world) deny(actions ...string) {
	all := slices.Concat(simulator.Actions(simulator.OAPI), simulator.Actions(simulator.ELB))
	w.Cloud.AllowOnly(slices.DeleteFunc(all, func(action string) bool { return slices.Contains(actions, action) })...)
}

func TestWhatCouldNotBeReadIsNeverCalledHealthy(t *testing.T) {
	t.Run("a refused read", func(t *testing.T) {
		inWorld(t, public, func(w *world) {
			w.deny("ReadNatServices")
			require.Equal(w, doctor.Incomplete, w.examine().Verdict)
		})
	})
	t.Run("an API server out of reach", func(t *testing.T) {
		inWorld(t, public, func(w *world) {
			w.cloudOnly, w.request.KubeErr = true, errors.New("timeout")
			require.Equal(w, doctor.Incomplete, w.examine().Verdict)
			closeAPIFront(w)
			require.Equal(w, doctor.Broken, w.examine().Verdict, "the cloud alone shows why")
		})
	})
	for _, action := range []string{"ReadRouteTables", "ReadVmsHealth"} {
		t.Run("an outage of "+action, func(t *testing.T) {
			inWorld(t, public, func(w *world) {
				w.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: action})
				report := w.examine()
				require.Equal(w, doctor.Incomplete, report.Verdict)
				require.Contains(w, strings.Join(report.Warnings, "\n"), action)
			})
		})
	}
	t.Run("an outage of a read that every path needs", func(t *testing.T) {
		inWorld(t, public, func(w *world) {
			w.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: "ReadSecurityGroups"})
			_, err := w.tryExamine()
			require.ErrorContains(w, err, "ReadSecurityGroups")
		})
	})
	t.Run("a mistyped cluster id", func(t *testing.T) {
		inWorld(t, public, func(w *world) {
			w.dropKubeconfig()
			w.ClusterID = "typo"
			_, err := w.tryExamine()
			require.ErrorContains(w, err, "check OSC_CLUSTER_ID")
		})
	})
}
