package planner_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

const drain = "set LBU web to idle timeout 60s, connection draining 300s"

func unlinkA(s *scene)      { s.lbu.Backends = s.lbu.Backends[1:] }
func joinC(s *scene)        { s.nodes = append(s.nodes, "i-c") }
func closeNodes(s *scene)   { s.group(node).Rules = nil }
func dropListener(s *scene) { s.lbu.Listeners = nil }
func useHTTP(s *scene) {
	s.port().Protocol, s.port().BackendProtocol = outscale.ProtocolHTTP, outscale.ProtocolHTTP
}
func useTLS(s *scene)    { s.port().Protocol, s.port().Certificate = outscale.ProtocolSSL, "orn:cert" }
func useProxy(s *scene)  { s.port().Proxy = true }
func deleteLBU(s *scene) { delete(s.observed.Cloud.LBUs, web) }

func add443(s *scene) {
	s.want.Ports = append(s.want.Ports, planner.Port{Listener: tcp(443, 30443), Sources: s.port().Sources})
}

func both(changes ...func(*scene)) func(*scene) {
	return func(s *scene) {
		for _, edit := range changes {
			edit(s)
		}
	}
}

func TestEditsKeepTrafficFlowing(t *testing.T) {
	runCases(t, nothing, map[string]planCase{
		"no change":     {nothing, nil},
		"a node joins":  {joinC, []string{"link i-c to LBU web"}},
		"a node leaves": {func(s *scene) { s.nodes = s.nodes[:1] }, []string{drain, "unlink i-b from LBU web"}},
		"all nodes are replaced": {func(s *scene) { s.nodes = []cluster.VMID{"i-c"} },
			[]string{"link i-c to LBU web", drain, "unlink i-a, i-b from LBU web after [1]"}},
		"a node with a new group": {both(joinC, func(s *scene) { s.vm("i-c").Groups = []cluster.GroupID{"sg-gpu"} }),
			[]string{"allow tcp 30080 from sg-own on sg-gpu", "link i-c to LBU web after [1]"}},
		"a node with another cluster's group": {both(joinC, func(s *scene) {
			s.vm("i-c").Groups, s.group("sg-gpu").Tags = []cluster.GroupID{"sg-gpu"}, cluster.NewIdentity("other").Tags()
		}), []string{"link i-c to LBU web", "CannotProvision"}},
		"a stopped node":        {both(joinC, func(s *scene) { s.vm("i-c").State = outscale.VMStopped }), nil},
		"a node in another Net": {both(joinC, func(s *scene) { s.vm("i-c").Net = "other" }), []string{"NodeSkipped"}},
		"a new port": {add443, []string{
			"allow tcp 443 from 192.0.2.0/24 on sg-own", "allow tcp 30443 from sg-own on sg-node", "add listener TCP 443 to TCP 30443 to LBU web",
		}},
		"another protocol": {useHTTP, []string{
			"remove listener TCP 80 to TCP 30080 from LBU web", "add listener HTTP 80 to HTTP 30080 to LBU web after [1]",
		}},
		"a certificate is tried first": {useTLS, []string{
			"add listener SSL 65535 to TCP 30080 to LBU web", "remove listener TCP 80 to TCP 30080 from LBU web after [1]",
			"add listener SSL 80 to TCP 30080 to LBU web after [2]",
		}},
		"the check moves once its port is open": {func(s *scene) { s.want.HealthCheck.Port = 31000 }, []string{
			"allow tcp 31000 from sg-own on sg-node",
			"set the health check of LBU web to TCP 31000 every 10s (timeout 5s, up after 2, down after 3) after [1]",
		}},
		"the PROXY header":           {useProxy, []string{"turn the PROXY protocol on for node port 30080 of LBU web"}},
		"what the cloud cannot do":   {func(s *scene) { s.want.Internal = true }, []string{"EditNotApplied"}},
		"a frozen setting is kept":   {func(s *scene) { s.want.HealthCheck.Interval, s.want.Frozen = 99, planner.CheckTiming }, nil},
		"a missing group holds none": {both(joinC, func(s *scene) { s.want.Groups = []cluster.GroupID{"sg-typo"} }), []string{"link i-c to LBU web", "CannotProvision"}},
	})
}

