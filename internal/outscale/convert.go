package outscale

import (
	"maps"
	"net/netip"
	"slices"

	osc "github.com/outscale/osc-sdk-go/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

func convert[From, To any](items []From, f func(From) To) []To {
	out := make([]To, len(items))
	for i, item := range items {
		out[i] = f(item)
	}
	return out
}

// addr returns the zero address for an absent field.
func addr(s string) netip.Addr {
	a, _ := netip.ParseAddr(s)
	return a
}

// prefix returns the zero prefix, which contains nothing, for an absent field.
func prefix(s string) netip.Prefix {
	if a := addr(s); a.IsValid() {
		return netip.PrefixFrom(a, a.BitLen())
	}
	p, _ := netip.ParsePrefix(s)
	return p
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

// inNet drops a Net filter that has no value, since what an empty filter matches is unknown.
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
	return convert(slices.Sorted(maps.Keys(tags)), func(key string) osc.ResourceTag {
		return osc.ResourceTag{Key: key, Value: tags[key]}
	})
}
