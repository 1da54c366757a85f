package build_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	. "github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/stagetest" //nolint:revive // For short tables.
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

const applied = "Last applied spec a-b on nodes c with tags d"

// with returns a Service after some edits.
func with(service *v1.Service, edits ...func(*v1.Service)) *v1.Service {
	for _, edit := range edits {
		edit(service)
	}
	return service
}

// recorded gives a Service a record with some sections.
func recorded(sections string) func(*v1.Service) {
	return func(s *v1.Service) {
		s.Status.Conditions = append(s.Status.Conditions, build.RecordCondition(model.ParseRecord(applied+sections)))
	}
}

func published(s *v1.Service) {
	s.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{Hostname: "web.example"}}
}

func local(s *v1.Service) {
	s.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal
	s.Spec.HealthCheckNodePort = 32000
}

func deleted(s *v1.Service) {
	s.DeletionTimestamp = &metav1.Time{Time: Now}
	s.Finalizers = []string{build.Finalizer}
}

func fromOffice(s *v1.Service) { s.Spec.LoadBalancerSourceRanges = []string{Office.String()} }

// balancerOf builds the one balancer that some Services make up.
func balancerOf(t *testing.T, options build.Options, cloud inventory.Snapshot, all ...*v1.Service) build.Balancer {
	t.Helper()
	groups := build.ParseAll(all, options).Groups(options, cloud)
	require.Len(t, groups, 1)
	return build.Build(*groups[0], model.Desired{}, cloud, Now)
}

func describe(b build.Balancer) []string {
	lines := []string{
		model.TypeName(b.Internal),
		fmt.Sprintf("check %s %d%s", b.HealthCheck.Protocol, b.HealthCheck.Port, b.HealthCheck.Path),
		fmt.Sprint("groups ", b.Groups),
		fmt.Sprint("tags ", b.Tags),
		fmt.Sprintf("nodes (%v)", b.Selector),
		"paused by " + b.PausedBy,
		fmt.Sprint("retain ", b.Retain),
	}
	for _, port := range b.Ports {
		lines = append(lines, fmt.Sprintf("%s from %v", port.Listener, port.Sources))
		if port.Proxy {
			lines = append(lines, fmt.Sprint("PROXY on ", port.BackendPort))
		}
	}
	return append(lines, Reasons(b.Members[0].Problems(nil))...)
}

func TestAServiceBecomesADesiredState(t *testing.T) {
	plain := describe(balancerOf(t, build.Options{}, inventory.Snapshot{}, Service("web", 80)))
	require.Subset(t, plain, []string{"internet-facing", "check TCP 30080", "TCP 80 to TCP 30080 from [0.0.0.0/0]"})

	internalByDefault := build.Options{Defaults: map[string]string{"internal": "true"}}
	sharedGroup := build.Options{SharedGroup: "sg-12345678"}
	for name, c := range map[string]struct {
		service *v1.Service
		options build.Options
		// want is what differs from a plain Service.
		want   string
		frozen model.Settings
	}{
		"source ranges": {
			service: with(Service("web", 80), fromOffice),
			want:    "TCP 80 to TCP 30080 from [192.0.2.0/24]",
		},
		"the Local policy": {service: with(Service("web", 80), local), want: "check HTTP 32000/healthz"},
		"the PROXY header": {service: Service("web", 80, "proxy-protocol", "*"), want: "PROXY on 30080"},
		"a selector":       {service: Service("web", 80, "target-node-labels", "pool=edge"), want: "nodes (pool=edge)"},
		"an unreadable selector": {
			service: Service("web", 80, "target-node-labels", "pool in (edge)"),
			want:    "nodes (<nil>)\nInvalidService",
		},
		"a bad value": {
			service: Service("web", 80, "healthcheck-interval", "3"),
			want:    "InvalidService",
			frozen:  model.CheckTiming,
		},
		"an unreadable deletion policy": {
			service: Service("web", 80, "deletion-policy", "retian"),
			want:    "retain true\nInvalidService",
		},
		"a pause": {
			service: Service("web", 80, "paused", "true"),
			want:    "paused by the annotation osc-load-balancer-paused",
		},
		"report mode": {
			service: Service("web", 80),
			options: build.Options{ReportOnly: true},
			want:    "paused by --drift-repair=report",
		},
		"its tags win over the flag's": {
			service: Service("web", 80, "additional-resource-tags", "team=web"),
			options: build.Options{Tags: cluster.Tags{"site": "paris", "team": "ops"}},
			want:    "tags map[site:paris team:web]",
		},
		"a default type":        {service: Service("web", 80), options: internalByDefault, want: "internal"},
		"not once it is served": {service: with(Service("web", 80), published), options: internalByDefault},
		"the type outlasts a default": {
			service: with(Service("web", 80), recorded("; type internal")),
			want:    "internal",
		},
		"the shared group alone admits clients": {
			service: Service("web", 80),
			options: sharedGroup,
			want:    "groups [sg-12345678]\nTCP 80 to TCP 30080 from []",
		},
		"unless the Service has ranges": {
			service: with(Service("web", 80), fromOffice),
			options: sharedGroup,
			want:    "groups [sg-12345678]\nTCP 80 to TCP 30080 from [192.0.2.0/24]",
		},
		"a Secret that may not be read": {
			service: Service("web", 80, "ssl-secret", "tls"),
			want:    "SSL 80 to TCP 30080 from [0.0.0.0/0]\nInvalidService",
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := balancerOf(t, c.options, inventory.Snapshot{}, c.service)
			AssertLines(t, c.want, lists.Without(describe(b), plain))
			assert.Equal(t, c.frozen, b.Frozen)
		})
	}
}

