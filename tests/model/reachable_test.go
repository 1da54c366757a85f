package model

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// detection is how soon the manual promises that a broken hop is in the condition.
const detection = 90 * time.Second

// shows returns a check that a condition has a status and a reason, and that its message has some texts.
func (tc *testCluster) shows(
	name, kind string, status metav1.ConditionStatus, reason string, texts ...string,
) func() error {
	return func() error {
		c := tc.condition(name, kind)
		lacks := func(text string) bool { return !strings.Contains(c.Message, text) }
		if c.Status != status || c.Reason != reason || slices.ContainsFunc(texts, lacks) {
			return fmt.Errorf("%s of %s is %s, %s: %s", kind, name, c.Status, c.Reason, c.Message)
		}
		return nil
	}
}

func (tc *testCluster) isReachable(name string) func() error {
	return tc.shows(name, reachable, metav1.ConditionTrue, "Reachable")
}

// serviceMetric reads a gauge of a Service. The registry is global, so parallel tests need names of their own.
func (tc *testCluster) serviceMetric(metric, name string) float64 {
	return tc.metric(metric, map[string]string{"service_name": name})
}

// deleteDefaultRoute cuts the first public subnet off from the internet.
func (tc *testCluster) deleteDefaultRoute() (restore func()) {
	table, _ := tc.Cloud.RouteTable(tc.Cluster.Zones[0].Public.RouteTableID)
	isDefault := func(r simulator.Route) bool { return r.Destination == simulator.Anywhere }
	tc.Cloud.EditRouteTable(table.ID, func(t *simulator.RouteTable) {
		t.Routes = slices.DeleteFunc(slices.Clone(t.Routes), isDefault)
	})
	return func() { tc.Cloud.EditRouteTable(table.ID, func(t *simulator.RouteTable) { t.Routes = table.Routes }) }
}

func (tc *testCluster) unlinkInternetService() (restore func()) {
	link := func(net string) {
		tc.Cloud.Edit(func(s *simulator.State) { s.InternetServices[tc.Cluster.InternetServiceID].NetID = net })
	}
	link("")
	return func() { link(tc.Cluster.NetID) }
}

func TestABrokenRouteIsNamedWithItsFixWheneverItBreaks(t *testing.T) {
	for name, c := range map[string]struct {
		breakIt func(*testCluster) func()
		says    []string
	}{
		"route":   {(*testCluster).deleteDefaultRoute, []string{"route table rtb-", "no default route", "add one"}},
		"gateway": {(*testCluster).unlinkInternetService, []string{"internet service igw-", "link it"}},
	} {
		run(t, realistic(3), func(tc *testCluster) {
			tc.start()
			tc.create(name)
			tc.create("inside", annotated("internal", "true"))
			tc.Within(ample, tc.isReachable(name))
			isCutOff := tc.shows(name, reachable, metav1.ConditionFalse, "LoadBalancerUnreachable", c.says...)

			// Each outage begins at another moment between two reads.
			for outage := range 5 {
				tc.Pass(time.Duration(1+13*outage) * time.Second)
				restore := c.breakIt(tc)
				require.Error(tc.T, tc.reaches(name, tc.nodes...))
				tc.Within(detection, isCutOff)
				require.EqualValues(tc.T, 1, tc.serviceMetric("osc_ccm_service_down", name))
				require.NoError(tc.T, tc.isReachable("inside")())

				restore()
				tc.Within(detection, tc.isReachable(name))
				require.Zero(tc.T, tc.serviceMetric("osc_ccm_service_down", name))
				require.Len(tc.T, tc.events(name, "LoadBalancerUnreachable"), outage+1)
			}
		})
	}
}

func TestARestartDoesNotHideAnOutageForAMoment(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.serveWeb()
		tc.deleteDefaultRoute()
		tc.Pass(detection)
		before := tc.service("web").Status.Conditions
		require.Equal(tc.T, metav1.ConditionFalse, tc.condition("web", reachable).Status)

		tc.start()
		tc.Pass(2 * period)
		for _, kind := range []string{reachable, noWarnings} {
			require.Contains(tc.T, before, tc.condition("web", kind))
		}
	})
}

func TestDamageThatAPauseHoldsIsDownOnlyIfAPortGetsNoTraffic(t *testing.T) {
	for damage, want := range map[string]struct {
		reason, says string
		down         float64
	}{
		"a dropped backend":       {"PartlyUnreachable", "the VM is not a backend", 0},
		"a deleted listener":      {"LoadBalancerUnreachable", "nothing listens on port", 1},
		"a deleted node rule":     {"LoadBalancerUnreachable", "add an inbound rule", 1},
		"a deleted outbound rule": {"LoadBalancerUnreachable", "no rule lets tcp", 1},
	} {
		run(t, realistic(3), func(tc *testCluster) {
			tc.serveWeb(annotated("paused", "true"))
			damages[damage](tc)
			tc.Within(detection, tc.shows("web", reachable, metav1.ConditionFalse, want.reason, want.says))
			require.Equal(tc.T, want.down, tc.serviceMetric("osc_ccm_service_down", "web"), damage)
			if want.down == 0 {
				require.Contains(tc.T, tc.condition("web", reachable).Message, "node "+tc.nodes[0]+",")
				require.NotContains(tc.T, tc.condition("web", reachable).Message, tc.nodes[1])
			}

			tc.edit("web", annotated("paused", ""))
			tc.Within(detection, tc.isReachable("web"))
		})
	}
}

