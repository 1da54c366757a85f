package main

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	sim "github.com/osc-ccm/osc-ccm/tests/simulator"
)

// crash is all that outlives a process that dies at some moment.
type crash struct {
	name    string
	at      time.Time
	state   *sim.State
	journal []byte
}

func (w *testAccount) crashNow(name string) crash {
	journal, err := os.ReadFile(w.path("journal"))
	require.NoError(w.t, err)
	return crash{name, time.Now(), w.Snapshot(), journal}
}

// restore puts a new account where a crash left another. Both have the same foreign resources.
func (w *testAccount) restore(c crash) {
	time.Sleep(time.Until(c.at))
	w.Edit(func(s *sim.State) { *s = *c.state })
	require.NoError(w.t, os.WriteFile(w.path("journal"), c.journal, 0o600))
}

// crashAfter returns what is left if the process dies before it has the reply to the first call of an action.
func crashAfter(t *testing.T, action string) (c crash) {
	inWorld(t, sim.Options{}, func(w *testAccount) {
		w.afterCall = func(call sim.Call) {
			if call.Action == action && c.state == nil {
				c = w.crashNow(action)
			}
		}
		w.check(0)
	})
	return c
}

func TestTheSweepRemovesWhatACrashAtAnyWriteLeft(t *testing.T) {
	opts := sim.Options{Timing: realistic, Behavior: sim.HarshBehavior()}
	var crashes []crash
	inWorld(t, opts, func(w *testAccount) {
		record := func(moment string) func(sim.Call) {
			return func(call sim.Call) {
				// A crash before a write differs from one after the write before it only in the journal.
				if journal, _ := os.ReadFile(w.path("journal")); call.Write && (call.Applied || len(crashes) == 0 ||
					string(journal) != string(crashes[len(crashes)-1].journal)) {
					crashes = append(crashes, w.crashNow(fmt.Sprintf("%d %s %s", len(crashes), moment, call.Action)))
				}
			}
		}
		w.beforeCall, w.afterCall = record("before"), record("after")
		w.check(0, withVMs, withBucket)
	})
	require.Greater(t, len(crashes), 100)
	for _, c := range crashes {
		t.Run(c.name, func(t *testing.T) {
			inWorld(t, opts, func(w *testAccount) {
				w.restore(c)
				require.Zero(t, w.run(w.t.Context(), "yes\nyes\n", "sweep"), w.stderr.String())
				w.assertClean()
			})
		})
	}
}

func TestTheSweepNeedsAYesAndARunWaitsForTheSweep(t *testing.T) {
	c := crashAfter(t, "CreateLoadBalancer")
	inWorld(t, sim.Options{}, func(w *testAccount) {
		w.restore(c)
		assert.Equal(t, exitUnfinished, w.run(w.t.Context(), "", "sweep"))
		assert.Regexp(t, `Net vpc-\w+ of run \S+, and everything in it`, w.stderr.String())
		assert.Equal(t, exitUnfinished, w.run(w.t.Context(), "", "--yes"))
		assert.Contains(t, w.stderr.String(), "make selftest-sweep")
		assert.Empty(t, w.Calls().Writes())

		// Another machine has no journal, and the tags are enough.
		require.NoError(t, os.Remove(w.path("journal")))
		require.Zero(t, w.run(w.t.Context(), "", "sweep", "--yes"), w.stderr.String())
		w.assertClean()
		require.Zero(t, w.run(w.t.Context(), "", "sweep"))
		assert.Contains(t, w.stderr.String(), "has left nothing")
	})
}

func TestAnUntaggedAddressIsReleasedOnlyByAYesOfItsOwn(t *testing.T) {
	c := crashAfter(t, "CreatePublicIp")
	inWorld(t, sim.Options{}, func(w *testAccount) {
		w.restore(c)
		const strangers = "eipalloc-0b000000"
		w.Edit(func(s *sim.State) {
			s.PublicIPs[strangers] = &sim.PublicIP{ID: strangers, Address: w.Ranges().Client(1)}
		})

		assert.Equal(t, exitUnfinished, w.run(w.t.Context(), "", "sweep", "--yes"))
		assert.Equal(t, 2, strings.Count(w.stderr.String(), "has appeared since"))
		assert.Empty(t, w.Calls().Of("DeletePublicIp"))

		assert.Equal(t, exitUnfinished, w.run(w.t.Context(), "yes\nno\n", "sweep", "--yes"))
		assert.Contains(t, w.stderr.String(), "kept public IP "+strangers+";")
		w.Edit(func(s *sim.State) {
			assert.Contains(t, s.PublicIPs, strangers)
			delete(s.PublicIPs, strangers)
		})
		assert.Equal(t, w.before, w.account())
	})
}

func TestAJournalOfAnotherKeyIsRefused(t *testing.T) {
	c := crashAfter(t, "CreatePublicIp")
	inWorld(t, sim.Options{}, func(w *testAccount) {
		w.restore(c)
		w.RotateKey()
		assert.Equal(t, exitUnfinished, w.run(w.t.Context(), "yes\nyes\n", "sweep"))
		assert.Contains(t, w.stderr.String(), "another access key or region")
		assert.Empty(t, w.Calls())
	})
}

