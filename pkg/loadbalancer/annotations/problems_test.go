package annotations

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// problem is a value, what else the Service has, and the end of the one message about it.
type problem struct {
	suffix, value string
	with          keys
	says          string
}

func (p problem) parse() Result {
	s := service(p.with)
	s.Annotations[osc+p.suffix] = p.value
	return Parse(s)
}

func (p problem) message() []string {
	return []string{fmt.Sprintf("annotation osc-load-balancer-%s: %q %s", p.suffix, p.value, p.says)}
}

var (
	two = keys{"instances": "2"}

	badValues = []problem{
		{"internal", "ture", nil, "is not a boolean, use true or false"},
		{"internal", `"true"`, nil, "is not a boolean, use true or false"},
		{"paused", "0.0.0.0/0", nil, "is not a boolean, use true or false"},
		{"connection-draining-enabled", "enabled", nil, "is not a boolean, use true or false"},
		{"instances", "4", nil, "is out of range, use 1 to 3"},
		{"instances", "-1", nil, "is out of range, use 1 to 3"},
		{"instances", "two", keys{"subregions": "eu-west-2a,eu-west-2b"}, "is not a whole number, use 1 to 3"},
		{"healthcheck-interval", "4", nil, "is out of range, use 5 to 600 seconds"},
		{"healthcheck-interval", "601", nil, "is out of range, use 5 to 600 seconds"},
		{"healthcheck-interval", "10s", nil, "is not a whole number, use 5 to 600 seconds"},
		{"healthcheck-timeout", "61", nil, "is out of range, use 2 to 60 seconds"},
		{"healthcheck-healthy-threshold", "1", nil, "is out of range, use 2 to 10"},
		{"healthcheck-unhealthy-threshold", "11", nil, "is out of range, use 2 to 10"},
		{"healthcheck-port", "65536", nil, "is out of range, use 1 to 65535"},
		{
			"healthcheck-port",
			"metrics",
			keys{"healthcheck-path": "/up"},
			"is not a whole number, nor the name of a TCP port that has a node port; use one of them",
		},
		{"healthcheck-protocol", "udp", nil, "is not known, use tcp, ssl, http or https"},
		{"healthcheck-path", "healthz", nil, "is not a path, use one such as /healthz"},
		{"connection-idle-timeout", "4294967356", nil, "is out of range, use 1 to 3600 seconds"},
		{"connection-draining-timeout", "1.5", nil, "is not a whole number, use 1 to 3600 seconds"},
		{"access-log-emit-interval", "10", nil, "is not allowed, use 5 or 60 minutes"},
		{"access-log-enabled", "true", nil, "needs a bucket, set osc-load-balancer-access-log-oos-bucket-name"},
		{"backend-protocol", "grpc", nil, "is not known, use tcp, ssl, http or https"},
		{"ingress-address", "dns", nil, "is not known, use hostname, ip or both"},
		{"ingress-ipmode", "direct", nil, "is not known, use proxy or vip"},
		{
			"ssl-cert",
			"web",
			keys{"ssl-ports": "443"},
			"is not an ORN, use one such as orn:ows:idauth::012345678910:server-certificate/name",
		},
		{
			"ssl-ports",
			"443",
			nil,
			"lists ports for TLS, but there is no certificate; set osc-load-balancer-ssl-secret or " +
				"osc-load-balancer-ssl-cert, or remove it if the pods end TLS",
		},
		{
			"ssl-ports",
			"80,433",
			keys{"ssl-cert": orn},
			"lists 433, which is not a port of this Service; did you mean 443?",
		},
		{
			"ssl-ports",
			"htps",
			keys{"ssl-cert": orn},
			"lists htps, which names no port of this Service; use a port's name, its number or *",
		},
		{
			"ssl-ports",
			"44300000",
			keys{"ssl-cert": orn},
			"lists 44300000, which names no port of this Service; use a port's name, its number or *",
		},
		{
			"ssl-ports",
			"80 443",
			keys{"ssl-cert": orn},
			"is not a port, use numbers or port names separated by commas, or *",
		},
		{
			"proxy-protocol",
			"true,on",
			nil,
			"lists true, on, which names no port of this Service; use a port's name, its number or *",
		},
		{"ssl-cert", orn + "," + orn, nil, "names several certificates, but a listener takes one; keep one"},
		{
			"ssl-cert",
			"arn:aws:acm:eu-west-1:012345678910:certificate/1a2b",
			nil,
			"is a certificate of AWS, which an LBU cannot use; use an ORN such as " +
				"orn:ows:idauth::012345678910:server-certificate/name",
		},
		{
			"ssl-cert",
			"orn:ows:idauth::012345678910:server-certificate/osc-ccm-0123456789ab-0123456789abcdef",
			nil,
			"is osc-ccm's copy of a Secret, which no other Service may serve; name a Secret of your own in " +
				"osc-load-balancer-ssl-secret",
		},
		{
			"ssl-ports",
			"8080",
			keys{"ssl-cert": orn},
			"matches no TCP port of this Service, so none would get the certificate; use a port's name or its " +
				"number, not its targetPort",
		},
		{
			"ssl-ports",
			"80,30443",
			keys{"ssl-cert": orn},
			"lists the targetPort or the node port of port 443; use 443 instead",
		},
		{"subregions", "b", nil, "is not a subregion, use one such as eu-west-2a"},
		{"subnet-id", "public", nil, "is not a subnet id, use one such as subnet-0a1b2c3d"},
		{
			"security-group",
			"sg-01,web",
			nil,
			`has "web", which is not a security group id, use one such as sg-0a1b2c3d`,
		},
		{"extra-security-groups", "sg-01;sg-02", nil, "is not a security group id, use one such as sg-0a1b2c3d"},
		{"ip-id", "2001:db8::1", nil, "is not a public IP, use an IPv4 address or an id such as eipalloc-0a1b2c3d"},
		{
			"ip-id",
			"192.0.2.7",
			keys{"internal": "true"},
			"is a public IP, which an internal LBU cannot have; remove one of the two",
		},
		{
			"ip-id",
			"eipalloc-01,ipalloc-01,eipalloc-01",
			keys{"instances": "3"},
			"gives two LBUs the same IP, use one each",
		},
		{"ip-id", "192.0.2.7", two, "does not match osc-load-balancer-instances, give 2 values or none"},
		{
			"subregions",
			"eu-west-2a,eu-west-2b,eu-west-2c",
			two,
			"does not match osc-load-balancer-instances, give 2 values or none",
		},
		{"subnet-id", "subnet-01", two, "does not match osc-load-balancer-instances, give 2 values or none"},
		{"name", "web", two, "names too few LBUs, give 2 names"},
		{
			"name",
			"web1,web2",
			keys{"instances": "2", "name-length": "3"},
			"gives two LBUs the name web, make the names differ within their first 3 characters",
		},
		{
			"additional-resource-tags",
			"=web",
			nil,
			`has "=web", but a tag needs a key of 1 to 128 characters and a value of at most 255`,
		},
		{"additional-resource-tags", "a=1,a=2", nil, `gives "a" two values, keep one`},
		{"target-node-labels", "pool!=edge", nil, `has "pool!=edge", which no Node can have as a label, use key=value`},
	}
)

