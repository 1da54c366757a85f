package testbed

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

const (
	fetchTimeout       = 10 * time.Second
	headerStartSession = "X-Start-Session"
)

// Page is what a node serves, as JSON, on each of its ports.
type Page struct {
	Node string `json:"node"`
	VM   string `json:"vm"`
	Port int    `json:"port"`
	// ProxyHeader is the PROXY line that the connection began with, if any.
	ProxyHeader string `json:"proxyHeader,omitempty"`
	// BackendTLS says that the node itself was spoken to in TLS.
	BackendTLS bool `json:"backendTLS,omitempty"`
	// Certificate is the common name that the client saw: the ORN of a TLS
	// listener, or else the id of the VM.
	Certificate string `json:"-"`
	// Expires tells a certificate from its renewal.
	Expires time.Time `json:"-"`
}

// Request says where to fetch a page.
type Request struct {
	// Host is the DNS name of an LBU, or any simulated address.
	Host string
	Port int
	// From is a client's address, or a VM's. It defaults to Ranges.Client(0).
	From netip.Addr
	// TLS verifies the certificate for ServerName, by default Host.
	TLS        bool
	ServerName string
	// Roots replaces the authority of the simulated cloud.
	Roots *x509.CertPool
	// Jar keeps cookies from one request to the next.
	Jar http.CookieJar
	// StartSession is the name of a cookie that the node sets, as an application does at a login.
	StartSession string
}

// Fetch gets a page over a new connection. Any status but 200 is an error.
func (b *Bed) Fetch(ctx context.Context, req Request) (Page, error) {
	var page Page
	to, ok := b.Cloud.Resolve(req.Host)
	if !ok {
		return page, fmt.Errorf("no LBU has the name %q", req.Host)
	}
	if !req.From.IsValid() {
		req.From = b.Cloud.Ranges().Client(0)
	}
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return simulator.Dial(ctx, req.From, to, req.Port)
		},
	}
	scheme := "http://"
	if req.TLS {
		roots := cmp.Or(req.Roots, b.Cloud.Authority().Pool())
		scheme, transport.TLSClientConfig = "https://", &tls.Config{RootCAs: roots, ServerName: req.ServerName}
	}
	get, err := http.NewRequestWithContext(
		ctx,
		http.MethodGet,
		scheme+net.JoinHostPort(req.Host, strconv.Itoa(req.Port)),
		nil,
	)
	if err != nil {
		return page, err
	}
	if req.StartSession != "" {
		get.Header.Set(headerStartSession, req.StartSession)
	}
	resp, err := (&http.Client{Transport: transport, Jar: req.Jar, Timeout: fetchTimeout}).Do(get)
	if err != nil {
		return page, b.explain(err, req)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return page, fmt.Errorf("%s answered %s", get.URL, resp.Status)
	}
	if resp.TLS != nil {
		leaf := resp.TLS.PeerCertificates[0]
		page.Certificate, page.Expires = leaf.Subject.CommonName, leaf.NotAfter
	}
	err = json.NewDecoder(resp.Body).Decode(&page)
	return page, err
}

// explain adds the cloud's verdict to an error that says only "reset" or "EOF".
func (b *Bed) explain(err error, req Request) error {
	lb, ok := b.Cloud.LoadBalancerAt(req.Host)
	if !ok || !b.Cloud.Ranges().Clients.Contains(req.From) {
		return err
	}
	reach := b.Cloud.ClientToLoadBalancer(req.From, lb.Name, req.Port)
	return fmt.Errorf("%w (the path is now %s; backends that do not serve: %v)", err, reach.Verdict, reach.Blocked)
}

// NodesServing fetches a page as many times as an LBU has backends, which is a
// full round if nobody else is using it, and returns the sorted names of the
// nodes that answered. It fails if any request does.
func (b *Bed) NodesServing(ctx context.Context, req Request) ([]string, error) {
	lb, _ := b.Cloud.LoadBalancerAt(req.Host)
	names := map[string]bool{}
	for range max(1, len(lb.Backends)) {
		page, err := b.Fetch(ctx, req)
		if err != nil {
			return nil, err
		}
		names[page.Node] = true
	}
	return slices.Sorted(maps.Keys(names)), nil
}
