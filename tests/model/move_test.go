package model

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/tests/outscaleccm"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

// retirement is the default of retire-after-seconds.
const retirement = 300 * time.Second

func twoZones() setup {
	s := realistic(2)
	s.cluster.Subregions = 2
	return s
}

var goesInternal = annotated("internal", "true")

func (tc *testCluster) toSecondSubnet() serviceEdit {
	return annotated("subnet-id", tc.Cluster.Zones[1].Public.ID)
}

// serves reports whether a client gets through an LBU to a node. The client of an internal LBU is a node.
func (tc *testCluster) serves(name string, port int) bool {
	lbu, exists := tc.Cloud.LoadBalancer(name)
	if exists && lbu.Internal {
		return tc.Cloud.VMToLoadBalancer(tc.nodes[0], name, port).OK()
	}
	return exists && tc.Cloud.ClientToLoadBalancer(tc.Cloud.Ranges().Client(0), name, port).OK()
}

// liveLBUs returns the names of the LBUs that exist and are not being deleted.
func (tc *testCluster) liveLBUs() []string {
	var names []string
	for name, lbu := range tc.Cloud.Snapshot().LoadBalancers {
		if lbu.State != simulator.Deleting && lbu.State != simulator.Deleted {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// followMove waits until the Service web is in sync again. Meanwhile every address in its status must serve port 80,
// and each that leaves the status must go on serving for some time.
func (tc *testCluster) followMove(servesOn time.Duration) {
	tc.T.Helper()
	lastPublished := map[string]time.Time{}
	began := time.Now()
	for {
		lbus, err := tc.lbus("web")
		require.NoError(tc.T, err)
		for _, lbu := range lbus {
			lastPublished[lbu.Name] = time.Now()
		}
		for name, at := range lastPublished {
			mustServe := time.Since(at) <= servesOn
			require.True(tc.T, !mustServe || tc.serves(name, 80), "LBU %s is down at %s", name, clock(time.Now()))
		}
		tc.Pass(time.Second / 2)
		// At first, the condition is from before the edit.
		if tc.isInSync("web") == nil && time.Since(began) > atOnce {
			return
		}
		require.Less(tc.T, time.Since(began), ample+retirement+servesOn, tc.isInSync("web"))
	}
}

func TestAnEditOfTheTypeOrThePlaceMovesAServiceWithNoGap(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	toSecondZone := func(*testCluster) serviceEdit { return annotated("subregions", "eu-west-2b") }
	toInternal := func(*testCluster) serviceEdit { return goesInternal }
	for name, c := range map[string]struct {
		with serviceEdit
		move func(*testCluster) serviceEdit
	}{
		"to a subnet":    {ports(80), (*testCluster).toSecondSubnet},
		"to a subregion": {ports(80), toSecondZone},
		"to internal":    {ports(80), toInternal},
		"with a name":    {annotated("name", "shop"), toInternal},
		"two instances":  {annotated("instances", "2"), toInternal},
		"two names":      {both(annotated("instances", "2"), annotated("name", "a,b")), toInternal},
		"TLS and PROXY":  {both(annotated("ssl-secret", "tls"), annotated("proxy-protocol", "*")), toSecondZone},
		"paused":         {annotated("paused", "true"), toInternal},
		"the IP in view": {annotated("ingress-address", "ip"), toSecondZone},
		"a shared LBU":   {shared, toInternal},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, twoZones(), func(tc *testCluster) {
				empty := tc.footprint()
				tc.options.SecretNamespaces = []string{"default"}
				tc.setSecret("tls", testcerts.Options{})
				tc.serveWeb(c.with)
				before := tc.lbu("web")
				old := tc.liveLBUs()

				tc.edit("web", c.move(tc))
				require.Contains(tc.T, fmt.Sprint(tc.dryRun().Services[0].Problems), "is being replaced")
				tc.followMove(retirement)
				now := tc.lbu("web")
				require.Len(tc.T, tc.liveLBUs(), len(old))
				require.Equal(tc.T, old, lists.Without(old, tc.liveLBUs()))
				require.True(tc.T, now.Internal || now.SubnetID == tc.Cluster.Zones[1].Public.ID)
				require.Equal(tc.T, before.Listeners, now.Listeners)
				require.Equal(tc.T, before.BackendPolicies, now.BackendPolicies)
				require.NotEmpty(tc.T, tc.events("web", "MovingLoadBalancer"))
				require.Len(tc.T, tc.events("web", "RetiringLoadBalancer"), len(old))
				require.Empty(tc.T, append(tc.warnings(), tc.events("web", "Repaired")...))

				tc.Pass(period)
				tc.start()
				tc.requireQuiet(3 * period)
				tc.delete("web")
				tc.awaitGone("web")
				require.Equal(tc.T, empty, tc.footprint())
			})
		})
	}
}

