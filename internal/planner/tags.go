package planner

import (
	"maps"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/plan"
)

// Tags in which osc-ccm keeps its own records on an LBU. They are stored formats, described in docs/architecture.md.
const (
	// tagManaged lists a digest of each user tag's key that osc-ccm wrote, so that it removes those and no one else's.
	tagManaged = "OscK8sManagedTags"
	// tagPinnedIP is the public address that the Service asked for, so that dropping the annotation gives it back.
	tagPinnedIP = "OscK8sPinnedIP"
	// tagAdopted is the digest of the Service's annotations when an inherited LBU was adopted, until they change.
	tagAdopted = "OscK8sAdoptedWith"
)

// keyDigest is short enough that the most tags a Service may have fit in one value.
func keyDigest(key string) string { return cluster.Digest(key)[:5] }

func (p *planner) userTags() cluster.Tags {
	tags := maps.Clone(p.want.Tags)
	maps.DeleteFunc(tags, func(key, _ string) bool {
		return strings.HasPrefix(key, cluster.TagClusterPrefix) || slices.Contains([]string{
			cluster.TagService, cluster.TagNamespace, cluster.TagServiceUID, cluster.TagServiceV0, tagManaged, tagPinnedIP, tagAdopted,
		}, key)
	})
	return tags
}

// wantedTags are all but the cluster's tag, which an LBU of ours has by definition.
func (p *planner) wantedTags(t *target) cluster.Tags {
	user := p.userTags()
	tags := user.With(cluster.Tags{
		cluster.TagService: p.want.Owner.Name, cluster.TagNamespace: p.want.Owner.Namespace, cluster.TagServiceUID: string(p.want.Owner.ID),
	})
	if len(user) > 0 {
		var digests []string
		for _, key := range slices.Sorted(maps.Keys(user)) {
			digests = append(digests, keyDigest(key))
		}
		tags[tagManaged] = strings.Join(digests, " ")
	}
	if t.publicIP.IsValid() {
		tags[tagPinnedIP] = t.publicIP.String()
	}
	if !t.isNew && p.untouchedSinceTakeover(t.lbu) {
		tags[tagAdopted] = p.want.Annotations
	}
	return tags
}

// planTags removes before it writes, and waits for a change of address, so that no record is lost before it has served.
func (p *planner) planTags(t *target, readdressed []plan.StepID) {
	if t.isNew || t.lbu.Starting() || p.want.Frozen.Has(Tags) {
		return
	}
	have, want := t.lbu.Tags, p.wantedTags(t)
	managed := ManagedTags(t.lbu)
	var stale []string
	usersEdit := false
	for _, key := range slices.Sorted(maps.Keys(have)) {
		isUsers := managed.Has(key)
		if !want.Has(key) && (isUsers || key == tagManaged || key == tagPinnedIP || key == tagAdopted) {
			stale, usersEdit = append(stale, key), usersEdit || isUsers
		}
	}
	maps.DeleteFunc(want, func(key, value string) bool { return have.Has(key) && have[key] == value })
	for key := range p.userTags() {
		usersEdit = usersEdit || want.Has(key)
	}
	// The policy published for Outscale's CCM cannot tag an LBU. That is a failure only if the user asked for a tag.
	add := p.Plan.AddOptional
	if usersEdit && !p.untouchedSinceTakeover(t.lbu) {
		add = func(change plan.Change, why string, needs ...plan.StepID) []plan.StepID {
			return p.add(p.follow(item{Tags, ""}, t.item(PublicIPs)), change, why, needs...)
		}
	}
	needs, why := readdressed, "the tags of LBU "+string(t.lbu.Name)+" differ"
	if !have.Has(cluster.TagServiceUID) {
		why = "the LBU is inherited from Outscale's CCM"
	}
	if len(stale) > 0 {
		needs = add(plan.UntagLBU{LBU: t.lbu.Name, Keys: stale}, why, needs...)
	}
	if len(want) > 0 {
		add(plan.TagLBU{LBU: t.lbu.Name, Tags: want}, why, needs...)
	}
}

// ManagedTags returns the user's tags that osc-ccm wrote on an LBU.
func ManagedTags(lbu *outscale.LBU) cluster.Tags {
	tags, digests := cluster.Tags{}, strings.Fields(lbu.Tags[tagManaged])
	for key, value := range lbu.Tags {
		if len(digests) > 0 && !strings.HasPrefix(key, cluster.TagClusterPrefix) && slices.Contains(digests, keyDigest(key)) {
			tags[key] = value
		}
	}
	return tags
}
