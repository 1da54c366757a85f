package dataplane

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

const connectTimeout = 5 * time.Second

// Balancers are the LBUs. They forward TCP, give each connection to one backend, and never try a second one.
type Balancers struct {
	cloud *simulator.Cloud
	log   *log.Logger

	// These two belong to Sync.
	listeners map[netip.AddrPort]net.Listener
	checkedAt map[string]time.Time

	mu    sync.Mutex
	flows map[*flow]bool
}

// flow is one connection through an LBU.
type flow struct {
	listener netip.AddrPort
	backend  netip.Addr
	cut      context.CancelFunc
	// activeAt is when data last passed.
	activeAt atomic.Pointer[time.Time]
	// unlinkedAt is zero while the backend is linked.
	unlinkedAt time.Time
}

// NewBalancers returns LBUs that do nothing until they are synced. Changes of health go to the log.
func NewBalancers(cloud *simulator.Cloud, logger *log.Logger) *Balancers {
	return &Balancers{
		cloud: cloud, log: logger,
		listeners: map[netip.AddrPort]net.Listener{}, checkedAt: map[string]time.Time{}, flows: map[*flow]bool{},
	}
}

// Sync opens and closes listeners, starts the health checks that are due, and cuts the connections whose time is up.
// Call it several times a second. All that it starts ends with the context.
func (b *Balancers) Sync(ctx context.Context, now time.Time) error {
	state := b.cloud.Snapshot()
	wanted := map[netip.AddrPort]*simulator.LoadBalancer{}
	for _, lb := range state.LoadBalancers {
		if lb.State != simulator.Active && lb.State != simulator.Reloading {
			continue
		}
		for _, l := range lb.Listeners {
			if l.Protocol != "TCP" {
				return fmt.Errorf("the LBU %s listens for %s, and the lab forwards only TCP", lb.Name, l.Protocol)
			}
			wanted[netip.AddrPortFrom(lb.Address(), uint16(l.Port))] = lb
		}
		if now.Sub(b.checkedAt[lb.Name]) >= seconds(lb.Check.Interval) {
			b.checkedAt[lb.Name] = now
			for _, backend := range lb.Backends {
				go b.check(ctx, lb, backend)
			}
		}
	}

	b.mu.Lock()
	for f := range b.flows {
		if f.isOver(state, wanted[f.listener], now) {
			f.cut()
		}
	}
	b.mu.Unlock()
	return b.listen(ctx, wanted)
}

// isOver takes the harshest view of an unlink: without connection draining, it cuts what is open at once.
func (f *flow) isOver(state *simulator.State, lb *simulator.LoadBalancer, now time.Time) bool {
	if lb == nil || now.Sub(*f.activeAt.Load()) > seconds(lb.IdleTimeout) {
		return true
	}
	serves := func(b simulator.Backend) bool { return state.VMs[b.VMID] != nil && state.VMs[b.VMID].IP() == f.backend }
	if slices.ContainsFunc(lb.Backends, serves) {
		f.unlinkedAt = time.Time{}
		return false
	}
	if f.unlinkedAt.IsZero() {
		f.unlinkedAt = now
	}
	return !lb.Draining || now.Sub(f.unlinkedAt) >= seconds(lb.DrainTimeout)
}

func (b *Balancers) listen(ctx context.Context, wanted map[netip.AddrPort]*simulator.LoadBalancer) error {
	for address, listener := range b.listeners {
		if wanted[address] == nil {
			_ = listener.Close()
			delete(b.listeners, address)
		}
	}
	for address := range wanted {
		if b.listeners[address] != nil {
			continue
		}
		listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(address))
		if err != nil {
			return err
		}
		b.listeners[address] = listener
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		go func() {
			for {
				client, err := listener.AcceptTCP()
				if err != nil {
					return
				}
				go b.forward(ctx, client, address)
			}
		}()
	}
	return nil
}

func (b *Balancers) forward(ctx context.Context, client *net.TCPConn, listener netip.AddrPort) {
	ctx, cut := context.WithCancel(ctx)
	defer cut()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	way, ok := b.cloud.Forwarding(netip.MustParseAddrPort(client.RemoteAddr().String()), listener)
	if !ok {
		return
	}
	f := &flow{listener: listener, backend: way.To.Addr(), cut: cut}
	f.activeAt.Store(new(time.Now()))
	defer b.track(f)()

	backend, err := dial(ctx, way.From, way.To, connectTimeout)
	if err != nil {
		b.log.Printf("LBU %s: %v", listener, err)
		return
	}
	context.AfterFunc(ctx, func() { _ = backend.Close() })
	if _, err := io.WriteString(backend, way.ProxyHeader); err != nil {
		return
	}
	var sending sync.WaitGroup
	sending.Go(func() { f.pipe(backend, client) })
	f.pipe(client, backend)
	sending.Wait()
}

func (b *Balancers) track(f *flow) (forget func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.flows[f] = true
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.flows, f)
	}
}

// pipe passes on the end of a stream as well as its data.
func (f *flow) pipe(to, from *net.TCPConn) {
	if _, err := io.Copy(io.MultiWriter(to, f), from); err != nil || to.CloseWrite() != nil {
		f.cut()
	}
}

// Write notes that data passed.
func (f *flow) Write(data []byte) (int, error) {
	f.activeAt.Store(new(time.Now()))
	return len(data), nil
}

func dial(ctx context.Context, from netip.Addr, to netip.AddrPort, timeout time.Duration) (*net.TCPConn, error) {
	dialer := net.Dialer{Timeout: timeout}
	return dialer.DialTCP(ctx, "tcp4", netip.AddrPortFrom(from, 0), to)
}

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }
