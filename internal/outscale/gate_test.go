package outscale

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// Four failures in a row lock the account for a minute. No client that ever tries again can avoid the fourth,
// so what counts is that it comes late and that the tries stay rare.
func TestBadKeysAreTriedRarelyAndNewKeysWorkAtOnce(t *testing.T) {
	for name, spoil := range map[string]func(*Credentials){
		"unknown key":  func(keys *Credentials) { keys.AccessKey = "UNKNOWN" },
		"wrong secret": func(keys *Credentials) { keys.SecretKey = "WRONG" },
	} {
		for kind, call := range operations {
			bubble(t, name+"/"+kind, func(t *testing.T) {
				w := newSimulatedAccount(t, simulator.Options{
					Timing: simulator.Timing{
						Latency: time.Second,
					},
					Behavior: simulator.Behavior{LockoutCoversAllKeys: true},
				})
				insist := func(span time.Duration) {
					for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(10 * time.Second) {
						var calls sync.WaitGroup
						for range 10 {
							calls.Go(func() { assert.Equal(t, BadCredentials, ClassOf(call(t.Context(), w.Client))) })
						}
						calls.Wait()
					}
				}
				spoil(&w.keys)
				insist(3 * time.Minute)
				assert.Zero(t, w.cloud.Lockouts())
				insist(time.Hour)
				assert.LessOrEqual(t, len(w.cloud.Calls()), 10)

				w.keys = Credentials(w.cloud.RotateKey())
				assert.InDelta(t, 1, seconds(func() { require.NoError(t, call(t.Context(), w.Client)) }), 0.5)
			})
		}
	}
}

func TestABacklogSurvivesARotation(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		w := newSimulatedAccount(t, simulator.Options{})
		w.credentials = func() Credentials { return Credentials(w.cloud.Credentials()) }
		backlog := w.burst(t, 20)
		time.Sleep(1100 * time.Millisecond)
		w.cloud.RotateKey()
		backlog.Wait()
		assert.Zero(t, w.cloud.Lockouts())
	})
}

func TestKeysThatWorkAgainAreNoticed(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		w := newSimulatedAccount(t, simulator.Options{})
		stop := w.cloud.Inject(simulator.Fault{Kind: simulator.Forbidden})
		require.Equal(t, BadCredentials, ClassOf(writeELB(t.Context(), w.Client)))
		stop()
		time.Sleep(firstHold)
		assert.NoError(t, writeELB(t.Context(), w.Client))
	})
}

func TestARefusedActionAloneIsHeldBack(t *testing.T) {
	for action, call := range map[Action]operation{CreateLoadBalancerTags: writeOAPI, ModifyLoadBalancerAttributes: writeELB} {
		bubble(t, action.Name(), func(t *testing.T) {
			w := newSimulatedAccount(t, simulator.Options{})
			stop := w.cloud.Inject(simulator.Fault{Kind: simulator.Forbidden, Action: action.Name()})
			for range 10 {
				err := call(t.Context(), w.Client)
				require.ErrorContains(t, err, "lack the action "+string(action))
				assert.False(t, IsRetryable(err))
				require.NoError(t, readOAPI(t.Context(), w.Client))
				require.NoError(t, readELB(t.Context(), w.Client))
			}
			assert.Len(t, w.cloud.Calls().Writes(), 1)
			assert.True(t, w.Denied(action))

			stop()
			time.Sleep(firstHold)
			require.NoError(t, call(t.Context(), w.Client))
			assert.False(t, w.Denied(action))
		})
	}
}

func TestBackendsAreSetWithTheDeprecatedActionsWhenThePolicyHasOnlyThose(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		w := newSimulatedAccount(t, simulator.Options{})
		w.cloud.AllowOnly("ReadVms", "RegisterVmsInLoadBalancer", "DeregisterVmsInLoadBalancer")
		vms := []cluster.VMID{cluster.VMID(w.vm.ID)}
		for range 2 {
			require.NoError(t, w.LinkBackends(t.Context(), "web", vms))
			lbu, _ := w.cloud.LoadBalancer("web")
			assert.Equal(t, []string{w.vm.ID}, lbu.BackendIDs())

			require.NoError(t, w.UnlinkBackends(t.Context(), "web", vms))
			lbu, _ = w.cloud.LoadBalancer("web")
			assert.Empty(t, lbu.BackendIDs())
		}
		assert.Len(
			t,
			w.cloud.Calls().Writes().Of("LinkLoadBalancerBackendMachines", "UnlinkLoadBalancerBackendMachines"),
			2,
		)
	})
}

func TestOnlyAProperAnswerOfTheNativeAPIToTheCurrentKeysCounts(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		w := newSimulatedAccount(t, simulator.Options{})
		require.NoError(t, readELB(t.Context(), w.Client))
		assert.Zero(t, w.LastAnswered())
		require.NoError(t, readOAPI(t.Context(), w.Client))
		answered := time.Now()
		assert.Equal(t, answered, w.LastAnswered())

		for _, kind := range []simulator.FaultKind{simulator.HTMLPage, simulator.ServerError, simulator.Forbidden} {
			stop := w.cloud.Inject(simulator.Fault{Kind: kind})
			require.Error(t, readOAPI(t.Context(), w.Client))
			assert.Equal(t, answered, w.LastAnswered(), kind)
			stop()
		}
		w.keys = Credentials(w.cloud.RotateKey())
		assert.Zero(t, w.LastAnswered())
	})
}
