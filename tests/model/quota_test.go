package model

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func (tc *testCluster) served(names []string) []string {
	return lists.Select(names, func(name string) bool { return tc.isInSync(name) == nil })
}

func TestAFullAccountCostsFewCallsAndALostLBUGoesFirst(t *testing.T) {
	skipIfShort(t)
	for _, readsQuotas := range []bool{true, false} {
		t.Run(fmt.Sprint("ReadQuotas ", readsQuotas), func(t *testing.T) {
			s := measured(2)
			s.cloud.Quotas = simulator.Quotas{LoadBalancers: 20, RulesPerGroup: 50}
			run(t, s, func(tc *testCluster) {
				if !readsQuotas {
					tc.deny("ReadQuotas")
				}
				groups := len(tc.Cloud.Snapshot().Groups)
				var names []string
				for i := range 101 {
					names = append(names, fmt.Sprint("web", i))
					tc.create(names[i])
				}
				tc.start()
				tc.Pass(10 * period)
				served := tc.served(names)
				require.Len(tc.T, served, 20)
				tc.awaitServing(served...)
				require.LessOrEqual(
					tc.T,
					len(tc.Cloud.Snapshot().Groups),
					groups+20+1,
					"a Service that waits holds nothing",
				)
				waiting := lists.Without(names, served)
				says := "^the quota of LBUs.* 20"
				if !readsQuotas {
					says = "TooManyResources.* does not say which quota.* 20 LBUs"
				}
				require.Regexp(tc.T, says, tc.condition(waiting[0], inSync).Message)
				require.Len(tc.T, tc.events(waiting[0], "SyncLoadBalancerFailed"), 1)

				tc.Cloud.ResetCalls()
				tc.Pass(4 * time.Minute)
				require.Less(tc.T, len(tc.Cloud.Calls()), 4*45, tc.Cloud.Calls().Counts())

				tc.join(tc.Cluster.Worker(0))
				tc.Pass(6 * time.Second)
				for _, name := range served {
					require.NoError(tc.T, tc.hasBackends(name, tc.nodes...)())
				}

				tc.Cloud.DeleteLoadBalancer(tc.lbu(served[0]).Name)
				tc.Pass(3 * period)
				require.Equal(tc.T, served, tc.served(names))

				tc.delete(served[0])
				tc.awaitGone(served[0])
				tc.Pass(20 * time.Second)
				require.Len(tc.T, tc.served(waiting), 1)

				tc.Cloud.Configure(func(o *simulator.Options) { o.Quotas.LoadBalancers = 22 })
				tc.Pass(10 * period)
				require.Len(tc.T, tc.served(waiting), 3)
			})
		})
	}
}

func TestAnLBUThatWasJustCreatedCountsOnceAgainstTheQuota(t *testing.T) {
	s := measured(2)
	s.cloud.Quotas.LoadBalancers = 2
	run(t, s, func(tc *testCluster) {
		tc.start()
		tc.Pass(period)
		// The first Service's reconcile goes on for a while after it has its LBU.
		resume := tc.Cloud.Inject(simulator.Fault{Kind: simulator.Hang, Action: "CreateSecurityGroupRule", Times: 1})
		tc.create("first")
		tc.Within(period, func() error {
			if len(tc.liveLBUs()) == 0 {
				return errors.New("there is no LBU")
			}
			return nil
		})
		tc.Pass(time.Second)
		tc.create("second")
		tc.Pass(5 * time.Second)
		require.Empty(tc.T, tc.warnings())
		resume()
		tc.awaitServing("first", "second")
	})
}

func TestOneServicesRefusalStaysItsOwn(t *testing.T) {
	for _, kind := range []simulator.FaultKind{simulator.Forbidden, simulator.QuotaExceeded} {
		run(t, realistic(1), func(tc *testCluster) {
			tc.Cloud.Inject(simulator.Fault{Kind: kind, Action: "CreateLoadBalancer", BodyContains: "doomed"})
			tc.start()
			tc.create("doomed", annotated("name", "doomed"))
			tc.Pass(period + 5*time.Second)
			tc.create("web")
			tc.Within(20*time.Second, func() error { return tc.isInSync("web") })
		})
	}
}

func TestAQuotaThatIsLoweredBelowTheRulesThatExistClosesNoPort(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		lbu, _ := tc.serveWeb()
		tc.Cloud.Configure(func(o *simulator.Options) { o.Quotas.RulesPerGroup = 1 })
		tc.start()
		tc.Pass(10 * period)
		require.True(tc.T, tc.serves(lbu, 80) && tc.serves(lbu, 443), tc.says("web"))
	})
}
