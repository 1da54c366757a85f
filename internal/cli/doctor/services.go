package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cli/target"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/manifests"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
)

// A Service's path is shown in two halves, so that one fault at the front is not repeated for every node.
const (
	clientToLBU = "client to LBU"
	lbuToNode   = "LBU to node port"
)

// These mark the two dead ends that are not a fault of one cloud resource.
const (
	noLBU            = "(none)"
	noRunningBackend = "no running node is a backend"
)

// service is what should get through an LBU.
type service struct {
	listeners []outscale.Listener
	// clients is empty if only the LBU's own rules tell who they are.
	clients  []netip.Prefix
	backends []cluster.VMID
	// local is true if nodes without a pod of the Service fail the health check by design.
	local bool
}

func (e *examination) examineServices(ctx context.Context) error {
	survey, err := target.Survey(ctx, e.inv, e.LoadBalancers, e.Cluster)
	if err != nil {
		return err
	}
	if e.Nodes == nil {
		e.examineLBUs(ctx)
	}
	for _, r := range survey.Services {
		if r.Service.DeletionTimestamp == nil && r.Service.Spec.Type == v1.ServiceTypeLoadBalancer && e.Only.Has(manifests.Key(r.Service)) {
			r.Plan = target.PlanOf(survey, r)
			e.examineService(ctx, r)
		}
	}
	for _, warning := range survey.Warnings {
		e.warn("%s", warning)
	}
	for _, lbu := range survey.Retained {
		if e.Only.Has(lbu.Tags.Service()) {
			e.note("%s", target.DescribeRetained(lbu))
		}
	}
	if e.Only.All() {
		for _, orphan := range survey.Orphans {
			e.warn("%s; osc-ccm cleanup deletes it", orphan)
		}
	}
	return e.checkSelectionFound()
}

// checkSelectionFound keeps a mistyped name from passing for a healthy Service.
func (e *examination) checkSelectionFound() error {
	where := "the cluster has no LoadBalancer Service that osc-ccm serves"
	if e.Services == nil {
		where = "only the cloud was read, and no LBU is tagged for a Service"
	}
	hints := append([]string{"osc-ccm status lists them"}, target.ClassesLeftOut(e.inv.Snapshot(), e.LoadBalancers, e.Services)...)
	for _, name := range e.Only.Names {
		if !slices.ContainsFunc(e.report.Subjects, func(s Subject) bool { return s.Name == "Service "+name }) {
			return errors.Join(e.KubeErr, fmt.Errorf("%s by the name %s; %s", where, name, strings.Join(hints, "; ")))
		}
	}
	if e.Only.Namespace != "" && len(e.report.Subjects) == 0 {
		return errors.Join(e.KubeErr, fmt.Errorf("%s in namespace %s; %s", where, e.Only.Namespace, strings.Join(hints, "; ")))
	}
	return nil
}

func (e *examination) examineService(ctx context.Context, r loadbalancer.ServiceReport) {
	subject := newSubject("Service "+manifests.Key(r.Service), r.Plan, r.Problems)
	subject.Share = r.Share
	if len(r.LBUs) == 0 {
		subject.addDeadEnd(clientToLBU, "clients", r.Service.Name, network.Hop{
			Kind: network.HopLBU, Resource: noLBU, Problem: "the Service has no LBU", Fix: "see that osc-ccm runs, and read the Service's events",
		})
	}
	local := r.Service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal
	for _, lbu := range r.LBUs {
		want := service{listeners: r.Listeners, clients: r.SourceRanges, backends: r.Backends, local: local}
		// An invalid Service asks for nothing, and its LBU goes on as it was.
		if len(want.listeners) == 0 {
			want.listeners = target.ListenersOf(r, lbu)
		}
		e.walk(ctx, &subject, lbu, want)
	}
	subject.refix(func(hop network.Hop) string { return e.serviceFix(r, hop) })
	for _, warning := range r.Warnings {
		e.warn("%s: %s", subject.Name, warning)
	}
	e.report.add(subject)
}

