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
	do      func(*healthyCluster) string
	subject string
	hop     network.HopKind
	// needsNodes marks damage that the cloud alone does not show.
	needsNodes bool
}

const (
	public, internal, floating = simulator.PublicKubeAPI, simulator.InternalKubeAPI, simulator.NoKubeAPI
	endpoint, service, pods    = "kube-api endpoint", "Service shop/web", "pod network"
)

func editAPI(edit func(*healthyCluster, *simulator.LoadBalancer)) func(*healthyCluster) string {
	return func(c *healthyCluster) string {
		c.Cloud.EditLoadBalancer(c.Cluster.KubeAPI, func(lb *simulator.LoadBalancer) { edit(c, lb) })
		return c.Cluster.KubeAPI
	}
}

func editWeb(edit func(*healthyCluster, *simulator.LoadBalancer)) func(*healthyCluster) string {
	return func(c *healthyCluster) string {
		c.Cloud.EditLoadBalancer(c.web.Name, func(lb *simulator.LoadBalancer) { edit(c, lb) })
		return c.web.Name
	}
}

func closeAPIFront(c *healthyCluster) string {
	c.dropRules(6443, c.Cluster.Groups.LoadBalancer)
	return c.Cluster.Groups.LoadBalancer
}

func closeControlPlanes(port int) func(*healthyCluster) string {
	return func(c *healthyCluster) string {
		c.dropPodNetwork()
		c.dropRules(port, c.Cluster.Groups.ControlPlane)
		return c.Cluster.Groups.ControlPlane
	}
}