func TestDamageIsARepair(t *testing.T) {
	runCases(t, useProxy, map[string]planCase{
		"a new LBU gets its header before its backends": {deleteLBU, []string{
			"repair: create internet-facing LBU web in public with TCP 80 to TCP 30080",
			"set the health check of LBU web to TCP 30080 every 10s (timeout 5s, up after 2, down after 3) after [1]",
			"turn the PROXY protocol on for node port 30080 of LBU web after [1]", "link i-a, i-b to LBU web after [1 3]",
		}},
	})
	runCases(t, nothing, map[string]planCase{
		"a backend":            {unlinkA, []string{"repair: link i-a to LBU web"}},
		"a backend and a join": {both(unlinkA, joinC), []string{"repair: link i-a to LBU web", "link i-c to LBU web"}},
		"a node rule":          {closeNodes, []string{"repair: allow tcp 30080 from sg-own on sg-node"}},
		"a listener":           {dropListener, []string{"repair: add listener TCP 80 to TCP 30080 to LBU web"}},
		"a rule added by hand": {func(s *scene) { s.group(own).Rules = append(s.group(own).Rules, network.FromRange(80, branch)) },
			[]string{"repair: withdraw tcp 80 from 198.51.100.0/24 on sg-own"}},
	})
}

func TestAPauseHoldsSingleItems(t *testing.T) {
	newPort := []string{
		"allow tcp 443 from 192.0.2.0/24 on sg-own", "allow tcp 30443 from sg-own on sg-node", "add listener TCP 443 to TCP 30443 to LBU web", "RepairHeld",
	}
	runCases(t, func(s *scene) { s.want.HeldBy = "a pause" }, map[string]planCase{
		"a backend beside a join":     {both(unlinkA, joinC), []string{"link i-c to LBU web", "RepairHeld"}},
		"a node rule beside a join":   {both(closeNodes, joinC), []string{"link i-c to LBU web", "RepairHeld"}},
		"a node rule beside a port":   {both(closeNodes, add443), newPort},
		"a listener beside a port":    {both(dropListener, add443), newPort},
		"a client rule beside a port": {both(func(s *scene) { s.group(own).Rules = s.group(own).Rules[1:] }, add443), newPort},
		"an LBU beside a join":        {both(deleteLBU, joinC), []string{"RepairHeld"}},
		"a trial is never held": {func(s *scene) { s.lbu.Listeners = append(s.lbu.Listeners, tcp(65535, 30080)) },
			[]string{"remove listener TCP 65535 to TCP 30080 from LBU web"}},
	})
}

func TestAnEditLastsUntilItIsApplied(t *testing.T) {
	s := newScene()
	s.want.HeldBy = "a pause"
	s.plan(both(joinC, func(s *scene) { s.vm("i-c").State = outscale.VMStopped }))
	link := []string{"link i-c to LBU web"}
	assert.Equal(t, link, describe(s.plan(func(s *scene) { s.vm("i-c").State = outscale.VMRunning })))
	assert.Equal(t, link, describe(s.plan(nothing)), "it failed")
	assert.Zero(t, s.plan(func(s *scene) { s.lbu.Backends = s.nodes }).History.Edited())
	assert.Equal(t, []string{"RepairHeld"}, describe(s.plan(func(s *scene) { s.lbu.Backends = s.nodes[:2] })))
}

func TestARefusedReplacementIsPutBack(t *testing.T) {
	refuse := func(due bool) func(*scene) {
		return func(s *scene) {
			s.observed.Failed = map[change.Key]planner.Refusal{change.KeyOf(change.CreateListener{LBU: web, Listener: s.port().Listener}): {Due: due}}
		}
	}
	runCases(t, useHTTP, map[string]planCase{
		"not before the refusal": {dropListener, []string{"add listener HTTP 80 to HTTP 30080 to LBU web"}},
		"after it":               {both(dropListener, refuse(false)), []string{"add listener HTTP 80 to HTTP 30080, TCP 80 to TCP 30080 to LBU web"}},
		"and then left in place": {refuse(false), []string{"add listener HTTP 80 to HTTP 30080 to LBU web"}},
		"until a trial works": {refuse(true), []string{
			"add listener HTTP 65535 to HTTP 30080 to LBU web", "remove listener TCP 80 to TCP 30080 from LBU web after [1]",
			"add listener HTTP 80 to HTTP 30080 to LBU web after [2]",
		}},
	})
	runCases(t, useTLS, map[string]planCase{
		"never in place of TLS": {both(dropListener, refuse(false)), []string{"add listener SSL 80 to TCP 30080 to LBU web"}},
	})
}

