package doctor

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

func TestOnlyTheQuotaOfTheBrokenResourceIsBlamed(t *testing.T) {
	listener := Finding{Hop: network.Hop{Kind: network.HopListener, Resource: "web-2"}}
	rule := Finding{Hop: network.Hop{Kind: network.HopGroupsIn}, groups: []cluster.GroupID{"sg-1", "sg-2"}}

	for name, c := range map[string]struct {
		finding  Finding
		quota    outscale.QuotaName
		resource string
		want     bool
	}{
		"listeners of that LBU":          {listener, outscale.QuotaListeners, "web-2", true},
		"listeners of a similar name":    {listener, outscale.QuotaListeners, "web", false},
		"rules of one of the groups":     {rule, outscale.QuotaRulesPerGroup, "sg-2", true},
		"rules of another group":         {rule, outscale.QuotaRulesPerGroup, "sg-3", false},
		"LBUs, when the Service has one": {listener, outscale.QuotaLBUs, "", false},
	} {
		quota := outscale.QuotaUsage{Name: c.quota, Resource: c.resource}
		assert.Equal(t, c.want, repairUses(quota, c.finding, true), name)
	}
}