var damages = map[string]damage{
	"a node may not go out": {public, func(c *healthyCluster) string {
		inNet := simulator.Allow(simulator.AnyProtocol, -1, -1, c.Cloud.Ranges().Net)
		c.dropOutbound(c.Cluster.Groups.Worker)
		c.Cloud.EditGroup(c.Cluster.Groups.Node, func(g *simulator.Group) { g.Outbound = inNet })
		return c.Cluster.Groups.Worker
	}, endpoint, network.HopGroupsOut, false},
	"a subnet has no default route": {public, func(c *healthyCluster) string {
		return c.dropRoute(c.Cluster.Zones[1].Workers, simulator.Anywhere)
	}, endpoint, network.HopRouteTable, false},
	"a NAT service is deleted": {public, func(c *healthyCluster) string {
		id := c.Cluster.Zones[1].NATServiceID
		c.Cloud.Edit(func(s *simulator.State) { s.NATServices[id].State = simulator.NATDeleted })
		return id
	}, endpoint, network.HopNAT, false},
	"a NAT service has no way out": {public, func(c *healthyCluster) string {
		return c.dropRoute(c.Cluster.Zones[1].Public, simulator.Anywhere)
	}, endpoint, network.HopRouteTable, false},
	"the internet service is unlinked": {public, func(c *healthyCluster) string {
		c.Cloud.Edit(func(s *simulator.State) { s.InternetServices[c.Cluster.InternetServiceID].NetID = "" })
		return c.Cluster.InternetServiceID
	}, "", network.HopInternetService, false},
	"the kube-api LBU admits nobody":          {public, closeAPIFront, endpoint, network.HopLBUGroupsIn, false},
	"the internal kube-api LBU admits nobody": {internal, closeAPIFront, endpoint, network.HopLBUGroupsIn, false},
	"the kube-api LBU has no listener": {
		public,
		editAPI(func(_ *healthyCluster, lb *simulator.LoadBalancer) { lb.Listeners = nil }),
		endpoint,
		network.HopListener,
		false,
	},
	"a control plane is not linked": {
		public,
		editAPI(func(c *healthyCluster, lb *simulator.LoadBalancer) { lb.Unlink(c.controlPlanes[0].ID) }),
		endpoint,
		network.HopBackendLink,
		false,
	},
	"a control plane is stuck DOWN": {
		public,
		editAPI(func(_ *healthyCluster, lb *simulator.LoadBalancer) { lb.Backends[0].Stuck = true }),
		endpoint,
		network.HopBackendHealth,
		false,
	},
	"the kube-api LBU may not go out": {public, func(c *healthyCluster) string {
		c.dropOutbound(c.Cluster.Groups.LoadBalancer)
		return c.Cluster.Groups.LoadBalancer
	}, endpoint, network.HopLBUGroupsOut, false},
	"the kube-api LBU is gone": {public, func(c *healthyCluster) string {
		c.setFlags("--control-plane-lb", c.Cluster.KubeAPI)
		c.Cloud.DeleteLoadBalancer(c.Cluster.KubeAPI)
		return c.Cluster.KubeAPI
	}, endpoint, network.HopLBU, false},
	"control planes do not admit the LBU": {public, closeControlPlanes(6443), endpoint, network.HopGroupsIn, false},
	"kubelets are closed":                 {public, closeControlPlanes(10250), endpoint, network.HopGroupsIn, false},
	"etcd is closed":                      {public, closeControlPlanes(2380), endpoint, network.HopGroupsIn, false},

	"the floating IP is unlinked": {floating, func(c *healthyCluster) string {
		c.Cloud.UnlinkPublicIP(c.floating.ID)
		return c.floating.ID
	}, endpoint, network.HopPublicIP, false},
	"a stranger holds the floating IP": {floating, func(c *healthyCluster) string {
		spec := c.Cluster.ControlPlane(0)
		spec.SubnetID, spec.Tags = c.Cluster.Zones[0].Public.ID, simulator.Tags{"OscK8sClusterID/other": "owned"}
		c.Cloud.LinkPublicIP(c.floating.ID, c.Cloud.AddVM(spec).ID)
		return c.floating.ID
	}, endpoint, network.HopPublicIP, false},
	"the floating IP's holder admits nobody": {floating, func(c *healthyCluster) string {
		c.dropRules(6443, c.Cluster.Groups.ControlPlane)
		return c.Cluster.Groups.ControlPlane
	}, endpoint, network.HopGroupsIn, false},

	"a Service's LBU is gone": {public, func(c *healthyCluster) string {
		c.Cloud.DeleteLoadBalancer(c.web.Name)
		return "(none)"
	}, service, network.HopLBU, true},
	"a Service's subnet has no way out": {internal, func(c *healthyCluster) string {
		return c.dropRoute(*c.Cloud.Snapshot().Subnets[c.web.SubnetID], simulator.Anywhere)
	}, service, network.HopRouteTable, false},
	"a Service admits no client": {public, func(c *healthyCluster) string {
		c.dropRules(80, c.web.GroupIDs...)
		return c.web.GroupIDs[0]
	}, service, network.HopLBUGroupsIn, false},
	"a Service has no listener": {
		public,
		editWeb(func(_ *healthyCluster, lb *simulator.LoadBalancer) { lb.Listeners = nil }),
		service,
		network.HopListener,
		false,
	},
	"a listener forwards to another port": {
		public,
		editWeb(func(_ *healthyCluster, lb *simulator.LoadBalancer) { lb.Listeners[0].BackendPort++ }),
		service,
		network.HopListener,
		true,
	},
	"a worker is not linked": {
		public,
		editWeb(func(c *healthyCluster, lb *simulator.LoadBalancer) { lb.Unlink(c.workers[0].ID) }),
		service,
		network.HopBackendLink,
		true,
	},
	"no worker is linked": {
		public,
		editWeb(func(_ *healthyCluster, lb *simulator.LoadBalancer) { lb.Backends = nil }),
		service,
		network.HopBackendLink,
		false,
	},
	"a worker is stuck DOWN": {
		public,
		editWeb(func(_ *healthyCluster, lb *simulator.LoadBalancer) { lb.Backends[0].Stuck = true }),
		service,
		network.HopBackendHealth,
		false,
	},
	"a Service's LBU may not go out": {public, func(c *healthyCluster) string {
		c.dropOutbound(c.web.GroupIDs...)
		return c.web.GroupIDs[0]
	}, service, network.HopLBUGroupsOut, false},
	"workers do not admit a Service's LBU": {public, func(c *healthyCluster) string {
		c.dropRules(nodePort, c.Cluster.Groups.Node, c.Cluster.Groups.Worker)
		return c.Cluster.Groups.Node
	}, service, network.HopGroupsIn, false},

	"a table lacks a pod route": {public, func(c *healthyCluster) string {
		return c.dropRoute(c.Cluster.Zones[1].Workers, c.Cloud.Ranges().PodRange(0))
	}, pods, network.HopRouteTable, false},
	"a narrower route shadows a pod route": {public, func(c *healthyCluster) string {
		table, half := c.Cluster.Zones[1].Workers.RouteTableID, netip.PrefixFrom(
			c.Cloud.Ranges().PodRange(0).Addr(),
			25,
		)
		c.Cloud.EditRouteTable(table, func(t *simulator.RouteTable) {
			t.Routes = append(t.Routes, simulator.Route{Destination: half, PeeringID: "pcx-00000001"})
		})
		return table
	}, pods, network.HopRouteTable, false},
	"a VM checks sources": {public, func(c *healthyCluster) string {
		c.Cloud.EditVM(c.workers[0].ID, func(vm *simulator.VM) { vm.SourceDestCheck = true })
		return c.workers[0].ID
	}, pods, network.HopSourceDestCheck, false},
	"a worker does not admit pods": {public, func(c *healthyCluster) string {
		c.Cloud.EditVM(c.workers[0].ID, func(vm *simulator.VM) { vm.NICs[0].GroupIDs = c.Cluster.Worker(0).GroupIDs })
		return c.Cluster.Groups.Worker
	}, pods, network.HopGroupsIn, false},
	"a pod CIDR is outside the cluster's": {public, func(c *healthyCluster) string {
		c.EditNode("cp-0", func(n *v1.Node) { n.Spec.PodCIDRs = []string{c.Cloud.Ranges().ClientRange(0).String()} })
		return "cp-0"
	}, pods, network.HopPodCIDR, true},
}

