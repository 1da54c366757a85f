package network_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

func TestOneRuleMustMatchOnEveryField(t *testing.T) {
	office, home := netip.MustParsePrefix("127.1.0.0/24"), netip.MustParsePrefix("127.2.0.0/24")
	peer := network.Peer{Range: office, Groups: []cluster.GroupID{"sg-lbu"}}
	inbound := func(protocol outscale.IPProtocol, from, to outscale.Port) outscale.Rule {
		return outscale.Rule{Flow: outscale.Inbound, Protocol: protocol, From: from, To: to, Range: network.Anywhere}
	}
	type rules = []outscale.Rule
	for name, tt := range map[string]struct {
		rules rules
		want  bool
	}{
		"its range":                   {rules{network.FromRange(80, office)}, true},
		"its group":                   {rules{network.FromGroup(80, "sg-lbu")}, true},
		"a span of ports":             {rules{inbound(outscale.TCP, 1, 80)}, true},
		"any protocol":                {rules{inbound(outscale.AnyProtocol, outscale.AnyPort, outscale.AnyPort)}, true},
		"port and range in two rules": {rules{network.FromRange(80, home), network.FromRange(443, office)}, false},
		"part of its range":           {rules{network.FromRange(80, network.Host(office.Addr()))}, false},
		"another group":               {rules{network.FromGroup(80, "sg-other")}, false},
		"UDP":                         {rules{inbound(outscale.UDP, 80, 80)}, false},
		"the other direction":         {rules{network.AllowAllOut}, false},
	} {
		groups := inventory.Set[cluster.GroupID, outscale.Group]{"sg-node": {Rules: tt.rules}}
		assert.Equal(
			t,
			tt.want,
			network.Allows(groups, []cluster.GroupID{"sg-unread", "sg-node"}, outscale.Inbound, 80, peer),
			name,
		)
	}
}
