package planner

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// The same step is part of an edit if the cluster asked for it, and a repair if the cloud drifted. Only repairs are
// reported as such, and only they can be held back. Each step serves one item of the desired state. An item is
// edited from when its desired value changes until a plan finds nothing left to do for it.

// History is what one plan hands to the next. Its maps are never modified.
type History struct {
	// Unknown are the settings of which every item counts as edited, as all do for a new balancer.
	Unknown Settings
	// Held has a digest of each repair that was held back. Those stay repairs whatever is edited.
	Held     map[string]bool
	Takeover Takeover

	edits map[item]bool
	// replaced has the listeners that are being replaced, in case they must be put back.
	replaced map[lbuPort]outscale.Listener
	// listenersChangedAt is the last plan that changed a listener, which may go on using its old certificate for a while.
	listenersChangedAt time.Time
}

// item is the smallest part of a desired state that can be edited.
type item struct {
	setting Settings
	id      string
}

type lbuPort struct {
	lbu  cluster.LBUName
	port outscale.Port
}

func portItem(setting Settings, port outscale.Port) item {
	return item{setting, strconv.Itoa(int(port))}
}

// Edited returns the settings that have an edit under way.
func (h History) Edited() Settings {
	settings := h.Unknown
	for edit := range h.edits {
		// The links of a new LBU have no items of their own.
		if settings |= edit.setting; edit.setting == setup {
			settings |= BackendSet
		}
	}
	return settings
}

func (h History) isEdited(it item) bool { return h.Unknown.Has(it.setting) || h.edits[it] }

// WithEdits adds the items in which two desired states differ.
func (h History) WithEdits(before, after Desired) History {
	edits := map[item]bool{}
	if before.Backends != after.Backends && before.Backends.Digest != after.Backends.Digest {
		joined, left := compareSorted(after.Backends.IDs, before.Backends.IDs)
		for _, id := range slices.Concat(joined, left) {
			edits[item{BackendSet, string(id)}] = true
		}
	}
	before.Backends, after.Backends = nil, nil
	if !reflect.DeepEqual(before, after) {
		was, is := before.items(), after.items()
		for _, values := range []map[item]string{was, is} {
			for it := range values {
				if was[it] != is[it] {
					edits[it] = true
				}
			}
		}
	}
	// What a bad value froze may have been edited meanwhile.
	h.Unknown |= before.Frozen &^ after.Frozen
	maps.Copy(edits, h.edits)
	h.edits = edits
	if before.Annotations != after.Annotations {
		// What a takeover kept is applied by the first edit of any annotation.
		if !h.Takeover.Edited && h.Takeover.inherited {
			h.Unknown |= AllSettings &^ BackendSet
		}
		h.Takeover.Edited = true
	}
	return h
}

// present is the value of an item that has no other.
const present = "yes"

// items returns the value of every item but the backends. An item that is absent has the empty value.
func (d Desired) items() map[item]string {
	values := map[item]string{
		{Instances, "count"}: strconv.Itoa(len(d.Instances)),
		{Tags, ""}:           fmt.Sprint(d.Tags, d.Retain),
		{HealthCheck, ""}:    d.HealthCheck.String(),
		{Attributes, ""}:     fmt.Sprint(d.Attributes, d.DrainingSet),
		{AccessLog, ""}:      fmt.Sprint(d.AccessLog),
		{NodeRules, "peer"}:  fmt.Sprint(d.Groups, len(d.Instances), d.NoNodeRules),
	}
	for i, instance := range d.Instances {
		values[item{Instances, strconv.Itoa(i)}] = fmt.Sprint(instance.Names, instance.Subnet)
		values[item{PublicIPs, strconv.Itoa(i)}] = fmt.Sprint(instance.IP, d.IPPool)
	}
	for _, id := range d.Groups {
		values[item{Groups, string(id)}] = present
	}
	values[portItem(NodeRules, d.HealthCheck.Port)] = present + string(d.TargetRole)
	maps.Copy(values, d.portItems())
	return values
}

