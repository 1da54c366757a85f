// Package planner decides what a balancer needs. Plan is a pure function of what is desired and what was observed:
// it makes no call, reads no clock and knows no Kubernetes type. The controller applies its result, and the
// read-only commands print it.
package planner

import (
	"net/netip"
	"slices"
	"strconv"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/plan"
)

// Observed is all that a plan depends on besides the desired state.
type Observed struct {
	Cloud   inventory.Snapshot
	History History
	// Failed has the steps of the last plan that the cloud refused.
	Failed map[plan.Key]Refusal
	// Stuck has, for each LBU, the backends that ought to be up and have had their time.
	Stuck map[cluster.LBUName]StuckBackends
}

// Refusal is the state of a step that the cloud refused.
type Refusal struct {
	// Due is true once the step may be tried again.
	Due bool
}

// Result is a plan, and what the planner learnt on the way.
type Result struct {
	Plan  plan.Plan
	Notes Notes
	// LBUs are those that exist and serve the owner, in the order of their addresses.
	LBUs []*outscale.LBU
	// Waiting names an LBU that has yet to start or to go.
	Waiting cluster.LBUName
	// Unread are the LBUs whose settings must be read before the plan is complete.
	Unread []*outscale.LBU
	// History is for the next plan.
	History History

	// matched is set if LBUs were paired with the desired instances. Otherwise they are all that the owner has.
	matched bool
	// unready are the LBUs that lack a setting on which their backends depend.
	unready map[cluster.LBUName]bool
	heldBy  string
}

// planner builds a Result.
type planner struct {
	Result
	want     Desired
	cloud    inventory.Snapshot
	observed Observed
	past     History
	owned    resources

	// held has the repairs that are held back.
	held plan.Plan
	// group is the owner's own, or nil if it cannot be had. Until it exists, it has the id plan.NewGroup.
	group *outscale.Group
	// groupExists is what every step that names the group needs.
	groupExists []plan.StepID
	targets     []*target
}

// target is one LBU and what it should become.
type target struct {
	Instance
	index int
	// lbu is what exists, or what a creation will give.
	lbu   *outscale.LBU
	isNew bool
	// exists is what every step on a new LBU needs.
	exists []plan.StepID
	// groups and ports are the final ones.
	groups []cluster.GroupID
	ports  []Port
	// publicIP is the address that the owner pins, if any.
	publicIP netip.Addr
}

func (t *target) item(setting Settings) item { return item{setting, strconv.Itoa(t.index)} }

func newPlanner(want Desired, observed Observed) *planner {
	p := &planner{want: want, cloud: observed.Cloud, observed: observed, past: observed.History, owned: findOwned(observed.Cloud, want)}
	p.History = History{
		Held: map[string]bool{}, Takeover: p.past.Takeover, edits: map[item]bool{}, replaced: map[lbuPort]outscale.Listener{},
	}
	p.History.Takeover.inherited = slices.ContainsFunc(p.owned.LBUs, p.untouchedSinceTakeover)
	p.unready, p.heldBy = map[cluster.LBUName]bool{}, want.HeldBy
	return p
}

// Plan returns the steps that lead from what was observed to what is desired.
func Plan(want Desired, observed Observed) Result {
	p := newPlanner(want, observed)
	switch {
	case p.outsideNet():
		p.note(Blocked, "the cluster is not in a Net, and osc-ccm manages load balancers only in one; an existing LBU is left as it is")
		p.postponeAll(AllSettings)
	case p.selectorWouldEmptyInheritedLBU():
		p.LBUs = p.owned.LBUs
		p.noteKept("LBU %s has backends although no Node has the labels of the annotation osc-load-balancer-target-node-labels", p.LBUs[0].Name)
		p.postponeAll(AllSettings)
	default:
		p.planAll()
	}
	if i := slices.IndexFunc(p.LBUs, (*outscale.LBU).Starting); i >= 0 {
		p.Waiting = p.LBUs[i].Name
	}
	p.noteHeld()
	p.noteTakeoverMatched()
	return p.Result
}

// planAll adds the steps in the order that keeps traffic flowing: grants, then settings, listeners and backends,
// then whatever is taken away.
func (p *planner) planAll() {
	surplus := p.chooseTargets()
	if len(p.targets) == 0 {
		p.postponeAll(AllSettings)
		return
	}
	p.postponeAll(p.want.Frozen)
	p.planCreations()
	p.planGroupTags()
	opened := p.planClientGrants()
	rules := p.planNodeGrants()

	var attached, moved []plan.StepID
	for _, t := range p.targets {
		attached = append(attached, p.planAttachments(t, slices.Concat(opened, rules.steps))...)
		moved = append(moved, p.planHealthCheck(t, rules)...)
		removed, proxied := p.planListeners(t)
		p.planSettings(t)
		moved = slices.Concat(moved, removed, p.planBackends(t, rules, proxied))
		p.planTags(t, p.planPublicIP(t))
	}
	moved = append(moved, p.planSurplus(surplus)...)
	// A group of the user's may be what admits the clients from now on.
	p.planClientRevokes(slices.Concat(opened, attached))
	p.planNodeRevokes(rules, slices.Concat(attached, moved))
	p.planRelink()
}

func (p *planner) note(reason Reason, format string, args ...any) {
	p.Notes.Add(reason, format, args...)
}

func (p *planner) outsideNet() bool {
	return p.cloud.PublicCloud || slices.ContainsFunc(p.owned.LBUs, func(l *outscale.LBU) bool { return l.Net == "" })
}

func (p *planner) net() cluster.NetID { return p.targets[0].lbu.Net }
