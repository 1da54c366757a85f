package dataplane

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestAConnectionOutlivesAnUnlinkOnlyWhileItDrains(t *testing.T) {
	address, start := netip.MustParseAddr("127.2.0.4"), time.Unix(1, 0)
	state := &simulator.State{
		VMs: map[string]*simulator.VM{"i-1": {NICs: []simulator.NIC{{IPs: []netip.Addr{address}}}}},
	}
	for name, c := range map[string]struct {
		lb       simulator.LoadBalancer
		cutAfter int
	}{
		"linked, until it is idle":  {simulator.LoadBalancer{IdleTimeout: 60, Backends: simulator.UpBackends("i-1")}, 61},
		"unlinked with no draining": {simulator.LoadBalancer{IdleTimeout: 60, DrainTimeout: 20}, 0},
		"unlinked with draining":    {simulator.LoadBalancer{IdleTimeout: 60, DrainTimeout: 20, Draining: true}, 20},
	} {
		f := &flow{backend: address}
		f.activeAt.Store(&start)
		elapsed := 0
		for elapsed < 100 && !f.isOver(state, &c.lb, start.Add(seconds(elapsed))) {
			elapsed++
		}
		assert.Equal(t, c.cutAfter, elapsed, name)
	}
}
