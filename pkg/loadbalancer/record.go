package loadbalancer

import (
	"fmt"
	"hash/crc32"
	"maps"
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
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/spec"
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
	annotations := maps.Clone(service.Annotations)
	delete(annotations, spec.PauseKey)
	delete(annotations, v1.LastAppliedConfigAnnotation)
	if len(annotations) == 0 {
		annotations = nil
	}
	return cluster.Digest(annotations)
}

func specDigest(service *v1.Service, options Options, annotations string) string {
	s := service.Spec
	fields := []string{
		strings.Join(s.LoadBalancerSourceRanges, ","), s.LoadBalancerIP, string(s.ExternalTrafficPolicy),
		strconv.Itoa(int(s.HealthCheckNodePort)), string(options.SharedGroup), strconv.FormatBool(options.NoNodeRules),
	}
	for _, port := range s.Ports {
		fields = append(fields, fmt.Sprintf("%s %s %d %d", port.Name, port.Protocol, port.Port, port.NodePort))
	}
	return annotations + "-" + cluster.Digest(fields)
}

func inputsOf(service *v1.Service, options Options, want planner.Desired) inputs {
	nodes := make([]byte, 0, len(want.Backends.IDs)*len("i-01234567"))
	for _, id := range want.Backends.IDs {
		nodes = append(nodes, id...)
	}
	return inputs{
		spec: specDigest(service, options, want.Annotations), nodes: fmt.Sprintf("%08x", crc32.ChecksumIEEE(nodes)),
		tags: cluster.Digest(options.Tags.With(nil)),
	}
}

// record is the content of the LoadBalancerApplied condition. With it, a new process tells edits from repairs.
type record struct {
	// inputs are those last applied. They are empty if there is no record.
	inputs
	// first is set until the Service has been applied once.
	first bool
	// applying names the inputs of which an edit has begun, and held has the digest of each repair that is held back.
	applying, held []string
}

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
	maxHeld = 800
	// reasonApplying marks the condition of a Service that has not been applied yet.
	reasonApplying = "Applying"
)

var recordForm = regexp.MustCompile(`^Last applied spec (\S+) on nodes (\S+)(?: with tags (\w+))?(?:; applying ([^;]+))?(?:; holding ([^;]+))?`)

func recordOf(service *v1.Service) record {
	condition := meta.FindStatusCondition(service.Status.Conditions, conditionApplied)
	if condition == nil {
		return record{}
	}
	match := recordForm.FindStringSubmatch(condition.Message)
	if match == nil {
		return record{}
	}
	return record{inputs{match[1], match[2], match[3]}, condition.Reason == reasonApplying, strings.Fields(match[4]), strings.Fields(match[5])}
}

func (r record) condition() metav1.Condition {
	c := metav1.Condition{
		Type: conditionApplied, Status: metav1.ConditionTrue, Reason: "Applied",
		Message: fmt.Sprintf("Last applied spec %s on nodes %s with tags %s", r.spec, r.nodes, r.tags),
	}
	if r.first {
		c.Status, c.Reason = metav1.ConditionFalse, reasonApplying
	}
	if len(r.applying) > 0 {
		c.Message += "; applying " + strings.Join(r.applying, " ")
	}
	if len(r.held) > 0 {
		c.Message += "; holding " + strings.Join(r.held, " ")
	}
	return c
}

func (r record) wasApplied() bool { return r.spec != "" && !r.first }

// next returns the record that follows a plan. An input counts as applied once none of its settings is being edited.
func (r record) next(now inputs, history planner.History) record {
	held := slices.Sorted(maps.Keys(history.Held))
	next := record{inputs: r.inputs, held: held[:min(len(held), maxHeld)]}
	for _, s := range sections {
		edited := history.Edited().Has(s.settings)
		if edited {
			next.applying = append(next.applying, s.name)
		}
		if !edited || *s.digest(&next.inputs) == "" {
			*s.digest(&next.inputs) = *s.digest(&now)
		}
	}
	next.first = !r.wasApplied() && slices.Contains(next.applying, "spec")
	return next
}

// history rebuilds what an earlier process knew. Where an input has changed since, all that follows from it counts as edited.
func (r record) history(now inputs, inSync bool) planner.History {
	annotations, _, _ := strings.Cut(now.spec, "-")
	h := planner.History{Held: lists.Set(r.held), Takeover: planner.Takeover{
		Edited: r.spec != "" && !strings.HasPrefix(r.spec, annotations), Matched: r.wasApplied() && inSync,
	}}
	for _, s := range sections {
		if *s.digest(&r.inputs) != *s.digest(&now) || slices.Contains(r.applying, s.name) {
			h.Unknown |= s.settings
		}
	}
	return h
}

// recall reads what a Service's conditions say of the work done on it.
func recall(service *v1.Service, options Options, want planner.Desired, lbus []*outscale.LBU) (record, planner.History) {
	stored, now := recordOf(service), inputsOf(service, options, want)
	if stored.spec != "" && stored.tags == "" {
		stored.inputs = fromFormat1(stored.inputs, now, service, options, lbus)
	}
	return stored, stored.history(now, meta.IsStatusConditionTrue(service.Status.Conditions, conditionInSync))
}
