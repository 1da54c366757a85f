package planner

import (
	"maps"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Outscale's CCM ignored some edits, so an inherited LBU can differ from its annotations while clients rely on it
// as it is. Such differences are reported and kept until someone next changes the Service's annotations.

// Takeover is how far that restraint has got. It stands in for tagAdopted where the policy forbids tagging.
type Takeover struct {
	// Edited is set once the annotations have changed.
	Edited bool
	// Matched is set once a full comparison found nothing to keep. Later differences are drift.
	Matched bool

	// inherited is set while an LBU is as it was taken over.
	inherited bool
	// made holds the node ports whose listeners osc-ccm has made. Their PROXY setting is not inherited.
	made map[outscale.Port]bool
}

func (t *Takeover) noteMade(port outscale.Port) {
	if t.inherited && !t.made[port] {
		t.made = lists.Set(append(slices.Collect(maps.Keys(t.made)), port))
	}
}

func (p *planner) untouchedSinceTakeover(lbu *outscale.LBU) bool {
	return !p.past.Takeover.Edited && lbu.Tags != nil && !lbu.Tags.Has(tagTakenFrom) &&
		(!lbu.Tags.Has(cluster.TagServiceUID) || lbu.Tags.Has(tagAdopted) && lbu.Tags[tagAdopted] == p.want.Annotations)
}

// keepsInherited reports whether changes that could cut an LBU's clients off must wait.
func (p *planner) keepsInherited(lbu *outscale.LBU) bool {
	return !p.past.Takeover.Matched && p.untouchedSinceTakeover(lbu)
}

func (p *planner) noteKept(format string, args ...any) {
	p.note(Kept, format+". It was so before osc-ccm took over, and stays so until any annotation of the Service changes", args...)
}

func (p *planner) noteTakeoverMatched() {
	if len(p.LBUs) > 0 && len(p.Unread) == 0 && !p.observed.NoELB && p.Waiting == "" && p.want.Frozen == 0 && !p.Notes.Include(Kept, Blocked) {
		p.History.Takeover.Matched = true
	}
}

// keepInheritedBackends sets aside a selector that never worked: v0 ignores it, and v1 links every VM if no Node matches.
func (p *planner) keepInheritedBackends() {
	i := slices.IndexFunc(p.owned.LBUs, func(l *outscale.LBU) bool { return len(l.Backends) > 0 && p.keepsInherited(l) })
	if !p.want.Selective || len(p.want.Backends.IDs) > 0 || i < 0 {
		return
	}
	linked := map[cluster.VMID]Node{}
	for _, lbu := range p.owned.LBUs {
		for _, id := range lists.Select(lbu.Backends, func(id cluster.VMID) bool { return p.cloud.VMs[id] != nil }) {
			linked[id] = Node{}
		}
	}
	p.want.Backends = NewBackends(p.cloud, linked)
	p.postponeAll(BackendSet)
	p.noteKept("LBU %s has backends although no Node has the labels of the annotation osc-load-balancer-target-node-labels", p.owned.LBUs[i].Name)
}