// examineLBUs walks the Services' LBUs as the cloud has them.
func (e *examination) examineLBUs(ctx context.Context) {
	for _, lbu := range target.ServingLBUs(e.inv.Snapshot()) {
		if !e.Only.Has(lbu.Tags.Service()) {
			continue
		}
		// The Local policy shows as an HTTP check on a port that is neither kube-proxy's nor a listener's.
		check := lbu.HealthCheck
		local := check.Protocol == outscale.ProtocolHTTP && check.Port != network.KubeProxyPort &&
			!slices.ContainsFunc(lbu.Listeners, func(l outscale.Listener) bool { return l.BackendPort == check.Port })
		subject := newSubject(target.OwnerOf(lbu), change.Plan{}, nil)
		e.walk(ctx, &subject, lbu, service{listeners: lbu.Listeners, backends: lbu.Backends, local: local})
		e.report.add(subject)
	}
}

// readHealth returns nil if the health cannot be read.
func (e *examination) readHealth(ctx context.Context, lbu *outscale.LBU) map[cluster.VMID]outscale.Health {
	if e.readFailed {
		// Waiting out the same fault for each LBU would take minutes.
		ctx = outscale.WithoutRetries(ctx)
	}
	e.tolerate(target.ReadHealth(ctx, e.inv, lbu))
	return maps.Clone(e.inv.Details(lbu.Name).Health)
}

func (e *examination) walk(ctx context.Context, subject *Subject, lbu *outscale.LBU, want service) {
	name, s := string(lbu.Name), e.inv.Snapshot()
	if len(want.listeners) == 0 {
		subject.addDeadEnd(clientToLBU, "clients", name, network.Hop{Kind: network.HopListener, Resource: name, Problem: "it has no listener", Fix: "create one"})
		return
	}
	health := e.readHealth(ctx, lbu)
	anyUp := slices.Contains(slices.Collect(maps.Values(health)), outscale.HealthUp)
	if want.local && anyUp {
		for id := range health {
			health[id] = outscale.HealthUp
		}
	}
	walked := false
	for _, listener := range want.listeners {
		for _, path := range front(s, lbu, listener, want.clients) {
			subject.add(clientToLBU, path)
		}
		for _, id := range want.backends {
			if vm := s.VMs[id]; vm != nil {
				walked = e.addNodePath(subject, lbuToNode, network.LBUToBackend(s, lbu, vm, listener.BackendPort, health)) || walked
			}
		}
	}
	if !walked {
		subject.addDeadEnd(lbuToNode, name, "nodes", network.Hop{
			Kind: network.HopBackendLink, Resource: name, Problem: noRunningBackend, Fix: "see that some running Node is eligible for the Service",
		})
	}
	subject.refix(func(hop network.Hop) string {
		if hop.Kind == network.HopBackendHealth && hop.Resource == name && !anyUp {
			return deadPortFix(lbu)
		}
		return e.clusterAPIFix(hop)
	})
}

// front returns the path from each range of clients to a listener.
func front(s inventory.Snapshot, lbu *outscale.LBU, want outscale.Listener, clients []netip.Prefix) (paths []network.Path) {
	if len(clients) == 0 {
		clients = admitted(s, lbu, want.Port)
	}
	have, _ := lbu.Listener(want.Port)
	for _, client := range clients {
		path := network.ClientToLBU(s, client, lbu, want.Port)
		for i, hop := range path.Hops {
			if hop.Kind == network.HopListener && hop.State == network.Open && have.BackendPort != want.BackendPort {
				hop.State, hop.Problem = network.Broken, fmt.Sprintf("port %d forwards to port %d", want.Port, have.BackendPort)
				hop.Fix = fmt.Sprintf("make it forward to node port %d", want.BackendPort)
				path.Hops[i] = hop
			}
		}
		paths = append(paths, path)
	}
	return paths
}

// admitted returns the ranges that an LBU's groups admit on a port, or everyone if they admit nobody.
// It returns none if they admit only the members of groups, who have no range to walk from.
func admitted(s inventory.Snapshot, lbu *outscale.LBU, port outscale.Port) (ranges []netip.Prefix) {
	nobody := true
	for _, group := range s.Groups.Where(func(g *outscale.Group) bool { return slices.Contains(lbu.Groups, g.ID) }) {
		for _, rule := range lists.Select(group.Rules, func(r outscale.Rule) bool { return r.Flow == outscale.Inbound && network.CoversPort(r, port) }) {
			nobody = false
			if rule.Range.IsValid() {
				ranges = append(ranges, rule.Range)
			}
		}
	}
	if nobody {
		return []netip.Prefix{network.Anywhere}
	}
	return ranges
}
