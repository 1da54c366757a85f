package loadbalancer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// wholeSettings belong to the LBU, so the Services that share one must agree on them.
const wholeSettings = planner.AllSettings &^ (planner.PortSettings | planner.Addresses)

// term is one setting of a whole LBU. Its value goes into a stored digest.
type term struct{ name, value string }

func (r *request) sharedCheck() outscale.HealthCheck {
	check := r.desired.HealthCheck
	if !r.desired.CustomCheck {
		check.Protocol, check.Port, check.Path = outscale.ProtocolHTTP, network.KubeProxyPort, "/healthz"
	}
	return check
}

func (r *request) terms() []term {
	d, check, log, timeouts := r.desired, r.sharedCheck(), r.desired.AccessLog, r.desired.Attributes
	each := func(value func(planner.Instance) string) string {
		return strings.Join(lists.Map(d.Instances, value), ",")
	}
	names := ""
	if d.Named {
		names = each(func(i planner.Instance) string { return fmt.Sprint(i.Names) })
	}
	return []term{
		{"type", strconv.FormatBool(d.Internal)},
		{"number of instances", strconv.Itoa(len(d.Instances))},
		{"name", names},
		{"subnet", each(func(i planner.Instance) string { return string(i.Zone) + string(i.Subnet) })},
		{"address", d.IPPool + each(func(i planner.Instance) string { return i.IP.String() })},
		{"security groups", fmt.Sprint(slices.Sorted(slices.Values(d.Groups)))},
		{"tags", fmt.Sprint(d.Tags)},
		{"choice of nodes", fmt.Sprint(r.parsed.TargetLabels, d.TargetRole)},
		{"health check", fmt.Sprint(check.Protocol, check.Port, check.Path, check.Interval, check.Timeout, check.HealthyThreshold, check.UnhealthyThreshold)},
		{"time-outs", fmt.Sprint(timeouts.IdleTimeout, timeouts.Draining, timeouts.DrainingTimeout, d.DrainingSet)},
		{"access log", fmt.Sprint(log.Enabled, log.Bucket, log.Prefix, log.Interval)},
		{"deletion policy", strconv.FormatBool(d.Retain)},
	}
}

func (r *request) termsDigest() string {
	return cluster.Digest(lists.Map(r.terms(), func(t term) string { return t.value }))
}

// differences names the terms on which two Services disagree.
func (r *request) differences(other *request) (names []string) {
	theirs := other.terms()
	for i, t := range r.terms() {
		if t != theirs[i] {
			names = append(names, t.name)
		}
	}
	return names
}

func (r *request) String() string { return "Service " + r.desired.Owner.String() }

func oldestFirst(a, b *request) int {
	return cmp.Or(a.service.CreationTimestamp.Compare(b.service.CreationTimestamp.Time), cmp.Compare(a.String(), b.String()))
}

// listensOn reports whether an LBU forwards a port to the Service.
func listensOn(lbus []*outscale.LBU, port planner.Port) bool {
	return slices.ContainsFunc(lbus, func(lbu *outscale.LBU) bool {
		listener, ok := lbu.Listener(port.Port)
		return ok && listener.BackendPort == port.BackendPort
	})
}

// isSeated reports whether a Service has ports on a shared LBU already.
func (r *request) isSeated(lbus []*outscale.LBU) bool {
	return len(r.record.ports) > 0 || slices.ContainsFunc(r.desired.Ports, func(p planner.Port) bool { return listensOn(lbus, p) })
}

// sharing is the design of one shared balancer in the making.
type sharing struct {
	// requests are oldest first, and seated are those of them that have ports already.
	requests, seated []*request
	lbus             []*outscale.LBU
	// model is the Service whose terms hold. It is nil while those that are seated disagree.
	model *request
}

func designShared(owner planner.Owner, requests []*request, cloud inventory.Snapshot) design {
	s := sharing{requests: slices.SortedFunc(slices.Values(requests), oldestFirst)}
	for _, r := range s.requests {
		if len(r.record.ports) > 0 && len(owner.Published) == 0 {
			owner.Published, owner.Had = r.desired.Owner.Published, r.record.lbus
		}
	}
	s.lbus = planner.Desired{Owner: owner}.OwnedLBUs(cloud)
	s.seated = lists.Select(s.requests, func(r *request) bool { return r.isSeated(s.lbus) })
	s.model = s.chooseModel()
	admitted := lists.Select(s.requests, s.admit)
	s.grantPorts(admitted)

	source := cmp.Or(s.model, cmp.Or(s.seated...), s.requests[0])
	d := design{Desired: source.desired, selector: source.selector, terms: source.termsDigest()}
	d.Owner, d.Ports, d.Frozen, d.Annotations, d.Adopt, d.HealthCheck = owner, nil, 0, "", nil, source.sharedCheck()
	if s.model == nil {
		d.Frozen, d.PolicyInDoubt, d.selector, d.terms = wholeSettings&^planner.BackendSet, true, s.agreedSelector(), ""
	}
	if !d.Named {
		d.Instances = sharedInstances(d.Instances, owner, cloud)
	}
	for _, r := range admitted {
		d.Ports = append(d.Ports, r.ports...)
		// One Service's pause must not keep another's damage from being repaired.
		if r.desired.HeldBy == "" {
			d.HeldBy = ""
		}
	}
	return d
}