func TestABadValueIsOneErrorWithKeyValueAndRemedy(t *testing.T) {
	for _, p := range badValues {
		got := p.parse()
		assert.Equal(t, p.message(), got.Errors)
		assert.Empty(t, got.Warnings, "nothing follows from %s: %q", p.suffix, p.value)
		assert.Equal(t, p.suffix == "target-node-labels", got.Frozen.Has(model.BackendSet))
	}
}

func TestASettingWithoutEffectIsOneWarning(t *testing.T) {
	for _, p := range []problem{
		{"health-check-interval", "5", nil, "is ignored, as the key is unknown; did you mean " +
			"osc-load-balancer-healthcheck-interval?"},
		{"ip-pool", "front", keys{"internal": "true"}, "is ignored, as an internal LBU has no public IP"},
		{"ssl-ports", "443,8443", keys{"ssl-cert": orn}, "lists 8443, which is not a port of this Service; " +
			"use the port's name"},
		{"proxy-protocol", "8080", nil, "lists 8080, which is not a port of this Service; use the port's name"},
		{"share-namespaces", "*", nil, "has no effect without osc-load-balancer-share"},
		{"backend-protocol", "https", nil, "has no effect without a certificate, so TCP is passed through; set " +
			"osc-load-balancer-ssl-cert or use tcp"},
		{"healthcheck-path", "/up", nil, "is ignored without a port, set osc-load-balancer-healthcheck-port"},
		{"healthcheck-protocol", "http", nil, "is ignored without a port, set osc-load-balancer-healthcheck-port"},
		{"healthcheck-path", "/up", keys{"healthcheck-port": "9000", "healthcheck-protocol": "tcp"}, "is ignored, as the check is not HTTP or HTTPS"},
		{"ssl-negotiation-policy", "strict", nil, "has no effect, remove it"},
	} {
		got := p.parse()
		assert.Equal(t, p.message(), got.Warnings)
		assert.Empty(t, got.Errors)
	}
}

