package outscale

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

// site is the LBU "web" on real sockets, with an HTTP listener on port 80 and two backends that answer with their ids.
type site struct {
	*Client
	t     *testing.T
	cloud *simulator.Cloud
	lbu   simulator.LoadBalancer
}

func newSite(t *testing.T, behavior simulator.Behavior) *site {
	cloud := simulator.New(simulator.Options{Behavior: behavior})
	require.NoError(t, cloud.Listen())
	t.Cleanup(func() { assert.NoError(t, cloud.Close()) })
	demo := cloud.BuildCluster(simulator.ClusterSpec{})
	open := cloud.AddGroup(
		simulator.Group{NetID: demo.NetID, Inbound: simulator.Allow(simulator.TCP, 1, 65535, simulator.Anywhere)},
	)
	var backends []string
	for range 2 {
		spec := demo.Worker(0)
		spec.GroupIDs = []string{open.ID}
		vm := cloud.AddVM(spec)
		cloud.EditVM(vm.ID, func(vm *simulator.VM) { vm.OtherPorts = simulator.Answers200 })
		listener, err := net.Listen("tcp", simulator.SocketAddress(vm.IP(), 30080).String())
		require.NoError(t, err)
		server := &httptest.Server{
			Listener: listener,
			Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/login" {
					w.Header().Set("Set-Cookie", "session=1")
				}
				_, _ = io.WriteString(w, vm.ID)
			})},
		}
		server.Start()
		t.Cleanup(server.Close)
		backends = append(backends, vm.ID)
	}
	return &site{
		t: t, cloud: cloud,
		lbu: cloud.AddLoadBalancer(simulator.LoadBalancer{
			Name:      "web",
			SubnetID:  demo.Zones[0].Public.ID,
			GroupIDs:  []string{open.ID},
			Backends:  simulator.UpBackends(backends...),
			Listeners: []simulator.Listener{{Port: 80, Protocol: "HTTP", BackendPort: 30080, BackendProtocol: "HTTP"}},
		}),
		Client: NewClient(Config{
			Region: cloud.Region(), APIEndpoint: cloud.Endpoints().API, LBUEndpoint: cloud.Endpoints().LBU,
			Credentials: func() Credentials { return Credentials(cloud.Credentials()) },
			Transport:   cloud.Transport(), Limits: Limits{Rate: 1000},
		}),
	}
}

// browser keeps cookies, and makes a new connection to the port for each request.
func (s *site) browser(port int) func(url string) (vm string, err error) {
	jar, err := cookiejar.New(nil)
	require.NoError(s.t, err)
	client := &http.Client{Jar: jar, Transport: &http.Transport{
		DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: testcerts.Roots()},
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return simulator.Dial(ctx, s.cloud.Ranges().Client(0), s.lbu.Address(), port)
		},
	}}
	return func(url string) (string, error) {
		req, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, url, nil)
		require.NoError(s.t, err)
		resp, err := client.Do(req)
		if err != nil {
			return "", err
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		return string(body), err
	}
}

func TestAListenerServesTheUploadedCertificateAndItsChain(t *testing.T) {
	s := newSite(t, simulator.Behavior{CertificateInUse: simulator.DeletionBreaksListener})
	ctx, get := t.Context(), s.browser(443)
	serves := func(name string) bool {
		_, err := get("https://" + name)
		return err == nil
	}
	old, err := s.CreateCertificate(ctx, "old", "/ours/", newPair(t, "old.invalid"))
	require.NoError(t, err)
	renewed, err := s.CreateCertificate(ctx, "new", "/ours/", newPair(t, "new.invalid"))
	require.NoError(t, err)

	require.NoError(t, s.CreateListeners(ctx, "web", sslListener(old.ORN)))
	assert.Equal(t, []bool{true, false}, []bool{serves("old.invalid"), serves("new.invalid")})
	require.NoError(t, s.SetCertificate(ctx, "web", 443, renewed.ORN))
	require.NoError(t, s.DeleteCertificate(ctx, "old"))
	assert.Equal(t, []bool{false, true}, []bool{serves("old.invalid"), serves("new.invalid")})
	require.NoError(t, s.DeleteCertificate(ctx, "new"))
	assert.False(t, serves("new.invalid"))
}

func TestSessionsStickWhileAPolicyIsOn(t *testing.T) {
	for _, policy := range []CookiePolicy{{Name: "own", Seconds: 600}, {Name: "app", Cookie: "session"}} {
		t.Run(policy.Name, func(t *testing.T) {
			s := newSite(t, simulator.Behavior{ProxyPolicyOnListeners: true})
			ctx, get := t.Context(), s.browser(80)
			visited := func(path string) sets.Set[string] {
				vms := sets.New[string]()
				for range 4 {
					vm, err := get("http://web.invalid" + path)
					require.NoError(t, err)
					vms.Insert(vm)
				}
				return vms
			}
			require.NoError(t, s.CreateCookiePolicy(ctx, "web", policy))
			assert.Len(t, visited("/"), 2)
			require.NoError(t, s.SetSticky(ctx, "web", 80, policy.Name))
			if policy.Cookie != "" {
				assert.Len(t, visited("/"), 2, "the application has set no cookie yet")
			}
			pinned := visited("/login").Union(visited("/")).UnsortedList()
			require.Len(t, pinned, 1)

			s.cloud.StopVM(pinned[0])
			moved := visited("/")
			assert.NotContains(t, moved, pinned[0])
			s.cloud.StartVM(pinned[0])
			assert.Equal(t, moved, visited("/"))

			assert.Equal(t, Conflict, ClassOf(s.DeleteCookiePolicy(ctx, "web", policy.Name)))
			read := func() *LBU {
				lbus, err := s.ReadLBUs(ctx)
				require.NoError(t, err)
				return lbus[0]
			}
			assert.Equal(t, []CookiePolicy{policy}, read().CookiePolicies)
			assert.Equal(t, map[Port]string{80: policy.Name}, read().Sticky)

			require.NoError(t, s.SetSticky(ctx, "web", 80, ""))
			assert.Len(t, visited("/"), 2)
			require.NoError(t, s.DeleteCookiePolicy(ctx, "web", policy.Name))
			require.NoError(t, s.CreateProxyPolicy(ctx, "web"))
			require.NoError(t, s.SetProxy(ctx, "web", 30080, true))
			assert.Empty(t, read().CookiePolicies)
			assert.Nil(t, read().Sticky, "the PROXY policy is not a cookie policy")
		})
	}
}
