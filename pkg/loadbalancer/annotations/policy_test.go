package annotations

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

func TestAnUntrustedNamespaceReachesNothingBeyondItsService(t *testing.T) {
	untrusted, trusted := Policy{Trusted: []string{"ingress"}}, Policy{Trusted: []string{"ingress", "shop"}}
	for frozen, services := range map[model.Settings][]*v1.Service{
		model.Instances: {
			service(keys{"name": "web"}), service(keys{"subnet-id": "subnet-01"}), service(keys{"adopt": "old"}), service(keys{aws + "share": "edge"}),
		},
		model.PublicIPs:              {service(keys{"ip-id": "192.0.2.7"}), service(keys{"ip-pool": "front"}), service(nil, withIP("192.0.2.7"))},
		model.Groups:                 {service(keys{"extra-security-groups": "sg-01"})},
		model.Groups | model.Sources: {service(keys{aws + "security-groups": "sg-01"})},
		model.NodeRules:              {service(keys{"target-role": "controlplane"})},
		model.HealthCheck:            {service(keys{"healthcheck-port": "22"})},
	} {
		for _, s := range services {
			got := untrusted.Parse(s)
			assert.Equal(t, frozen, got.Frozen, s.Annotations)
			assert.Empty(t, diff(Parse(service(nil)).Spec, got.Spec), s.Annotations)
			if assert.Len(t, got.Errors, 1, s.Annotations) {
				assert.Contains(t, got.Errors[0], "--trusted-namespaces")
			}
			assert.Empty(t, diff(Parse(s), trusted.Parse(s)))
		}
	}
	for _, port := range []string{"30443", "https", "traffic-port"} {
		assert.Empty(t, untrusted.Parse(service(keys{"healthcheck-port": port, "internal": "true"})).Errors, port)
	}
}

func withDefaults(t *testing.T, flag string) (policy Policy) {
	t.Helper()
	require.NoError(t, policy.Defaults.Set(flag))
	return policy
}

func TestADefaultAppliesOnlyWhereNoSpellingIsSet(t *testing.T) {
	policy := withDefaults(t, "internal=true, additional-resource-tags=team=web,tier=front,connection-idle-timeout=90")
	assert.Empty(t, diff(
		Parse(
			service(
				keys{
					"internal":                 "true",
					"additional-resource-tags": "team=web,tier=front",
					"connection-idle-timeout":  "90",
				},
			),
		).Spec,
		policy.Parse(service(nil)).Spec,
	))
	for _, own := range []keys{{"internal": "false"}, {aws + "internal": "no"}, {aws + "scheme": "internet-facing"}} {
		assert.False(t, policy.Parse(service(own)).Internal, own)
	}
	policy.Internal = new(false)
	assert.False(t, policy.Parse(service(nil)).Internal, "an LBU keeps its type")
}

func TestADefaultNeverHidesAMisspeltKey(t *testing.T) {
	assert.Equal(t, model.Instances, withDefaults(t, "internal=false").Parse(service(keys{"intrenal": "true"})).Frozen)
}

func TestADefaultBreaksNoService(t *testing.T) {
	logs := withDefaults(t, "access-log-enabled=true")
	got := logs.Parse(service(nil))
	assert.Empty(t, got.Errors)
	assert.False(t, got.AccessLog.Enabled)
	assert.Len(t, got.Warnings, 1)
	assert.True(t, logs.Parse(service(keys{"access-log-oos-bucket-name": "logs"})).AccessLog.Enabled)

	bypass := withDefaults(t, "ingress-ipmode=VIP")
	assert.Equal(t, v1.LoadBalancerIPModeVIP, bypass.Parse(service(nil)).IPMode)
	for _, needsLBU := range []keys{{"proxy-protocol": "*"}, {"ssl-cert": orn}} {
		assert.Equal(t, v1.LoadBalancerIPModeProxy, bypass.Parse(service(needsLBU)).IPMode, needsLBU)
	}

	for flag, says := range map[string]string{
		"proxy-protocol=*": "cannot be a default", "backend-protocol=http": "cannot be a default", "ssl-secret=web": "cannot be a default",
		"name=web": "cannot be a default", "ip-id=192.0.2.7": "cannot be a default", "share=edge": "cannot be a default",
		"intrenal=true": "did you mean osc-load-balancer-internal?", "internal=ture": "is not a boolean",
	} {
		assert.ErrorContains(t, new(Defaults).Set(flag), says)
	}
}

func TestAnUnreadableDeletionPolicyRetains(t *testing.T) {
	for value, want := range map[string]bool{"": false, "Delete": false, "retain": true, "keep": true} {
		assert.Equal(t, want, Parse(service(keys{"deletion-policy": value})).Retain, value)
	}
}

func TestTheLastDefaultWinsAsWithAnyRepeatedFlag(t *testing.T) {
	policy := withDefaults(t, "internal=false,connection-idle-timeout=90")
	require.NoError(t, policy.Defaults.Set("internal=true"))
	assert.Equal(t, []string{"connection-idle-timeout=90", "internal=true"}, policy.Defaults.Pairs())
}
