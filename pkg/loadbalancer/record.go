package loadbalancer

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/annotations"
)

// inputs are digests of all that a balancer's desired state is made from. They are stored, so each is taken from
// what the user wrote, and never from a type of ours.
type inputs struct {
	// spec covers the Service. It begins with the digest of its annotations.
	spec string
	// nodes covers the ids of the backends, and tags covers --extra-loadbalancer-tags.
	nodes, tags string
}

// annotationsDigest is also stored in a tag.
func annotationsDigest(service *v1.Service) string {
	values := maps.Clone(service.Annotations)
	delete(values, annotations.PauseKey)
	delete(values, v1.LastAppliedConfigAnnotation)
	if len(values) == 0 {
		values = nil
	}
	return cluster.Digest(values)
}

func (r *request) specDigest(options Options) string {
	s := r.service.Spec
	fields := []string{
		strings.Join(s.LoadBalancerSourceRanges, ","), s.LoadBalancerIP, string(s.ExternalTrafficPolicy),
		strconv.Itoa(int(s.HealthCheckNodePort)), string(options.SharedGroup), strconv.FormatBool(options.NoNodeRules),
	}
	for _, port := range s.Ports {
		fields = append(fields, fmt.Sprintf("%s %s %d %d", port.Name, port.Protocol, port.Port, port.NodePort))
	}
	fields = append(fields, annotations.Defaults(options.Defaults).Pairs()...)
	return r.desired.Annotations + "-" + cluster.Digest(fields)
}

func (r *request) inputs(backends *planner.Backends) inputs {
	return inputs{spec: r.digests.spec, nodes: backends.Digest, tags: r.digests.tags}
}

// record is the content of the LoadBalancerApplied condition. With it, a new process tells edits from repairs.
type record struct {
	// inputs are those last applied. They are empty if there is no record.
	inputs
	// first is set until the Service has been applied once.
	first bool
	// applying names the inputs of which an edit has begun, and held has the digest of each repair that is held back.
	applying, held []string

	// lbus are those that the Service has been served by, and pins the addresses that it asked for and got.
	lbus []cluster.LBUName
	pins []netip.Addr
	// keptType is set for LBUs whose type the Service does not choose, so that a lost one comes back the same.
	keptType lbuType
	// share is the key of a shared LBU, terms the digest of its settings, and ports are the Service's on it.
	share, terms string
	ports        []outscale.Port
}

type lbuType string

const (
	internalType lbuType = "internal"
	publicType   lbuType = "public"
)

// section is one of the inputs, and the settings that follow from it.
type section struct {
	name     string
	digest   func(*inputs) *string
	settings planner.Settings
}

var sections = []section{
	{"spec", func(in *inputs) *string { return &in.spec }, planner.AllSettings &^ planner.BackendSet},
	{"nodes", func(in *inputs) *string { return &in.nodes }, planner.BackendSet},
	{"tags", func(in *inputs) *string { return &in.tags }, planner.Tags},
}

const (
	// maxHeld keeps the message within a condition's size.
	maxHeld = 700
	// reasonApplying marks the condition of a Service that has not been applied yet.
	reasonApplying = "Applying"
	// applyingAddress stands among the inputs that are being applied while an address is still to come. That is the
	// last part of an edit, and may outlast every change to the cloud.
	applyingAddress = "address"
)

var recordForm = regexp.MustCompile(`^Last applied spec (\S+) on nodes (\S+)(?: with tags (\w+))?(.*)`)

func recordOf(service *v1.Service) record {
	condition := meta.FindStatusCondition(service.Status.Conditions, conditionApplied)
	if condition == nil {
		return record{}
	}
	match := recordForm.FindStringSubmatch(condition.Message)
	if match == nil {
		return record{}
	}
	parts := map[string][]string{}
	for part := range strings.SplitSeq(match[4], "; ") {
		name, values, _ := strings.Cut(part, " ")
		parts[name] = strings.Fields(values)
	}
	return record{
		inputs: inputs{match[1], match[2], match[3]}, first: condition.Reason == reasonApplying, applying: parts["applying"], held: parts["holding"],
		lbus: lists.Map(parts["lbus"], func(name string) cluster.LBUName { return cluster.LBUName(name) }),
		pins: lists.Map(parts["pins"], func(text string) netip.Addr {
			address, _ := netip.ParseAddr(text) // The zero address names none.
			return address
		}),
		keptType: lbuType(cmp.Or(parts["type"]...)), share: cmp.Or(parts["share"]...), terms: cmp.Or(parts["terms"]...),
		ports: lists.Map(parts["ports"], func(text string) outscale.Port {
			port, _ := strconv.ParseUint(text, 10, 16) // No listener has port zero.
			return outscale.Port(port)
		}),
	}
}

