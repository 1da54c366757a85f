package planner

import (
	"maps"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Tags in which osc-ccm keeps its own records on an LBU. They are stored formats, described in docs/architecture.md.
const (
	// tagManaged lists a digest of each user tag's key that osc-ccm wrote, so that it removes those and no one else's.
	tagManaged = "OscK8sManagedTags"
	// tagPinnedIP is the public address that the Service asked for, so that dropping the annotation gives it back.
	tagPinnedIP = "OscK8sPinnedIP"
	// tagAdopted is the digest of the Service's annotations when an inherited LBU was adopted, until they change.
	tagAdopted = "OscK8sAdoptedWith"
	// tagTakenFrom is the UID of the Service that had the LBU before this one, or "none".
	tagTakenFrom = "OscK8sTakenFrom"
)

// recordTags are those that osc-ccm removes once they no longer apply.
var recordTags = []string{tagManaged, tagPinnedIP, tagAdopted, cluster.TagDeletionPolicy, cluster.TagClass, cluster.TagShare}

// keyDigest is short enough that the most tags a Service may have fit in one value.
func keyDigest(key string) string { return cluster.Digest(key)[:5] }

func (p *planner) userTags(t *target) cluster.Tags {
	tags := maps.Clone(p.want.Tags)
	if p.want.Frozen.Has(Tags) {
		tags = ManagedTags(t.lbu)
	}
	maps.DeleteFunc(tags, func(key, _ string) bool {
		return strings.HasPrefix(key, cluster.TagClusterPrefix) || slices.Contains(recordTags, key) || slices.Contains([]string{
			cluster.TagService, cluster.TagNamespace, cluster.TagServiceUID, cluster.TagServiceV0, tagTakenFrom,
		}, key)
	})
	return tags
}

// ownerTags say whose an LBU is, and what becomes of it.
func (p *planner) ownerTags() cluster.Tags {
	owner := p.want.Owner
	tags := cluster.Tags{
		cluster.TagService: owner.Name, cluster.TagNamespace: owner.Namespace, cluster.TagServiceUID: string(owner.ID),
		cluster.TagShare: owner.Share, cluster.TagClass: owner.Class,
	}
	if p.want.Retain {
		tags[cluster.TagDeletionPolicy] = "retain"
	}
	maps.DeleteFunc(tags, func(_, value string) bool { return value == "" })
	return tags
}

func (p *planner) wantedTags(t *target) cluster.Tags {
	user := p.userTags(t)
	tags := user.With(p.ownerTags())
	if !p.cloud.Cluster.Owns(t.lbu.Tags) {
		tags = tags.With(p.cloud.Cluster.Tags())
	}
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
func (p *planner) planTags(t *target, readdressed []change.StepID) {
	if t.isNew || t.lbu.Starting() {
		return
	}
	have, want := t.lbu.Tags, p.wantedTags(t)
	if p.want.PolicyInDoubt && have.Has(cluster.TagDeletionPolicy) {
		want[cluster.TagDeletionPolicy] = have[cluster.TagDeletionPolicy]
	}
	managed := ManagedTags(t.lbu)
	var stale []string
	usersEdit := false
	for _, key := range slices.Sorted(maps.Keys(have)) {
		isUsers := managed.Has(key)
		id, isCluster := strings.CutPrefix(key, cluster.TagClusterPrefix)
		isFormerCluster := isCluster && have.Has(tagTakenFrom) && !p.cloud.Cluster.Is(id)
		if !want.Has(key) && (isUsers || isFormerCluster || slices.Contains(recordTags, key)) {
			stale, usersEdit = append(stale, key), usersEdit || isUsers || key == cluster.TagDeletionPolicy
		}
	}
	maps.DeleteFunc(want, func(key, value string) bool { return have.Has(key) && have[key] == value })
	for key := range p.userTags(t) {
		usersEdit = usersEdit || want.Has(key)
	}
	usersEdit = usersEdit || want.Has(cluster.TagDeletionPolicy)
	// The policy published for Outscale's CCM cannot tag an LBU. That is a failure only if the user asked for a tag.
	add := p.Plan.AddOptional
	if usersEdit && !p.untouchedSinceTakeover(t.lbu) {
		add = func(edit change.Change, why string, needs ...change.StepID) []change.StepID {
			return p.add(p.follow(item{Tags, ""}, t.item(PublicIPs)), edit, why, needs...)
		}
	}
	needs, why := readdressed, "the tags of LBU "+string(t.lbu.Name)+" differ"
	if !have.Has(cluster.TagServiceUID) {
		why = "the LBU is inherited from Outscale's CCM"
	}
	if len(stale) > 0 {
		needs = add(change.UntagLBU{LBU: t.lbu.Name, Keys: stale}, why, needs...)
	}
	if len(want) > 0 {
		add(change.TagLBU{LBU: t.lbu.Name, Tags: want}, why, needs...)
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
