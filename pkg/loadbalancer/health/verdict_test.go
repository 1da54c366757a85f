package health_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/health"
	. "github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/stagetest" //nolint:revive // For short tables.
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

func TestJudge(t *testing.T) {
	const up, down = outscale.HealthUp, outscale.HealthDown
	type edit = func(*health.Service)
	read := func(a, b outscale.Health, age time.Duration) edit {
		return func(s *health.Service) {
			s.Details[Web] = inventory.Details{
				Health: map[cluster.VMID]outscale.Health{"i-a": a, "i-b": b}, HealthAt: Now.Add(-age),
			}
		}
	}
	unreadable := func(s *health.Service) {
		details := s.Details[Web]
		details.HealthErr = errors.New("no answer")
		s.Details[Web] = details
	}
	justWritten := func(s *health.Service) { s.WroteAt = Now.Add(-time.Second) }
	newEndpoints := func(s *health.Service) { s.EndpointsAt = Now.Add(-time.Second) }
	noEndpoint := func(s *health.Service) { s.Endpoints = model.Endpoints{} }
	noneLinked := func(s *health.Service) { s.LBUs[0].Backends = nil }
	wasDown := func(s *health.Service) { s.WasDown = true }
	isLocal := func(s *health.Service) { s.Local = true }
	isStalled := func(s *health.Service) { s.IsStalled = true }
	severalPorts := func(s *health.Service) { s.CheckedPort = 80 }

	const outage = "False NoHealthyBackend, down"
	for name, c := range map[string]struct {
		edits      []edit
		want, says string
	}{
		"never read":              {nil, "Unknown NotChecked", "not been read"},
		"all up":                  {[]edit{read(up, up, 0)}, "True Healthy", "2 of 2"},
		"one down":                {[]edit{read(up, down, 0)}, "False SomeBackendsDown", "fails on node-i-b"},
		"one down, Local":         {[]edit{read(up, down, 0), isLocal}, "True Healthy", "by design"},
		"all down":                {[]edit{read(down, down, 0)}, outage, "osc-ccm doctor"},
		"all down, several ports": {[]edit{read(down, down, 0), severalPorts}, outage, "first port, 80"},
		"all down after a write":  {[]edit{read(down, down, 0), justWritten}, "Unknown NotChecked", "had the time"},
		"all down after a new pod": {
			[]edit{read(down, down, 0), newEndpoints},
			"Unknown NotChecked",
			"had the time",
		},
		"a write ends no outage": {[]edit{read(down, down, 0), justWritten, wasDown}, outage, "0 of 2"},
		"one up ends it":         {[]edit{read(up, down, 0), wasDown}, "False SomeBackendsDown", "1 of 2"},
		"no endpoint":            {[]edit{read(up, up, 0), noEndpoint}, outage, "no ready endpoint"},
		"no endpoint for a moment": {
			[]edit{read(up, up, 0), noEndpoint, newEndpoints},
			"True Healthy, again in 34s",
			"2 of 2",
		},
		"none linked yet":             {[]edit{noneLinked}, "False NoBackends", "No node"},
		"none linked, and stalled":    {[]edit{noneLinked, isStalled}, "False NoBackends, down", "No node"},
		"an old read":                 {[]edit{read(up, up, 2*time.Minute)}, "True Healthy", "stale"},
		"one failed read":             {[]edit{read(up, up, time.Second), unreadable}, "True Healthy", "2 of 2"},
		"an old read, and no new one": {[]edit{read(up, up, 2*time.Minute), unreadable}, "Unknown Stale", "no answer"},
		"never readable":              {[]edit{unreadable}, "Unknown NotChecked", "no answer"},
	} {
		f := InSync().Run()
		service := health.Service{
			Now:      Now,
			LBUs:     f.Target.Serving,
			Details:  f.Cloud.Details,
			Backends: f.Target.Backends,
			Check:    f.LBU.HealthCheck,
		}
		for _, edit := range c.edits {
			edit(&service)
		}
		verdict := health.Judge(service)
		assert.Equal(t, c.want, describe(verdict), name)
		assert.Contains(t, verdict.Condition.Message, c.says, name)
	}
}

func describe(verdict health.Verdict) string {
	text := fmt.Sprint(verdict.Condition.Status, " ", verdict.Condition.Reason)
	if verdict.IsDown {
		text += ", down"
	}
	if !verdict.RecheckAt.IsZero() {
		text += fmt.Sprint(", again in ", verdict.RecheckAt.Sub(Now))
	}
	return text
}
