// Package planner decides what a balancer needs. Plan is a pure function of what is desired and what was observed:
// it makes no call, reads no clock and knows no Kubernetes type. The controller applies its result, and the
// read-only commands print it.
package planner

import (
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Observed is all that a plan depends on besides the desired state.
type Observed struct {
	Cloud   inventory.Snapshot
	History History
	// Failed has the steps of the last plan that the cloud refused.
	Failed map[change.Key]Refusal
	// Stuck has, for each LBU, the backends that ought to be up and have had their time.
	Stuck map[cluster.LBUName]StuckBackends

	Now time.Time
	// ChangedAt is the last write after which backends need their checks. Settle is the time that other writes get.
	ChangedAt time.Time
	Settle    time.Duration
	Others    Others
	// NoRoom is set if the account's quota leaves no room for another LBU, and says so.
	NoRoom string
	// NoELB is set while the ELB-compatible API fails.
	NoELB bool
	// JustResumed is set while reads may still lack what the process before this one wrote.
	JustResumed bool
}

// Others is what the rest of the cluster has.
type Others struct {
	// Exists reports whether an owner is still in the cluster.
	Exists func(cluster.OwnerID) bool
	// Claims are the public IPs that are meant for something else.
	Claims    []Claim
	NodePorts PortRange
}

// Refusal is the state of a step that the cloud refused.
type Refusal struct {
	// Due is true once the step may be tried again.
	Due bool
	// Final is true if trying again is unlikely to help, and Quota if that is for a quota.
	Final, Quota bool
}

// Result is a plan, and what the planner learnt on the way.
type Result struct {
	Plan  change.Plan
	Notes Notes
	// LBUs are those that exist and serve the owner, in the order of their addresses.
	LBUs []*outscale.LBU
	// KeepsType is set if the type of those is what decides, and not the desired one.
	KeepsType bool
	// Waiting names an LBU that has yet to start or to go.
	Waiting cluster.LBUName
	// Unread are the LBUs whose settings must be read before the plan is complete.
	Unread []*outscale.LBU
	// HealthWanted is set while a cordoned node waits for a read of health, and is when it was cordoned.
	HealthWanted time.Time
	// History is for the next plan.
	History History

	// matched is set if LBUs were paired with the desired instances. Otherwise they are all that the owner has.
	matched bool
	// unready are the ports that lack a setting on which their backends depend. Port zero stands for the whole LBU.
	unready map[lbuPort]bool
	heldBy  string
}

// planner builds a Result.
type planner struct {
	Result
	want     Desired
	cloud    inventory.Snapshot
	observed Observed
	past     History
	// pastEdited is past.Edited.
	pastEdited Settings
	owned      resources

	// held has the repairs that are held back.
	held change.Plan
	// group is the owner's own, or nil if it cannot be had. Until it exists, it has the id plan.NewGroup.
	group *outscale.Group
	// groupExists is what every step that names the group needs.
	groupExists []change.StepID
	targets     []*target
	// nodePorts are the owner's own.
	nodePorts map[outscale.Port]bool
	// closed has the steps that close listeners, and withdrawn those that revoke clients' rules.
	closed    map[lbuPort][]change.StepID
	withdrawn map[outscale.Rule][]change.StepID
	// creationHeld is set if an LBU is not created because repairs are held back.
	creationHeld bool
}

// target is one LBU and what it should become.
type target struct {
	Instance
	index int
	// lbu is what exists, or what a creation will give.
	lbu   *outscale.LBU
	isNew bool
	// exists is what every step on a new LBU needs.
	exists []change.StepID
	// detached are the steps that take other groups off it.
	detached []change.StepID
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
	p.pastEdited, p.History.listenersChangedAt = p.past.Edited(), p.past.listenersChangedAt
	p.unready, p.heldBy, p.closed = map[lbuPort]bool{}, want.HeldBy, map[lbuPort][]change.StepID{}
	p.nodePorts = lists.Set(lists.Map(want.Ports, func(port Port) outscale.Port { return port.BackendPort }))
	return p
}

// Plan returns the steps that lead from what was observed to what is desired.
func Plan(want Desired, observed Observed) Result {
	p := newPlanner(want, observed)
	switch {
	case p.outsideNet():
		p.note(Blocked, "the cluster is not in a Net, and osc-ccm manages load balancers only in one; an existing LBU is left as it is")
		p.postponeAll(AllSettings)
	case p.planAdoption():
		p.postponeAll(AllSettings)
	default:
		p.keepInheritedBackends()
		p.planAll()
	}
	if i := slices.IndexFunc(p.LBUs, (*outscale.LBU).Starting); i >= 0 {
		p.Waiting = p.LBUs[i].Name
	}
	p.noteHeld()
	p.noteTakeoverMatched()
	return p.Result
}

// planAll adds the steps in order. Ports that lead to strangers close first. Grants come before what they replace, so
// that allowed clients see no gap, but no withdrawal of access needs them to succeed.
func (p *planner) planAll() {
	p.planClosings()
	p.planUploads()
	surplus := p.chooseTargets()
	if len(p.targets) == 0 {
		p.postponeAll(AllSettings)
		// For an owner that has never been served, nothing can be a repair, whatever was made and given back meanwhile.
		if len(p.want.Owner.Had)+len(p.want.Owner.Published)+len(p.owned.LBUs) == 0 && !p.creationHeld {
			p.History.Unknown |= AllSettings
		}
		p.planRelease()
		return
	}
	p.postponeAll(p.want.Frozen)
	if p.observed.JustResumed {
		// A rule for a withdrawn client may yet show up. It must then go as part of the edit, which no pause holds back.
		p.postponeAll(Sources)
	}
	p.refuseCrowdingPorts()
	p.planCreations()
	clients := p.planClientGrants()
	var attached, moved []change.StepID
	for _, t := range p.targets {
		attached = append(attached, p.planAttachments(t)...)
	}
	p.planClientRevokes(clients)
	rules := p.planNodeGrants()
	for _, t := range p.targets {
		moved = slices.Concat(moved, p.planDetachments(t, attached), p.planHealthCheck(t, rules))
		removed, proxied := p.planListeners(t)
		p.planSettings(t)
		moved = slices.Concat(moved, removed, p.planBackends(t, rules, proxied))
		p.planTags(t, p.planPublicIP(t))
	}
	p.planNodeRevokes(rules, slices.Concat(attached, moved, p.planSurplus(surplus)))
	p.planRelink()
	p.planGroupTags()
	p.planUnusedCertificates()
	p.releaseWanted(clients.wanted)
}

func (p *planner) note(reason Reason, format string, args ...any) {
	p.Notes.Add(reason, format, args...)
}

func (p *planner) outsideNet() bool {
	return p.cloud.PublicCloud || slices.ContainsFunc(p.owned.LBUs, func(l *outscale.LBU) bool { return l.Net == "" })
}

func (p *planner) net() cluster.NetID { return p.targets[0].lbu.Net }
