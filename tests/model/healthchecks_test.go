package model

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	lbmodel "github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/outscaleccm"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

const (
	kubeProxyPort = 10256
	// The checks, as describeCheck prints them.
	ofKubeProxy = "HTTP kube-proxy every 5 s, down after 2"
	ofLocal     = "HTTP node port every 5 s, down after 2"
	ofNodePort  = "TCP node port every 10 s, down after 3"
)

// simulatedNodes answers the controller's requests as the simulator's VMs would.
type simulatedNodes struct {
	cloud *simulator.Cloud
	// vmAt has the id of the VM behind each URL. It spares a copy of the whole cloud for each request.
	vmAt sync.Map
}

func (n *simulatedNodes) RoundTrip(request *http.Request) (*http.Response, error) {
	if _, isKnown := n.vmAt.Load(request.URL.String()); !isKnown {
		for _, vm := range n.cloud.Snapshot().VMs {
			n.vmAt.Store(fmt.Sprintf("http://%s:%d/healthz", vm.IP(), kubeProxyPort), vm.ID)
		}
	}
	id, _ := n.vmAt.LoadOrStore(request.URL.String(), "")
	vm, _ := n.cloud.VM(id.(string))
	answer, isSet := vm.Answers[kubeProxyPort]
	if !isSet {
		answer = vm.OtherPorts
	}
	switch {
	case vm.State != simulator.VMRunning:
		return nil, os.ErrDeadlineExceeded
	case answer == simulator.Silent:
		return nil, syscall.ECONNREFUSED
	case answer == simulator.Accepts:
		return &http.Response{StatusCode: http.StatusServiceUnavailable, Body: http.NoBody}, nil
	default:
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	}
}

// surveyed runs a test in which the controller can ask the nodes for kube-proxy.
func surveyed(t *testing.T, s setup, test func(*testCluster)) {
	t.Helper()
	run(t, s, func(tc *testCluster) {
		tc.nodeTransport = &simulatedNodes{cloud: tc.Cloud}
		test(tc)
	})
}

func (tc *testCluster) setKubeProxy(answer simulator.Answer, vms ...string) {
	for _, vm := range vms {
		tc.Cloud.SetAnswer(vm, kubeProxyPort, answer)
	}
}

func (tc *testCluster) describeCheck(name string) string {
	check := tc.lbu(name).Check
	target := "node port"
	if check.Port == kubeProxyPort {
		target = "kube-proxy"
	}
	return fmt.Sprintf("%s %s every %d s, down after %d",
		check.Protocol, target, check.Interval, check.UnhealthyThreshold)
}

// serveFor lets time pass, and fails if a Service has no backend up at any moment.
func (tc *testCluster) serveFor(d time.Duration, names ...string) {
	for end := time.Now().Add(d); time.Now().Before(end); tc.Pass(time.Second) {
		for _, name := range names {
			reach := tc.Cloud.ClientToLoadBalancer(tc.Cloud.Ranges().Client(0), tc.lbu(name).Name, 80)
			require.NotEmpty(tc.T, reach.VMs, "Service %s is down under the check %s", name, tc.describeCheck(name))
		}
	}
}

// kubeProxyRules counts the rules that open the port of kube-proxy alone.
func (tc *testCluster) kubeProxyRules() int {
	count := 0
	for _, group := range tc.Cloud.Snapshot().Groups {
		for _, rule := range group.Inbound {
			if rule.From == kubeProxyPort && rule.To == kubeProxyPort {
				count++
			}
		}
	}
	return count
}