func TestAMisspeltKeyThatWouldNarrowTheExposureFreezesItsSetting(t *testing.T) {
	for key, want := range map[string]struct {
		meant  string
		frozen model.Settings
	}{
		osc + "intrenal":                         {osc + "internal", model.Instances},
		aws + "schema":                           {osc + "scheme", model.Instances},
		osc + "security-groups":                  {osc + "security-group", model.Groups | model.Sources},
		osc + "ssl_cert":                         {osc + "ssl-cert", 0},
		aws + "security-group-prefix-lists":      {"spec.loadBalancerSourceRanges", model.Sources},
		osc + "ipid":                             {osc + "ip-id", model.PublicIPs},
		osc + "instance":                         {osc + "instances", model.Instances},
		osc + "deletion-polcy":                   {osc + "deletion-policy", 0},
		osc + "source-ranges":                    {"spec.loadBalancerSourceRanges", model.Sources},
		"example.com/osc-load-balancer-internal": {osc + "internal", model.Instances},
		"service.beta.kubernetes.io/ocs-load-balancer-internal": {osc + "internal", model.Instances},
		"service.beta.kubernetes.io/osc-lb-ssl-secret":          {osc + "ssl-secret", 0},
		"service.kubernetes.io/load-balancer-source-ranges":     {"spec.loadBalancerSourceRanges", model.Sources},
	} {
		got := Parse(service(keys{key: "true"}))
		assert.Equal(t, want.frozen, got.Frozen, key)
		assert.Equal(t, strings.Contains(key, "ssl"), got.Listeners[0].Certificate == model.UnusableCertificate, key)
		if assert.Len(t, got.Errors, 1, key) {
			assert.Regexp(t, "(cannot be applied|unclear who may connect); use "+want.meant+"$", got.Errors[0])
		}
	}
}

func TestAMisspeltKeyThatWouldChangeWhatAPortServesFreezesItsSetting(t *testing.T) {
	for _, c := range []struct {
		typed, value, meant string
		frozen              model.Settings
	}{
		{"ssl-prots", "443", "ssl-ports", model.Listeners},
		// This one is also two letters away from ssl-cert.
		{"ssl-port", "443", "ssl-ports", model.Listeners},
		{"backend-protocols", "https", "backend-protocol", model.Listeners},
		{"proxy_protocol", "*", "proxy-protocol", model.Proxy},
		{"subnet-ids", "subnet-0a1b2c3d", "subnet-id", model.Instances},
	} {
		got := Parse(service(keys{"ssl-cert": orn, c.typed: c.value}))
		assert.Equal(t, c.frozen, got.Frozen, c.typed)
		assert.Empty(t, got.Warnings, c.typed)
		if assert.Len(t, got.Errors, 1, c.typed) {
			assert.Contains(t, got.Errors[0], "cannot be applied; use "+osc+c.meant)
		}
	}
}

func TestEveryAnnotationForPortsClientsOrAddressesGuardsItsKey(t *testing.T) {
	for _, a := range annotations(&settings{}) {
		if a.freezes.Has(model.Listeners | model.Proxy | model.Sources | model.Groups | model.PublicIPs) {
			assert.True(t, a.guards, a.suffix)
		}
	}
}

func TestBlankRangesDoNotHideAMisspeltKeyForThem(t *testing.T) {
	for _, blank := range []string{"", " ", "\n"} {
		assert.Equal(
			t,
			model.Sources,
			Parse(service(keys{rangesKey: blank, "source-ranges": "192.0.2.0/24"})).Frozen,
			"%q",
			blank,
		)
	}
}

func TestAKeyWithoutTheDomainIsAppliedWithAWarning(t *testing.T) {
	got := Parse(service(keys{"osc-load-balancer-internal": "true"}))
	assert.True(t, got.Internal)
	assert.Equal(
		t,
		[]string{
			`annotation osc-load-balancer-internal: "true" is applied, but its key lacks the prefix service.beta.kubernetes.io/; add it`,
		},
		got.Warnings,
	)
}

