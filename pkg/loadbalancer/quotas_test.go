package loadbalancer

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/stagetest"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// account has one LBU, and shares out the room for more.
type account struct {
	lbuQuota
	cloud inventory.Snapshot
	// recorded are the LBUs that Services have, or have lost.
	recorded []cluster.LBUName
}

const sweepPeriod = 30 * time.Second

// ask returns "granted", or the reason why an owner gets no LBU now.
func (a *account) ask(id cluster.OwnerID, had ...cluster.LBUName) string {
	note := a.reserve(model.Owner{ID: id, Had: had}, a.cloud, a.recorded, inventory.Timing{Period: sweepPeriod})
	if note == nil {
		return "granted"
	}
	return string(note.Reason)
}

func TestTheRoomForLBUsIsSharedOut(t *testing.T) {
	const granted = "granted"
	const fails = string(model.Failed)
	limit := func(a *account, most int) {
		a.cloud.Quotas.Usage = []outscale.QuotaUsage{{Name: outscale.QuotaLBUs, Max: most}}
	}
	refuse := func(a *account, owners ...cluster.OwnerID) {
		for _, owner := range owners {
			a.noteRefusal(owner, errors.New("too many"), len(a.cloud.LBUs))
		}
	}
	for name, c := range map[string]struct {
		given func(*account)
		// want has the answers to the owners a and b, which ask in that order.
		want []string
	}{
		"no known limit":       {func(*account) {}, []string{granted, granted}},
		"room for two":         {func(a *account) { limit(a, 3) }, []string{granted, granted}},
		"room for one":         {func(a *account) { limit(a, 2) }, []string{granted, fails}},
		"no room":              {func(a *account) { limit(a, 1) }, []string{fails, fails}},
		"a refusal is its own": {func(a *account) { refuse(a, "a") }, []string{fails, granted}},
		"so are two":           {func(a *account) { refuse(a, "c", "d") }, []string{granted, granted}},
		"one tries again later": {func(a *account) {
			refuse(a, "a", "b")
			time.Sleep(2 * sweepPeriod)
		}, []string{granted, fails}},
		"or once an LBU has gone": {func(a *account) {
			refuse(a, "a", "b")
			clear(a.cloud.LBUs)
		}, []string{granted, fails}},
		"a refusal is forgotten": {func(a *account) {
			refuse(a, "a")
			a.forget("a")
		}, []string{granted, granted}},
	} {
		synctest.Test(t, func(t *testing.T) {
			a := &account{cloud: *stagetest.InSync().Cloud}
			c.given(a)
			assert.Equal(t, c.want, []string{a.ask("a"), a.ask("b")}, name)
		})
	}
}

func TestALostLBUGetsItsRoomBackFirst(t *testing.T) {
	a := &account{cloud: *stagetest.InSync().Cloud, recorded: []cluster.LBUName{stagetest.Web, "lost"}}
	a.cloud.Quotas.Usage = []outscale.QuotaUsage{{Name: outscale.QuotaLBUs, Max: 2}}
	assert.Equal(t, string(model.Failed), a.ask("new"))
	assert.Equal(t, "granted", a.ask("old", "lost"))
	assert.Equal(t, []cluster.OwnerID{"new"}, a.release("old"), "the one that was turned away is queued again")
}