func TestDoctorNamesExactlyTheHopThatWasBroken(t *testing.T) {
	for name, d := range damages {
		t.Run(name, func(t *testing.T) {
			withHealthyCluster(t, d.endpoint, func(c *healthyCluster) {
				blamed := d.do(c)
				check := func() {
					report := c.examine()
					require.Equal(c, doctor.Broken, report.Verdict, report)
					for _, subject := range report.Subjects {
						for _, finding := range subject.Findings {
							if finding.State != network.Open {
								require.Contains(c, subject.Name, d.subject, report)
								require.Equal(c, d.hop, finding.Hop.Kind, report)
								require.Contains(c, finding.Hop.Resource, blamed, report)
								require.Contains(c, report.String(), "BROKEN  "+string(d.hop)+" "+finding.Hop.Resource)
							}
						}
					}
				}
				check()
				if !d.needsNodes {
					c.dropKubeconfig()
					check()
				}
			})
		})
	}
}

func TestAHealthyClusterHasNoWarningAndOneLineForEachPurpose(t *testing.T) {
	for _, kind := range []simulator.KubeAPI{public, internal, floating} {
		withHealthyCluster(t, kind, func(c *healthyCluster) {
			report := c.examine()
			require.Empty(c, report.Warnings)
			require.Len(c, report.Subjects, 3)
			require.Equal(c, 1, strings.Count(report.String(), "node to kube-api endpoint"))
			c.dropKubeconfig()
			require.Equal(c, doctor.Healthy, c.examine().Verdict)
			require.Len(c, c.examine().Subjects, 3)
		})
	}
}