func TestARunLeavesAnotherRunAloneAndNamesWhatItCannotRemove(t *testing.T) {
	inWorld(t, sim.Options{}, func(w *testAccount) {
		other := w.AddNet(sim.Tags{runTag: "another run"})
		clearFault := w.Inject(sim.Fault{Kind: sim.Busy, Action: "DeleteInternetService"})
		assert.Equal(t, exitUnfinished, w.run(w.t.Context(), "yes\n"))
		assert.Regexp(t, `may be left, among them internet service igw-\w+: .*make selftest-sweep`, w.stderr.String())
		assert.False(t, w.report().Removed)
		assert.Contains(t, w.Snapshot().Nets, other.ID)

		clearFault()
		require.Zero(t, w.run(w.t.Context(), "yes\n", "sweep"), w.stderr.String())
		w.assertClean()
	})
}

// crashWithEveryKind returns what is left if the process dies at the fullest moment of a run.
func crashWithEveryKind(t *testing.T) (c crash) {
	inWorld(t, sim.Options{}, func(w *testAccount) {
		w.afterCall = func(call sim.Call) {
			if call.Action == "CreateServerCertificate" && call.Applied && c.state == nil {
				c = w.crashNow(call.Action)
			}
		}
		w.check(0, withVMs)
	})
	return c
}

func TestAKindThatCannotBeListedOrRemovedHoldsBackNoOther(t *testing.T) {
	full := crashWithEveryKind(t)
	costly := []string{"DeleteLoadBalancer", "DeleteVms", "DeleteNatService", "DeleteServerCertificate"}
	for action, c := range map[string]struct{ says, spares, reaches string }{
		"ReadServerCertificates":  {"cannot list certificates", "DeleteServerCertificate", "DeleteNet"},
		"ReadPublicIps":           {"cannot list public IPs", "", "DeleteNet"},
		"ReadInternetServices":    {"cannot list internet services", "", "DeleteSubnet"},
		"ReadNets":                {"cannot list Nets", "", "DeleteSubnet"},
		"ReadSubnets":             {"cannot list subnets", "", "DeleteSecurityGroup"},
		"ReadSecurityGroups":      {"cannot list security groups", "", "DeleteSubnet"},
		"ReadRouteTables":         {"cannot list route tables", "", "DeleteSecurityGroup"},
		"ReadLoadBalancers":       {"cannot list LBUs", "DeleteLoadBalancer", "DeleteRouteTable"},
		"ReadVms":                 {"cannot list VMs", "DeleteVms", "DeleteRouteTable"},
		"ReadNatServices":         {"cannot list NAT services", "DeleteNatService", "DeleteSecurityGroup"},
		"DeleteServerCertificate": {"cannot remove certificate", "DeleteServerCertificate", "DeleteNet"},
		"DeleteVms":               {"cannot remove VM i-", "DeleteVms", "DeleteRouteTable"},
	} {
		faults := []sim.FaultKind{sim.Forbidden}
		if strings.HasPrefix(action, "Read") {
			faults = append(faults, sim.Bare404)
		}
		for _, fault := range faults {
			t.Run(action+" "+fault.String(), func(t *testing.T) {
				inWorld(t, sim.Options{}, func(w *testAccount) {
					w.restore(full)
					// The sweep changes the state in place, and the next case needs it whole.
					full.state = w.Snapshot()
					clearFault := w.Inject(sim.Fault{Kind: fault, Action: action})
					require.Equal(t, exitUnfinished, w.run(w.t.Context(), "", "sweep", "--yes"))
					_, verdict, _ := strings.Cut(w.stderr.String(), "selftest: ")
					assert.Contains(t, verdict, c.says)
					applied := w.Calls().Where(func(call sim.Call) bool { return call.Applied })
					for _, removal := range append(lists.Without(costly, []string{c.spares}), c.reaches) {
						assert.NotEmpty(t, applied.Of(removal), removal)
					}

					clearFault()
					require.Zero(t, w.run(w.t.Context(), "", "sweep", "--yes"), w.stderr.String())
					w.assertClean()
				})
			})
		}
	}
}

func TestARunOnACloudWithoutCertificateCallsRemovesEverything(t *testing.T) {
	inWorld(t, sim.Options{Timing: realistic}, func(w *testAccount) {
		w.Inject(sim.Fault{Kind: sim.Bare404, Action: "ReadServerCertificates"})
		w.Inject(sim.Fault{Kind: sim.Bare404, Action: "CreateServerCertificate"})
		assert.Equal(t, exitUnfinished, w.run(w.t.Context(), "yes\n"))
		assert.Equal(t, w.before, w.account())
		assert.Regexp(t, `\d:\d\d +cannot list certificates`, w.stderr.String(), "it must say why it waits")
		assert.False(t, w.report().Removed)

		// With no journal and nothing tagged, the sweep still cannot say that nothing is left.
		require.NoError(t, os.Remove(w.path("journal")))
		assert.Equal(t, exitUnfinished, w.run(w.t.Context(), "", "sweep", "--yes"))
		assert.Contains(t, w.stderr.String(), "cannot list certificates")
	})
}