func (r record) condition() metav1.Condition {
	c := metav1.Condition{
		Type: conditionApplied, Status: metav1.ConditionTrue, Reason: "Applied",
		Message: fmt.Sprintf("Last applied spec %s on nodes %s with tags %s", r.spec, r.nodes, r.tags),
	}
	if r.first {
		c.Status, c.Reason = metav1.ConditionFalse, reasonApplying
	}
	c.Message += part("applying", r.applying...) + part("holding", r.held...) + part("lbus", r.lbus...) + part("pins", r.pins...) +
		part("type", r.keptType) + part("share", r.share) + part("terms", r.terms) + part("ports", r.ports...)
	return c
}

func part[T comparable](name string, values ...T) string {
	var none T
	if len(values) == 0 || values[0] == none {
		return ""
	}
	return "; " + name + " " + strings.Trim(fmt.Sprint(values), "[]")
}

func (r record) wasApplied() bool { return r.spec != "" && !r.first }

// next returns the record that follows a plan. An input counts as applied once none of its settings is being edited.
func (r record) next(now inputs, history planner.History, addressDue bool) record {
	held := slices.Sorted(maps.Keys(history.Held))
	next := r
	next.applying, next.held = nil, held[:min(len(held), maxHeld)]
	for _, s := range sections {
		edited := history.Edited().Has(s.settings)
		if edited {
			next.applying = append(next.applying, s.name)
		}
		if !edited || *s.digest(&next.inputs) == "" {
			*s.digest(&next.inputs) = *s.digest(&now)
		}
	}
	if addressDue {
		next.applying = append(next.applying, applyingAddress)
	}
	next.first = !r.wasApplied() && slices.Contains(next.applying, "spec")
	return next
}

// history rebuilds what an earlier process knew. Where an input has changed since, all that follows from it counts as edited.
func (r record) history(now inputs, inSync bool) planner.History {
	values, _, _ := strings.Cut(now.spec, "-")
	h := planner.History{Held: lists.Set(r.held), Takeover: planner.Takeover{
		Edited: r.spec != "" && !strings.HasPrefix(r.spec, values), Matched: r.wasApplied() && inSync,
	}}
	for _, s := range sections {
		if *s.digest(&r.inputs) != *s.digest(&now) || slices.Contains(r.applying, s.name) {
			h.Unknown |= s.settings
		}
	}
	return h
}

// recall reads what the conditions of a balancer's Services say of the work done on it.
func recall(requests []*request, backends *planner.Backends, lbus []*outscale.LBU) (all planner.History) {
	all.Held = map[string]bool{}
	for _, r := range requests {
		now := r.inputs(backends)
		if r.record.spec != "" && r.record.tags == "" {
			r.record.inputs = r.fromFormat1(now, lbus)
		}
		// Unknown is only ever written over True.
		inSync := meta.FindStatusCondition(r.service.Status.Conditions, conditionInSync)
		one := r.record.history(now, inSync != nil && inSync.Status != metav1.ConditionFalse)
		// A port of a shared LBU can come free without any edit of the Service that waits for it.
		if r.record.share != "" && !slices.Equal(r.record.ports, r.frontPorts()) {
			one.Unknown |= planner.PortSettings | planner.NodeRules
		}
		maps.Copy(all.Held, one.Held)
		all.Unknown, all.Takeover = all.Unknown|one.Unknown, one.Takeover
	}
	// Members that only ever waited for a port have a record too, and nothing that could have been damaged.
	if !slices.ContainsFunc(requests, func(r *request) bool { return r.record.share == "" || len(r.record.ports) > 0 }) {
		all.Unknown = planner.AllSettings
	}
	return all
}

// withHoldings returns the record with what a plan shows the Service to have. What is lost stays until it is replaced.
func (r record) withHoldings(asked *request, d design, result planner.Result, had []cluster.LBUName) record {
	r.share, r.terms, r.ports = d.Owner.Share, cmp.Or(d.terms, r.terms), nil
	if r.share != "" {
		if r.ports = asked.frontPorts(); len(r.ports) == 0 {
			return record{inputs: r.inputs, first: r.first, applying: r.applying, share: r.share}
		}
	}
	if r.lbus = had; !d.PinsPublicIP() && !d.Frozen.Has(planner.PublicIPs) || len(result.LBUs) >= len(d.Instances) {
		r.pins = result.PinnedIPs()
	}
	if asked.desired.TypeSet {
		r.keptType = ""
	} else if len(result.LBUs) > 0 && (result.KeepsType || asked.desired.TypeByDefault) {
		r.keptType = map[bool]lbuType{true: internalType, false: publicType}[result.LBUs[0].Internal]
	}
	return r
}
