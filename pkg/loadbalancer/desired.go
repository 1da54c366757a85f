package loadbalancer

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/spec"
)

// request is what one Service asks for.
type request struct {
	// desired lacks the backends.
	desired planner.Desired
	form    planner.AddressForm
	// selector is nil if the annotation is unreadable.
	selector labels.Selector
	parsed   spec.Result
}

func requestOf(service *v1.Service, options Options) request {
	parsed := spec.Parse(service)
	parsed.Tags = options.Tags.With(parsed.Tags)
	if len(parsed.Tags) > spec.MaxTags {
		parsed.Errors = append(parsed.Errors,
			fmt.Sprintf("the tags of the annotation and of --extra-loadbalancer-tags add up to %d, use at most %d", len(parsed.Tags), spec.MaxTags))
	}
	if shared := options.SharedGroup; shared != "" {
		parsed.Groups = lists.AppendNew(parsed.Groups, shared)
		// Under v0 the shared group alone decided who gets in, and ours must not open more.
		if parsed.DefaultRanges {
			parsed.SourceRanges = nil
		}
	}
	r := request{parsed: parsed, desired: planner.Desired{
		Owner:     planner.Owner{ID: ownerOf(service), Namespace: service.Namespace, Name: service.Name, Published: addressesOf(service)},
		Instances: parsed.Instances, Internal: parsed.Internal, IPPool: parsed.IPPool, Groups: parsed.Groups, Tags: parsed.Tags,
		HealthCheck: parsed.HealthCheck, CustomCheck: parsed.CustomCheck, AccessLog: parsed.AccessLog, Attributes: parsed.Attributes,
		Selective: len(parsed.TargetLabels) > 0, TargetRole: cluster.Role(parsed.TargetRole), NoNodeRules: options.NoNodeRules,
		Annotations: annotationsDigest(service),
	}}
	if len(parsed.Errors) > 0 {
		r.desired.Frozen = planner.AllSettings &^ planner.BackendSet
	} else {
		r.form = planner.AddressForm{Hostname: parsed.Address != spec.IP, IP: parsed.Address != spec.Hostname, VIP: parsed.IPMode == v1.LoadBalancerIPModeVIP}
	}
	proxied := lists.Set(parsed.ProxyPorts)
	for _, listener := range parsed.Listeners {
		r.desired.Ports = append(r.desired.Ports, planner.Port{
			Listener: listener, Proxy: proxied[listener.BackendPort],
			Sources: parsed.SourceRanges, DefaultSources: parsed.DefaultRanges, Frozen: r.desired.Frozen,
		})
	}
	if !parsed.BadTargets {
		r.selector = labels.SelectorFromValidatedSet(parsed.TargetLabels)
	}
	switch {
	case parsed.Paused:
		r.desired.HeldBy = "the annotation osc-load-balancer-paused"
	case options.ReportOnly:
		r.desired.HeldBy = "--drift-repair=report"
	}
	return r
}

// notes returns what is wrong with the Service itself, given how many LBUs it has.
func (r request) notes(lbus []*outscale.LBU) (notes planner.Notes) {
	if len(r.parsed.Warnings) > 0 {
		notes.Add(planner.Ignored, "%s", strings.Join(r.parsed.Warnings, "; "))
	}
	problems, nameErrors := r.parsed.Errors, lists.Without(r.parsed.NameErrors, nil)
	if len(problems) > 0 || len(lbus) < len(r.parsed.Instances) {
		problems = slices.Concat(problems, nameErrors)
	} else if len(nameErrors) > 0 {
		notes.Add(planner.Ignored, "%s; LBU %s keeps its name", nameErrors[0], lbus[0].Name)
	}
	if len(problems) > 0 {
		notes.Add(planner.Invalid, "%s", strings.Join(problems, "; "))
	}
	return notes
}

func addressesOf(service *v1.Service) []planner.Address {
	return lists.Map(service.Status.LoadBalancer.Ingress, func(entry v1.LoadBalancerIngress) planner.Address {
		ip, _ := netip.ParseAddr(entry.IP) // Without one, the zero address is right.
		return planner.Address{Hostname: entry.Hostname, IP: ip, VIP: ip.IsValid() && ptr.Deref(entry.IPMode, "") != v1.LoadBalancerIPModeProxy}
	})
}

func ingressOf(address planner.Address) v1.LoadBalancerIngress {
	entry := v1.LoadBalancerIngress{Hostname: address.Hostname}
	if address.IP.IsValid() {
		entry.IP, entry.IPMode = address.IP.String(), new(v1.LoadBalancerIPModeProxy)
	}
	if address.VIP {
		entry.IPMode = new(v1.LoadBalancerIPModeVIP)
	}
	return entry
}
