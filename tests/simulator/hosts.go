package simulator

import "net/netip"

// hostSlice stands for hostRanges, which are not part of 127.0.0.0/8.
const hostSlice = -1

// Public addresses come from the range that is reserved for network tests.
var hostRanges = Ranges{
	Net:     netip.MustParsePrefix("10.0.0.0/17"),
	Public:  netip.MustParsePrefix("198.18.0.0/19"),
	NoNet:   netip.MustParsePrefix("198.18.32.0/19"),
	Clients: netip.MustParsePrefix("198.18.64.0/18"),
	Pods:    netip.MustParsePrefix("10.244.0.0/16"),
}

// NewForHosts returns a cloud whose VMs stand for real hosts. Its addresses can cross a link, which those of loopback
// cannot, so use them only in network namespaces that have no way out.
//
// The caller is the data plane. It carries connections as [Cloud.Forwarding] says, and it makes the health checks and
// gives their results to [Cloud.RecordCheck]. Do not call [Cloud.Listen].
func NewForHosts(opts Options) *Cloud {
	c := New(opts)
	c.alloc = newAllocator(hostSlice)
	c.slice.Store(hostSlice)
	return c
}

func (w *world) hasRealHosts() bool { return w.alloc.ranges == hostRanges }

// RecordCheck counts the result of one health check, and returns the backend's health. It ignores a backend that has
// been unlinked since the check began.
func (c *Cloud) RecordCheck(name, vmID string, passed bool) (health Health) {
	c.write(func(w *world) {
		lb := w.loadBalancer(name)
		if lb == nil {
			return
		}
		for i := range lb.Backends {
			b := &lb.Backends[i]
			if b.VMID != vmID {
				continue
			}
			if passed && !b.Stuck {
				b.record(lb.Check, 0, 1)
			} else {
				b.record(lb.Check, 1, 0)
			}
			health = b.Health
		}
	})
	return health
}

// Forwarding says how one connection goes on from an LBU.
type Forwarding struct {
	// From is the LBU's private address, and To the backend whose turn it is.
	From netip.Addr
	To   netip.AddrPort
	// ProxyHeader goes before the client's data. It is empty without the PROXY protocol.
	ProxyHeader string
}

// Forwarding picks the backend for a connection to a listener. It reports false if the connection is not admitted, if
// no backend is up, or if the way to the one that was picked is closed.
func (c *Cloud) Forwarding(client, listener netip.AddrPort) (Forwarding, bool) {
	r := look(
		c,
		func(w *world) *relay { return w.relayFor(w.originOf(client.Addr(), ""), client.Port(), listener, "") },
	)
	if r == nil {
		return Forwarding{}, false
	}
	return Forwarding{From: r.from, To: netip.AddrPortFrom(r.to, uint16(r.port)), ProxyHeader: r.proxyHeader}, true
}
