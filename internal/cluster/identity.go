package cluster

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// ErrUntagged means that tags name no cluster.
var ErrUntagged = errors.New("no " + TagClusterPrefix + "<id> tag")

var (
	trailingUID = regexp.MustCompile(`(?:^|-)([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})$`)
	// notInGroupText matches what a group's name or description cannot hold, and the blank that separates our fields.
	notInGroupText = regexp.MustCompile(`[^a-zA-Z0-9_.:/()#,@\[\]+=&;{}!$*-]`)
)

// Identity is the set of ids that one cluster goes by.
//
// Cluster API v0 tags resources <name>-<uid> and v1 tags them <uid>, and an upgraded cluster has both.
// So ids that end in the same UID are one cluster. No other tag is ever taken for an alias, because
// clusters can share a Net and its subnets.
type Identity struct {
	ids  []string
	uids []string
}

// NewIdentity returns the cluster with the given id, which it writes, and aliases, which it only accepts.
func NewIdentity(id string, aliases ...string) Identity {
	c := Identity{ids: append([]string{id}, aliases...)}
	for _, id := range c.ids {
		if match := trailingUID.FindStringSubmatch(id); match != nil {
			c.uids = append(c.uids, match[1])
		}
	}
	return c
}

// IdentityOf returns the cluster that a VM's tags name. Without a cluster tag it takes the value of legacyKey, as
// Outscale's CCM v0 did.
func IdentityOf(tags Tags, legacyKey string) (Identity, error) {
	ids := tags.ClusterIDs()
	if len(ids) == 0 {
		if id := tags[legacyKey]; id != "" {
			return NewIdentity(id), nil
		}
		return Identity{}, ErrUntagged
	}
	// Of <name>-<uid> and <uid>, write the shorter one, as Cluster API v1 does.
	shortest := slices.MinFunc(ids, func(a, b string) int { return len(a) - len(b) })
	c := NewIdentity(shortest)
	if slices.ContainsFunc(ids, func(id string) bool { return !c.Is(id) }) {
		return Identity{}, fmt.Errorf("tags of several clusters (%s)", Join(ids))
	}
	return c, nil
}

// ID returns the id that is written on new resources.
func (c Identity) ID() string { return c.ids[0] }

// Is reports whether id names this cluster.
func (c Identity) Is(id string) bool {
	if slices.Contains(c.ids, id) {
		return true
	}
	return slices.ContainsFunc(c.uids, func(uid string) bool { return id == uid || strings.HasSuffix(id, "-"+uid) })
}

// Tags returns the tag that marks a resource as this cluster's.
func (c Identity) Tags() Tags { return Tags{TagClusterPrefix + c.ID(): "owned"} }

// Owns reports whether the tags include one of this cluster.
func (c Identity) Owns(tags Tags) bool { return c.tagged(tags, TagClusterPrefix) }

// IsMainGroup reports whether the tags mark the group that all nodes of this cluster share.
func (c Identity) IsMainGroup(tags Tags) bool { return c.tagged(tags, TagMainGroupPrefix) }

// IsForeign reports whether the tags name other clusters only.
func (c Identity) IsForeign(tags Tags) bool { return !c.Owns(tags) && len(tags.ClusterIDs()) > 0 }

func (c Identity) tagged(tags Tags, prefix string) bool {
	for key := range tags {
		if id, ok := strings.CutPrefix(key, prefix); ok && c.Is(id) {
			return true
		}
	}
	return false
}

// isInGroupText is Is for an id that was read back from a group's name or description.
func (c Identity) isInGroupText(text string) bool {
	return c.Is(text) || slices.ContainsFunc(c.ids, func(id string) bool { return groupText(id) == text })
}

func groupText(s string) string { return notInGroupText.ReplaceAllString(s, "_") }
