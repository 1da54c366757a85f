package resolve

import (
	"maps"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// recordTags are the tags of osc-ccm that it removes once they no longer apply.
var recordTags = []string{
	model.TagManaged, model.TagPinnedIP, model.TagAdoptedWith, model.TagKept,
	model.TagShareOwners, model.TagReleasedPorts, model.TagAskedZones,
	cluster.TagDeletionPolicy, cluster.TagClass, cluster.TagShare,
}

// identityTags say whose an LBU is. They are never removed.
var identityTags = []string{
	cluster.TagService, cluster.TagNamespace, cluster.TagServiceUID, cluster.TagServiceV0, model.TagTakenFrom,
}

// resolveTags gives an LBU our tags and the user's. It leaves alone those that someone else wrote.
func (r *resolver) resolveTags(lbu *model.LBU) {
	have := lbu.Actual.Tags
	managed := model.ManagedTags(lbu.Actual)
	user := r.userTags(managed)

	tags := have.With(nil)
	for key := range have {
		id, isClusterTag := strings.CutPrefix(key, cluster.TagClusterPrefix)
		isOfFormerCluster := isClusterTag && have.Has(model.TagTakenFrom) && !r.cloud.Cluster.Is(id)
		if managed.Has(key) || isOfFormerCluster || slices.Contains(recordTags, key) {
			delete(tags, key)
		}
	}
	lbu.Tags = tags.With(user).With(r.ownTags(lbu, user))

	if r.isUneditedSinceTakeover(lbu) {
		// The EIM policy that is published for Outscale's CCM cannot tag an LBU.
		r.Kept |= model.Tags
		return
	}
	for key := range managed.With(user).With(cluster.Tags{cluster.TagDeletionPolicy: ""}) {
		if have.Has(key) != lbu.Tags.Has(key) || have[key] != lbu.Tags[key] {
			lbu.TagsRequired = true
		}
	}
}

// userTags returns the tags that the user asks for, without any that would overwrite one of ours.
func (r *resolver) userTags(managed cluster.Tags) cluster.Tags {
	tags := maps.Clone(r.desired.Tags)
	if r.Frozen.Has(model.Tags) {
		tags = maps.Clone(managed)
	}
	maps.DeleteFunc(tags, func(key, _ string) bool {
		return strings.HasPrefix(key, cluster.TagClusterPrefix) ||
			slices.Contains(recordTags, key) ||
			slices.Contains(identityTags, key)
	})
	return tags
}

// ownTags returns the tags that osc-ccm writes for itself.
func (r *resolver) ownTags(lbu *model.LBU, user cluster.Tags) cluster.Tags {
	have := lbu.Actual.Tags
	tags := r.ownerTags()
	if !r.cloud.Cluster.Owns(have) {
		tags = tags.With(r.cloud.Cluster.Tags())
	}
	if len(user) > 0 {
		tags[model.TagManaged] = strings.Join(lists.Map(slices.Sorted(maps.Keys(user)), model.KeyDigest), " ")
	}
	if lbu.PinnedIP.IsValid() {
		tags[model.TagPinnedIP] = lbu.PinnedIP.String()
	}
	if zones := r.askedZonesOf(lbu); zones != "" {
		tags[model.TagAskedZones] = zones
	}
	if r.isUneditedSinceTakeover(lbu) {
		tags[model.TagAdoptedWith] = r.desired.Annotations
	}
	if r.Frozen.Has(model.DeletionPolicy) && have.Has(cluster.TagDeletionPolicy) {
		tags[cluster.TagDeletionPolicy] = have[cluster.TagDeletionPolicy]
	}
	return tags
}

func (r *resolver) askedZonesOf(lbu *model.LBU) string {
	if lbu.Unassigned || !r.Matched {
		return lbu.Actual.Tags[model.TagAskedZones]
	}
	// A subregion that subnet-id overrides must not move the LBU if that annotation is lost.
	instance := r.desired.Instances[lbu.Index]
	if lbu.IsNew || instance.Subnet != "" {
		return r.askedZones(lbu.Actual, model.Instance{Zone: instance.Zone})
	}
	return r.askedZones(lbu.Actual)
}

// askedZones returns the value of TagAskedZones, given the instances that the LBU is newly given to. A subregion is
// dropped from it once the owner no longer prefers it.
func (r *resolver) askedZones(lbu *outscale.LBU, newTo ...model.Instance) string {
	var zones []string
	for _, instance := range r.desired.Instances {
		if slices.Contains(strings.Fields(lbu.Tags[model.TagAskedZones]), string(instance.Zone)) {
			zones = lists.AppendNew(zones, string(instance.Zone))
		}
	}
	for _, instance := range newTo {
		if r.isInOtherZone(instance, lbu) {
			zones = lists.AppendNew(zones, string(instance.Zone))
		}
	}
	return strings.Join(zones, " ")
}

// ownerTags say whose an LBU is, and what becomes of it when the owner goes.
func (r *resolver) ownerTags() cluster.Tags {
	tags := cluster.Tags{
		cluster.TagService:    r.Owner.Name,
		cluster.TagNamespace:  r.Owner.Namespace,
		cluster.TagServiceUID: string(r.Owner.ID),
		cluster.TagShare:      r.Owner.Share,
		cluster.TagClass:      r.Owner.Class,

		model.TagShareOwners:   model.JoinForTag(r.Owner.ShareOwners),
		model.TagReleasedPorts: r.Owner.Releases.Tag(),
	}
	if r.desired.Retain {
		tags[cluster.TagDeletionPolicy] = "retain"
	}
	maps.DeleteFunc(tags, func(_, value string) bool { return value == "" })
	return tags
}
