package build_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	. "github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/stagetest" //nolint:revive // For short tables.
)

// member returns a Service that asks for the shared LBU edge. Services of the same age are ordered by name.
func member(name string, port int32, annotations ...string) *v1.Service {
	return Service(name, port, append(annotations, "share", "edge")...)
}

// holder returns a member that was granted its port under the default settings.
func holder(t *testing.T, name string, port int32, annotations ...string) *v1.Service {
	inForce := balancerOf(t, build.Options{}, *InSync().Cloud, member(name, port)).SharedSettings
	return with(
		member(name, port, annotations...),
		recorded(fmt.Sprintf("; share edge; terms %s; ports %d", inForce, port)),
	)
}

func grants(b build.Balancer) []string {
	if b.Deleting {
		return []string{fmt.Sprint("delete, retain: ", b.Retain)}
	}
	var lines []string
	for _, m := range b.Members {
		line := append([]string{m.Name, fmt.Sprint(m.FrontPorts())}, Reasons(m.Problems(nil))...)
		lines = append(lines, strings.Join(line, " "))
	}
	if b.Attributes != outscale.DefaultAttributes {
		lines = append(lines, fmt.Sprint("idle timeout ", b.Attributes.IdleTimeout))
	}
	if b.Frozen != 0 {
		lines = append(lines, "frozen")
	}
	if b.PausedBy != "" {
		lines = append(lines, "paused")
	}
	return lines
}

func TestEachMemberOfASharedLBUGetsWhatDisturbsNoOther(t *testing.T) {
	const idle = "connection-idle-timeout"
	also443 := func(s *v1.Service) { s.Spec.Ports = append(s.Spec.Ports, ServicePort(443)) }
	for name, c := range map[string]struct {
		a, b *v1.Service
		want string
	}{
		"different ports":            {member("a", 80), member("b", 443), "a [80]\nb [443]"},
		"the oldest gets a port":     {member("a", 80), member("b", 80), "a [80]\nb [] CannotProvision"},
		"unless another has it":      {member("a", 80), holder(t, "b", 80), "a [] CannotProvision\nb [80]"},
		"a new one gets all or none": {member("a", 80), with(member("b", 80), also443), "a [80]\nb [] CannotProvision"},
		"a holder keeps the rest": {
			with(holder(t, "a", 80), also443),
			holder(t, "b", 443),
			"a [80] CannotProvision\nb [443]",
		},
		"the Local policy":          {with(member("a", 80), local), member("b", 443), "a [] CannotProvision\nb [443]"},
		"a new one has a bad value": {member("a", 80, idle, "soon"), member("b", 443), "a [] InvalidService\nb [443]"},
		"a new one disagrees": {
			member("a", 80, idle, "90"),
			holder(t, "b", 443),
			"a [] CannotProvision\nb [443]",
		},
		"the same letters, cut elsewhere": {
			member("a", 80, "access-log-oos-bucket-name", "logsprod"),
			holder(t, "b", 443, "access-log-oos-bucket-name", "logs", "access-log-oos-bucket-prefix", "prod"),
			"a [] CannotProvision\nb [443]",
		},
		"one holder edits": {
			holder(t, "a", 80, idle, "90"),
			holder(t, "b", 443),
			"a [80] EditNotApplied\nb [443]",
		},
		"all holders edit alike": {holder(t, "a", 80, idle, "90"), holder(t, "b", 443, idle, "90"), `
			a [80]
			b [443]
			idle timeout 90`},
		"all holders edit differently": {holder(t, "a", 80, "internal", "true"), holder(t, "b", 443, idle, "30"), `
			a [80] EditNotApplied
			b [443] EditNotApplied
			frozen`},
		"one is paused": {member("a", 80, "paused", "true"), member("b", 443), "a [80]\nb [443]"},
		"all are paused": {
			member("a", 80, "paused", "true"),
			member("b", 443, "paused", "true"),
			"a [80]\nb [443]\npaused",
		},
		"one leaves": {with(holder(t, "a", 80), deleted), holder(t, "b", 443), "b [443]"},
		"the last holder leaves": {
			with(holder(t, "a", 80, "deletion-policy", "retain"), deleted), member("b", 80), "delete, retain: true",
		},
		"one that only waited has no say in retaining": {
			with(holder(t, "a", 80), deleted),
			with(member("b", 80, "deletion-policy", "retain"), deleted),
			"delete, retain: false",
		},
	} {
		t.Run(name, func(t *testing.T) {
			AssertLines(t, c.want, grants(balancerOf(t, build.Options{}, *InSync().Cloud, c.a, c.b)))
		})
	}
}

func TestAListenerProvesWhoHasAPortBetterThanARecord(t *testing.T) {
	f := InSync()
	owner := build.Parse(member("b", 80), build.Options{}).Owner(*f.Cloud)
	f.LBU.Tags[cluster.TagServiceUID] = string(owner.ID)
	otherNodePort := func(s *v1.Service) { s.Spec.Ports[0].NodePort = 31080 }

	b := balancerOf(t, build.Options{}, *f.Cloud, with(holder(t, "a", 80), otherNodePort), member("b", 80))
	AssertLines(t, "a [] CannotProvision\nb [80]", grants(b))
	assert.Equal(
		t,
		network.KubeProxyPort,
		b.HealthCheck.Port,
		"no member's node port speaks for the others",
	)
}

func TestAServiceStaysWithTheOwnerWhereItHasSomething(t *testing.T) {
	const alone = ""
	for name, c := range map[string]struct {
		service *v1.Service
		want    string
	}{
		"no key":                   {Service("api", 80), alone},
		"a new one with a key":     {member("api", 80), "edge"},
		"it has its own LBU":       {member("web", 80), alone},
		"it has lost its own LBU":  {with(member("api", 80), recorded("; lbus lost")), alone},
		"it has its own address":   {with(member("api", 80), published), alone},
		"it has ports, and no key": {with(Service("api", 80), recorded("; share old; ports 80")), "old"},
		"it has ports elsewhere":   {with(member("api", 80), recorded("; share old; ports 80")), "old"},
		"it only waited elsewhere": {with(member("api", 80), recorded("; share old")), "edge"},
	} {
		assert.Equal(t, c.want, build.Parse(c.service, build.Options{}).Owner(*InSync().Cloud).Share, name)
	}
	AssertLines(
		t,
		"web [80] EditNotApplied",
		grants(balancerOf(t, build.Options{}, *InSync().Cloud, member("web", 80))),
	)
}

// The digest is stored in the record, so these values must never change.
func TestTheDigestOfTheSharedSettingsKeepsItsValue(t *testing.T) {
	for want, annotations := range map[string][]string{
		"a18321fb356f": nil,
		"30b8ea31d1c6": {"retire-after-seconds", "60"},
		"499579734e7b": {
			"retire-after-seconds", "60", "target-node-labels", "pool=edge,gpu,fast", "target-role", "edge",
		},
		"2c71176bc272": {
			"internal", "true", "instances", "2", "name", "a,b", "subregions", "eu-west-2a,eu-west-2b",
			"extra-security-groups", "sg-02,sg-01", "additional-resource-tags", "team=web",
			"healthcheck-port", "8080", "healthcheck-path", "/up", "healthcheck-interval", "20",
			"connection-draining-enabled", "true", "access-log-enabled", "true",
			"access-log-oos-bucket-name", "logs", "deletion-policy", "retain",
		},
		"a4fd516579a2": {
			"ip-pool", "front", "ip-id", "192.0.2.1", "subnet-id", "subnet-01", "healthcheck-port", "8080",
		},
	} {
		service := member("blog", 81, annotations...)
		assert.Equal(t, want, balancerOf(t, build.Options{}, *InSync().Cloud, service).SharedSettings, annotations)
	}
}
