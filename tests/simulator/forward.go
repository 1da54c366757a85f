package simulator

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
)

// SetHostVM makes connections that did not choose a source address, and so come
// from 127.0.0.1, count as that VM's. A process under test can then be said to
// run on it. Without one, they count as coming from the internet.
func (c *Cloud) SetHostVM(vmID string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hostVM = vmID
}

// frontDoors returns the addresses that need a socket: each listener of an
// LBU, and each port in the Answers of a VM on each of its public IPs.
func (w *world) frontDoors() map[netip.AddrPort]bool {
	doors := map[netip.AddrPort]bool{}
	for _, lb := range w.LoadBalancers {
		for _, l := range lb.Listeners {
			doors[netip.AddrPortFrom(lb.Address(), uint16(l.Port))] = true
		}
	}
	for _, ip := range w.PublicIPs {
		if vm := w.VMs[ip.VMID]; vm != nil {
			for port := range vm.Answers {
				doors[netip.AddrPortFrom(ip.Address, uint16(port))] = true
			}
		}
	}
	return doors
}

// front is what a listener does with a connection before it picks a backend.
type front struct {
	// certificate, if set, terminates TLS. It runs outside the cloud's lock.
	certificate func() tls.Certificate
	sticky      *CookiePolicy
}

// frontAt returns nil if an LBU has the address and does not admit the client.
func (c *Cloud) frontAt(w *world, client netip.Addr, door netip.AddrPort) *front {
	f, port := &front{}, int(door.Port())
	lb := w.loadBalancerAt(door.Addr())
	if lb == nil {
		return f
	}
	if _, verdict := w.admit(w.originOf(client, c.hostVM), lb, port); !verdict.OK() {
		return nil
	}
	if policy, ok := lb.CookiePolicies[lb.Sticky[port]]; ok {
		f.sticky = &policy
	}
	listener, _ := lb.Listener(port)
	if uploaded, _ := w.servedCertificate(listener.CertificateID); uploaded != nil {
		f.certificate = func() tls.Certificate { return uploaded.TLS }
	} else if listener.CertificateID != "" {
		hosts := []string{lb.DNSName, lb.Address().String()}
		f.certificate = func() tls.Certificate { return c.Authority().Issue(listener.CertificateID, hosts...).TLS }
	}
	return f
}

// relay says how to reach the VM that gets a connection.
type relay struct {
	vmID        string
	from, to    netip.Addr
	port        int
	proxyHeader string
	backendTLS  bool
}

func (w *world) originOf(addr netip.Addr, hostVM string) origin {
	if addr == netip.AddrFrom4([4]byte{127, 0, 0, 1}) {
		return origin{vmID: hostVM, addr: addr}
	}
	has := func(nic NIC) bool { return slices.Contains(nic.IPs, addr) }
	if vm := where(w.VMs, func(vm *VM) bool { return slices.ContainsFunc(vm.NICs, has) }); vm != nil {
		return origin{vmID: vm.ID}
	}
	return origin{addr: addr}
}

// relayFor returns nil for a connection that does not get through.
func (w *world) relayFor(from origin, clientPort uint16, door netip.AddrPort, pinnedVM string) *relay {
	port := int(door.Port())
	lb := w.loadBalancerAt(door.Addr())
	if lb == nil {
		reach := w.reachPublicIP(from, door)
		if !reach.OK() {
			return nil
		}
		source, _ := w.publicSource(from, door.Addr(), port)
		return &relay{from: source, to: w.VMs[reach.VMs[0]].IP(), port: port}
	}

	source, verdict := w.admit(from, lb, port)
	if !verdict.OK() {
		return nil
	}
	// An LBU knows only what its checks told it. A backend that has just died
	// still gets its turn, and that connection fails.
	backend, ok := w.nextBackend(lb, pinnedVM)
	listener, _ := lb.Listener(port)
	if !ok || !w.backendPath(lb, listener.BackendPort).serves(backend).OK() {
		return nil
	}
	r := &relay{
		vmID: backend.VMID, from: lb.PrivateIP, to: w.VMs[backend.VMID].IP(), port: listener.BackendPort,
		backendTLS: speaksTLS(listener.BackendProtocol),
	}
	if lb.ProxyProtocol(listener.BackendPort) {
		r.proxyHeader = fmt.Sprintf("PROXY TCP4 %s %s %d %d\r\n", source, door.Addr(), clientPort, port)
	}
	return r
}

func (w *world) nextBackend(lb *LoadBalancer, pinnedVM string) (Backend, bool) {
	w.runChecks(lb)
	if b, ok := find(lb.Backends, func(b Backend) bool { return b.VMID == pinnedVM && b.Health == Up }); ok {
		return b, true
	}
	for range lb.Backends {
		lb.turn++
		if b := lb.Backends[lb.turn%len(lb.Backends)]; b.Health == Up {
			return b, true
		}
	}
	return Backend{}, false
}

// forward carries one connection. One that is blocked is closed at once, where
// the real cloud would let it time out.
func (c *Cloud) forward(ctx context.Context, client net.Conn, door netip.AddrPort) {
	defer closeWith(ctx, client)()
	f := look(c, func(w *world) *front { return c.frontAt(w, sourceOf(client).Addr(), door) })
	if f == nil {
		return
	}
	if f.certificate != nil {
		client = tls.Server(client, &tls.Config{Certificates: []tls.Certificate{f.certificate()}})
	}
	if f.sticky != nil {
		c.forwardSticky(ctx, client, door, *f.sticky)
		return
	}
	backend, _, hangUp := c.connect(ctx, client, door, "")
	if backend == nil {
		return
	}
	defer hangUp()

	sent := make(chan struct{})
	go func() {
		defer close(sent)
		pipe(backend, client)
	}()
	pipe(client, backend)
	<-sent
}

func sourceOf(client net.Conn) netip.AddrPort {
	return netip.MustParseAddrPort(client.RemoteAddr().String())
}

// connect opens the second leg of a connection. It returns nil if that fails.
func (c *Cloud) connect(
	ctx context.Context,
	client net.Conn,
	door netip.AddrPort,
	pinnedVM string,
) (_ net.Conn, vmID string, hangUp func()) {
	source := sourceOf(client)
	r := look(c, func(w *world) *relay {
		return w.relayFor(w.originOf(source.Addr(), c.hostVM), source.Port(), door, pinnedVM)
	})
	if r == nil {
		return nil, "", nil
	}
	backend, err := Dial(ctx, r.from, r.to, r.port)
	if err != nil {
		return nil, "", nil
	}
	hangUp = closeWith(ctx, backend)
	if _, err := io.WriteString(backend, r.proxyHeader); err != nil {
		hangUp()
		return nil, "", nil
	}
	if r.backendTLS {
		// An LBU has no setting for the certificates that it trusts.
		backend = tls.Client(backend, &tls.Config{InsecureSkipVerify: true})
	}
	return backend, r.vmID, hangUp
}

// closeWith closes a connection when the context ends or the result is called.
func closeWith(ctx context.Context, conn net.Conn) func() {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	return func() {
		stop()
		_ = conn.Close()
	}
}

// pipe passes on the end of a stream as well as its data.
func pipe(to, from net.Conn) {
	_, err := io.Copy(to, from)
	if half, ok := to.(interface{ CloseWrite() error }); !ok || err != nil || half.CloseWrite() != nil {
		_ = to.Close()
	}
}
