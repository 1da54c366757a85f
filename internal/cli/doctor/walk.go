package doctor

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cli/target"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// A Service's path is shown in two halves, so that one fault before the LBU is not repeated for every node.
const (
	clientToLBU = "client to LBU"
	lbuToNode   = "LBU to node port"
)

// traffic is what should get through an LBU.
type traffic struct {
	listeners []outscale.Listener
	// clients is empty if only the LBU's own rules tell who they are.
	clients  []netip.Prefix
	backends []cluster.VMID
	// local is true if nodes without a pod of the Service fail the health check by design.
	local bool
}

// walkLBU adds the paths from the clients to an LBU, and from there to each backend.
func (e *examination) walkLBU(ctx context.Context, subject *Subject, lbu *outscale.LBU, want traffic) {
	name := string(lbu.Name)
	if len(want.listeners) == 0 {
		subject.addDeadEnd(clientToLBU, "clients", name, network.Hop{
			Kind:     network.HopListener,
			Resource: name,
			Problem:  "it has no listener",
			Fix:      "create one",
		})
		return
	}
	health := e.readHealth(ctx, lbu)
	anyUp := slices.Contains(slices.Collect(maps.Values(health)), outscale.HealthUp)
	if want.local && anyUp {
		// The nodes that are down have no pod, which is no fault.
		for id := range health {
			health[id] = outscale.HealthUp
		}
	}

	cloud := e.inv.Snapshot()
	hasRunningBackend := false
	for _, listener := range want.listeners {
		for _, path := range clientPaths(cloud, lbu, listener, want.clients) {
			subject.add(clientToLBU, path)
		}
		for _, id := range want.backends {
			vm := cloud.VMs[id]
			if vm == nil {
				continue
			}
			path := network.LBUToBackend(cloud, lbu, vm, listener.BackendPort, health)
			if e.addNodePath(subject, lbuToNode, path) {
				hasRunningBackend = true
			}
		}
	}
	if !hasRunningBackend {
		finding := subject.addDeadEnd(lbuToNode, name, "nodes", network.Hop{
			Kind:     network.HopBackendLink,
			Resource: name,
			Problem:  "no running node is a backend",
			Fix:      "see that some running Node is eligible for the Service",
		})
		finding.noBackend = true
	}

	subject.replaceFixes(func(finding Finding) string {
		unhealthy := finding.Hop.Kind == network.HopBackendHealth && finding.Hop.Resource == name
		if unhealthy && !anyUp {
			return deadPortFix(lbu)
		}
		return e.clusterAPIFix(finding)
	})
}

// readHealth returns a copy of the health of an LBU's backends, or nil if it cannot be read.
func (e *examination) readHealth(ctx context.Context, lbu *outscale.LBU) map[cluster.VMID]outscale.Health {
	if e.readFailed {
		// Waiting out the same fault for each LBU would take minutes.
		ctx = outscale.WithoutRetries(ctx)
	}
	e.tolerate(target.ReadHealth(ctx, e.inv, lbu))
	return maps.Clone(e.inv.Details(lbu.Name).Health)
}

// clientPaths returns the path from each range of clients to a listener.
func clientPaths(
	cloud inventory.Snapshot, lbu *outscale.LBU, want outscale.Listener, clients []netip.Prefix,
) []network.Path {
	if len(clients) == 0 {
		clients = admittedRanges(cloud, lbu, want.Port)
	}
	have, _ := lbu.Listener(want.Port)
	var paths []network.Path
	for _, client := range clients {
		path := network.ClientToLBU(cloud, client, lbu, want.Port)
		for i := range path.Hops {
			hop := &path.Hops[i]
			// Package network knows only that the listener exists, not where the Service wants it to lead.
			if hop.Kind == network.HopListener && hop.State == network.Open && have.BackendPort != want.BackendPort {
				hop.State = network.Broken
				hop.Problem = fmt.Sprintf("port %d forwards to port %d", want.Port, have.BackendPort)
				hop.Fix = fmt.Sprintf("make it forward to node port %d", want.BackendPort)
			}
		}
		paths = append(paths, path)
	}
	return paths
}

// admittedRanges returns the ranges that an LBU's groups admit on a port. If they admit nobody, it returns the whole
// internet, so that the report shows a broken path. If they admit only other groups, there is no range to walk from.
func admittedRanges(cloud inventory.Snapshot, lbu *outscale.LBU, port outscale.Port) []netip.Prefix {
	var ranges []netip.Prefix
	hasRule := false
	groups := cloud.Groups.Where(func(g *outscale.Group) bool { return slices.Contains(lbu.Groups, g.ID) })
	for _, group := range groups {
		for _, rule := range group.Rules {
			if rule.Flow != outscale.Inbound || !network.CoversPort(rule, port) {
				continue
			}
			hasRule = true
			if rule.Range.IsValid() {
				ranges = append(ranges, rule.Range)
			}
		}
	}
	if !hasRule {
		return []netip.Prefix{network.Anywhere}
	}
	return ranges
}
