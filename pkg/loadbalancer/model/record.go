package model

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Digests cover all that a balancer's desired state is made from. They are stored, so each is taken from what the
// user wrote, and never from a type of ours.
type Digests struct {
	// Spec covers the Service. It begins with the digest of its annotations.
	Spec string
	// Nodes covers the ids of the backends.
	Nodes string
	// Tags covers --extra-loadbalancer-tags.
	Tags string
}

// Part is a part of the desired state that a record can name as being applied.
type Part string

// The parts. Each but the address has a digest.
const (
	SpecPart  Part = "spec"
	NodesPart Part = "nodes"
	TagsPart  Part = "tags"
	// AddressPart is named while an address is still to come. That may outlast every change to the cloud.
	AddressPart Part = "address"
)

// LBUType is the type of an LBU as a record has it.
type LBUType string

// The types.
const (
	InternalType LBUType = "internal"
	PublicType   LBUType = "public"
	// These two were asked for by the Service, even if it has lost that annotation since.
	ChosenInternalType LBUType = "chosen-internal"
	ChosenPublicType   LBUType = "chosen-public"
)

// Record is the message of a Service's LoadBalancerApplied condition, which is a stored format. With it, a new
// process tells edits from drift, and knows what the Service had.
type Record struct {
	// Digests are those that were last applied. They are empty if there is no record.
	Digests
	// First is true until the Service has been applied once.
	First bool
	// Applying names the parts of which an edit has begun.
	Applying []Part
	// Held has a digest of each repair that a pause holds back.
	Held []string

	// LBUs are those that have served the Service. A lost one stays until it is replaced.
	LBUs []cluster.LBUName
	// Pins are the public IPs that the Service asked for and got.
	Pins []netip.Addr
	// KeptType makes a lost LBU come back with the same type if the Service does not choose one.
	KeptType LBUType

	// Share is the key of a shared LBU, and SharedSettings the digest of the settings that are in force on it.
	Share, SharedSettings string
	// Ports are the Service's own on a shared LBU.
	Ports []outscale.Port
	// Host is set if the Service joined a shared LBU by invitation. It names a namespace that owns the key.
	Host string
	// Kept has the digest of each of the Service's Keeps, or NothingKept. It is empty until a release that writes
	// stored format 3 has seen the Service's LBU.
	Kept []string
	// Transitions has the LBUs that are on their way in or out.
	Transitions Transitions
}

// NothingKept tells a record without Keeps from one of an older release.
const NothingKept = "none"

// ServiceRecord is one Service's record, beside what the Service says now.
type ServiceRecord struct {
	Record
	// Now lacks the digest of the nodes, which is known only once the backends are.
	Now Digests
	// PortsNow are the ports that the Service is granted.
	PortsNow []outscale.Port
	// Reinterpreted are the settings that an upgrade has changed, although the Service is the same.
	Reinterpreted Settings
}

// Exists reports whether the Service has a record.
func (r Record) Exists() bool { return r.Spec != "" }

// WasApplied reports whether the Service has been applied once.
func (r Record) WasApplied() bool { return r.Exists() && !r.First }

// IsApplying reports whether an edit of a part has begun.
func (r Record) IsApplying(part Part) bool { return slices.Contains(r.Applying, part) }

// HasSharedPorts reports whether the Service has ports on a shared LBU.
func (r Record) HasSharedPorts() bool { return r.Share != "" && len(r.Ports) > 0 }

// Format 1 ends after the nodes.
var recordForm = regexp.MustCompile(`^Last applied spec (\S+) on nodes (\S+)(?: with tags (\w+))?(.*)`)

// ParseRecord reads a record, but for First. It returns the zero record for any other text.
func ParseRecord(message string) Record {
	match := recordForm.FindStringSubmatch(message)
	if match == nil {
		return Record{}
	}
	r := Record{Digests: Digests{Spec: match[1], Nodes: match[2], Tags: match[3]}}
	for section := range strings.SplitSeq(match[4], "; ") {
		name, values, _ := strings.Cut(section, " ")
		for value := range strings.FieldsSeq(values) {
			r.read(name, value)
		}
	}
	return r
}

func (r *Record) read(name, value string) {
	switch name {
	case "applying":
		r.Applying = append(r.Applying, Part(value))
	case "holding":
		r.Held = append(r.Held, value)
	case "lbus":
		r.LBUs = append(r.LBUs, cluster.LBUName(value))
	case "pins":
		if address, err := netip.ParseAddr(value); err == nil {
			r.Pins = append(r.Pins, address)
		}
	case "type":
		r.KeptType = LBUType(value)
	case "share":
		r.Share = value
	case "terms":
		r.SharedSettings = value
	case "moving":
		if transition, ok := parseTransition(value); ok {
			r.Transitions = append(r.Transitions, transition)
		}
	case "host":
		r.Host = value
	case "kept":
		r.Kept = append(r.Kept, value)
	case "ports":
		if port, err := strconv.ParseUint(value, 10, 16); err == nil {
			r.Ports = append(r.Ports, outscale.Port(port))
		}
	}
}

// recordRemark is for a person who comes across the record. Every reader skips it, as a section that it does not know.
const recordRemark = "; this is osc-ccm's own record, and needs no action"

// String returns the text that ParseRecord reads.
func (r Record) String() string {
	return fmt.Sprintf("Last applied spec %s on nodes %s with tags %s", r.Spec, r.Nodes, r.Tags) +
		section("applying", r.Applying...) +
		section("holding", r.Held...) +
		section("lbus", r.LBUs...) +
		section("pins", r.Pins...) +
		section("type", r.KeptType) +
		section("share", r.Share) +
		section("terms", r.SharedSettings) +
		section("ports", r.Ports...) +
		section("host", r.Host) +
		section("kept", r.Kept...) +
		section("moving", r.Transitions...) +
		recordRemark
}

func section[T comparable](name string, values ...T) string {
	var none T
	if len(values) == 0 || values[0] == none {
		return ""
	}
	texts := lists.Map(values, func(value T) string { return fmt.Sprint(value) })
	return "; " + name + " " + strings.Join(texts, " ")
}