func TestTheDefaultCheckFollowsWhatTheNodesAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		silent int
		flag   lbmodel.DefaultCheck
		edits  []serviceEdit
		want   string
	}{
		"kube-proxy answers":    {want: ofKubeProxy},
		"there is none":         {silent: 3, want: ofNodePort},
		"one node has none":     {silent: 1, want: ofNodePort},
		"the flag forbids it":   {flag: lbmodel.NodePortCheck, want: ofNodePort},
		"the flag insists":      {silent: 2, flag: lbmodel.KubeProxyCheck, want: ofKubeProxy},
		"the Local policy":      {edits: []serviceEdit{policy("Local")}, want: ofLocal},
		"a shared LBU":          {edits: []serviceEdit{annotated("share", "edge")}, want: ofKubeProxy},
		"a shared LBU and none": {silent: 3, edits: []serviceEdit{annotated("share", "edge")}, want: ofNodePort},
		"a port of its own":     {edits: []serviceEdit{annotated("healthcheck-port", "80")}, want: ofNodePort},
		"a timing of its own": {
			edits: []serviceEdit{annotated("healthcheck-interval", "20")},
			want:  "HTTP kube-proxy every 20 s, down after 2",
		},
	} {
		t.Run(name, func(t *testing.T) {
			surveyed(t, realistic(3), func(tc *testCluster) {
				tc.setKubeProxy(simulator.Silent, tc.nodes[:c.silent]...)
				tc.options.DefaultCheck = c.flag
				tc.start()
				tc.Pass(period)
				tc.create("web", c.edits...)
				tc.Pass(3 * period)
				require.Equal(t, c.want, tc.describeCheck("web"))
				require.NoError(t, tc.isInSync("web"))
				tc.serveFor(period, "web")
			})
		})
	}
}

func TestARunningServiceChangesItsDefaultCheckWithoutAGap(t *testing.T) {
	surveyed(t, realistic(3), func(tc *testCluster) {
		tc.setKubeProxy(simulator.Silent, tc.nodes...)
		tc.serveWeb()
		record := tc.condition("web", "LoadBalancerApplied").Message

		tc.setKubeProxy(simulator.Answers200, tc.nodes...)
		tc.serveFor(3*period, "web")
		require.Equal(t, ofKubeProxy, tc.describeCheck("web"))
		require.Equal(t, record, tc.condition("web", "LoadBalancerApplied").Message)

		// One broken node changes nothing, not even for a process that has just started.
		tc.setKubeProxy(simulator.Silent, tc.nodes[0])
		tc.start()
		tc.serveFor(3*period, "web")
		require.Equal(t, ofKubeProxy, tc.describeCheck("web"))

		tc.setKubeProxy(simulator.Silent, tc.nodes...)
		tc.serveFor(3*period, "web")
		require.Equal(t, ofNodePort, tc.describeCheck("web"))
		require.Zero(t, tc.kubeProxyRules())
		require.Empty(t, tc.events("web", "Repaired"))
		require.Empty(t, tc.warnings())
	})
}

func TestACheckOfKubeProxyNoticesADeadNodeWithin15Seconds(t *testing.T) {
	for _, trafficPolicy := range []serviceEdit{policy("Cluster"), policy("Local")} {
		surveyed(t, realistic(3), func(tc *testCluster) {
			tc.serveWeb(trafficPolicy)
			tc.Pass(period)
			tc.Cloud.SetAnswer(tc.nodes[0], tc.lbu("web").Check.Port, simulator.Silent)
			tc.Within(15*time.Second, func() error {
				isDown := func(b simulator.Backend) bool { return b.Health == simulator.Down }
				if !slices.ContainsFunc(tc.lbu("web").Backends, isDown) {
					return fmt.Errorf("all backends are up under the check %s", tc.describeCheck("web"))
				}
				return nil
			})
		})
	}
}

func TestAServiceWithoutEndpointsIsDownAlthoughKubeProxyIsUp(t *testing.T) {
	surveyed(t, realistic(2), func(tc *testCluster) {
		tc.serveWeb()
		tc.setEndpoints("web")
		tc.Pass(2 * period)
		require.Equal(t, ofKubeProxy, tc.describeCheck("web"))
		require.Equal(t, "NoHealthyBackend", tc.condition("web", healthy).Reason)
		require.Contains(t, tc.condition("web", healthy).Message, "no ready endpoint")
	})
}

