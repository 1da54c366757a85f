package planner_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

var (
	cordonedAt = now.Add(-2 * time.Second)
	aLeaves    = []string{drain, "unlink i-a from LBU web"}
)

func details(edit func(*inventory.Details)) func(*scene) {
	return func(s *scene) {
		d := s.observed.Cloud.Details[web]
		edit(&d)
		s.observed.Cloud.Details[web] = d
	}
}

// read gives every node but i-a a health.
func read(health outscale.Health, at time.Time) func(*scene) {
	return details(func(d *inventory.Details) {
		d.Health, d.HealthAt = map[cluster.VMID]outscale.Health{"i-a": outscale.HealthUp, "i-b": health, "i-c": health}, at
	})
}

func state(id cluster.VMID, node planner.Node) func(*scene) {
	return func(s *scene) { s.states[id] = node }
}

func cordon(id cluster.VMID) func(*scene) {
	return state(id, planner.Node{ReadySince: longAgo, CordonedAt: cordonedAt})
}

func returned(ago time.Duration) func(*scene) {
	return state("i-b", planner.Node{ReadySince: now.Add(-ago), Returned: true})
}

func TestACordonedNodeLeavesOnlyWhenThatCostsNoTraffic(t *testing.T) {
	unreadable := details(func(d *inventory.Details) { d.HealthErr = errors.New("no answer") })
	up := read(outscale.HealthUp, now)
	runCases(t, cordon("i-a"), map[string]planCase{
		"another is up":                {up, aLeaves},
		"also under a pause":           {both(up, pause), aLeaves},
		"health was never read":        {nothing, nil},
		"the read is older":            {read(outscale.HealthUp, cordonedAt.Add(-time.Second)), nil},
		"the other is down":            {read(outscale.HealthDown, now), nil},
		"the other is not Ready":       {both(up, state("i-b", planner.Node{})), nil},
		"the other is not linked":      {both(up, func(s *scene) { s.lbu.Backends = s.nodes[:1] }), []string{"repair: link i-b to LBU web"}},
		"the other has just returned":  {both(up, returned(5*time.Second)), nil},
		"and has had its checks":       {both(up, returned(time.Minute)), aLeaves},
		"more than half are cordoned":  {both(up, joinC, cordon("i-c")), []string{"link i-c to LBU web"}},
		"health cannot be read":        {unreadable, aLeaves},
		"and the other just returned":  {both(unreadable, returned(5*time.Second)), nil},
		"and the other was just added": {both(unreadable, func(s *scene) { s.observed.ChangedAt = now }), nil},
		"and the other was last down":  {both(read(outscale.HealthDown, now), unreadable), nil},
	})
	assert.Equal(t, cordonedAt, newScene().plan(cordon("i-a")).HealthWanted)
}

func TestACordonedNodeComesBack(t *testing.T) {
	link := []string{"link i-a to LBU web"}
	runCases(t, both(cordon("i-a"), unlinkA, pause), map[string]planCase{
		"not by itself":           {nothing, nil},
		"once it is uncordoned":   {func(s *scene) { clear(s.states) }, link},
		"once most are cordoned":  {cordon("i-b"), link},
		"once no other is Ready":  {state("i-b", planner.Node{}), link},
		"once the other has left": {func(s *scene) { s.nodes, s.lbu.Backends = s.nodes[:1], nil }, link},
	})
}

func TestUnderTheLocalPolicyACordonedNodeStaysWhileItHoldsMostEndpoints(t *testing.T) {
	holding := func(a, b, c int) func(*scene) {
		return both(cordon("i-a"), func(s *scene) { s.endpoints = map[string]int{"node-i-a": a, "node-i-b": b, "node-i-c": c} })
	}
	runCases(t, both(joinC, read(outscale.HealthUp, now), func(s *scene) { s.lbu.Backends = s.nodes }), map[string]planCase{
		"it has none":               {holding(0, 1, 0), aLeaves},
		"the others hold half":      {holding(2, 1, 1), aLeaves},
		"the others hold less":      {holding(3, 1, 1), nil},
		"it has all":                {holding(1, 0, 0), nil},
		"up by an outdated verdict": {holding(0, 0, 0), nil},
	})
}

func TestDrainingIsTurnedOnBeforeARunningNodeIsUnlinked(t *testing.T) {
	leave, unlink := func(s *scene) { s.nodes = s.nodes[1:] }, aLeaves[1:]
	isOn := details(func(d *inventory.Details) { d.Attributes.Draining = true })
	runCases(t, nothing, map[string]planCase{
		"and the unlink does not need it": {leave, aLeaves},
		"also if the settings are unread": {both(leave, details(func(d *inventory.Details) { d.Attributes = nil })), aLeaves},
		"not for a stopped node":          {both(leave, func(s *scene) { s.vm("i-a").State = outscale.VMStopped }), unlink},
		"not if the Service says false":   {both(leave, func(s *scene) { s.want.DrainingSet = true }), unlink},
		"not twice":                       {both(leave, isOn), unlink},
		"and it stays on":                 {isOn, nil},
	})
}

func TestBackendsStayWhileNoNodeIsLeftAndTheirVMsRun(t *testing.T) {
	s := newScene()
	s.vm("i-b").State, s.want.Backends = outscale.VMStopped, planner.NewBackends(s.observed.Cloud, nil)
	s.want.Backends.NoNodes = true
	assert.Equal(t, []string{"repair: unlink i-b from LBU web", "UnAvailableLoadBalancer"}, describe(planner.Plan(s.want, s.observed)))
}