func TestTheFixForAGroupOfClusterAPIIsOneThatItDoesNotUndo(t *testing.T) {
	for name, field := range map[string]string{
		"a node may not go out":           "spec.network.allowToIPRanges",
		"the kube-api LBU admits nobody":  "spec.network.allowFromIPRanges",
		"the kube-api LBU may not go out": "spec.network.additionalSecurityRules",
		"a Service admits no client":      "fix     add an inbound rule for it to one of these security groups\n",
	} {
		withHealthyCluster(t, public, func(c *healthyCluster) {
			damages[name].do(c)
			require.Contains(c, c.examine().String(), field, name)
		})
	}
}

func TestTheTCPCheckOfTheKubeAPIIsOnlyANote(t *testing.T) {
	withHealthyCluster(t, public, func(c *healthyCluster) {
		require.Regexp(c, "note: .*TCP.*/readyz", c.examine().String())
	})
}

func TestNodesThatShareAVerdictAreFolded(t *testing.T) {
	withHealthyCluster(t, public, func(c *healthyCluster) {
		for i := range 20 {
			c.join(fmt.Sprint("extra-", i), c.Cluster.Worker(1))
		}
		c.converge()
		c.dropRoute(c.Cluster.Zones[1].Workers, simulator.Anywhere)
		report := c.examine()
		findings := slices.DeleteFunc(
			report.Subjects[0].Findings,
			func(f doctor.Finding) bool { return f.State == network.Open },
		)
		require.Len(c, findings, 1)
		require.Len(c, findings[0].From, 21)
		require.Contains(c, c.examine().String(), "worker-1, extra-0, extra-1, and 18 more → demo-k8s")
	})
}

func TestUnderTheLocalPolicyOnlyNoHealthyNodeIsBroken(t *testing.T) {
	withHealthyCluster(t, public, func(c *healthyCluster) {
		const checkPort = 31999
		c.service.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal
		c.service.Spec.HealthCheckNodePort = checkPort
		c.converge()
		c.Cloud.SetAnswer(c.workers[0].ID, checkPort, simulator.Accepts)
		require.Equal(c, doctor.Healthy, c.examine().Verdict)
		c.dropKubeconfig()
		require.Equal(c, doctor.Healthy, c.examine().Verdict)
		c.Cloud.SetAnswer(c.workers[1].ID, checkPort, simulator.Accepts)
		require.Equal(c, doctor.Broken, c.examine().Verdict)
	})
}

func TestWhatBreaksNoPathIsAWarning(t *testing.T) {
	answer := func(addresses []netip.Addr, err error) func(*healthyCluster) {
		return func(c *healthyCluster) {
			c.request.Resolve = func(context.Context, string) ([]netip.Addr, error) { return addresses, err }
		}
	}
	for warning, cause := range map[string]func(*healthyCluster){
		"does not resolve":        answer(nil, errors.New("no such host")),
		"resolves to [127.0.0.9]": answer([]netip.Addr{netip.MustParseAddr("127.0.0.9")}, nil),
		"has outlived its Service": func(c *healthyCluster) {
			c.service.Spec.Type = v1.ServiceTypeNodePort
		},
		"node ports are closed between nodes": func(c *healthyCluster) {
			c.dropPodNetwork()
			c.Cloud.EditGroup(c.Cluster.Groups.Node, func(g *simulator.Group) {
				g.Inbound = slices.DeleteFunc(g.Inbound, func(r simulator.Rule) bool { return r == betweenNodes(g.ID) })
			})
		},
		"lack the EIM actions api:CreateTags, api:DeleteRoute;": func(c *healthyCluster) {
			c.deny("CreateTags", "DeleteRoute", "LinkPublicIp", "RegisterVmsInLoadBalancer")
		},
		"the paths to node worker-0 were not checked": func(c *healthyCluster) { c.Cloud.StopVM(c.workers[0].ID) },
		"no LBU made by Cluster API was found": func(c *healthyCluster) {
			c.Cloud.EditLoadBalancer(c.Cluster.KubeAPI, func(lb *simulator.LoadBalancer) { lb.Tags = nil })
		},
	} {
		t.Run(warning, func(t *testing.T) {
			withHealthyCluster(t, public, func(c *healthyCluster) {
				cause(c)
				report := c.examine()
				require.Equal(c, doctor.Healthy, report.Verdict, report)
				require.Contains(c, strings.Join(report.Warnings, "\n"), warning)
			})
		})
	}
}