func TestAKubeProxyThatCannotBeReachedIsNotChecked(t *testing.T) {
	for name, obstruct := range map[string]func(*testCluster){
		"the user manages the rules": func(tc *testCluster) { tc.options.NoNodeRules = true },
		"the Service is paused":      func(tc *testCluster) { tc.edit("web", annotated("paused", "true")) },
		"the quota is full":          (*testCluster).fillNodeGroup,
		"the rule is refused": func(tc *testCluster) {
			tc.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: "CreateSecurityGroupRule"})
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(2), func(tc *testCluster) {
				tc.serveWeb()
				obstruct(tc)
				tc.options.DefaultCheck = lbmodel.KubeProxyCheck
				tc.start()
				tc.serveFor(6*period, "web")
				require.Equal(t, ofNodePort, tc.describeCheck("web"))
				if name != "the rule is refused" {
					require.NoError(t, tc.isInSync("web"))
				}
			})
		})
	}
}

// fillNodeGroup lowers the quota of rules to what the group has that admits the LBU of the Service web.
func (tc *testCluster) fillNodeGroup() {
	admitsLBU := func(rule simulator.Rule) bool { return rule.GroupID == tc.ownGroup("web").ID }
	for _, group := range tc.Cloud.Snapshot().Groups {
		if slices.ContainsFunc(group.Inbound, admitsLBU) {
			limit := len(group.Inbound) + len(group.Outbound)
			tc.Cloud.Configure(func(o *simulator.Options) { o.Quotas.RulesPerGroup = limit })
		}
	}
}

func TestTheRulesForKubeProxyMakeRoomForNodePorts(t *testing.T) {
	surveyed(t, realistic(2), func(tc *testCluster) {
		tc.serveWeb()
		tc.Pass(period)
		require.Equal(t, ofKubeProxy, tc.describeCheck("web"))
		tc.fillNodeGroup()
		tc.create("second")
		tc.serveFor(4*period, "web")
		tc.awaitServing("web", "second")
		require.Zero(t, tc.kubeProxyRules())
	})
}

func TestTheLastNodeServesWhileKubeProxySaysThatItIsBeingRemoved(t *testing.T) {
	surveyed(t, realistic(1), func(tc *testCluster) {
		tc.serveWeb()
		tc.Pass(period)
		require.Equal(t, ofKubeProxy, tc.describeCheck("web"))
		tc.EditNode(tc.nodes[0], waysToLeave["cluster-autoscaler"])
		tc.setKubeProxy(simulator.Accepts, tc.nodes[0])
		tc.serveFor(2*period, "web")
	})
}

func TestATakenOverLBUKeepsItsCheckUntilItsServiceSaysOtherwise(t *testing.T) {
	surveyed(t, realistic(2), func(tc *testCluster) {
		tc.create("web")
		before := tc.inherit("web", outscaleccm.Deployment{}).Check
		tc.start()
		tc.Pass(3 * period)
		tc.edit("web", annotated("connection-idle-timeout", "90"))
		tc.Pass(3 * period)
		tc.start()
		tc.Pass(3 * period)
		require.Equal(t, before, tc.lbu("web").Check)
		require.NoError(t, tc.isInSync("web"))

		tc.edit("web", annotated("apply-kept-settings", "true"))
		tc.serveFor(3*period, "web")
		require.Equal(t, ofKubeProxy, tc.describeCheck("web"))
	})
}

// unreachableNodes stands for a security group that keeps the controller away from the nodes.
type unreachableNodes struct{}

func (unreachableNodes) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, os.ErrDeadlineExceeded
}

func TestASharedLBUKeepsItsCheckWhileTheSurveyIsUndecided(t *testing.T) {
	surveyed(t, realistic(2), func(tc *testCluster) {
		tc.setKubeProxy(simulator.Silent, tc.nodes...)
		tc.serveWeb(annotated("share", "edge"))
		tc.Pass(2 * period)
		require.Equal(t, ofNodePort, tc.describeCheck("web"))

		tc.nodeTransport = unreachableNodes{}
		tc.start()
		tc.serveFor(3*period, "web")
	})
}