func TestNobodyIsToldToOpenAPortThatIsClosedOnPurpose(t *testing.T) {
	isExplained := func(tc *testCluster) {
		message := tc.condition("web", reachable).Message
		assert.Contains(tc.T, message, "closed on purpose")
		assert.NotContains(tc.T, message, "create the listener")
		assert.NotContains(tc.T, message, "rule")
	}
	runMoves(t, 0, map[string]func(*testCluster){
		"the public LBU has closed": func(tc *testCluster) {
			tc.closedAtQuota()
			isExplained(tc)
		},
		"a port waits for its certificate": func(tc *testCluster) {
			tc.serveWeb()
			tc.edit("web", ports(80, 443), annotated("ssl-ports", "443"), annotated("ssl-secret", "missing"))
			tc.Pass(period)
			isExplained(tc)
		},
	})
}

func TestAPortThatLacksOneOfItsClientsIsNotDown(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		kept, lost := tc.Cloud.Ranges().ClientRange(0), tc.Cloud.Ranges().ClientRange(1)
		tc.serveWeb(annotated("paused", "true"), from(kept, lost))
		revoke := func(source netip.Prefix) {
			tc.Cloud.EditGroup(tc.ownGroup("web").ID, func(g *simulator.Group) {
				g.Inbound = slices.DeleteFunc(g.Inbound, func(r simulator.Rule) bool { return r.Range == source })
			})
		}
		revoke(lost)
		tc.Within(detection, tc.shows("web", reachable, metav1.ConditionFalse, "PartlyUnreachable", lost.String()))
		require.Zero(tc.T, tc.serviceMetric("osc_ccm_service_down", "web"))

		revoke(kept)
		tc.Within(detection, tc.shows("web", reachable, metav1.ConditionFalse, "LoadBalancerUnreachable"))
	})
}

func TestALostLBUThatCannotBeReplacedIsAnOutageAndANewServiceIsNone(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		lbu, _ := tc.serveWeb()
		tc.Cloud.Inject(simulator.Fault{Kind: simulator.Forbidden, Action: "CreateLoadBalancer"})
		tc.Cloud.DeleteLoadBalancer(lbu)
		tc.create("unborn")
		tc.Pass(detection)
		for name, down := range map[string]float64{"web": 1, "unborn": 0} {
			require.NoError(tc.T, tc.shows(name, reachable, metav1.ConditionFalse, "NoLoadBalancer")())
			require.Equal(tc.T, down, tc.serviceMetric("osc_ccm_service_down", name), name)
		}
	})
}

func TestANodeThatIsDownOrHasNoPodBreaksNoHop(t *testing.T) {
	run(t, realistic(3), func(tc *testCluster) {
		tc.serveWeb()
		tc.Cloud.StopVM(tc.nodes[0])
		tc.Cloud.SetAnswer(tc.nodes[1], tc.lbu("web").Check.Port, simulator.Silent)
		for range 6 {
			tc.Pass(period)
			require.NoError(tc.T, tc.isReachable("web")())
		}
		require.Equal(tc.T, "SomeBackendsDown", tc.condition("web", healthy).Reason)
	})
}

func TestAnLBUThatKeepsItsBackendsWhenEveryNodeIsDeletedIsReachable(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		tc.serveWeb()
		for _, vm := range tc.nodes {
			tc.DeleteNode(vm)
		}
		tc.Pass(detection)
		require.NotEmpty(tc.T, tc.lbu("web").Backends)
		require.NoError(tc.T, tc.isReachable("web")())
		require.Zero(tc.T, tc.serviceMetric("osc_ccm_service_down", "web"))
	})
}

func TestRoutesThatCannotBeReadLeaveTheConditionUnknownAndRepairsGoOn(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		_, isIntact := tc.serveWeb()
		lift := tc.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: "ReadRouteTables"})
		tc.Within(7*period, tc.shows("web", reachable, metav1.ConditionUnknown, "CloudUnreadable", "ReadRouteTables"))
		damages["a dropped backend"](tc)
		tc.Within(period+repairTime, isIntact)
		require.NoError(tc.T, tc.isInSync("web"))

		lift()
		tc.Within(detection, tc.isReachable("web"))
	})
}

func TestAnOutageIsReportedWhileEndpointsOrNodesKeepChanging(t *testing.T) {
	for name, churn := range map[string]func(tc *testCluster, turn int){
		"endpoints": func(tc *testCluster, turn int) { tc.setEndpoints("web", tc.nodes[turn%2]) },
		"nodes": func(tc *testCluster, _ int) {
			tc.Cloud.SetAnswer(tc.join(tc.Cluster.Worker(0)), tc.lbu("web").Check.Port, simulator.Silent)
		},
	} {
		run(t, realistic(2), func(tc *testCluster) {
			tc.setEndpoints("web", tc.nodes[0])
			tc.serveWeb()
			for _, vm := range tc.nodes {
				tc.Cloud.SetAnswer(vm, tc.lbu("web").Check.Port, simulator.Silent)
			}
			start := time.Now()
			for turn := 0; turn < 18 && len(tc.events("web", "NoHealthyBackend")) == 0; turn++ {
				churn(tc, turn)
				tc.Pass(10 * time.Second)
			}
			tc.T.Logf("while the %s change, an outage is reported after %s", name, time.Since(start))
			require.NoError(tc.T, tc.shows("web", reachable, metav1.ConditionFalse, "NoHealthyBackend")(), name)
			require.EqualValues(tc.T, 1, tc.serviceMetric("osc_ccm_service_down", "web"))
		})
	}
}