func TestANodeThatGetsNoTrafficIsAWarningWithItsRemedy(t *testing.T) {
	for remedy, register := range map[string]func(*healthyCluster){
		"set the kubelet's --provider-id": func(c *healthyCluster) { c.Register("odd", "") },
		"label the Node " + v1.LabelNodeExcludeBalancers: func(c *healthyCluster) {
			c.Register("odd", "kind://docker/kind/odd")
		},
		"the API does not list VM i-0badc0de": func(c *healthyCluster) {
			c.Register("odd", "aws:///eu-west-2a/i-0badc0de")
		},
	} {
		t.Run(remedy, func(t *testing.T) {
			withHealthyCluster(t, public, func(c *healthyCluster) {
				register(c)
				for _, c.request.Only = range []target.Selection{{}, {Names: []string{"shop/web"}}} {
					report := c.examine()
					require.Equal(c, doctor.Healthy, report.Verdict, report)
					require.Regexp(c, "(?m)^warning: node odd gets no traffic: .*"+remedy, report.String())
					require.Equal(c, 1, strings.Count(report.String(), "gets no traffic"), report)
				}
			})
		})
	}
}

func (c *healthyCluster) deny(actions ...string) {
	all := slices.Concat(simulator.Actions(simulator.OAPI), simulator.Actions(simulator.ELB))
	c.Cloud.AllowOnly(slices.DeleteFunc(all, func(action string) bool { return slices.Contains(actions, action) })...)
}

func TestWhatCouldNotBeReadIsNeverCalledHealthy(t *testing.T) {
	t.Run("a refused read", func(t *testing.T) {
		withHealthyCluster(t, public, func(c *healthyCluster) {
			c.deny("ReadNatServices")
			require.Equal(c, doctor.Incomplete, c.examine().Verdict)
		})
	})
	t.Run("an API server out of reach", func(t *testing.T) {
		withHealthyCluster(t, public, func(c *healthyCluster) {
			c.cloudOnly, c.request.KubeErr = true, errors.New("timeout")
			require.Equal(c, doctor.Incomplete, c.examine().Verdict)
			closeAPIFront(c)
			require.Equal(c, doctor.Broken, c.examine().Verdict, "the cloud alone shows why")
		})
	})
	for _, action := range []string{"ReadRouteTables", "ReadVmsHealth"} {
		t.Run("an outage of "+action, func(t *testing.T) {
			withHealthyCluster(t, public, func(c *healthyCluster) {
				c.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: action})
				report := c.examine()
				require.Equal(c, doctor.Incomplete, report.Verdict)
				require.Contains(c, strings.Join(report.Warnings, "\n"), action)
			})
		})
	}
	t.Run("an outage of a read that every path needs", func(t *testing.T) {
		withHealthyCluster(t, public, func(c *healthyCluster) {
			c.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: "ReadSecurityGroups"})
			_, err := c.tryExamine()
			require.ErrorContains(c, err, "ReadSecurityGroups")
		})
	})
	t.Run("a mistyped cluster id", func(t *testing.T) {
		withHealthyCluster(t, public, func(c *healthyCluster) {
			c.dropKubeconfig()
			c.ClusterID = "typo"
			_, err := c.tryExamine()
			require.ErrorContains(c, err, "check OSC_CLUSTER_ID")
		})
	})
}