func TestANewSharedLBUServesWithoutKubeProxyAlthoughNoNodeCanBeAsked(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		tc.nodeTransport = unreachableNodes{}
		tc.setKubeProxy(simulator.Silent, tc.nodes...)
		tc.start()
		tc.create("web", annotated("share", "edge"))
		tc.Pass(4 * period)
		tc.serveFor(period, "web")
	})
}

func TestAServiceOnAPoolWithoutKubeProxyStaysUpInALargeCluster(t *testing.T) {
	run(t, realistic(8), func(tc *testCluster) {
		edge := tc.join(tc.Cluster.Worker(0), inproc.Labelled("pool", "edge"))
		tc.setKubeProxy(simulator.Silent, edge)
		tc.start()
		tc.create("web", annotated("target-node-labels", "pool=edge"))
		tc.Pass(3 * period)
		tc.serveFor(period, "web")

		tc.nodeTransport = &simulatedNodes{cloud: tc.Cloud}
		tc.start()
		tc.serveFor(3*period, "web")
	})
}

func TestAServiceOnANewPoolWithoutKubeProxyServes(t *testing.T) {
	surveyed(t, realistic(2), func(tc *testCluster) {
		tc.start()
		tc.Pass(period)
		edge := tc.join(tc.Cluster.Worker(0), inproc.Labelled("pool", "edge"))
		tc.setKubeProxy(simulator.Silent, edge)
		tc.Pass(period)
		tc.create("web", annotated("target-node-labels", "pool=edge"))
		tc.Pass(4 * period)
		tc.serveFor(period, "web")
	})
}

func TestTheLastNodeOfASharedLBUServesWhileItIsBeingRemoved(t *testing.T) {
	surveyed(t, realistic(1), func(tc *testCluster) {
		tc.serveWeb(annotated("share", "edge"))
		tc.Pass(period)
		tc.EditNode(tc.nodes[0], waysToLeave["cluster-autoscaler"])
		tc.setKubeProxy(simulator.Accepts, tc.nodes[0])
		tc.serveFor(2*period, "web")
	})
}

func TestANodeThatIsBeingRemovedServesAgainWhileEveryOtherBackendIsDown(t *testing.T) {
	surveyed(t, realistic(2), func(tc *testCluster) {
		leaving, other := tc.nodes[0], tc.nodes[1]
		tc.options.DefaultCheck = lbmodel.KubeProxyCheck
		tc.serveWeb()
		tc.EditNode(leaving, waysToLeave["cluster-autoscaler"])
		tc.setKubeProxy(simulator.Accepts, leaving)
		tc.Within(period, tc.hasRemoval(leaving, v1.ConditionTrue, "Removed"))

		tc.setKubeProxy(simulator.Silent, other)
		for _, listener := range tc.lbu("web").Listeners {
			tc.Cloud.SetAnswer(other, listener.BackendPort, simulator.Silent)
		}
		tc.Within(2*period, tc.hasBackends("web", tc.nodes...))
		tc.Pass(4 * period)
		tc.serveFor(period, "web")
	})
}

// slowNodes answers as late as a survey ends that has to wait for one dead node.
type slowNodes struct{ http.RoundTripper }

func (n slowNodes) RoundTrip(request *http.Request) (*http.Response, error) {
	time.Sleep(2 * time.Second)
	return n.RoundTripper.RoundTrip(request)
}

func TestARestartLeavesTheCheckOfASharedLBUAloneWithoutKubeProxy(t *testing.T) {
	surveyed(t, realistic(2), func(tc *testCluster) {
		tc.setKubeProxy(simulator.Silent, tc.nodes...)
		tc.serveWeb(annotated("share", "edge"))
		tc.Pass(2 * period)

		tc.Cloud.ResetCalls()
		tc.nodeTransport = slowNodes{tc.nodeTransport}
		tc.start()
		tc.serveFor(2*period, "web")
		require.Empty(t, tc.Cloud.Calls().Writes().Actions())
	})
}
