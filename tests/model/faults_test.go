package model

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestOutageRemovesNothingAndWorkResumesWithinOnePeriod(t *testing.T) {
	skipIfShort(t)
	outages := map[string]func(*testCluster) (end func()){
		"a wrong account's keys": func(tc *testCluster) func() {
			tc.UseKeys(simulator.StrangerCredentials())
			return func() { tc.UseKeys(tc.Cloud.Credentials()) }
		},
		"revoked keys": func(tc *testCluster) func() {
			fresh := tc.Cloud.RotateKey()
			return func() { tc.UseKeys(fresh) }
		},
	}
	for _, kind := range simulator.FaultKinds() {
		// Keys that are refused everything are retried slowly on purpose.
		if kind != simulator.Forbidden {
			outages[kind.String()] = func(tc *testCluster) func() { return tc.Cloud.Inject(simulator.Fault{Kind: kind}) }
		}
	}
	for name, begin := range outages {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(3), func(tc *testCluster) {
				_, isIntact := tc.serveWeb()
				old := append([]string{}, tc.nodes...)
				end := begin(tc)
				tc.join(tc.Cluster.Worker(0))
				tc.create("late")
				tc.Pass(20 * time.Minute)
				require.NoError(tc.T, isIntact())
				require.NoError(tc.T, tc.reaches("web", old...))

				end()
				tc.Within(period, tc.hasBackends("web", tc.nodes...))
				tc.awaitServing("web", "late")
			})
		})
	}
}

// lifecycle takes a Service through a creation, an edit of everything that can change, and a deletion.
// Between the stages it calls await, which must return once the check passes.
func (tc *testCluster) lifecycle(await func(check func() error)) {
	empty := tc.footprint()
	serving := func(idle int) func() error {
		return func() error {
			if err := errors.Join(tc.reaches("web", tc.nodes...), tc.isInSync("web")); err != nil {
				return err
			}
			lbu, port := tc.lbu("web"), int(tc.service("web").Spec.Ports[0].NodePort)
			if lbu.IdleTimeout != idle || !lbu.ProxyProtocol(port) || lbu.Tags["idle"] != fmt.Sprint(idle) {
				return fmt.Errorf("the settings lag: %+v", lbu)
			}
			return nil
		}
	}
	settings := func(idle int) serviceEdit {
		return func(s *v1.Service) {
			annotated("proxy-protocol", "*")(s)
			annotated("connection-idle-timeout", fmt.Sprint(idle))(s)
			annotated("additional-resource-tags", fmt.Sprintf("idle=%d,only-%[1]d", idle))(s)
		}
	}
	tc.create("web", ports(80, 443), from(tc.Cloud.Ranges().ClientRange(1)), annotated("name", "web"), settings(100))
	await(serving(100))

	tc.edit(
		"web",
		ports(8080, 443),
		from(tc.Cloud.Ranges().ClientRange(2)),
		policy(v1.ServiceExternalTrafficPolicyLocal),
		annotated(
			"ssl-cert",
			"orn:ows:idauth::012345678910:server-certificate/web",
		),
		annotated("ssl-ports", "443"),
		settings(200),
	)
	await(func() error {
		if err := serving(200)(); err != nil {
			return err
		}
		// One LBU, one group with its outbound rule, two ports and ICMP from one range, and three node rules.
		if lbu, all := tc.lbu("web"), tc.footprint(); len(lbu.Listeners) != 2 || len(all) != len(empty)+9 {
			return fmt.Errorf("something old is left: %+v, %q", lbu, all)
		}
		return nil
	})
	require.NotContains(tc.T, tc.lbu("web").Tags, "only-100")
	require.False(tc.T, tc.Cloud.ClientToLoadBalancer(tc.Cloud.Ranges().Client(1), "web", 443).Admitted)

	tc.delete("web")
	await(func() error {
		if tc.service("web") != nil {
			return errors.New("the Service still exists")
		}
		return nil
	})
	require.Equal(tc.T, empty, tc.footprint())
}

