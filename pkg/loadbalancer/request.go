package loadbalancer

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/annotations"
)

// request is what one Service asks for, and what it is granted of the balancer that serves it.
type request struct {
	service *v1.Service
	parsed  annotations.Result
	record  record
	// digests lack that of the nodes.
	digests inputs
	// desired is the balancer that it would have to itself. It lacks the backends.
	desired planner.Desired
	form    planner.AddressForm
	// selector is nil if the annotation is unreadable.
	selector labels.Selector

	// ports are those that it is granted, and refusals say why something is not.
	ports    []planner.Port
	refusals planner.Notes
}

func requestOf(service *v1.Service, options Options) request {
	r, published := request{service: service, record: recordOf(service)}, addressesOf(service)
	policy := annotations.Policy{Defaults: options.Defaults, Trusted: options.TrustedNamespaces}
	// Without a recorded type, a Service that has been served has never had one by default.
	if r.record.keptType != "" || len(published) > 0 && policy.Defaults.DecidesType() {
		policy.Internal = new(r.record.keptType == internalType)
	}
	parsed := policy.Parse(service)
	parsed.Tags = options.Tags.With(parsed.Tags)
	if len(parsed.Tags) > annotations.MaxTags {
		parsed.Frozen |= planner.Tags
		parsed.Errors = append(parsed.Errors,
			fmt.Sprintf("the tags of the annotation and of --extra-loadbalancer-tags add up to %d, use at most %d", len(parsed.Tags), annotations.MaxTags))
	}
	if parsed.Secret != "" && !slices.Contains(options.SecretNamespaces, service.Namespace) {
		parsed.Errors = append(parsed.Errors, fmt.Sprintf("Secret %s is not read, as namespace %s is not in --tls-secret-namespaces; add it there",
			parsed.Secret, service.Namespace))
		parsed.Secret = ""
	}
	if shared := options.SharedGroup; shared != "" {
		parsed.Groups = lists.AppendNew(parsed.Groups, shared)
		// Under v0 the shared group alone decided who gets in, and ours must not open more.
		if parsed.DefaultRanges {
			parsed.SourceRanges = nil
		}
	}
	r.parsed, r.desired = parsed, planner.Desired{
		Owner: planner.Owner{
			ID: cluster.OwnerID(service.UID), Namespace: service.Namespace, Name: service.Name,
			Class: ptr.Deref(service.Spec.LoadBalancerClass, ""), Published: published, Had: r.record.lbus,
		},
		Instances: parsed.Instances, Internal: parsed.Internal, IPPool: parsed.IPPool, Groups: parsed.Groups, Tags: parsed.Tags,
		Named: parsed.Named, TypeSet: parsed.TypeSet, TypeByDefault: !parsed.TypeSet && (policy.Internal != nil || policy.Defaults.DecidesType()),
		Adopt: parsed.Adopt, Retain: parsed.Retain, PolicySet: parsed.PolicySet,
		HealthCheck: parsed.HealthCheck, CustomCheck: parsed.CustomCheck, AccessLog: parsed.AccessLog,
		Attributes: parsed.Attributes, DrainingSet: parsed.DrainingSet,
		Selective: len(parsed.TargetLabels) > 0, TargetRole: cluster.Role(parsed.TargetRole), NoNodeRules: options.NoNodeRules,
		Frozen: parsed.Frozen &^ planner.BackendSet, Annotations: annotationsDigest(service),
	}
	r.digests = inputs{spec: r.specDigest(options), tags: cluster.Digest(options.Tags.With(nil))}
	if !parsed.Frozen.Has(planner.Addresses) {
		r.form = planner.AddressForm{Hostname: parsed.Address != annotations.IP, IP: parsed.Address != annotations.Hostname, VIP: parsed.IPMode == v1.LoadBalancerIPModeVIP}
	}
	proxied := lists.Set(parsed.ProxyPorts)
	for _, listener := range parsed.Listeners {
		r.desired.Ports = append(r.desired.Ports, planner.Port{
			Listener: listener, Proxy: proxied[listener.BackendPort], Cookie: parsed.Cookie,
			Sources: parsed.SourceRanges, DefaultSources: parsed.DefaultRanges, Frozen: parsed.Frozen & planner.PortSettings,
		})
	}
	if !parsed.Frozen.Has(planner.BackendSet) {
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

// requestCache parses each version of a Service once. The zero value is ready to use.
type requestCache struct{ byUID sync.Map }

func (c *requestCache) get(service *v1.Service, options Options) request {
	if known, ok := c.byUID.Load(service.UID); ok && isSameVersion(known.(request).service, service) {
		return known.(request)
	}
	r := requestOf(service, options)
	c.byUID.Store(service.UID, r)
	return r
}

// isSameVersion is true of the watch's copy of a Service and the one that a write of ours returned.
func isSameVersion(a, b *v1.Service) bool {
	return a == b || compareVersions(a, b) == 0 && a.DeletionTimestamp.Equal(b.DeletionTimestamp)
}

// keepOnly forgets all other Services.
func (c *requestCache) keepOnly(requests []request) {
	known := lists.Set(lists.Map(requests, func(r request) types.UID { return r.service.UID }))
	for uid := range c.byUID.Range {
		if !known[uid.(types.UID)] {
			c.byUID.Delete(uid)
		}
	}
}

func (r *request) isLocal() bool {
	return r.service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal
}

func (r *request) frontPorts() []outscale.Port {
	return lists.Map(r.ports, func(p planner.Port) outscale.Port { return p.Port })
}

// publish returns what the Service should tell its clients. One that has no port on a shared LBU has no address.
func (r *request) publish(want planner.Desired, result planner.Result, edited, retrying bool) planner.Publication {
	if want.Owner.Share != "" && len(r.ports) == 0 {
		return planner.Publication{}
	}
	return result.Publish(planner.Status{Published: r.desired.Owner.Published, Form: r.form, Ports: r.frontPorts(), Edited: edited}, retrying)
}

// portStatuses lists every port if one is not served, and otherwise none.
func (r *request) portStatuses() []v1.PortStatus {
	if len(r.parsed.Unserved) == 0 {
		return nil
	}
	served := lists.Map(r.ports, func(p planner.Port) v1.PortStatus {
		return v1.PortStatus{Port: int32(p.Port), Protocol: v1.ProtocolTCP}
	})
	return append(served, r.parsed.Unserved...)
}

// notes returns what is wrong with the Service itself, given how many LBUs it has.
func (r *request) notes(lbus []*outscale.LBU) (notes planner.Notes) {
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
	return append(notes, r.refusals...)
}

func addressesOf(service *v1.Service) []planner.Address {
	return lists.Map(service.Status.LoadBalancer.Ingress, func(entry v1.LoadBalancerIngress) planner.Address {
		ip, _ := netip.ParseAddr(entry.IP) // Without one, the zero address is right.
		return planner.Address{Hostname: entry.Hostname, IP: ip, VIP: ip.IsValid() && ptr.Deref(entry.IPMode, "") != v1.LoadBalancerIPModeProxy}
	})
}

func (r *request) ingressOf(address planner.Address) v1.LoadBalancerIngress {
	entry := v1.LoadBalancerIngress{Hostname: address.Hostname, Ports: r.portStatuses()}
	if address.IP.IsValid() {
		entry.IP, entry.IPMode = address.IP.String(), new(v1.LoadBalancerIPModeProxy)
	}
	if address.VIP {
		entry.IPMode = new(v1.LoadBalancerIPModeVIP)
	}
	return entry
}
