package cluster

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// Tag keys shared with Cluster API and with Outscale's CCM.
const (
	TagClusterPrefix   = "OscK8sClusterID/"
	TagMainGroupPrefix = "OscK8sMainSG/"
	TagRolePrefix      = "OscK8sRole/"
	TagName            = "Name"
	TagNodeName        = "OscK8sNodeName"
	TagIPPool          = "OscK8sIPPool"
	// TagLeaving is "true" on the VM of a control plane that osc-ccm keeps out of the kube-api LBU. It is for guard,
	// which sees no Node.
	TagLeaving = "OscK8sLeaving"
	// TagService holds the Service's bare name, which v1 of Outscale's CCM needs after a rollback.
	TagService    = "OscK8sService"
	TagNamespace  = "OscK8sNamespace"
	TagServiceUID = "OscK8sServiceID"
	// TagDeletionPolicy is on an LBU that outlives its Service. Any value but "delete" retains it.
	TagDeletionPolicy = "OscK8sDeletionPolicy"
	// TagShare holds the key of an LBU that Services share.
	TagShare = "OscK8sShare"
	// TagClass holds the loadBalancerClass of an LBU's Service, if it has one.
	TagClass = "OscK8sClass"
	// TagServiceV0 holds namespace/name on LBUs made by v0 of Outscale's CCM.
	TagServiceV0 = "kubernetes.io/service-name"
	// TagToDelete marks a group that v1 of Outscale's CCM meant to delete.
	TagToDelete = "OscK8sToDelete"
)

// Tags are the tags of a cloud resource.
type Tags map[string]string

// Has reports whether the key is present, whatever its value.
func (t Tags) Has(key string) bool {
	_, ok := t[key]
	return ok
}

// With returns a copy with more tags. A key that is in both takes its value from more.
func (t Tags) With(more Tags) Tags {
	merged := Tags{}
	maps.Copy(merged, t)
	maps.Copy(merged, more)
	return merged
}

// Service returns the Service that an LBU was made for, as namespace/name, or "". For an LBU made by v1 of
// Outscale's CCM, which stored no namespace, it returns the name alone.
func (t Tags) Service() string {
	if t.Has(TagNamespace) {
		return t[TagNamespace] + "/" + t[TagService]
	}
	return cmp.Or(t[TagServiceV0], t[TagService])
}

// Retains reports whether an LBU is to stay when its Service goes.
func (t Tags) Retains() bool { return t.Has(TagDeletionPolicy) && t[TagDeletionPolicy] != "delete" }

// Roles returns the roles that the resource is tagged with, sorted.
func (t Tags) Roles() []string { return t.suffixes(TagRolePrefix) }

// ClusterIDs returns the clusters that the resource is tagged with, sorted.
func (t Tags) ClusterIDs() []string { return t.suffixes(TagClusterPrefix) }

func (t Tags) suffixes(prefix string) []string {
	var found []string
	for key := range t {
		if suffix, ok := strings.CutPrefix(key, prefix); ok && suffix != "" {
			found = append(found, suffix)
		}
	}
	slices.Sort(found)
	return found
}
