package main

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	sim "github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestWithoutAnExplicitYesNothingIsCalled(t *testing.T) {
	inWorld(t, sim.Options{}, func(w *testAccount) {
		for _, typed := range []string{"", "\n", "y\n", "no\n", "yes please\n", "\nyes\n"} {
			assert.Equal(t, exitUnfinished, w.run(w.t.Context(), typed, withVMs), "%q", typed)
			assert.Contains(t, w.stderr.String(), "two tinav6.c1r1p2 VMs")
			assert.Contains(t, w.stderr.String(), errDeclined.Error())
		}
		assert.Empty(t, w.Calls())
		assert.NoFileExists(t, w.path("journal"))
	})
}

func TestBadInputIsRefusedBeforeAnyWrite(t *testing.T) {
	inWorld(t, sim.Options{}, func(w *testAccount) {
		for arg, complaint := range map[string]string{
			"--image=ubuntu":                   "is not the id of an image",
			"--range=127.3.0.0/24":             "is not an IPv4 /23",
			"--range=127.3.1.0/23":             "is not an IPv4 /23",
			"--yess":                           "unknown flag",
			"swept":                            "unexpected arguments",
			"--report=" + w.path("no/report"):  "cannot write the report",
			"--journal=" + w.path("no/report"): "cannot write the journal",
		} {
			assert.Equal(t, exitUnfinished, w.run(w.t.Context(), "", "--yes", arg), arg)
			assert.Contains(t, w.stderr.String(), complaint)
		}
		assert.Empty(t, w.Calls().Writes())
	})
}

func TestThePolicyAllowsExactlyWhatAFullRunCalls(t *testing.T) {
	inWorld(t, sim.Options{Timing: realistic}, func(w *testAccount) {
		w.check(0, withVMs, withBucket)
		prefixes := map[sim.API]string{sim.OAPI: "api:", sim.ELB: "elasticloadbalancing:"}
		calls := w.Calls().Where(func(c sim.Call) bool { return !c.DryRun })
		used := lists.Map(
			calls,
			func(c sim.Call) outscale.Action { return outscale.Action(prefixes[c.API] + c.Action) },
		)
		assert.ElementsMatch(t, policy(t), lists.Without(used, nil))
	})
}

func TestTheManualSaysWhichRowsNeedAnImageOrABucket(t *testing.T) {
	inWorld(t, sim.Options{Timing: realistic}, func(w *testAccount) {
		w.Inject(sim.Fault{Kind: sim.Throttle, Action: "DescribeLoadBalancerAttributes", Times: 1})
		findings := w.check(0)
		assert.Empty(t, w.Calls().Of("CreateVms", "CreateNatService"))
		for _, a := range assumptions {
			needs, found := strings.Trim(strings.TrimPrefix(requirement(a), "Not checked: "), "`"), findings[a.id]
			assert.Equal(t, needs != "", found.Status == notChecked, a.id)
			assert.Contains(t, found.Detail, needs, a.id)
		}
	})
}

func TestALongWaitShowsProgressAndEnds(t *testing.T) {
	timing := realistic
	timing.CertificateDelay = 45 * time.Second
	inWorld(t, sim.Options{Timing: timing}, func(w *testAccount) {
		w.send = func(context.Context, string, []hop) arrival { return arrival{} }
		findings := w.check(exitUnfinished, withVMs)
		assert.GreaterOrEqual(t, strings.Count(w.stderr.String(), "waiting for the VMs to answer"), 15)
		assert.Equal(t, notChecked, findings[lbuCarries.id].Status)
		assert.Contains(t, findings[lbuCarries.id].Detail, "gave up after 10m0s of waiting for the VMs to answer")
		assert.Equal(t, outcome("after a while"), findings[certificateDelay.id].Outcome, "later steps must still run")
	})
}

func TestAQuotaLeavesRowsUncheckedAndContradictsNothing(t *testing.T) {
	inWorld(
		t,
		sim.Options{Timing: realistic, Quotas: sim.Quotas{LoadBalancers: 1, RulesPerGroup: 50}},
		func(w *testAccount) {
			findings := w.check(exitUnfinished)
			assert.Zero(t, w.report().count(contradicted))
			assert.Contains(t, findings[repeatLBU.id].Detail, "api:CreateLoadBalancer: quota")
			assert.Contains(t, findings[planApplies.id].Detail, "api:CreateLoadBalancer: quota")
			assert.Equal(t, "the account's quota of rules is lower", findings[manyRules.id].Detail)
		},
	)
}