// sharedInstances names the LBUs after the key, in a way that no other cluster of the account does.
func sharedInstances(instances []planner.Instance, owner planner.Owner, cloud inventory.Snapshot) []planner.Instance {
	instances, name := slices.Clone(instances), "share-"+cluster.Digest([]string{string(cloud.Net), cloud.Cluster.ID(), owner.Share})
	for i := range instances {
		instances[i].Names = []cluster.LBUName{cluster.LBUName(name + "-" + string(rune('a'+i)))}
	}
	return instances
}

// chooseModel keeps the terms that are in force until every seated Service asks for the same new ones.
func (s *sharing) chooseModel() *request {
	readable := func(r *request) bool { return !r.parsed.Frozen.Has(wholeSettings) }
	if len(s.seated) == 0 {
		fitting := lists.Select(s.requests, func(r *request) bool { return readable(r) && s.obstacle(r) == "" && !r.isExposureInDoubt() })
		return cmp.Or(fitting...)
	}
	for _, r := range s.seated {
		if readable(r) && r.record.terms == r.termsDigest() {
			return r
		}
	}
	if slices.ContainsFunc(s.seated, func(r *request) bool { return !readable(r) || len(r.differences(s.seated[0])) > 0 }) {
		return nil
	}
	return s.seated[0]
}

// agreedSelector returns the choice of nodes that all seated Services make, or nil. Doubt about another setting must
// not keep new nodes out.
func (s *sharing) agreedSelector() labels.Selector {
	if len(s.seated) == 0 || slices.ContainsFunc(s.seated, func(r *request) bool {
		return r.selector == nil || !maps.Equal(r.parsed.TargetLabels, s.seated[0].parsed.TargetLabels)
	}) {
		return nil
	}
	return s.seated[0].selector
}

func (r *request) isExposureInDoubt() bool {
	return r.parsed.Frozen.Has(planner.Listeners | planner.Sources)
}

// obstacle says why a Service does not belong on the LBU, or returns "".
func (s *sharing) obstacle(r *request) string {
	switch {
	case r.isLocal():
		return "it has externalTrafficPolicy Local, which needs a health check of its own; use Cluster, or an LBU of its own"
	case len(s.lbus) > 0 && s.lbus[0].Internal != r.desired.Internal:
		return fmt.Sprintf("LBU %s is %s; set the annotation osc-load-balancer-internal to match, or use another key", s.lbus[0].Name, planner.TypeName(s.lbus[0].Internal))
	case s.model != nil && len(r.differences(s.model)) > 0:
		return fmt.Sprintf("it disagrees with %s on the %s; make them agree, or use another key", s.model, cluster.Join(r.differences(s.model)))
	default:
		return ""
	}
}

// admit reports whether a Service gets ports. One that is seated keeps them, and only its edit is refused.
func (s *sharing) admit(r *request) bool {
	seated, obstacle := slices.Contains(s.seated, r), s.obstacle(r)
	switch {
	case r.parsed.Frozen.Has(wholeSettings), !seated && r.isExposureInDoubt():
		return seated
	case obstacle == "" && s.model == nil:
		obstacle = "the Services on it disagree on its settings; make them agree"
	case obstacle == "":
		return true
	}
	if seated {
		r.refusals.Add(planner.NotApplied, "the shared LBU keeps its settings, and serves the Service as before: %s", obstacle)
	} else {
		r.refusals.Add(planner.Blocked, "the Service cannot share the LBU: %s", obstacle)
	}
	return seated
}

// grantPorts gives each port to the Service that has it, or else to the oldest. A newcomer gets all its ports or none.
func (s *sharing) grantPorts(admitted []*request) {
	holders := map[outscale.Port]*request{}
	for _, has := range []func(*request, planner.Port) bool{
		func(_ *request, port planner.Port) bool { return listensOn(s.lbus, port) },
		func(r *request, port planner.Port) bool { return slices.Contains(r.record.ports, port.Port) },
	} {
		for _, r := range admitted {
			for _, port := range r.desired.Ports {
				if holders[port.Port] == nil && has(r, port) {
					holders[port.Port] = r
				}
			}
		}
	}
	for _, r := range admitted {
		for _, port := range r.desired.Ports {
			if holder := holders[port.Port]; holder != nil && holder != r {
				r.refusals.Add(planner.Blocked, "port %d of the shared LBU is taken by %s; use another port, or another key", port.Port, holder)
			} else if holder == r || !r.parsed.Frozen.Has(planner.Instances) {
				// A Service whose share is refused or unreadable keeps its ports, and gets no more.
				r.ports = append(r.ports, port)
			}
		}
		if len(r.ports) < len(r.desired.Ports) && !slices.Contains(s.seated, r) {
			r.ports = nil
		}
		for _, port := range r.ports {
			holders[port.Port] = r
		}
	}
}