func TestEveryFaultAtEveryWriteIsSurvived(t *testing.T) {
	skipIfShort(t)
	writes := countWrites(t, realistic(2))
	for _, kind := range []simulator.FaultKind{simulator.ServerError, simulator.Empty200, simulator.Bare404, simulator.Hang, simulator.LostReply, simulator.QuotaExceeded} {
		t.Run(kind.String(), func(t *testing.T) {
			t.Parallel()
			for n := range writes {
				run(t, realistic(2), func(tc *testCluster) {
					tc.T.Logf("fault at write %d", n)
					tc.Cloud.Inject(simulator.Fault{Kind: kind, WritesOnly: true, Skip: n, Times: 1})
					tc.start()
					tc.lifecycle(func(check func() error) { tc.Within(ample, check) })
				})
			}
		})
	}
}

func countWrites(t *testing.T, s setup) (writes int) {
	t.Helper()
	run(t, s, func(tc *testCluster) {
		tc.start()
		tc.lifecycle(func(check func() error) { tc.Within(ample, check) })
		writes = len(tc.Cloud.Calls().Writes())
	})
	require.Greater(t, writes, 20)
	return writes
}

func TestReadsThatLagCauseNoFalseAlarm(t *testing.T) {
	s := realistic(2)
	s.cloud.Timing.ReadLag = 4 * time.Second
	run(t, s, func(tc *testCluster) {
		tc.Pass(period)
		tc.start()
		tc.lifecycle(func(check func() error) { tc.Within(ample, check) })
		require.Empty(tc.T, tc.events("web", "Repaired"))
		require.Empty(tc.T, tc.warnings())
	})
}

func TestFailingServicesDelayNoOther(t *testing.T) {
	timeToServe := func(fault *simulator.Fault) (took time.Duration) {
		run(t, realistic(2), func(tc *testCluster) {
			tc.start()
			if fault != nil {
				tc.Cloud.Inject(*fault)
				for i := range 5 {
					tc.create(fmt.Sprint("bad", i), annotated("name", fmt.Sprint("doomed", i)))
				}
			}
			tc.Pass(2 * period)
			tc.create("web")
			took = tc.Within(ample, func() error { return tc.reaches("web", tc.nodes...) })
		})
		return took
	}
	alone := timeToServe(nil)
	for _, kind := range []simulator.FaultKind{simulator.Hang, simulator.ServerError, simulator.QuotaExceeded} {
		// The failing Services' calls count against the same rate limit, which is all the delay there may be.
		require.Less(
			t,
			timeToServe(&simulator.Fault{Kind: kind, Action: "CreateLoadBalancer", BodyContains: "doomed"}),
			alone+5*time.Second,
			kind,
		)
	}
}

func TestMissingPermissionIsNamedOnceAndPickedUpWhenGranted(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		tc.deny("ModifyLoadBalancerAttributes")
		tc.start()
		tc.create("web", annotated("connection-idle-timeout", "120"))
		tc.Pass(time.Hour)
		require.NoError(tc.T, tc.reaches("web", tc.nodes...))
		require.Len(tc.T, tc.warnings(), 1)
		require.Contains(tc.T, tc.warnings()[0], "elasticloadbalancing:ModifyLoadBalancerAttributes")
		require.Zero(tc.T, tc.Cloud.Lockouts())

		tc.Cloud.AllowAll()
		tc.Within(10*time.Minute+period, func() error { return tc.isInSync("web") })
		require.Equal(tc.T, 120, tc.lbu("web").IdleTimeout)
	})
}

func TestProcessThatStartsWithAnotherAccountsKeysKeepsTheFinalizer(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		empty := tc.footprint()
		tc.serveWeb()
		tc.UseKeys(simulator.StrangerCredentials())
		tc.start()
		tc.delete("web")
		tc.Pass(10 * period)
		require.NotNil(tc.T, tc.service("web"))
		require.Contains(tc.T, tc.condition("web", inSync).Message, "account")

		tc.UseKeys(tc.Cloud.Credentials())
		tc.awaitGone("web")
		require.Equal(tc.T, empty, tc.footprint())
	})
}