func TestOnlyItsOwnPathKeepsABackendFromBeingLinkedAfresh(t *testing.T) {
	runCases(t, func(s *scene) {
		s.observed.Stuck = map[cluster.LBUName]planner.StuckBackends{web: {Due: []cluster.VMID{"i-a", "i-b"}}}
	}, map[string]planCase{
		"one at a time":    {nothing, []string{"repair: link i-a to LBU web afresh"}},
		"its path is shut": {closeNodes, []string{"repair: allow tcp 30080 from sg-own on sg-node"}},
		"under a pause":    {func(s *scene) { s.want.HeldBy = "a pause" }, []string{"RepairHeld"}},
		"beside another step": {func(s *scene) { s.want.AccessLog = outscale.AccessLog{Enabled: true, Bucket: "logs", Interval: 5} },
			[]string{"publish the access log of LBU web to logs/ every 5 minutes", "repair: link i-a to LBU web afresh"}},
		"after all its tries": {func(s *scene) { s.observed.Stuck[web] = planner.StuckBackends{Exhausted: s.nodes[:1]} }, []string{"BackendStuck"}},
	})
}

func TestATakeoverKeepsWhatClientsMayRelyOn(t *testing.T) {
	runCases(t, both(useProxy, useHTTP, func(s *scene) { s.lbu.Tags["OscK8sAdoptedWith"] = "first" }), map[string]planCase{
		"while the annotations stay": {joinC, []string{"link i-c to LBU web", "KeptAtTakeover", "KeptAtTakeover"}},
		"until one changes": {func(s *scene) { s.want.Annotations = "second" }, []string{
			"remove listener TCP 80 to TCP 30080 from LBU web", "add listener HTTP 80 to HTTP 30080 to LBU web after [1]",
			"turn the PROXY protocol on for node port 30080 of LBU web after [2]", "remove tag OscK8sAdoptedWith from LBU web",
		}},
	})
}

func TestAnAddressIsPublishedOnlyOnceItsLBUIsFit(t *testing.T) {
	address, old := []planner.Address{{Hostname: "web.example"}}, []planner.Address{{Hostname: "old.example"}}
	for name, c := range map[string]struct {
		change   func(*scene)
		retrying bool
		want     []planner.Address
	}{
		"fit":                 {nothing, false, address},
		"a step is retried":   {nothing, true, old},
		"it is starting":      {func(s *scene) { s.lbu.State = outscale.LBUStarting }, false, old},
		"PROXY is missing":    {useProxy, false, old},
		"PROXY is unknown":    {both(useProxy, func(s *scene) { s.observed.Cloud.Details = nil }), false, old},
		"the check is wrong":  {func(s *scene) { s.lbu.HealthCheck.Port = 22 }, false, old},
		"the log is wrong":    {func(s *scene) { s.want.AccessLog.Enabled = true }, false, address},
		"it has no name, yet": {func(s *scene) { s.lbu.DNSName = "" }, false, old},
	} {
		status := planner.Status{Published: old, Form: planner.AddressForm{Hostname: true}, Edited: true, Ports: []outscale.Port{80}}
		assert.Equal(t, c.want, newScene().plan(c.change).Publish(status, c.retrying).Addresses, name)
	}
}

func TestADeletionGoesFromTheLBUToItsGroup(t *testing.T) {
	s := newScene()
	assert.Equal(t, []string{"delete LBU web"}, describe(planner.PlanDeletion(s.want, s.observed)))
	s.lbu.State = outscale.LBUDeleting
	assert.Empty(t, describe(planner.PlanDeletion(s.want, s.observed)))
	deleteLBU(s)
	assert.Equal(t, []string{"withdraw tcp 30080 from sg-own on sg-node", "delete security group sg-own after [1]"},
		describe(planner.PlanDeletion(s.want, s.observed)))
}