func TestTheDigestOfTheSpecCoversOnlyWhatAsksForAChange(t *testing.T) {
	digest := func(service *v1.Service) string { return build.Parse(service, build.Options{}).Digests.Spec }
	kubectlApply := func(s *v1.Service) { s.Annotations = map[string]string{v1.LastAppliedConfigAnnotation: "{}"} }
	for name, c := range map[string]struct {
		service *v1.Service
		differs bool
	}{
		"a port":        {Service("web", 81), true},
		"an annotation": {Service("web", 80, "internal", "true"), true},
		"a range":       {with(Service("web", 80), fromOffice), true},
		"the policy":    {with(Service("web", 80), local), true},
		"a pause":       {Service("web", 80, "paused", "true"), false},
		"kubectl apply": {with(Service("web", 80), kubectlApply), false},
		"the status":    {with(Service("web", 80), published, recorded("")), false},
	} {
		assert.Equal(t, c.differs, digest(c.service) != digest(Service("web", 80)), name)
	}
}

func TestTheConditionSaysWhetherTheServiceWasEverApplied(t *testing.T) {
	for _, first := range []bool{true, false} {
		record := model.ParseRecord(applied + "; applying spec")
		record.First = first
		service := Service("web", 80)
		service.Status.Conditions = []metav1.Condition{build.RecordCondition(record)}
		assert.Equal(t, record, build.RecordOf(service))
	}
}

func TestAControllerServesAndCleansUpOnlyItsClass(t *testing.T) {
	class := func(name string) func(*v1.Service) { return func(s *v1.Service) { s.Spec.LoadBalancerClass = &name } }
	wasOfClass := func(s *v1.Service) {
		s.Spec.Type = v1.ServiceTypeClusterIP
		s.Finalizers = []string{build.ClassFinalizer}
	}
	canary := build.Options{Class: "canary", ClassOnly: true}
	for name, c := range map[string]struct {
		options         build.Options
		edits           []func(*v1.Service)
		wants, cleansUp bool
	}{
		"no class":                    {wants: true},
		"another controller's class":  {edits: []func(*v1.Service){class("canary")}},
		"deleted":                     {edits: []func(*v1.Service){deleted}, cleansUp: true},
		"another class's former type": {edits: []func(*v1.Service){wasOfClass}},
		"a canary, and no class":      {options: canary},
		"a canary, and its class":     {options: canary, edits: []func(*v1.Service){class("canary")}, wants: true},
		"a canary, and a former type": {options: canary, edits: []func(*v1.Service){wasOfClass}, cleansUp: true},
		"a canary, and a deleted one": {options: canary, edits: []func(*v1.Service){deleted}},
	} {
		service := with(Service("web", 80), c.edits...)
		assert.Equal(t, c.wants, c.options.Wants(service), name)
		assert.Equal(t, c.cleansUp, c.options.NeedsCleanup(service), name)
	}
}

func TestAnAddressBelongsToTheServiceThatHadItOrElseToTheOldest(t *testing.T) {
	const address = "203.0.113.7"
	asks := func(name string) *v1.Service { return Service(name, 80, "ip-id", address) }
	// Services of the same age are ordered by name.
	for name, c := range map[string]struct {
		web, other *v1.Service
		want       string
	}{
		"an older one asks": {asks("web"), asks("api"), "Service shop/api, prior: true"},
		"a newer one asks":  {asks("web"), asks("www"), "Service shop/www, prior: false"},
		"a newer one had it": {
			asks("web"),
			with(Service("www", 80), recorded("; pins "+address)),
			"Service shop/www, prior: true",
		},
		"an older one asks too late": {
			with(asks("web"), recorded("; pins "+address)),
			asks("api"),
			"Service shop/api, prior: false",
		},
		"nobody else asks": {asks("web"), Service("api", 80), ""},
	} {
		t.Run(name, func(t *testing.T) {
			all := build.ParseAll([]*v1.Service{c.web, c.other}, build.Options{})
			claims := all.Claims(balancerOf(t, build.Options{}, inventory.Snapshot{}, c.web), build.Options{})
			AssertLines(t, c.want, lists.Map(claims, func(claim model.Claim) string {
				return fmt.Sprintf("%s, prior: %t", claim.Holder, claim.Prior)
			}))
		})
	}
}
