package inventory

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestTheWritesOfAnOwnerThatNeverTakesThemExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var inv Inventory
		for range 24 * 60 {
			inv.Wrote("paused", nil)
			time.Sleep(time.Minute)
		}
		assert.Len(t, inv.ledger.unseen, 3)
	})
}
