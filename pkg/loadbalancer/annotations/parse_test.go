package annotations

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

func TestListenerProtocolsFollowTheBackendProtocolAndTheCertificate(t *testing.T) {
	for backend, want := range map[string][]string{
		"":      {"TCP 80 to TCP 30080", "SSL 443 to TCP 30443"},
		"tcp":   {"TCP 80 to TCP 30080", "SSL 443 to TCP 30443"},
		"http":  {"HTTP 80 to HTTP 30080", "HTTPS 443 to HTTP 30443"},
		"https": {"TCP 80 to TCP 30080", "HTTPS 443 to HTTPS 30443"},
		"ssl":   {"TCP 80 to TCP 30080", "SSL 443 to SSL 30443"},
	} {
		got := Parse(service(keys{"backend-protocol": backend, "ssl-cert": orn, "ssl-ports": "443"})).Listeners
		require.Len(t, got, 2)
		assert.Equal(t, want, []string{got[0].String(), got[1].String()}, backend)
		assert.Equal(t, []string{"", orn}, []string{got[0].Certificate, got[1].Certificate}, backend)
	}
}

func TestTheHealthCheckIsTheAnnotatedOneThenTheLocalPolicysThenTheFirstPort(t *testing.T) {
	local := func(s *v1.ServiceSpec) {
		s.ExternalTrafficPolicy, s.HealthCheckNodePort = v1.ServiceExternalTrafficPolicyLocal, 31000
	}
	for want, s := range map[string]*v1.Service{
		"TCP 30080 ":          service(keys{"backend-protocol": "https", "ssl-cert": orn}),
		"TCP 30443 ":          service(nil, func(s *v1.ServiceSpec) { s.Ports[0].NodePort = 0 }),
		"HTTP 31000/healthz ": service(keys{"healthcheck-path": "/ignored"}, local),
		"TCP 9000 ":           service(keys{"healthcheck-port": "9000"}, local),
		"SSL 9000 ":           service(keys{"healthcheck-port": "9000", "healthcheck-protocol": "ssl", "healthcheck-path": "/ignored"}),
		"HTTPS 9000/up ":      service(keys{"healthcheck-port": "9000", "healthcheck-protocol": "https", "healthcheck-path": "/up"}),
	} {
		assert.Regexp(t, "^"+want, Parse(s).HealthCheck.String())
	}
}

func TestNamesCoverWhatEachVersionWouldCallAnLBU(t *testing.T) {
	long, short := strings.Repeat("n", 31), digits[:30]
	for name, c := range map[string]struct {
		keys keys
		want [][]cluster.LBUName
	}{
		"three by default":      {keys{"instances": "3"}, [][]cluster.LBUName{toNames(short+"-a", digits), toNames(short + "-b"), toNames(short + "-c")}},
		"v0's shorter default":  {keys{"name-length": "20"}, [][]cluster.LBUName{toNames(digits[:20], digits, short+"-a")}},
		"cut to 32":             {keys{"name": long + "abc"}, [][]cluster.LBUName{toNames(long + "a")}},
		"no dash after the cut": {keys{"name": long + "-abc"}, [][]cluster.LBUName{toNames(long)}},
		"no dash at the ends":   {keys{"name": "-web-"}, [][]cluster.LBUName{toNames("web")}},
		"more names than LBUs":  {keys{"name": "a,b,c", "instances": "2"}, [][]cluster.LBUName{toNames("a"), toNames("b")}},
	} {
		result := Parse(service(c.keys))
		var got [][]cluster.LBUName
		for _, instance := range result.Instances {
			got = append(got, instance.Names)
		}
		assert.Equal(t, c.want, got, name)
		assert.Empty(t, result.Errors, name)
	}
}

func TestAnInvalidNameForbidsOnlyCreation(t *testing.T) {
	for _, name := range []string{"my_web", "---", "wéb", strings.Repeat("n", 32) + ".example.com"} {
		got := Parse(service(keys{"name": name}))
		assert.Empty(t, got.Errors)
		assert.Empty(t, got.Instances[0].Names)
		assert.Equal(
			t,
			[]string{
				`annotation osc-load-balancer-name: "` + name + `" is not an LBU name, use letters, digits and dashes`,
			},
			got.NameErrors,
		)
	}
}

func TestOnlyALongPieceOfTheUIDIsADerivedName(t *testing.T) {
	for name, want := range map[string]bool{
		digits: true, digits[:8]: true, digits[:30] + "-b": true,
		digits[:7]: false, digits[1:]: false, digits[:20] + "-k8s": false, "a" + digits[:31]: false, "": false,
	} {
		assert.Equal(t, want, cluster.OwnerID(uid).Derives(cluster.LBUName(name)), name)
	}
}

func TestValuesPairUpWithInstancesByPosition(t *testing.T) {
	got := Parse(service(keys{
		"instances":  "2",
		"name":       "a,b",
		"subregions": "eu-west-2b,eu-west-2a",
		"subnet-id":  "subnet-02,subnet-01",
		"ip-id":      "192.0.2.7,eipalloc-01",
	}))
	assert.Empty(t, diff([]model.Instance{
		{
			Names:  toNames("a"),
			Zone:   "eu-west-2b",
			Subnet: "subnet-02",
			IP:     model.PublicIP{Address: netip.MustParseAddr("192.0.2.7")},
		},
		{Names: toNames("b"), Zone: "eu-west-2a", Subnet: "subnet-01", IP: model.PublicIP{ID: "eipalloc-01"}},
	}, got.Instances))
}

func TestLoadBalancerIPIsTheIPOfTheOneLBU(t *testing.T) {
	assert.Empty(t, diff(Parse(service(keys{"ip-id": "192.0.2.7"})), Parse(service(nil, withIP("192.0.2.7")))))
}

func TestTheFieldOfSourceRangesBeatsTheAnnotation(t *testing.T) {
	got := Parse(service(keys{rangesKey: "198.51.100.0/24"}, withRanges(" 192.0.2.9/24 ")))
	assert.Equal(t, []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}, got.SourceRanges)
	assert.False(t, got.DefaultRanges)
}

func TestAPortWithoutANodePortIsSkipped(t *testing.T) {
	got := Parse(service(keys{"proxy-protocol": "*"}, func(s *v1.ServiceSpec) { s.Ports[0].NodePort = 0 }))
	assert.Equal(
		t,
		[]outscale.Listener{{Port: 443, Protocol: "TCP", BackendPort: 30443, BackendProtocol: "TCP"}},
		got.Listeners,
	)
	assert.Equal(t, []outscale.Port{30443}, got.ProxyPorts)
}

func withIP(ip string) func(*v1.ServiceSpec) {
	return func(s *v1.ServiceSpec) { s.LoadBalancerIP = ip }
}

func withRanges(ranges ...string) func(*v1.ServiceSpec) {
	return func(s *v1.ServiceSpec) { s.LoadBalancerSourceRanges = ranges }
}

func BenchmarkParse(b *testing.B) {
	s := service(
		keys{
			"name":                     "web",
			"ssl-cert":                 orn,
			"ssl-ports":                "https",
			"proxy-protocol":           "*",
			"additional-resource-tags": "team=web",
		},
	)
	b.ReportAllocs()
	for b.Loop() {
		Parse(s)
	}
}