func TestWhatAnLBUCannotDoIsOneErrorThatNamesTheField(t *testing.T) {
	onlySCTP := func(s *v1.ServiceSpec) { s.Ports = []v1.ServicePort{{Port: 9, Protocol: v1.ProtocolSCTP}} }
	for want, s := range map[string]*v1.Service{
		"spec.ports: port 9 is SCTP, .*use TCP":                        service(nil, onlySCTP),
		"spec.ports: no port has a node port, .*set":                   service(nil, func(s *v1.ServiceSpec) { s.Ports = []v1.ServicePort{{Port: 80}} }),
		`spec.ipFamilies: "IPv6" .*use IPv4`:                           service(nil, func(s *v1.ServiceSpec) { s.IPFamilies = []v1.IPFamily{v1.IPv6Protocol} }),
		`spec.loadBalancerIP: "front" .*use an IPv4 address`:           service(nil, withIP("front")),
		`spec.loadBalancerIP: "192.0.2.7" .*internal LBU, remove it`:   service(keys{"internal": "true"}, withIP("192.0.2.7")),
		`spec.loadBalancerIP: "192.0.2.7" .*only one LBU, list`:        service(two, withIP("192.0.2.7")),
		`spec.loadBalancerIP: "192.0.2.7" differs .*keep one`:          service(keys{"ip-id": "192.0.2.8"}, withIP("192.0.2.7")),
		`spec.loadBalancerSourceRanges: "" is not a range, use`:        service(nil, withRanges("")),
		"spec.loadBalancerSourceRanges has 201 items, use at most 200": service(nil, withRanges(slices.Repeat([]string{"192.0.2.0/24"}, 201)...)),
		`load-balancer-source-ranges: "192.0.2.7" is not a range, use`: service(keys{rangesKey: "192.0.2.7"}),
		`load-balancer-source-ranges: ", ," lists no range, use`:       service(keys{rangesKey: ", ,"}),
	} {
		if got := Parse(s).Errors; assert.Len(t, got, 1, want) {
			assert.Regexp(t, want, got[0])
		}
	}
}

func TestADualStackServiceIsServedOnIPv4WithAWarning(t *testing.T) {
	got := Parse(
		service(nil, func(s *v1.ServiceSpec) { s.IPFamilies = []v1.IPFamily{v1.IPv6Protocol, v1.IPv4Protocol} }),
	)
	assert.Empty(t, got.Errors)
	assert.Equal(
		t,
		[]string{`spec.ipFamilies: "IPv6" is not something an LBU speaks, so only IPv4 is served`},
		got.Warnings,
	)
}

func TestEveryProblemIsReportedAtOnceAndTheTargetsStayUsable(t *testing.T) {
	got := Parse(
		service(
			keys{
				"internal":           "maybe",
				"ssl-cert":           "web",
				"instances":          "9",
				rangesKey:            "all",
				"target-node-labels": "pool=edge",
			},
			func(s *v1.ServiceSpec) {
				s.Ports[0].Protocol, s.SessionAffinity = v1.ProtocolUDP, v1.ServiceAffinityClientIP
			},
		),
	)
	assert.Len(t, got.Errors, 4)
	assert.Len(t, got.Warnings, 2)
	assert.Equal(t, map[string]string{"pool": "edge"}, got.TargetLabels)
}

func TestAnUnreadableValueDoesNotYieldToAnotherSpelling(t *testing.T) {
	assert.Len(t, Parse(service(keys{osc + "internal": "ture", aws + "internal": "false"})).Errors, 1)
}

func TestLimitsHoldExactlyAndTheirMessagesStayShort(t *testing.T) {
	numbered := func(format string) func(int) string {
		return func(n int) string {
			items := make([]string, n)
			for i := range items {
				items[i] = fmt.Sprintf(format, i)
			}
			return strings.Join(items, ",")
		}
	}
	for _, c := range []struct {
		suffix string
		most   int
		value  func(n int) string
	}{
		{"ip-pool", 16 << 10, func(n int) string { return strings.Repeat("p", n) }},
		{"security-group", 200, numbered("sg-%08x")},
		{rangesKey, 200, numbered("192.0.2.%d/32")},
		{"additional-resource-tags", 40, numbered("key%d=value")},
		{"additional-resource-tags", 128, func(n int) string { return strings.Repeat("é", n) + "=value" }},
		{"additional-resource-tags", 255, func(n int) string { return "key=" + strings.Repeat("é", n) }},
	} {
		assert.Empty(t, Parse(service(keys{c.suffix: c.value(c.most)})).Errors, c.suffix)
		got := Parse(service(keys{c.suffix: c.value(c.most + 1)})).Errors
		require.Len(t, got, 1, c.suffix)
		assert.Contains(t, got[0], "at most")
		assert.Less(t, len(got[0]), 500)
	}
}
