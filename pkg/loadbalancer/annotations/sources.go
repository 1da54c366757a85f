package annotations

import (
	"errors"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// firstRanges cuts a list that is too long. Freezing it would go on admitting the clients of the previous list.
func (p *parser) firstRanges(field string, ranges []string) []string {
	if len(ranges) > maxListItems {
		p.failField(
			model.Instances,
			"%s has %d items, use at most %d; the others are not admitted",
			field,
			len(ranges),
			maxListItems,
		)
	}
	return ranges[:min(len(ranges), maxListItems)]
}

func (p *parser) rangesAnnotation() string {
	return strings.TrimSpace(p.service.Annotations[v1.AnnotationLoadBalancerSourceRangesKey])
}

func (p *parser) readSourceRanges() {
	if field := p.service.Spec.LoadBalancerSourceRanges; len(field) > 0 {
		for _, text := range p.firstRanges("spec.loadBalancerSourceRanges", field) {
			ipRange, err := sourceRange.parse(clean(text))
			if err != nil {
				p.failField(model.Sources, "spec.loadBalancerSourceRanges: %q %v", text, err)
			}
			p.SourceRanges = append(p.SourceRanges, ipRange)
		}
	} else if text := p.rangesAnnotation(); text != "" {
		items, _ := split(text, len(text)) // No text has more items than bytes.
		err := list(
			&p.SourceRanges,
			sourceRange,
		).read(strings.Join(p.firstRanges(v1.AnnotationLoadBalancerSourceRangesKey, items), ","))
		// A template that joined empty values must not open the Service to everyone.
		if err == nil && len(p.SourceRanges) == 0 {
			err = errors.New("lists no range, use one such as 192.0.2.0/24")
		}
		if err != nil {
			p.failField(
				model.Sources,
				"%s",
				entry{key: v1.AnnotationLoadBalancerSourceRangesKey, text: text}.message(err.Error()),
			)
		}
	} else {
		p.SourceRanges = []netip.Prefix{network.Anywhere}
		p.DefaultRanges = true
	}
	slices.SortFunc(p.SourceRanges, netip.Prefix.Compare)
	skipped := lists.Select(p.SourceRanges, func(r netip.Prefix) bool { return r.Addr().Is6() })
	p.SourceRanges = slices.Compact(lists.Select(p.SourceRanges, func(r netip.Prefix) bool { return r.Addr().Is4() }))
	names := cluster.Join(lists.Map(skipped, netip.Prefix.String))
	if len(skipped) > 0 && len(p.SourceRanges) == 0 {
		p.warnField("the source range %s is IPv6, and an LBU serves only IPv4, so nobody gets in; add an IPv4 range",
			names)
	} else if len(skipped) > 0 {
		p.warnField("the source range %s is IPv6, and an LBU serves only IPv4, so it is skipped", names)
	}
}

func (p *parser) hasRanges() bool {
	return len(p.service.Spec.LoadBalancerSourceRanges) > 0 || p.rangesAnnotation() != ""
}

func (p *parser) buildGroups() {
	p.AccessGroups = lists.Without(p.AccessGroups, nil)
	p.Groups = lists.AppendNew(slices.Clone(p.AccessGroups), p.extraGroups...)
	// Without ranges that group was to decide who may connect, so its loss must not open the Service to everyone.
	if p.unreadable[keyGroups] && p.DefaultRanges {
		p.Frozen |= model.Sources
	}
}
