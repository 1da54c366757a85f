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
func (w *world) dieAtWrite(n int, applied bool) (died *atomic.Bool) {
	var seen atomic.Int32
	died = &atomic.Bool{}
	hook := func(call simulator.Call) error {
		if call.Write && int(seen.Add(1)) == n+1 {
			w.Cut()
			died.Store(true)
			return errors.New("killed")
		}
		return nil
	}
	if applied {
		w.Cloud.SetHooks(simulator.Hooks{After: hook})
	} else {
		w.Cloud.SetHooks(simulator.Hooks{Before: hook})
	}
	return died
}

func crashSetups() map[string]setup {
	lagging := realistic(2)
	lagging.cloud.Timing.ReadLag = 3 * time.Second
	return map[string]setup{"harsh": realistic(2), "lagging": lagging, "kind": {workers: 2, cluster: lagging.cluster}}
}

func TestCreateEditAndDeleteSurviveACrashAtEveryWrite(t *testing.T) {
	for name, s := range crashSetups() {
		for _, applied := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/applied=%t", name, applied), func(t *testing.T) {
				t.Parallel()
				crashes := 0
				for crashed := true; crashed; crashes++ {
					run(t, s, func(w *world) {
						w.T.Logf("crash at write %d", crashes)
						w.Pass(period)
						died := w.dieAtWrite(crashes, applied)
						crashed = false
						w.start()
						w.lifecycle(func(check func() error) {
							w.Within(2*ample, func() error {
								if died.Swap(false) {
									crashed = true
									w.start()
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
	for name, s := range crashSetups() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			crashes := 0
			for crashed := true; crashed; crashes++ {
				run(t, s, func(w *world) {
					w.T.Logf("crash at write %d", crashes)
					w.Pass(period)
					empty := w.footprint()
					died := w.dieAtWrite(crashes, true)
					w.start()
					w.create("web", annotated("name", "web"), annotated("proxy-protocol", "*"))
					w.Within(ample, func() error {
						if crashed = died.Load(); crashed {
							return nil
						}
						return w.isInSync("web")
					})
					w.Kill()
					w.Cloud.SetHooks(simulator.Hooks{})
					w.edit("web", annotated("name", ""))
					w.delete("web")
					w.start()
					w.awaitGone("web")
					require.Equal(w.T, empty, w.footprint())
				})
			}
			require.Greater(t, crashes, 8)
		})
	}
}
