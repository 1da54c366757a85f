package outscale

import (
	"maps"
	"net/netip"
	"slices"

	osc "github.com/outscale/osc-sdk-go/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
)

// parseAddr returns the zero address for an absent field.
func parseAddr(s string) netip.Addr {
	addr, _ := netip.ParseAddr(s)
	return addr
}

// parsePrefix takes a range or a single address. For an absent field it returns the zero prefix, which is empty.
func parsePrefix(s string) netip.Prefix {
	if addr := parseAddr(s); addr.IsValid() {
		return netip.PrefixFrom(addr, addr.BitLen())
	}
	prefix, _ := netip.ParsePrefix(s)
	return prefix
}

// optional omits an empty string from a request.
func optional[S ~string](s S) *string {
	if s == "" {
		return nil
	}
	return new(string(s))
}

func optionalAddr(a netip.Addr) *string {
	if !a.IsValid() {
		return nil
	}
	return new(a.String())
}

func netIDs(net cluster.NetID) *[]string { return &[]string{string(net)} }

// inNet returns no filters if net is empty, because it is unknown what the API matches with an empty filter.
func inNet[Filters any](net cluster.NetID, filters Filters) *Filters {
	if net == "" {
		return nil
	}
	return &filters
}

// The types that end in JSON have the fields of a reply that osc-ccm uses, and no others.
// They need no tags, since names match whatever their case.
type tagJSON struct{ Key, Value string }

func tagsOf(tags []tagJSON) cluster.Tags {
	out := make(cluster.Tags, len(tags))
	for _, tag := range tags {
		out[tag.Key] = tag.Value
	}
	return out
}

func wireTags(tags cluster.Tags) []osc.ResourceTag {
	return lists.Map(slices.Sorted(maps.Keys(tags)), func(key string) osc.ResourceTag {
		return osc.ResourceTag{Key: key, Value: tags[key]}
	})
}
