package loadbalancer

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/stagetest"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// roundOf returns the last run of a fixture as a round. Each desired port is one member's.
func roundOf(f *stagetest.Fixture) round {
	r := round{target: f.Target, steps: f.Steps, filtered: f.Filtered}
	r.actual.Actual = f.Actual
	r.desired.Desired = f.Desired
	for _, port := range f.Desired.Ports {
		service := &build.Service{
			Service:  stagetest.Service("web", 80),
			Unshared: f.Desired,
			Form:     model.AddressForm{Hostname: true},
		}
		r.desired.Members = append(r.desired.Members, &build.Member{Service: service, Ports: []model.Port{port}})
		r.desired.Records = append(r.desired.Records, model.ServiceRecord{})
	}
	return r
}

func (p publication) lines() []string {
	lines := lists.Map(p.addresses, func(address model.Address) string { return address.Hostname })
	if p.isDue {
		lines = append(lines, "due")
	}
	if p.isRepair {
		lines = append(lines, "repair")
	}
	return append(lines, stagetest.Reasons(p.notes)...)
}

func publishing(isDue, isRetrying bool) stagetest.Printer {
	return func(f *stagetest.Fixture) []string {
		r := roundOf(f)
		return r.publish(r.desired.Members[0], isDue, isRetrying).lines()
	}
}

func hasOldAddress(f *stagetest.Fixture) {
	f.Desired.Owner.Published = model.Addresses{{Hostname: "old.example"}}
}

func TestANewAddressIsPublishedOnlyOnceItsLBUIsFit(t *testing.T) {
	const notYet = "old.example\ndue"
	unread := func(f *stagetest.Fixture) { clear(f.Cloud.Details) }
	stagetest.Check(t, publishing(true, false), hasOldAddress, stagetest.Table{
		"fit":                {Want: "web.example"},
		"the log is wrong":   {When: stagetest.UseAccessLog, Want: "web.example"},
		"it is starting":     {When: func(f *stagetest.Fixture) { f.LBU.State = outscale.LBUStarting }, Want: notYet},
		"PROXY is missing":   {When: stagetest.UseProxy, Want: notYet},
		"PROXY is unknown":   {When: stagetest.All(stagetest.UseProxy, unread), Want: notYet},
		"PROXY is frozen":    {When: stagetest.Freeze(model.Proxy), Want: notYet},
		"its port is closed": {When: stagetest.LoseListeners, Want: notYet},
		"the check is wrong": {When: func(f *stagetest.Fixture) { f.LBU.HealthCheck.Port = 22 }, Want: notYet},
		"it has no name yet": {
			When: func(f *stagetest.Fixture) { f.LBU.DNSName = "" },
			Want: notYet + "\nWaitingForCloud",
		},
	})
	stagetest.Check(t, publishing(true, true), hasOldAddress, stagetest.Table{"a step is retried": {Want: notYet}})
}

func TestAnAddressStaysAndAWrongOneIsDrift(t *testing.T) {
	stagetest.Check(t, publishing(false, false), nil, stagetest.Table{
		"its LBU is damaged":  {When: stagetest.LoseListeners, Want: "web.example"},
		"its LBU is lost":     {When: stagetest.LoseLBU, Want: "web.example"},
		"a wrong one":         {When: hasOldAddress, Want: "web.example\nrepair"},
		"a wrong one, paused": {When: stagetest.All(hasOldAddress, stagetest.Pause), Want: "old.example\nRepairHeld"},
	})
}

func TestTheStatusGivesTheModeOfEachIPAndThePortsIfOneIsNotServed(t *testing.T) {
	ip := netip.MustParseAddr("203.0.113.7")
	served := roundOf(stagetest.InSync().Run()).desired.Members[0]
	assert.Equal(t, []v1.LoadBalancerIngress{
		{Hostname: "web.example"},
		{IP: "203.0.113.7", IPMode: new(v1.LoadBalancerIPModeProxy)},
		{IP: "203.0.113.7", IPMode: new(v1.LoadBalancerIPModeVIP)},
	}, ingressOf(served, model.Addresses{{Hostname: "web.example"}, {IP: ip}, {IP: ip, VIP: true}}))

	udp := v1.PortStatus{Port: 53, Protocol: v1.ProtocolUDP, Error: new("UnsupportedProtocol")}
	served.Parsed.Unserved = []v1.PortStatus{udp}
	ingress := ingressOf(served, model.Addresses{{Hostname: "web.example"}})
	assert.Equal(t, []v1.PortStatus{{Port: 80, Protocol: v1.ProtocolTCP}, udp}, ingress[0].Ports)
}
