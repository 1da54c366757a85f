package loadbalancer

import (
	"fmt"
	"net/netip"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/health"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file says whether clients reach a Service. It is pure, and package network does the walking.

// traffic returns what should get through one of a Service's LBUs.
func (r round) traffic(member *build.Member, lbu *outscale.LBU) network.Traffic {
	want := network.Traffic{Local: member.IsLocal(), Clients: map[outscale.Port][]netip.Prefix{}}
	if backends := r.target.Backends; backends != nil && !backends.NoNodes {
		want.Backends = backends.IDs
	} else {
		// The LBU keeps the backends that it has.
		want.Backends = lbu.Backends
	}
	// An invalid Service asks for no listener, and its LBU keeps those that it has.
	if member.IsExposureUnknown() || len(member.Ports) == 0 {
		want.Listeners = r.listenersOf(member, lbu)
		return want
	}
	for _, port := range member.Ports {
		// A listener that is frozen or kept may lead to another port than the Service's.
		listener, exists := lbu.Listener(port.Port)
		if !exists || !(port.Frozen | r.target.Kept).Has(model.Listeners) {
			listener = port.Listener
		}
		want.Listeners = append(want.Listeners, listener)
	}
	want.KeptClosed = r.keptClosed(member, lbu)
	for _, port := range r.target.Clients.Ports {
		want.Clients[port.Port] = port.Sources
	}
	return want
}

// keptClosed returns the ports that a Service asks for, and that one of its LBUs must not open.
func (r round) keptClosed(member *build.Member, lbu *outscale.LBU) []outscale.Port {
	target := r.target.LBUOf(lbu)
	if target == nil {
		return nil
	}
	if target.Closed {
		return member.FrontPorts()
	}
	var closed []outscale.Port
	for _, port := range member.Ports {
		isWanted := slices.ContainsFunc(target.Listeners, func(l model.Listener) bool { return l.Port == port.Port })
		// A port also lacks its listener while its Secret is being uploaded, or if a command may not read that Secret.
		// Nothing is known to be wrong with the Secret then, so the port is not closed on purpose.
		awaitsSecret := port.Certificate == model.FromSecret && (port.Pair != nil || len(member.Parsed.Errors) == 0)
		if !isWanted && !awaitsSecret {
			closed = append(closed, port.Port)
		}
	}
	return closed
}

// reach is what the walk of a Service's paths has found. It leaves out the health of the backends: one that is down
// loses no traffic, and the health monitor's verdict tells when all are.
type reach struct {
	// brokenHops describes each hop that stops a path, with its fix.
	brokenHops []string
	// isCutOff is true if a port of one of the LBUs gets no traffic at all.
	isCutOff bool
}

// walk walks the paths through the LBUs whose addresses clients have.
func (r round) walk(member *build.Member) reach {
	var found reach
	for _, lbu := range r.publishedLBUs(member) {
		want := r.traffic(member, lbu)
		hops := r.describeBrokenHops(r.walkAlike(lbu, want))
		if len(hops) == 0 {
			continue
		}
		found.brokenHops = lists.AppendNew(found.brokenHops, hops...)
		// A port still serves if it has other clients or backends than it should, so walk again with those that it has.
		want.Clients = nil
		want.Backends = lbu.Backends
		ports, _ := r.walkAlike(lbu, want)
		found.isCutOff = found.isCutOff || slices.ContainsFunc(ports, isCutOff)
	}
	return found
}

// walkAlike walks to the first of each set of backends that are alike, and returns those sets too. A walk to each of
// 1,000 nodes would cost seconds in every sweep.
func (r round) walkAlike(lbu *outscale.LBU, want network.Traffic) ([]network.PortPaths, [][]cluster.VMID) {
	cloud := r.actual.Cloud
	backendHealth := cloud.Details[lbu.Name].Health
	alike := network.AlikeBackends(cloud, lbu, want.Backends, backendHealth)
	want.Backends = lists.Map(alike, func(vms []cluster.VMID) cluster.VMID { return vms[0] })
	return network.ThroughLBU(cloud, lbu, want, backendHealth), alike
}

// brokenHop returns the first hop that stops a path, other than the health of its backend.
func brokenHop(path network.Path) (network.Hop, bool) {
	for _, hop := range path.Hops {
		if hop.State == network.Broken && hop.Kind != network.HopBackendHealth {
			return hop, true
		}
	}
	return network.Hop{}, false
}

func isCutOff(port network.PortPaths) bool {
	mayPass := func(path network.Path) bool {
		_, isBroken := brokenHop(path)
		return !isBroken
	}
	allBroken := func(paths []network.Path) bool { return len(paths) > 0 && !slices.ContainsFunc(paths, mayPass) }
	return allBroken(port.FromClients) || allBroken(port.ToNodes)
}

// describeBrokenHops has one line for each broken hop, however many paths it stops.
func (r round) describeBrokenHops(ports []network.PortPaths, alike [][]cluster.VMID) []string {
	var paths []network.Path
	for _, port := range ports {
		paths = slices.Concat(paths, port.FromClients, port.ToNodes)
	}
	return lists.Map(network.Blockages(paths, brokenHop), func(blockage network.Blockage[network.Path]) string {
		var nodes []string
		for _, vms := range alike {
			leadsThere := func(path network.Path) bool { return path.To == string(vms[0]) }
			if slices.ContainsFunc(blockage.Paths, leadsThere) {
				nodes = append(nodes, lists.Map(vms, r.target.Backends.Name)...)
			}
		}
		if len(nodes) == 0 {
			return blockage.Hop.String()
		}
		slices.Sort(nodes)
		return fmt.Sprintf("on the way to node %s, %s", cluster.Join(nodes), blockage.Hop)
	})
}

// reachableCondition sums up a walk and the verdict on health. It also reports whether a port gets no traffic for want
// of an LBU or of a path.
func (s summary) reachableCondition(member *build.Member, verdict health.Verdict) (_ metav1.Condition, isCutOff bool) {
	const kind = build.ConditionReachable
	if len(s.lbusOf(member)) == 0 {
		message := "The Service has no LBU; the condition " + build.ConditionInSync + " says why"
		return kube.FalseCondition(kind, "NoLoadBalancer", message), true
	}

	found := s.walk(member)
	switch {
	case found.isCutOff:
		message := "A port gets no traffic: " + kube.JoinMessages(found.brokenHops)
		return kube.FalseCondition(kind, model.Unreachable, message), true
	case verdict.IsDown:
		messages := append([]string{verdict.Condition.Message}, found.brokenHops...)
		return kube.FalseCondition(kind, model.NoHealthyBackend, messages...), false
	case len(found.brokenHops) > 0:
		message := "Some clients or nodes are cut off: " + kube.JoinMessages(found.brokenHops)
		return kube.FalseCondition(kind, model.PartlyUnreachable, message), false
	}
	if why := s.whyPathsAreUnknown(member); why != "" {
		return kube.UnknownCondition(kind, "CloudUnreadable", why), false
	}
	return kube.TrueCondition(kind, "Reachable", network.NothingBroken), false
}

// whyPathsAreUnknown returns "" if the reads that the walk rests on describe the present.
func (s summary) whyPathsAreUnknown(member *build.Member) string {
	if s.actual.err != nil && s.readsKeepFailing {
		return "osc-ccm cannot read the cloud, so it cannot tell whether traffic gets through; the condition " +
			build.ConditionInSync + " has the error"
	}
	needsRoutes := func(lbu *outscale.LBU) bool { return !lbu.Internal && lbu.Subnet != "" }
	if !s.actual.hasCurrentRoutes && slices.ContainsFunc(s.publishedLBUs(member), needsRoutes) {
		return "The route tables or the internet services have not been read lately, so a broken route would go " +
			"unseen; if this lasts, see that the EIM policy allows ReadRouteTables and ReadInternetServices"
	}
	return ""
}
