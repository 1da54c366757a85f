package testbed

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// role is what a guest does on a port. The zero value is a closed port.
type role struct {
	kind      portKind
	apiServer APIServerState
}

type portKind uint8

const (
	closedPort portKind = iota
	pagePort
	healthyPort
	unhealthyPort
	apiServerPort
)

type portRoles map[int]role

func closing(ports []int) portRoles {
	roles := make(portRoles, len(ports))
	for _, port := range ports {
		roles[port] = role{}
	}
	return roles
}

func (roles portRoles) declare(vm *simulator.VM) {
	for port, r := range roles {
		switch {
		case r.kind == closedPort:
			delete(vm.Answers, port)
		case r.status("") == http.StatusOK:
			vm.Answers[port] = simulator.Answers200
		default:
			vm.Answers[port] = simulator.Accepts
		}
	}
}

func (r role) status(authorization string) int {
	switch {
	case r.kind == unhealthyPort:
		return http.StatusServiceUnavailable
	case r.apiServer == APIServerNotReady:
		return http.StatusInternalServerError
	case r.apiServer == APIServerNeedsToken && authorization == "":
		return http.StatusUnauthorized
	}
	return http.StatusOK
}

// guest is the software on one VM. The kube-proxy's lock guards it.
type guest struct {
	vm        simulator.VM
	tls       func() *tls.Config
	nodeName  string
	down      bool
	apiServer APIServerState
	roles     portRoles
	servers   map[int]*server
}

func newGuest(vm simulator.VM, authority *simulator.Authority) *guest {
	return &guest{
		vm: vm, roles: portRoles{}, servers: map[int]*server{},
		tls: sync.OnceValue(func() *tls.Config {
			return &tls.Config{
				Certificates: []tls.Certificate{authority.Issue(vm.ID, APIServerName, vm.IP().String()).TLS},
			}
		}),
	}
}

func (g *guest) ports() []int { return slices.Collect(maps.Keys(g.roles)) }

func (g *guest) setRoles(roles portRoles, sockets bool) error {
	var errs []error
	for port, r := range roles {
		if r.kind == closedPort {
			delete(g.roles, port)
		} else {
			g.roles[port] = r
		}
		// osc-ccm dials an API server itself, so that one is always real.
		if sockets || port == simulator.KubeAPIPort {
			errs = append(errs, g.serve(port, r))
		}
	}
	return errors.Join(errs...)
}

func (g *guest) serve(port int, r role) error {
	s := g.servers[port]
	if r.kind == closedPort {
		if s != nil {
			delete(g.servers, port)
			s.close()
		}
		return nil
	}
	content := &content{role: r, page: Page{Node: g.nodeName, VM: g.vm.ID, Port: port}}
	if s != nil {
		s.content.Store(content)
		return nil
	}

	listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(simulator.SocketAddress(g.vm.IP(), port)))
	if err != nil {
		return err
	}
	s = &server{listener: listener}
	s.content.Store(content)
	s.http = &http.Server{
		Handler: s, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
	}
	g.servers[port] = s
	go func() { _ = s.http.Serve(sniffingListener{listener, g.tls}) }()
	return nil
}

// server answers on one port of one guest.
type server struct {
	listener net.Listener
	http     *http.Server
	content  atomic.Pointer[content]
	// losing cuts the next request that osc-ccm sends straight to the guest.
	losing atomic.Bool
}

type content struct {
	role role
	page Page
}

type connKey struct{}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.RemoteAddr, localhost+":") && s.losing.Swap(false) {
		panic(http.ErrAbortHandler)
	}
	content, conn := s.content.Load(), r.Context().Value(connKey{}).(*sniffingConn)
	page := content.page
	page.ProxyHeader, page.BackendTLS = conn.proxyHeader, conn.encrypted
	if name := r.Header.Get(headerStartSession); name != "" {
		w.Header().Set("Set-Cookie", name+"=1")
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(content.role.status(r.Header.Get("Authorization")))
	_ = json.NewEncoder(w).Encode(page)
}

// close frees the port before it returns, even if Serve has yet to start.
func (s *server) close() {
	_ = s.listener.Close()
	_ = s.http.Close()
}
