package model

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func (w *world) served(names []string) []string {
	return lists.Select(names, func(name string) bool { return w.isInSync(name) == nil })
}

func TestAFullAccountCostsFewCallsAndALostLBUGoesFirst(t *testing.T) {
	for _, readsQuotas := range []bool{true, false} {
		t.Run(fmt.Sprint("ReadQuotas ", readsQuotas), func(t *testing.T) {
			s := measured(2)
			s.cloud.Quotas = simulator.Quotas{LoadBalancers: 20, RulesPerGroup: 50}
			run(t, s, func(w *world) {
				if !readsQuotas {
					w.deny("ReadQuotas")
				}
				groups := len(w.Cloud.Snapshot().Groups)
				var names []string
				for i := range 101 {
					names = append(names, fmt.Sprint("web", i))
					w.create(names[i])
				}
				w.start()
				w.Pass(10 * period)
				served := w.served(names)
				require.Len(w.T, served, 20)
				w.awaitServing(served...)
				require.LessOrEqual(w.T, len(w.Cloud.Snapshot().Groups), groups+20+1, "a Service that waits holds nothing")
				waiting := lists.Without(names, served)
				require.Regexp(w.T, "^the quota of LBUs.* 20", w.condition(waiting[0], inSync).Message)
				require.Len(w.T, w.events(waiting[0], "SyncLoadBalancerFailed"), 1)

				w.Cloud.ResetCalls()
				w.Pass(4 * time.Minute)
				require.Less(w.T, len(w.Cloud.Calls()), 4*45, w.Cloud.Calls().Counts())

				w.join(w.Cluster.Worker(0))
				w.Pass(6 * time.Second)
				for _, name := range served {
					require.NoError(w.T, w.hasBackends(name, w.nodes...)())
				}

				w.Cloud.DeleteLoadBalancer(w.lbu(served[0]).Name)
				w.Pass(3 * period)
				require.Equal(w.T, served, w.served(names))

				w.delete(served[0])
				w.awaitGone(served[0])
				w.Pass(20 * time.Second)
				require.Len(w.T, w.served(waiting), 1)

				w.Cloud.Configure(func(o *simulator.Options) { o.Quotas.LoadBalancers = 22 })
				w.Pass(10 * period)
				require.Len(w.T, w.served(waiting), 3)
			})
		})
	}
}

func TestOneServicesRefusalStaysItsOwn(t *testing.T) {
	for _, kind := range []simulator.FaultKind{simulator.Forbidden, simulator.QuotaExceeded} {
		run(t, realistic(1), func(w *world) {
			w.Cloud.Inject(simulator.Fault{Kind: kind, Action: "CreateLoadBalancer", BodyContains: "doomed"})
			w.start()
			w.create("doomed", annotated("name", "doomed"))
			w.Pass(period + 5*time.Second)
			w.create("web")
			w.Within(20*time.Second, func() error { return w.isInSync("web") })
		})
	}
}
