package annotations

import (
	"maps"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

var everyone = netip.MustParsePrefix("0.0.0.0/0")

func TestAServiceWithoutAnnotationsGetsTheDefaults(t *testing.T) {
	assert.Empty(t, diff(Result{Spec: Spec{
		Instances: []model.Instance{{Names: []cluster.LBUName{digits, cluster.LBUName(digits[:30] + "-a")}}},
		Listeners: []outscale.Listener{
			{Port: 80, Protocol: "TCP", BackendPort: 30080, BackendProtocol: "TCP"},
			{Port: 443, Protocol: "TCP", BackendPort: 30443, BackendProtocol: "TCP"},
		},
		HealthCheck: outscale.HealthCheck{
			Protocol:           "TCP",
			Port:               30080,
			Interval:           10,
			Timeout:            5,
			HealthyThreshold:   2,
			UnhealthyThreshold: 3,
		},
		AccessLog:     outscale.AccessLog{Interval: 60},
		Attributes:    outscale.Attributes{IdleTimeout: 60, DrainingTimeout: 300},
		SourceRanges:  []netip.Prefix{everyone},
		DefaultRanges: true,
		TargetRole:    "worker",
		Address:       Hostname,
		RetireAfter:   300 * time.Second,
		IPMode:        v1.LoadBalancerIPModeProxy,
	}}, Parse(service(nil))))
}

// effects holds, for each annotation, a value and all that it changes.
var effects = map[string]struct {
	value string
	// with are the annotations that it needs, and also its further keys.
	with   keys
	also   []string
	change func(*Result)
	warns  bool
}{
	"name": {
		value:  "Shop-1",
		change: func(r *Result) { r.Instances[0].Names, r.Named = toNames("Shop-1"), true },
	},
	"name-length": {
		value:  "4",
		with:   keys{"name": "shopping"},
		change: func(r *Result) { r.Instances[0].Names = toNames("shop", "shopping") },
	},
	"internal": {value: "true", change: func(r *Result) { r.Internal, r.TypeSet = true, true }},
	"scheme":   {value: "internal", change: func(r *Result) { r.Internal, r.TypeSet = true, true }},
	"instances": {
		value:  "2",
		with:   keys{"name": "a,b"},
		change: func(r *Result) { r.Instances = append(r.Instances, model.Instance{Names: toNames("b")}) },
	},
	"subregions": {value: "eu-west-2b", change: func(r *Result) { r.Instances[0].Zone = "eu-west-2b" }},
	"subnet-id":  {value: "subnet-0a1b2c3d", change: func(r *Result) { r.Instances[0].Subnet = "subnet-0a1b2c3d" }},
	"ip-id":      {value: "eipalloc-0a1b2c3d", change: func(r *Result) { r.Instances[0].IP.ID = "eipalloc-0a1b2c3d" }},
	"ip-pool":    {value: "Front", change: func(r *Result) { r.IPPool = "Front" }},
	"security-group": {value: "sg-02,sg-01", also: []string{aws + "security-groups"},
		change: func(r *Result) {
			r.Groups = []cluster.GroupID{"sg-02", "sg-01"}
			r.AccessGroups = r.Groups
		}},
	"extra-security-groups": {value: "sg-01,sg-02", with: keys{"security-group": "sg-02"},
		change: func(r *Result) { r.Groups = []cluster.GroupID{"sg-02", "sg-01"} }},
	"additional-resource-tags": {value: "Team=Web,empty=,bare,query=a=b",
		change: func(r *Result) { r.Tags = cluster.Tags{"Team": "Web", "empty": "", "bare": "", "query": "a=b"} }},
	"target-role": {value: "ingress", change: func(r *Result) { r.TargetRole = "ingress" }},
	"target-node-labels": {value: "example.com/pool=Edge,bare",
		change: func(r *Result) {
			r.TargetLabels = map[string]string{"example.com/pool": "Edge", "bare": ""}
			r.TargetKeys = []string{"bare"}
		}},
	"proxy-protocol": {value: "*", change: func(r *Result) { r.ProxyPorts = []outscale.Port{30080, 30443} }},
	"backend-protocol": {value: "http", change: func(r *Result) {
		for i := range r.Listeners {
			r.Listeners[i].Protocol, r.Listeners[i].BackendProtocol = "HTTP", "HTTP"
		}
	}},
	"ssl-cert": {value: orn, change: func(r *Result) {
		for i := range r.Listeners {
			r.Listeners[i].Protocol, r.Listeners[i].Certificate = "SSL", orn
		}
	}},
	"ssl-secret": {value: "web-tls", change: func(r *Result) {
		r.Secret = "web-tls"
		for i := range r.Listeners {
			r.Listeners[i].Protocol, r.Listeners[i].Certificate = "SSL", model.FromSecret
		}
	}},
	"ssl-ports": {value: "443", with: keys{"ssl-cert": orn},
		change: func(r *Result) { r.Listeners[0].Protocol, r.Listeners[0].Certificate = "TCP", "" }},
	"healthcheck-interval": {value: "600", change: func(r *Result) {
		r.HealthCheck.Interval = 600
		r.CheckTimingSet.Interval = true
	}},
	"healthcheck-timeout": {value: "2", change: func(r *Result) {
		r.HealthCheck.Timeout = 2
		r.CheckTimingSet.Timeout = true
	}},
	"healthcheck-healthy-threshold": {value: "10", change: func(r *Result) { r.HealthCheck.HealthyThreshold = 10 }},
	"healthcheck-unhealthy-threshold": {value: "6", change: func(r *Result) {
		r.HealthCheck.UnhealthyThreshold = 6
		r.CheckTimingSet.UnhealthyThreshold = true
	}},
	"healthcheck-port": {
		value:  "10254",
		change: func(r *Result) { r.HealthCheck.Port, r.CustomCheck = 10254, true },
	},
	"healthcheck-protocol": {value: "https", with: keys{"healthcheck-port": "10254"},
		change: func(r *Result) { r.HealthCheck.Protocol, r.HealthCheck.Path = "HTTPS", "/" }},
	"healthcheck-path": {value: "/Ready", with: keys{"healthcheck-port": "10254"},
		change: func(r *Result) { r.HealthCheck.Protocol, r.HealthCheck.Path = "HTTP", "/Ready" }},
	"access-log-enabled": {
		value:  "true",
		with:   keys{"access-log-oos-bucket-name": "logs"},
		change: func(r *Result) { r.AccessLog.Enabled = true },
	},
	"access-log-emit-interval": {value: "5", change: func(r *Result) { r.AccessLog.Interval = 5 }},
	"access-log-oos-bucket-name": {
		value:  "logs",
		also:   []string{aws + "access-log-s3-bucket-name", osc + "access-log-s3-bucket-name"},
		change: func(r *Result) { r.AccessLog.Bucket = "logs" },
	},
	"access-log-oos-bucket-prefix": {
		value:  "Shop/web",
		also:   []string{aws + "access-log-s3-bucket-prefix", osc + "access-log-s3-bucket-prefix"},
		change: func(r *Result) { r.AccessLog.Prefix = "Shop/web" },
	},
	"connection-draining-enabled": {
		value:  "true",
		change: func(r *Result) { r.Attributes.Draining, r.DrainingSet = true, true },
	},
	"connection-draining-timeout": {value: "30", change: func(r *Result) { r.Attributes.DrainingTimeout = 30 }},
	"connection-idle-timeout":     {value: "3600", change: func(r *Result) { r.Attributes.IdleTimeout = 3600 }},
	"ingress-address":             {value: "both", change: func(r *Result) { r.Address = Both }},
	"ingress-ipmode": {
		value:  "VIP",
		change: func(r *Result) { r.IPMode = v1.LoadBalancerIPModeVIP },
	},
	"sticky-cookie-seconds": {
		value:  "600",
		with:   keys{"backend-protocol": "http"},
		change: func(r *Result) { r.Cookie.Seconds = 600 },
		warns:  true,
	},
	"sticky-cookie-name": {
		value:  "JSession",
		with:   keys{"backend-protocol": "http"},
		change: func(r *Result) { r.Cookie.Name = "JSession" },
		warns:  true,
	},
	"deletion-policy": {
		value:  "retain",
		change: func(r *Result) { r.Retain, r.PolicySet = true, true },
	},
	"adopt": {value: "Old-1", change: func(r *Result) { r.Adopt = toNames("Old-1") }},
	"share": {value: "edge", change: func(r *Result) { r.Share = "edge" }},
	"share-namespaces": {
		value:  "team-a, *",
		with:   keys{"share": "edge"},
		change: func(r *Result) { r.Invited = []string{"team-a", AllNamespaces} },
	},
	"retire-after-seconds":              {value: "0", change: func(r *Result) { r.RetireAfter = 0 }},
	"apply-kept-settings":               {value: "true", change: func(r *Result) { r.ApplyKept = true }},
	"paused":                            {value: "true", change: func(r *Result) { r.Paused = true }},
	"ssl-negotiation-policy":            {value: "ELBSecurityPolicy-2016-08", change: func(*Result) {}, warns: true},
	"cross-zone-load-balancing-enabled": {value: "true", change: func(*Result) {}},
}

func TestEveryAnnotationHasItsEffectInEverySpelling(t *testing.T) {
	table := annotations(&settings{})
	require.Len(t, effects, len(table))
	for _, a := range table {
		t.Run(a.suffix, func(t *testing.T) {
			effect, ok := effects[a.suffix]
			require.True(t, ok, "no case for this annotation")
			want := Parse(service(effect.with))
			effect.change(&want)
			for _, key := range append(effect.also, osc+a.suffix, aws+a.suffix, strings.ToUpper(osc+a.suffix)) {
				for _, text := range []string{effect.value, " \t" + effect.value + " ,\r\n", "\ufeff" + effect.value + "\u00a0"} {
					all := keys{key: text}
					maps.Copy(all, effect.with)
					got := Parse(service(all))
					assert.Equal(t, effect.warns, len(got.Warnings) > 0, "%s: %q warns %v", key, text, got.Warnings)
					got.Warnings = nil
					assert.Empty(t, diff(want, got), "%s: %q", key, text)
				}
			}
			for _, empty := range []string{"", " \n"} {
				assert.Empty(
					t,
					diff(Parse(service(nil)), Parse(service(keys{a.suffix: empty}))),
					"an empty value means the default",
				)
			}
		})
	}
}

func TestValuesAsPeopleTypeThemMeanTheCleanForm(t *testing.T) {
	for _, c := range []struct {
		suffix, clean string
		typed         []string
	}{
		{"internal", "true", []string{"True", "TRUE", "t", "1", "yes", "Y", "on", "0.0.0.0/0", "10.0.0.0/8"}},
		{"internal", "false", []string{"False", "f", "0", "No", "n", "OFF"}},
		{"connection-idle-timeout", "8", []string{"08", "0x8", "+8"}},
		{"connection-idle-timeout", "", []string{"0", "60"}},
		{"access-log-emit-interval", "", []string{"0"}},
		{"instances", "", []string{"0", "1"}},
		{"name-length", "", []string{"33", "-1", "short"}},
		{"backend-protocol", "http", []string{"HTTP", "Http"}},
		{"ingress-address", "ip", []string{"IP"}},
		{"ingress-ipmode", "VIP", []string{"vip"}},
		{"subregions", "eu-west-2b", []string{"EU-West-2B"}},
		{"subnet-id", "subnet-0a", []string{"Subnet-0A"}},
		{"ip-id", "eipalloc-0a", []string{"ipalloc-0a", "EIPALLOC-0A"}},
		{"security-group", "sg-0a,sg-0b", []string{"sg-0a, sg-0b", "SG-0A,,sg-0b,", "sg-0a\r\nsg-0b\r\n", "sg-0a,sg-0b,sg-0a"}},
		{"additional-resource-tags", "a=1,b=2", []string{"a = 1 , b = 2", "b=2\na=1", "a=1,b=2,a=1"}},
		{"ssl-ports", "*", []string{"", "80, 443", "http,HTTPS", "443\nhttp", "80,*"}},
		{"ssl-ports", "443", []string{"https"}},
		{"proxy-protocol", "*", []string{"30080, 30443", "http, 30443"}},
		{"proxy-protocol", "30443", []string{"https"}},
		{rangesKey, "192.0.2.0/24,198.51.100.0/24", []string{"198.51.100.0/24, 192.0.2.7/24,\n", "192.0.2.0/24\n198.51.100.0/24\n192.0.2.0/24"}},
	} {
		want := Parse(service(keys{"ssl-cert": orn, c.suffix: c.clean}))
		require.Empty(t, want.Errors)
		for _, text := range c.typed {
			assert.Empty(t, diff(want, Parse(service(keys{"ssl-cert": orn, c.suffix: text}))), "%s: %q", c.suffix, text)
		}
	}
}

func TestSpellingsHaveAFixedPrecedence(t *testing.T) {
	for name, c := range map[string]struct{ winner, loser string }{
		"osc over aws":               {osc + "extra-security-groups", aws + "extra-security-groups"},
		"v0's plural over osc":       {aws + "security-groups", osc + "security-group"},
		"lower case over upper":      {osc + "security-group", strings.ToUpper(osc + "security-group")},
		"aws over a key without one": {aws + "security-group", "osc-load-balancer-security-group"},
		"oos over s3":                {osc + "access-log-oos-bucket-name", osc + "access-log-s3-bucket-name"},
	} {
		t.Run(name, func(t *testing.T) {
			got := Parse(service(keys{c.winner: "sg-01", c.loser: "sg-02"}))
			assert.Empty(t, diff(Parse(service(keys{c.winner: "sg-01"})).Spec, got.Spec))
			require.Len(t, got.Warnings, 1)
			assert.Contains(t, got.Warnings[0], `"sg-02" is overridden by `+c.winner)
			assert.Empty(
				t,
				Parse(service(keys{c.winner: "sg-01", c.loser: "sg-01"})).Warnings,
				"spellings that agree are no problem",
			)
		})
	}
}

func TestKeysThatAreNotSettingsChangeNothing(t *testing.T) {
	got := Parse(service(keys{
		"service.beta.kubernetes.io/azure-load-balancer-internal": "true",
		"service.beta.kubernetes.io/ServiceName":                  "other",
		"service.beta.kubernetes.io/NetID":                        "vpc-01",
		"service.beta.kubernetes.io/internal":                     "true",
	}))
	assert.Empty(t, diff(Parse(service(nil)), got))
}

func TestTheReferencePageIsUpToDate(t *testing.T) {
	page, err := os.ReadFile("../../../docs/annotations.md")
	require.NoError(t, err)
	assert.Equal(t, Reference(), string(page), "run make generate")
}