func TestAnAddedInstanceIsPublishedOnceItServesAndASurplusOneRetires(t *testing.T) {
	for _, mayReadHealth := range []bool{true, false} {
		run(t, twoZones(), func(tc *testCluster) {
			if !mayReadHealth {
				tc.deny("ReadVmsHealth")
			}
			first, _ := tc.serveWeb(annotated("retire-after-seconds", "60"))
			tc.edit("web", annotated("instances", "2"))
			tc.followMove(0)
			require.Len(tc.T, tc.placements("web"), 2)
			tc.edit("web", annotated("instances", "1"))
			tc.followMove(time.Minute)
			require.Equal(tc.T, []string{first}, tc.liveLBUs())
		})
	}
}

func (tc *testCluster) awaitReason(name, reason string) {
	tc.T.Helper()
	tc.Within(ample, func() error {
		if c := tc.condition(name, inSync); c.Reason != reason {
			return fmt.Errorf("%s is %s (%s), not %s", name, c.Reason, c.Message, reason)
		}
		return nil
	})
}

func TestUndoingAMoveBringsTheOldAddressBack(t *testing.T) {
	for _, step := range []string{"MovingLoadBalancer", "RetiringLoadBalancer"} {
		for _, suffix := range []string{"internal", "subnet-id"} {
			t.Run(step+" "+suffix, func(t *testing.T) {
				run(t, twoZones(), func(tc *testCluster) {
					old, isIntact := tc.serveWeb()
					value := map[string]string{"internal": "true", "subnet-id": tc.Cluster.Zones[1].Public.ID}[suffix]
					tc.edit("web", annotated(suffix, value))
					tc.awaitReason("web", step)
					tc.edit("web", annotated(suffix, ""))
					tc.followMove(retirement)
					tc.Pass(period)
					require.Equal(tc.T, []string{old}, tc.liveLBUs())
					require.Equal(tc.T, old, tc.lbu("web").Name)
					require.NoError(tc.T, isIntact())
				})
			})
		}
	}
}

func TestGoingInternalTheOldLBUGainsNothingAndTheNewOneGetsItsClients(t *testing.T) {
	run(t, twoZones(), func(tc *testCluster) {
		old, _ := tc.serveWeb(from(tc.rangesOf(0, 0)...))
		tc.Cloud.SetHooks(simulator.Hooks{After: func(call simulator.Call) error {
			for _, port := range []int{80, 8080} {
				reach := tc.Cloud.ClientToLoadBalancer(tc.Cloud.Ranges().Client(1), old, port)
				assert.False(tc.T, reach.Admitted, "port %d after %s", port, call.Action)
			}
			return nil
		}})
		tc.edit("web", goesInternal, from(), ports(80, 8080))
		tc.followMove(retirement)
		tc.Pass(2 * period)
		require.True(tc.T, tc.serves(tc.lbu("web").Name, 8080))
		require.Len(tc.T, tc.lbu("web").GroupIDs, 1)
		require.NotContains(tc.T, fmt.Sprint(tc.footprint()), "interim")
		require.Empty(tc.T, append(tc.warnings(), tc.events("web", "Repaired")...))
	})
}

