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
	outages := map[string]func(*world) (end func()){
		"a wrong account's keys": func(w *world) func() {
			w.UseKeys(simulator.StrangerCredentials())
			return func() { w.UseKeys(w.Cloud.Credentials()) }
		},
		"revoked keys": func(w *world) func() {
			fresh := w.Cloud.RotateKey()
			return func() { w.UseKeys(fresh) }
		},
	}
	for _, kind := range simulator.FaultKinds() {
		// Keys that are refused everything are retried slowly on purpose.
		if kind != simulator.Forbidden {
			outages[kind.String()] = func(w *world) func() { return w.Cloud.Inject(simulator.Fault{Kind: kind}) }
		}
	}
	for name, begin := range outages {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(3), func(w *world) {
				_, isIntact := w.serveWeb()
				old := append([]string{}, w.nodes...)
				end := begin(w)
				w.join(w.Cluster.Worker(0))
				w.create("late")
				w.Pass(20 * time.Minute)
				require.NoError(w.T, isIntact())
				require.NoError(w.T, w.reaches("web", old...))

				end()
				w.Within(period, w.hasBackends("web", w.nodes...))
				w.awaitServing("web", "late")
			})
		})
	}
}

// lifecycle takes a Service through a creation, an edit of everything that can change, and a deletion.
// Between the stages it calls await, which must return once the check passes.
func (w *world) lifecycle(await func(check func() error)) {
	empty := w.footprint()
	serving := func(idle int) func() error {
		return func() error {
			if err := errors.Join(w.reaches("web", w.nodes...), w.isInSync("web")); err != nil {
				return err
			}
			lbu, port := w.lbu("web"), int(w.service("web").Spec.Ports[0].NodePort)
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
	w.create("web", ports(80, 443), from(w.Cloud.Ranges().ClientRange(1)), annotated("name", "web"), settings(100))
	await(serving(100))

	w.edit("web", ports(8080, 443), from(w.Cloud.Ranges().ClientRange(2)), policy(v1.ServiceExternalTrafficPolicyLocal),
		annotated("ssl-cert", "orn:ows:idauth::012345678910:server-certificate/web"), annotated("ssl-ports", "443"), settings(200))
	await(func() error {
		if err := serving(200)(); err != nil {
			return err
		}
		// One LBU, one group with its outbound rule, two ports and ICMP from one range, and three node rules.
		if lbu, all := w.lbu("web"), w.footprint(); len(lbu.Listeners) != 2 || len(all) != len(empty)+9 {
			return fmt.Errorf("something old is left: %+v, %q", lbu, all)
		}
		return nil
	})
	require.NotContains(w.T, w.lbu("web").Tags, "only-100")
	require.False(w.T, w.Cloud.ClientToLoadBalancer(w.Cloud.Ranges().Client(1), "web", 443).Admitted)

	w.delete("web")
	await(func() error {
		if w.service("web") != nil {
			return errors.New("the Service still exists")
		}
		return nil
	})
	require.Equal(w.T, empty, w.footprint())
}

func TestEveryFaultAtEveryWriteIsSurvived(t *testing.T) {
	writes := countWrites(t, realistic(2))
	for _, kind := range []simulator.FaultKind{simulator.ServerError, simulator.Empty200, simulator.Bare404, simulator.Hang, simulator.LostReply, simulator.QuotaExceeded} {
		t.Run(kind.String(), func(t *testing.T) {
			t.Parallel()
			for n := range writes {
				run(t, realistic(2), func(w *world) {
					w.T.Logf("fault at write %d", n)
					w.Cloud.Inject(simulator.Fault{Kind: kind, WritesOnly: true, Skip: n, Times: 1})
					w.start()
					w.lifecycle(func(check func() error) { w.Within(ample, check) })
				})
			}
		})
	}
}

func countWrites(t *testing.T, s setup) (writes int) {
	t.Helper()
	run(t, s, func(w *world) {
		w.start()
		w.lifecycle(func(check func() error) { w.Within(ample, check) })
		writes = len(w.Cloud.Calls().Writes())
	})
	require.Greater(t, writes, 20)
	return writes
}

func TestReadsThatLagCauseNoFalseAlarm(t *testing.T) {
	s := realistic(2)
	s.cloud.Timing.ReadLag = 4 * time.Second
	run(t, s, func(w *world) {
		w.Pass(period)
		w.start()
		w.lifecycle(func(check func() error) { w.Within(ample, check) })
		require.Empty(w.T, w.events("web", "Repaired"))
		require.Empty(w.T, w.warnings())
	})
}

func TestFailingServicesDelayNoOther(t *testing.T) {
	timeToServe := func(fault *simulator.Fault) (took time.Duration) {
		run(t, realistic(2), func(w *world) {
			w.start()
			if fault != nil {
				w.Cloud.Inject(*fault)
				for i := range 5 {
					w.create(fmt.Sprint("bad", i), annotated("name", fmt.Sprint("doomed", i)))
				}
			}
			w.Pass(2 * period)
			w.create("web")
			took = w.Within(ample, func() error { return w.reaches("web", w.nodes...) })
		})
		return took
	}
	alone := timeToServe(nil)
	for _, kind := range []simulator.FaultKind{simulator.Hang, simulator.ServerError, simulator.QuotaExceeded} {
		// The failing Services' calls count against the same rate limit, which is all the delay there may be.
		require.Less(t, timeToServe(&simulator.Fault{Kind: kind, Action: "CreateLoadBalancer", BodyContains: "doomed"}), alone+5*time.Second, kind)
	}
}

func TestMissingPermissionIsNamedOnceAndPickedUpWhenGranted(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		w.deny("ModifyLoadBalancerAttributes")
		w.start()
		w.create("web", annotated("connection-idle-timeout", "120"))
		w.Pass(time.Hour)
		require.NoError(w.T, w.reaches("web", w.nodes...))
		require.Len(w.T, w.warnings(), 1)
		require.Contains(w.T, w.warnings()[0], "elasticloadbalancing:ModifyLoadBalancerAttributes")
		require.Zero(w.T, w.Cloud.Lockouts())

		w.Cloud.AllowAll()
		w.Within(10*time.Minute+period, func() error { return w.isInSync("web") })
		require.Equal(w.T, 120, w.lbu("web").IdleTimeout)
	})
}

func TestProcessThatStartsWithAnotherAccountsKeysKeepsTheFinalizer(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		empty := w.footprint()
		w.serveWeb()
		w.UseKeys(simulator.StrangerCredentials())
		w.start()
		w.delete("web")
		w.Pass(10 * period)
		require.NotNil(w.T, w.service("web"))
		require.Contains(w.T, w.condition("web", inSync).Message, "account")

		w.UseKeys(w.Cloud.Credentials())
		w.awaitGone("web")
		require.Equal(w.T, empty, w.footprint())
	})
}
