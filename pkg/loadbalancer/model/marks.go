package model

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// This file has the marks that osc-ccm leaves in the cloud, beyond those of package cluster.
// They are stored formats: later releases must go on reading them.

// Tags in which osc-ccm keeps its own records on an LBU.
const (
	// TagManaged lists a digest of the key of each user tag that osc-ccm wrote, so that it removes no one else's.
	TagManaged = "OscK8sManagedTags"
	// TagPinnedIP is the public address that the Service asked for, so that dropping the annotation gives it back.
	TagPinnedIP = "OscK8sPinnedIP"
	// TagAdoptedWith is the digest of the Service's annotations at a takeover, until they change.
	TagAdoptedWith = "OscK8sAdoptedWith"
	// TagTakenFrom is the UID of the Service that had the LBU before this one, or "none".
	TagTakenFrom = "OscK8sTakenFrom"
	// TagKept lists the digest of each Keep that holds a setting back.
	TagKept = "OscK8sKept"
	// TagAskedZones lists the subregions that the owner preferred, and did not get, when it got the LBU.
	TagAskedZones = "OscK8sAskedSubregions"
	// TagShareOwners lists the namespaces that own the key of a shared LBU.
	TagShareOwners = "OscK8sShareOwners"
	// TagReleasedPorts has the Releases of a shared LBU.
	TagReleasedPorts = "OscK8sReleasedPorts"
)

// MaxTagValue is the longest value that a tag can have.
const MaxTagValue = 255

// JoinForTag separates items by blanks, and leaves out those that a tag has no room for.
func JoinForTag(items []string) string {
	value := ""
	for _, item := range items {
		if longer := strings.TrimSpace(value + " " + item); len(longer) <= MaxTagValue {
			value = longer
		}
	}
	return value
}

// KeyDigest stands for a tag's key in TagManaged. It is short, so that all the tags of a Service fit in one value.
func KeyDigest(key string) string { return cluster.Digest(key)[:5] }

// ManagedTags returns the user's tags that osc-ccm wrote on an LBU.
func ManagedTags(lbu *outscale.LBU) cluster.Tags {
	tags := cluster.Tags{}
	digests := strings.Fields(lbu.Tags[TagManaged])
	if len(digests) == 0 {
		return tags
	}
	for key, value := range lbu.Tags {
		if !strings.HasPrefix(key, cluster.TagClusterPrefix) && slices.Contains(digests, KeyDigest(key)) {
			tags[key] = value
		}
	}
	return tags
}

// PinnedIP returns an LBU's address if its owner asked for it. One that Outscale chose is never pinned.
func PinnedIP(lbu *outscale.LBU) netip.Addr {
	if lbu.Tags[TagPinnedIP] == lbu.PublicIP.String() {
		return lbu.PublicIP
	}
	return netip.Addr{}
}

// IsInherited reports whether Outscale's CCM made an LBU for the Service that still has it. An LBU stops counting as
// inherited when osc-ccm removes TagAdoptedWith.
func IsInherited(lbu *outscale.LBU) bool {
	return !lbu.Tags.Has(TagTakenFrom) && (!lbu.Tags.Has(cluster.TagServiceUID) || lbu.Tags.Has(TagAdoptedWith))
}

const retiredPrefix = "retired-"

// RetiredID stands for the owner in the tags of an LBU that it has retired and retained, and so no longer has.
func (o Owner) RetiredID() cluster.OwnerID { return retiredPrefix + o.ID }

// IsRetired reports whether an LBU was retained while its owner went on with another.
func IsRetired(lbu *outscale.LBU) bool {
	return strings.HasPrefix(string(OwnerTag(lbu)), retiredPrefix)
}

// OwnerTag returns the owner that an LBU's tag names, which may be none.
func OwnerTag(lbu *outscale.LBU) cluster.OwnerID {
	return cluster.OwnerID(lbu.Tags[cluster.TagServiceUID])
}

const cookiePolicyPrefix = "osc-ccm-"

// Policy returns the cookie policy for these sticky sessions. Its name is a digest, since a policy cannot be changed.
func (c Cookie) Policy() outscale.CookiePolicy {
	name := cookiePolicyPrefix + cluster.Digest(fmt.Sprint(c.Seconds, " ", c.Name))
	return outscale.CookiePolicy{Name: name, Cookie: c.Name, Seconds: c.Seconds}
}

// IsOurCookiePolicy reports whether osc-ccm made the policy of this name.
func IsOurCookiePolicy(name string) bool { return strings.HasPrefix(name, cookiePolicyPrefix) }
