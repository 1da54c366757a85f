package build

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/utils/ptr"

	"github.com/osc-ccm/osc-ccm/internal/certs"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/annotations"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// Service is one Service, parsed.
type Service struct {
	*v1.Service
	Parsed annotations.Result
	// Record is what its condition says of earlier work.
	Record model.Record
	// Digests cover what it says now. They lack that of the nodes.
	Digests model.Digests
	// Unshared is the balancer that it would have to itself.
	Unshared model.Desired
	Form     model.AddressForm

	options Options
}

// Parse reads a Service. A bad value is in Parsed.Errors, and freezes its setting.
func Parse(object *v1.Service, options Options) *Service {
	return ParseWithRecord(object, RecordOf(object), options)
}

// ParseWithRecord is Parse for a caller that knows a newer record than the Service has.
func ParseWithRecord(object *v1.Service, record model.Record, options Options) *Service {
	s := &Service{Service: object, Record: record, options: options}
	published := addressesOf(object)
	if options.mayHaveLeftClass(object) {
		// The controller of its new class has written these.
		published = nil
	}

	policy := annotations.Policy{Defaults: options.Defaults, Trusted: options.TrustedNamespaces}
	// A default never changes the type of an LBU. A Service that is served and has no recorded type was made public
	// before there was a default.
	if record.KeptType != "" || len(published) > 0 && policy.Defaults.DecidesType() {
		policy.Internal = new(record.KeptType == model.InternalType || record.KeptType == model.ChosenInternalType)
	}
	s.Parsed = policy.Parse(object)
	s.applyOptions(options)

	s.Unshared = s.desiredIfUnshared(options)
	s.Unshared.Owner.Published = published
	hadDefault := record.KeptType == model.InternalType || record.KeptType == model.PublicType
	s.Unshared.TypeByDefault = !s.Parsed.TypeSet && (hadDefault || policy.Defaults.DecidesType())
	wasChosenPublic := record.KeptType == model.ChosenPublicType
	s.Unshared.PublicByDefault = !s.Parsed.TypeSet && !policy.Defaults.IsInternal() && !wasChosenPublic
	s.Digests = model.Digests{Spec: s.specDigest(options), Tags: cluster.Digest(options.Tags.With(nil))}
	if !s.Parsed.Frozen.Has(model.Status) {
		s.Form = model.AddressForm{
			Hostname: s.Parsed.Address != annotations.IP,
			IP:       s.Parsed.Address != annotations.Hostname,
			VIP:      s.Parsed.IPMode == v1.LoadBalancerIPModeVIP,
		}
	}
	return s
}

// applyOptions adds what the operator has set for all Services.
func (s *Service) applyOptions(options Options) {
	parsed := &s.Parsed
	parsed.Tags = options.Tags.With(parsed.Tags)
	if len(parsed.Tags) > annotations.MaxTags {
		parsed.Frozen |= model.Tags
		s.fail("the tags of the annotation and of --extra-loadbalancer-tags add up to %d, use at most %d",
			len(parsed.Tags), annotations.MaxTags)
	}
	if parsed.Secret != "" && !slices.Contains(options.SecretNamespaces, s.Namespace) {
		s.fail("Secret %s is not read, as namespace %s is not in --tls-secret-namespaces; add it there",
			parsed.Secret, s.Namespace)
		parsed.Secret = ""
	}
	if options.SharedGroup != "" {
		parsed.Groups = lists.AppendNew(parsed.Groups, options.SharedGroup)
		// Under Outscale's CCM that group alone decided who gets in.
		parsed.AccessGroups = lists.AppendNew(parsed.AccessGroups, options.SharedGroup)
		if parsed.DefaultRanges {
			parsed.SourceRanges = nil
		}
	}
}

func (s *Service) fail(format string, args ...any) {
	s.Parsed.Errors = append(s.Parsed.Errors, fmt.Sprintf(format, args...))
}

