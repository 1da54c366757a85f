package annotations

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

func withPorts(ports ...v1.ServicePort) func(*v1.ServiceSpec) {
	return func(s *v1.ServiceSpec) { s.Ports = append(s.Ports, ports...) }
}

func TestServicesAsChartsWriteThemAreServedOrToldWhy(t *testing.T) {
	checkOn := func(port outscale.Port) func(*Result) {
		return func(r *Result) { r.HealthCheck.Port, r.CustomCheck = port, true }
	}
	checkOnNumber := func(r *Result) {
		checkOn(30443)(r)
		r.Reinterpreted = model.HealthCheck
	}
	typeInDoubt := func(r *Result) {
		r.Frozen = model.Instances
		r.TypeInDoubt = true
	}
	contradiction := func(r *Result) {
		typeInDoubt(r)
		r.TypeSet = true
	}
	for name, c := range map[string]struct {
		service *v1.Service
		// differs turns the result for a plain Service into the one expected, and says matches each message in turn.
		differs func(*Result)
		says    []string
	}{
		"AWS's scheme": {service(keys{aws + "scheme": "internal"}), func(r *Result) { r.Internal, r.TypeSet = true, true }, nil},
		"a misspelt prefix": {service(keys{"service.beta.kubernetes.io/osc-loadbalancer-internal": "true"}),
			typeInDoubt, []string{"cannot be applied; use " + osc + "internal$"}},
		"HTTP/3 beside HTTPS": {service(nil, withPorts(v1.ServicePort{Name: "quic", Port: 443, NodePort: 30443, Protocol: v1.ProtocolUDP})),
			func(r *Result) {
				r.Unserved = []v1.PortStatus{{Port: 443, Protocol: v1.ProtocolUDP, Error: new("UnsupportedProtocol")}}
			}, []string{"port 443 is UDP"}},
		"ranges of both families": {service(nil, withRanges("203.0.113.0/24", "2001:db8::/32")), func(r *Result) {
			r.SourceRanges, r.DefaultRanges = []netip.Prefix{netip.MustParsePrefix("203.0.113.0/24")}, false
		}, []string{"2001:db8::/32 .* skipped"}},
		"IPv6 ranges alone": {service(nil, withRanges("::/0")), func(r *Result) { r.SourceRanges, r.DefaultRanges = nil, false }, []string{"nobody gets in"}},
		"affinity": {service(nil, func(s *v1.ServiceSpec) { s.SessionAffinity = v1.ServiceAffinityClientIP }),
			func(*Result) {}, []string{"cannot keep a client on one node"}},
		"a check on the traffic port": {service(keys{aws + "healthcheck-port": "traffic-port"}), func(*Result) {}, nil},
		"a check on a port's name":    {service(keys{"healthcheck-port": "https"}), checkOn(30443), nil},
		"a check on a port's number":  {service(keys{"healthcheck-port": "443"}), checkOnNumber, nil},
		"PROXY on the Service's ports": {
			service(keys{"proxy-protocol": "80,443"}),
			func(r *Result) { r.ProxyPorts, r.Reinterpreted = []outscale.Port{30080, 30443}, model.Proxy },
			nil,
		},
		"a chart's type beside the user's scheme": {
			service(keys{"internal": "false", aws + "scheme": "internal"}),
			contradiction,
			[]string{"osc-load-balancer-internal.* contradicts aws-load-balancer-scheme"},
		},
		"two spellings of the type": {
			service(keys{"internal": "false", aws + "internal": "true"}),
			contradiction,
			[]string{"contradicts aws-load-balancer-internal"},
		},
		"private on AWS": {
			service(keys{aws + "type": "external"}),
			typeInDoubt,
			[]string{"private load balancer on AWS"},
		},
		"public on AWS": {
			service(keys{aws + "type": "nlb-ip", aws + "scheme": "internet-facing"}),
			func(r *Result) { r.TypeSet = true },
			nil,
		},
		"a subregion with a dash": {service(keys{"subregions": "eu-west-2-b"}), func(r *Result) { r.Instances[0].Zone = "eu-west-2b" }, nil},
		"near misses": {service(keys{"public-ip-id": "eipalloc-01", "deletion-protection": "true", "connection-idle-timeout": "0300", "colour": "blue"}),
			func(r *Result) { r.Attributes.IdleTimeout, r.Reinterpreted = 300, model.Attributes },
			[]string{"colour.* is unknown$", `mean osc-load-balancer-deletion-policy\?`, `mean osc-load-balancer-ip-id\?`}},
		"AWS's other keys": {service(keys{aws + "subnets": "a", aws + "type": "nlb", "service.beta.kubernetes.io/azure-load-balancer-internal": "true"}),
			func(*Result) {}, []string{"no effect on Outscale; use osc-load-balancer-subnet-id$", "type.* has no effect on Outscale$"}},
		"control characters": {service(keys{"connection-idle-timeout": "9\x1b[2J\n0"}),
			func(r *Result) { r.Frozen = model.Attributes }, []string{`"9\\x1b\[2J\\n0"`}},
	} {
		want, got := Parse(service(nil)), Parse(c.service)
		c.differs(&want)
		messages := slices.Concat(got.Errors, got.Warnings)
		assert.Equal(t, want.Frozen != 0, len(got.Errors) > 0, name)
		got.Errors, got.Warnings = nil, nil
		assert.Empty(t, diff(want, got), name)
		if assert.Len(t, messages, len(c.says), name) {
			for i, message := range messages {
				assert.Regexp(t, c.says[i], message, name)
			}
		}
	}
}

func TestAServicePastALimitGetsNoLBUAndStillShutsClientsOut(t *testing.T) {
	var many []string
	for i := range byte(maxListItems + 1) {
		many = append(many, netip.PrefixFrom(netip.AddrFrom4([4]byte{192, 0, 2, i}), 32).String())
	}
	for _, s := range []*v1.Service{service(nil, withRanges(many...)), service(keys{rangesKey: strings.Join(many, ",")})} {
		got := Parse(s)
		assert.Equal(t, model.Instances, got.Frozen)
		assert.Len(t, got.SourceRanges, maxListItems)
		assert.Contains(t, cluster.Join(got.Errors), "201 items")
	}
	var ports []v1.ServicePort
	for i := range int32(2000) {
		ports = append(ports, v1.ServicePort{Port: 1000 + i, NodePort: 30500 + i})
	}
	assert.Equal(t, model.Listeners, Parse(service(nil, withPorts(ports...), withRanges(many[0]))).Frozen)
	assert.Equal(
		t,
		model.Listeners|model.Sources,
		Parse(service(nil, withPorts(ports...), withRanges(many[1:]...))).Frozen,
		"that is more work than any valid Service asks for",
	)
}