func TestAtAFullQuotaAMoveWaitsAndAPublicLBUThatMustCloseDoes(t *testing.T) {
	s := twoZones()
	s.cloud.Quotas.LoadBalancers = 1
	run(t, s, func(tc *testCluster) {
		old, _ := tc.serveWeb()
		tc.edit("web", tc.toSecondSubnet())
		tc.Pass(2 * retirement)
		require.Contains(tc.T, tc.condition("web", inSync).Message, "quota")
		require.NoError(tc.T, tc.reaches("web", tc.nodes...))
		tc.edit("web", annotated("subnet-id", ""))
		tc.awaitServing("web")

		for _, isUndone := range []bool{true, false} {
			tc.edit("web", goesInternal)
			tc.Pass(retirement / 2)
			tc.start()
			tc.Pass(retirement/2 - time.Second)
			require.True(tc.T, tc.serves(old, 80))
			tc.Pass(atOnce)
			require.False(tc.T, tc.serves(old, 80))
			require.Empty(tc.T, tc.service("web").Status.LoadBalancer.Ingress)
			if isUndone {
				tc.edit("web", annotated("internal", ""))
				tc.awaitServing("web")
				require.Equal(tc.T, old, tc.lbu("web").Name)
			}
		}
		tc.Cloud.Configure(func(o *simulator.Options) { o.Quotas.LoadBalancers = 0 })
		tc.Within(ample, func() error { return tc.isInSync("web") })
		require.Equal(tc.T, []string{tc.lbu("web").Name}, tc.liveLBUs())
		require.Empty(tc.T, tc.events("web", "Repaired"))
	})
}

func TestOnlyAnEditMovesAnLBU(t *testing.T) {
	run(t, twoZones(), func(tc *testCluster) {
		tc.start()
		tc.create("private", goesInternal)
		tc.create("elsewhere", annotated("subregions", "eu-west-2c"))
		tc.Pass(2 * period)
		before := tc.liveLBUs()
		private := tc.lbu("private").Name

		tc.edit("private", annotated("internal", ""))
		tc.awaitRefusal("private", "EditNotApplied", "stays internal")
		tc.Cloud.AddSubnet(simulator.Subnet{
			NetID: tc.Cluster.NetID, Subregion: "eu-west-2c", Tags: tc.Cluster.Tags("kubernetes.io/role/elb", ""),
		})
		tc.join(tc.Cluster.Worker(1))
		tc.options.Defaults = map[string]string{"internal": "false"}
		tc.start()
		tc.Pass(2 * retirement)
		require.Equal(tc.T, before, tc.liveLBUs())
		require.NoError(tc.T, tc.isInSync("elsewhere"))

		tc.Cloud.DeleteLoadBalancer(private)
		tc.Pass(3 * period)
		require.True(tc.T, tc.lbu("private").Internal)
		tc.edit("private", annotated("internal", "false"))
		tc.Pass(retirement)
		tc.awaitServing("private")
	})
}

func TestADifferenceAtATakeoverOrAnUpgradeMovesNothingUntilItIsAccepted(t *testing.T) {
	for name, arrange := range map[string]func(*testCluster){
		"a takeover": func(tc *testCluster) {
			tc.create("web")
			tc.inherit("web", outscaleccm.Deployment{Version: outscaleccm.V1})
		},
		"an upgrade": func(tc *testCluster) {
			tc.serveWeb()
			tc.asFormat2("web")
		},
	} {
		t.Run(name, func(t *testing.T) {
			underEachPolicy(t, twoZones(), func(tc *testCluster) {
				empty := tc.footprint()
				arrange(tc)
				old := tc.liveLBUs()
				tc.edit("web", goesInternal)
				tc.start()
				tc.awaitRefusal("web", "KeptAtTakeover", "still public")
				tc.edit("web", newChart)
				tc.start()
				tc.Pass(2 * retirement)
				require.Equal(tc.T, old, tc.liveLBUs())

				tc.edit("web", annotated("apply-kept-settings", "true"))
				tc.followMove(retirement)
				require.True(tc.T, tc.lbu("web").Internal)
				require.Len(tc.T, tc.liveLBUs(), 1)
				tc.delete("web")
				tc.awaitGone("web")
				require.Equal(tc.T, empty, tc.footprint())
			})
		})
	}
}

func TestANewLBUGetsTheSettingsThatATakeoverKeeps(t *testing.T) {
	run(t, twoZones(), func(tc *testCluster) {
		tc.create("web", annotated("proxy-protocol", "*"), annotated("backend-protocol", "http"))
		old := tc.inherit("web", outscaleccm.Deployment{Version: outscaleccm.V1})
		tc.start()
		tc.awaitRefusal("web", "KeptAtTakeover", "forwards TCP 80")
		tc.edit("web", tc.toSecondSubnet())
		tc.Pass(2 * retirement)
		now := tc.lbu("web")
		require.NotEqual(tc.T, old.Name, now.Name)
		require.Equal(tc.T, old.Listeners, now.Listeners)
		require.False(tc.T, now.ProxyProtocol(now.Listeners[0].BackendPort))
	})
}