func (s *Service) desiredIfUnshared(options Options) model.Desired {
	parsed := s.Parsed
	desired := model.Desired{
		Owner: model.Owner{
			ID:          cluster.OwnerID(s.UID),
			Namespace:   s.Namespace,
			Name:        s.Name,
			Class:       ptr.Deref(s.Spec.LoadBalancerClass, ""),
			Had:         s.Record.LBUs,
			Pins:        s.Record.Pins,
			Transitions: s.Record.Transitions,
		},
		Instances:      parsed.Instances,
		Internal:       parsed.Internal,
		Named:          parsed.Named,
		TypeSet:        parsed.TypeSet && !parsed.TypeInDoubt,
		RetireAfter:    parsed.RetireAfter,
		Adopt:          parsed.Adopt,
		Retain:         parsed.Retain,
		PolicySet:      parsed.PolicySet,
		IPPool:         parsed.IPPool,
		Groups:         parsed.Groups,
		Tags:           parsed.Tags,
		HealthCheck:    parsed.HealthCheck,
		CheckTimingSet: parsed.CheckTimingSet,
		CustomCheck:    parsed.CustomCheck,
		AccessLog:      parsed.AccessLog,
		Attributes:     parsed.Attributes,
		DrainingSet:    parsed.DrainingSet,
		Local:          s.IsLocal(),
		TargetRole:     cluster.Role(parsed.TargetRole),
		NoNodeRules:    options.NoNodeRules,
		Frozen:         parsed.Frozen &^ model.BackendSet,
		Annotations:    annotationsDigest(s.Service),
	}
	for _, listener := range parsed.Listeners {
		desired.Ports = append(desired.Ports, s.portOf(listener))
	}
	if !parsed.Frozen.Has(model.BackendSet) {
		desired.Selector = s.selector()
	}
	if parsed.Paused {
		desired.PausedBy = "the annotation osc-load-balancer-paused"
	} else if options.ReportOnly {
		desired.PausedBy = "--drift-repair=report"
	}
	return desired
}

func (s *Service) portOf(listener outscale.Listener) model.Port {
	parsed := s.Parsed
	port := model.Port{
		Listener:       listener,
		Service:        cluster.OwnerID(s.UID),
		Proxy:          slices.Contains(parsed.ProxyPorts, listener.BackendPort),
		Cookie:         parsed.Cookie,
		Sources:        parsed.SourceRanges,
		DefaultSources: parsed.DefaultRanges,
		AccessGroups:   parsed.AccessGroups,
		ExtraGroups:    lists.Without(parsed.Groups, parsed.AccessGroups),
		Private:        parsed.TypeSet && parsed.Internal || parsed.TypeInDoubt,
		Frozen:         parsed.Frozen & model.PortSettings,
	}
	if port.GroupsDecide() {
		port.Sources = nil
	}
	if port.Certificate == model.UnusableCertificate {
		port.Frozen |= model.Listeners
	}
	return port
}

func (s *Service) selector() labels.Selector {
	withValues := maps.Clone(s.Parsed.TargetLabels)
	var bareKeys labels.Requirements
	for _, key := range s.Parsed.TargetKeys {
		delete(withValues, key)
		exists, err := labels.NewRequirement(key, selection.Exists, nil)
		utilruntime.Must(err) // The parser has checked the key.
		bareKeys = append(bareKeys, *exists)
	}
	return labels.SelectorFromValidatedSet(withValues).Add(bareKeys...)
}

// UseSecret gives the TLS ports the certificate of the Service's Secret, or the reason why it cannot be used.
func (s *Service) UseSecret(pair *certs.Pair, err error) {
	if err != nil {
		s.fail("Secret %s cannot be used: %v", s.Parsed.Secret, err)
		return
	}
	for i, port := range s.Unshared.Ports {
		if port.Certificate == model.FromSecret {
			s.Unshared.Ports[i].Pair = pair
		}
	}
}

func (s *Service) String() string { return "Service " + s.Unshared.Owner.String() }

// IsLocal reports whether the Service has externalTrafficPolicy Local.
func (s *Service) IsLocal() bool {
	return s.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal
}

// IsExposureUnknown reports whether a bad value leaves open which ports the Service has, or whom they admit.
func (s *Service) IsExposureUnknown() bool {
	return s.Parsed.Frozen.Has(model.Listeners | model.Sources)
}

// OldestFirst orders Services by their age.
func OldestFirst(a, b *Service) int {
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.String(), b.String()))
}

func addressesOf(service *v1.Service) model.Addresses {
	var addresses model.Addresses
	for _, entry := range service.Status.LoadBalancer.Ingress {
		address := model.Address{Hostname: entry.Hostname}
		if ip, err := netip.ParseAddr(entry.IP); err == nil {
			address.IP = ip
			address.VIP = ptr.Deref(entry.IPMode, "") != v1.LoadBalancerIPModeProxy
		}
		addresses = append(addresses, address)
	}
	return addresses
}
