package outscale

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheHighestWaiterGetsTheNextSlot(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		l := newLimiter(1)
		require.NoError(t, l.wait(t.Context()))
		admitted := make(chan string)
		join := func(ctx context.Context, name string) {
			go func() {
				if l.wait(ctx) == nil {
					admitted <- name
				}
			}()
			synctest.Wait()
		}
		impatient, giveUp := context.WithCancel(Urgent(t.Context()))
		join(WithPriority(t.Context(), Background), "background")
		join(WithPriority(t.Context(), NewService), "new")
		join(t.Context(), "first traffic")
		join(impatient, "gone")
		join(WithPriority(t.Context(), Traffic), "second traffic")
		join(WithPriority(t.Context(), Closing), "closing")
		join(Urgent(t.Context()), "endpoint")
		giveUp()

		start := time.Now()
		for i, want := range []string{"endpoint", "closing", "first traffic", "second traffic", "new", "background"} {
			assert.Equal(t, want, <-admitted)
			assert.InDelta(t, i+1, time.Since(start).Seconds(), 0.001)
		}
	})
}
