package model

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// dieAtWrite ends the process at its nth write: before the cloud carries that out, or after but before the reply.
func (tc *testCluster) dieAtWrite(n int, applied bool) (died *atomic.Bool) {
	var seen atomic.Int32
	died = &atomic.Bool{}
	hook := func(call simulator.Call) error {
		if call.Write && int(seen.Add(1)) == n+1 {
			tc.Cut()
			died.Store(true)
			return errors.New("killed")
		}
		return nil
	}
	if applied {
		tc.Cloud.SetHooks(simulator.Hooks{After: hook})
	} else {
		tc.Cloud.SetHooks(simulator.Hooks{Before: hook})
	}
	return died
}

func crashSetups() map[string]setup {
	lagging := realistic(2)
	lagging.cloud.Timing.ReadLag = 3 * time.Second
	return map[string]setup{"harsh": realistic(2), "lagging": lagging, "kind": {workers: 2, cluster: lagging.cluster}}
}

func TestCreateEditAndDeleteSurviveACrashAtEveryWrite(t *testing.T) {
	skipIfShort(t)
	for name, s := range crashSetups() {
		for _, applied := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/applied=%t", name, applied), func(t *testing.T) {
				t.Parallel()
				crashes := 0
				for crashed := true; crashed; crashes++ {
					run(t, s, func(tc *testCluster) {
						tc.T.Logf("crash at write %d", crashes)
						tc.Pass(period)
						died := tc.dieAtWrite(crashes, applied)
						crashed = false
						tc.start()
						tc.lifecycle(func(check func() error) {
							tc.Within(2*ample, func() error {
								if died.Swap(false) {
									crashed = true
									tc.start()
								}
								return check()
							})
						})
					})
				}
				require.Greater(t, crashes, 20)
			})
		}
	}
}

func TestServiceDeletedWhileTheProcessIsDeadLeaksNothing(t *testing.T) {
	skipIfShort(t)
	for name, s := range crashSetups() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			crashes := 0
			for crashed := true; crashed; crashes++ {
				run(t, s, func(tc *testCluster) {
					tc.T.Logf("crash at write %d", crashes)
					tc.Pass(period)
					empty := tc.footprint()
					died := tc.dieAtWrite(crashes, true)
					tc.start()
					tc.create("web", annotated("name", "web"), annotated("proxy-protocol", "*"))
					tc.Within(ample, func() error {
						if crashed = died.Load(); crashed {
							return nil
						}
						return tc.isInSync("web")
					})
					tc.Kill()
					tc.Cloud.SetHooks(simulator.Hooks{})
					tc.edit("web", annotated("name", ""))
					tc.delete("web")
					tc.start()
					tc.awaitGone("web")
					require.Equal(tc.T, empty, tc.footprint())
				})
			}
			require.Greater(t, crashes, 8)
		})
	}
}