func (d Desired) portItems() map[item]string {
	values := map[item]string{}
	for _, port := range d.Ports {
		values[portItem(Listeners, port.Port)] = port.String() + port.Certificate
		if port.Pair != nil {
			values[portItem(Listeners, port.Port)] += port.Pair.Digest
		}
		if port.Proxy {
			values[portItem(Proxy, port.BackendPort)] = present
		}
		if port.Cookie != (Cookie{}) {
			values[portItem(Cookies, port.Port)] = fmt.Sprint(port.Cookie)
		}
		values[portItem(NodeRules, port.BackendPort)] = present + string(d.TargetRole)
	}
	for _, rule := range perPortRules(lists.Select(d.Ports, func(p Port) bool { return !p.Frozen.Has(Sources) })) {
		values[item{Sources, rule.String()}] = present
	}
	return values
}

// heldDigest is stored in a condition, so the method must stay.
func heldDigest(edit change.Change) string {
	key := change.KeyOf(edit)
	return cluster.Digest([]string{string(key.Kind), key.Resource, key.Item})[:8]
}

// isRepair classifies a change that serves an item.
func (p *planner) isRepair(edit change.Change, it item) bool {
	_, creates := edit.(change.CreateLBU)
	switch newLBU := (item{setup, edit.Resource()}); {
	case !creates && (p.History.edits[newLBU] || p.past.edits[newLBU]):
		return false
	case len(p.past.Held) > 0 && p.past.Held[heldDigest(edit)]:
		return true
	default:
		return !p.past.isEdited(it) && !p.History.edits[it]
	}
}

// add adds a step that serves an item. If it is a repair that is held back, it returns no step.
func (p *planner) add(it item, edit change.Change, why string, needs ...change.StepID) []change.StepID {
	repair := p.isRepair(edit, it)
	if !repair && !p.History.edits[item{setup, edit.Resource()}] {
		p.History.edits[it] = true
	}
	return p.addStep(repair, edit, why, needs...)
}

// addClosing adds a step that withdraws access. On a shared LBU nothing holds it back, since the access may be that
// of a member who left while no process ran.
func (p *planner) addClosing(it item, edit change.Change, why string, needs ...change.StepID) (id []change.StepID) {
	if p.want.Owner.Share != "" && p.isRepair(edit, it) {
		id = p.Plan.Add(edit, why, needs...)
		p.Plan.Steps[id[0]].Repair = true
	} else {
		id = p.add(it, edit, why, needs...)
	}
	if id != nil {
		p.Plan.Steps[id[0]].Closes = true
	}
	return id
}

func (p *planner) addStep(repair bool, edit change.Change, why string, needs ...change.StepID) []change.StepID {
	if repair && p.want.HeldBy != "" {
		p.History.Held[heldDigest(edit)] = true
		p.held.Add(edit, why)
		return nil
	}
	id := p.Plan.Add(edit, why, needs...)
	p.Plan.Steps[id[0]].Repair = repair
	return id
}

// follow makes an item part of the edit of any of its causes, and returns it.
func (p *planner) follow(it item, causes ...item) item {
	if slices.ContainsFunc(causes, p.past.isEdited) {
		p.History.edits[it] = true
	}
	return it
}

// postpone keeps the edit of an item for which no step can be planned yet.
func (p *planner) postpone(it item) { p.follow(it, it) }

// postponeAll keeps the edits of settings that could not be compared with the cloud.
func (p *planner) postponeAll(settings Settings) {
	p.History.Unknown |= p.past.Unknown & settings
	for edit := range p.past.edits {
		if settings.Has(edit.setting) {
			p.History.edits[edit] = true
		}
	}
	if settings != 0 {
		maps.Copy(p.History.Held, p.past.Held)
	}
}

// releaseWanted ends the hold on the withdrawal of rules that are wanted by now, so that a later edit can withdraw them.
func (p *planner) releaseWanted(rules []outscale.Rule) {
	for i := 0; i < len(rules) && len(p.History.Held) > 0; i++ {
		delete(p.History.Held, heldDigest(change.Revoke{Group: p.group.ID, Rule: rules[i]}))
	}
}

func (p *planner) noteHeld() {
	for _, batch := range p.held.Batches() {
		p.Notes = append(p.Notes, heldNote(batch.Why(), p.want.HeldBy, batch.String()))
	}
}

func heldNote(wrong, heldBy, repair string) Note {
	return Note{Reason: Held, Message: fmt.Sprintf("%s; %s holds back the repair: %s", wrong, heldBy, repair)}
}