func TestAPinnedIPMovesOnceTheNewLBUIsReady(t *testing.T) {
	for _, form := range []string{"hostname", "ip"} {
		for _, suffix := range []string{"ip-id", "ip-pool"} {
			t.Run(form+" "+suffix, func(t *testing.T) {
				run(t, twoZones(), func(tc *testCluster) {
					ip := tc.Cloud.AddPublicIP(simulator.Tags{"OscK8sIPPool": "front"})
					value := map[string]string{"ip-id": ip.ID, "ip-pool": "front"}[suffix]
					old, _ := tc.serveWeb(annotated(suffix, value), annotated("ingress-address", form))
					tc.Cloud.AddPublicIP(simulator.Tags{"OscK8sIPPool": "front"})

					tc.edit("web", tc.toSecondSubnet())
					const tick = 10 * time.Millisecond
					var gap time.Duration
					for range 2 * period / tick {
						tc.Pass(tick)
						if lbu, _ := tc.Cloud.LoadBalancerAt(ip.Address.String()); !tc.serves(lbu.Name, 80) {
							gap += tick
						}
					}
					tc.T.Logf("the pinned IP did not serve for %s", gap)
					require.Less(tc.T, gap, time.Second)
					tc.followMove(0)
					require.NotEqual(tc.T, old, tc.lbu("web").Name)
					require.Equal(tc.T, ip.Address, tc.lbu("web").PublicIP)
					require.Empty(tc.T, append(tc.warnings(), tc.events("web", "Repaired")...))
				})
			})
		}
	}
}

func TestAnLBUThatRetiresUnderRetainStaysClosed(t *testing.T) {
	run(t, twoZones(), func(tc *testCluster) {
		old, _ := tc.serveWeb(retained)
		tc.edit("web", tc.toSecondSubnet())
		tc.followMove(retirement)
		tc.Pass(period)
		current := tc.lbu("web").Name
		closed, _ := tc.Cloud.LoadBalancer(old)
		require.Empty(tc.T, closed.Listeners)
		require.Len(tc.T, tc.dryRun().Retained, 1)

		tc.delete("web")
		tc.awaitGone("web")
		require.Empty(tc.T, tc.warnings())
		tc.create("web")
		tc.awaitServing("web")
		require.Equal(tc.T, current, tc.lbu("web").Name)
	})
}

func TestASharedLBUMovesOnceAllItsMembersAgree(t *testing.T) {
	run(t, twoZones(), func(tc *testCluster) {
		old, _ := tc.serveWeb(shared)
		tc.create("mail", shared, ports(25))
		tc.awaitServing("mail")
		tc.edit("mail", goesInternal)
		tc.Pass(2 * retirement)
		require.Equal(tc.T, "EditNotApplied", tc.condition("mail", inSync).Reason)
		require.Equal(tc.T, []string{old}, tc.liveLBUs())

		tc.edit("web", goesInternal)
		tc.followMove(retirement)
		require.True(tc.T, tc.lbu("mail").Internal)
		require.True(tc.T, tc.serves(tc.lbu("mail").Name, 25))
		require.Len(tc.T, tc.liveLBUs(), 1)
	})
}

func TestAMoveSurvivesACrashOrADeletionAtEveryWrite(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for _, isDeleted := range []bool{false, true} {
		for write, cut := 0, true; cut; write++ {
			run(t, twoZones(), func(tc *testCluster) {
				empty := tc.footprint()
				tc.serveWeb(from(tc.rangesOf(0, 0)...), annotated("retire-after-seconds", "90"))
				died := tc.dieAtWrite(write, true)
				tc.edit("web", goesInternal, from())
				for end := time.Now().Add(retirement); time.Now().Before(end) && !died.Load(); {
					tc.Pass(time.Second)
				}
				tc.Cloud.SetHooks(simulator.Hooks{})
				cut = died.Load() && !tc.T.Failed()
				if !isDeleted {
					tc.start()
					tc.Pass(period / 2)
					tc.followMove(time.Minute)
					require.True(tc.T, tc.lbu("web").Internal, "cut at write %d", write)
					require.Len(tc.T, tc.liveLBUs(), 1, "cut at write %d", write)
				}
				tc.delete("web")
				tc.start()
				tc.awaitGone("web")
				require.Equal(tc.T, empty, tc.footprint(), "cut at write %d", write)
			})
		}
	}
}