func TestTheReportHasNoKeyAccountOrAddress(t *testing.T) {
	const address = `\d+[.-]\d+[.-]\d+[.-]\d+|\d{12}|orn:|\.invalid|SIMULATED|-0a0000`
	assertPrivate := func(w *testAccount) {
		report, err := os.ReadFile(w.path("report"))
		require.NoError(t, err)
		assert.NotRegexp(t, address, string(report))
		assert.NotRegexp(t, address, w.stdout.String())
	}
	inWorld(t, sim.Options{Timing: realistic, Behavior: sim.HarshBehavior()}, func(w *testAccount) {
		w.check(0, withVMs, withBucket)
		assertPrivate(w)
	})

	// This cloud puts all of them in its errors, on each API, to the client and to the bare SDKs.
	inWorld(t, sim.Options{Timing: realistic}, func(w *testAccount) {
		gossip := fmt.Sprintf("%s of account 123456789012 at 127.9.9.9", w.Credentials().AccessKey)
		for _, action := range []string{"/CreateLoadBalancerListeners", "/LinkPrivateIps", "/DeleteLoadBalancerTags", "i-00000064"} {
			w.answer(
				action,
				http.StatusBadRequest,
				fmt.Sprintf(`{"Errors":[{"Code":"123456789012","Type":%q,"Details":%[1]q}]}`, gossip),
			)
		}
		w.answer(
			"Action=Modify",
			http.StatusBadRequest,
			fmt.Sprintf(
				"<ErrorResponse><Error><Code>%s</Code><Message>%[1]s</Message></Error></ErrorResponse>",
				gossip,
			),
		)
		w.misreport(`"State":"active"}`, fmt.Sprintf(`"State":%q}`, gossip))
		w.check(exitContradicted, withVMs, withBucket)
		assert.Contains(t, w.stderr.String(), "127.9.9.9", "the operator must still see the cloud's words")
		assertPrivate(w)
	})
}

// Each run is interrupted once the cloud has carried out the first call of an action, and before its reply is in.
func TestAnInterruptRemovesEverything(t *testing.T) {
	timing := realistic
	timing.Latency, timing.ReadLag = time.Second, 20*time.Second
	for _, action := range []string{
		"CreateNet", "CreateTags", "CreateInternetService", "CreateVms", "CreatePublicIp", "CreateNatService",
		"CreateLoadBalancer", "CreateServerCertificate", "StopVms",
	} {
		t.Run(action, func(t *testing.T) {
			inWorld(
				t,
				sim.Options{Timing: timing, Behavior: sim.Behavior{BusyWhileProvisioning: true}},
				func(w *testAccount) {
					ctx, interrupt := context.WithCancel(w.t.Context())
					defer interrupt()
					w.afterCall = func(call sim.Call) {
						if call.Action == action {
							interrupt()
						}
					}
					w.transport = roundTripFunc(func(req *http.Request) (*http.Response, error) {
						resp, err := w.Transport().RoundTrip(req)
						if cut := req.Context().Err(); cut != nil {
							return nil, cut
						}
						return resp, err
					})
					args := []string{"--yes", withVMs}
					if action == "CreateServerCertificate" {
						args = args[:1]
					}
					require.Equal(t, exitUnfinished, w.run(ctx, "", args...), w.stderr.String())
					w.assertClean()
					assert.True(t, w.report().Removed)
					assert.False(t, w.report().Complete)
					assert.Equal(t, interrupted, w.findings()[elbThrottle.id].Detail)
				},
			)
		})
	}
}

func TestEverythingIsRemovedThroughAFlakyGateway(t *testing.T) {
	inWorld(t, sim.Options{Timing: realistic}, func(w *testAccount) {
		kinds, calls := slices.DeleteFunc(sim.FaultKinds(), func(k sim.FaultKind) bool { return k == sim.Forbidden }), 0
		w.beforeCall = func(sim.Call) {
			if calls++; w.isRemoving() && calls%7 == 0 {
				w.Inject(sim.Fault{Kind: kinds[calls/7%len(kinds)], Times: 1})
			}
		}
		w.check(0, withVMs)
	})
}

func TestEachAssumptionHasOneIDAndOneWayToBeChecked(t *testing.T) {
	ways := map[string]int{}
	for _, step := range steps {
		for _, a := range step.checks {
			ways[a.id]++
		}
	}
	for _, a := range lists.Select(assumptions, func(a *assumption) bool { return a.unchecked != "" }) {
		ways[a.id]++
	}
	assert.Equal(t, slices.Repeat([]int{1}, len(assumptions)), slices.Collect(maps.Values(ways)))
}

func TestAnAnswerCountsOnlyWithTheReadThatProvesIt(t *testing.T) {
	for _, c := range []struct {
		checked *assumption
		isWrite func(sim.Call) bool
		read    string
	}{
		{relinkPublicIP, func(c sim.Call) bool { return strings.Contains(c.Body, `"AllowRelink":true`) }, "ReadPublicIps"},
		{deleteDeleting, func(c sim.Call) bool { return c.Action == "DeleteLoadBalancer" && strings.Contains(c.Body, "-probe") }, "ReadLoadBalancers"},
	} {
		t.Run(c.checked.id, func(t *testing.T) {
			inWorld(t, sim.Options{Timing: realistic}, func(w *testAccount) {
				failRead := sync.OnceFunc(
					func() { w.Inject(sim.Fault{Kind: sim.QuotaExceeded, Action: c.read, Times: 1}) },
				)
				w.afterCall = func(call sim.Call) {
					if c.isWrite(call) {
						failRead()
					}
				}
				found := w.check(exitUnfinished, withVMs)[c.checked.id]
				assert.Equal(t, notChecked, found.Status)
				assert.Contains(t, found.Detail, c.read)
			})
		})
	}
}
