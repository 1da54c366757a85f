package resolve

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file decides who gets into each port. Our own group admits the source ranges, and the user's groups admit whom
// they will, since osc-ccm never changes them. The rules are:
//
//  1. Without source ranges, the user's access groups decide, and our group admits nobody.
//  2. With source ranges, the ranges decide. An access group that admits other clients is detached.
//  3. A public LBU gains no port and no client for a Service that asks for an internal one.

// resolveAccess changes the sources of the ports where what the cloud has must count.
func (r *resolver) resolveAccess() {
	for i := range r.ports {
		port := &r.ports[i]
		if port.GroupsDecide() && !port.Frozen.Has(model.Sources) {
			r.resolveGroupSources(port)
		}
		// On a shared LBU, one Service's extra group may be too open for another Service.
		if detached := lists.Select(port.ExtraGroups, r.isTooOpen); len(detached) > 0 {
			port.Sources = sortedRanges(slices.Concat(port.Sources, r.rangesAdmittedBy(detached, port.Port)))
		}
	}
	asked := slices.Clone(r.ports)
	for i := range r.ports {
		if r.isTooPublic(r.ports[i]) {
			r.limitToPresentClients(&r.ports[i])
		}
	}
	r.resolveInterimGroup(asked)
}

// isTooPublic reports whether a public LBU serves a port whose Service asks for an internal one.
func (r *resolver) isTooPublic(port model.Port) bool {
	return port.Private && len(r.publicLBUs()) > 0
}

// publicLBUs includes those that are being deleted, which may still serve, but none that has retired and is closed.
func (r *resolver) publicLBUs() []*outscale.LBU {
	return lists.Select(slices.Concat(r.owned.LBUs, r.owned.Deleting), func(lbu *outscale.LBU) bool {
		return !lbu.Internal && (len(lbu.Listeners) > 0 || !r.hasRetired(lbu))
	})
}

// isNewToPublicLBUs reports whether no public LBU has a port. A listener may be missing because it is being replaced,
// and its rules then show that the port is not new.
func (r *resolver) isNewToPublicLBUs(port outscale.Port) bool {
	for _, lbu := range r.publicLBUs() {
		if _, exists := lbu.Listener(port); exists {
			return false
		}
	}
	return r.Group == nil || !r.hasRuleFor(port)
}

// resolveGroupSources is for a port without source ranges.
func (r *resolver) resolveGroupSources(port *model.Port) {
	isUnusable := func(id cluster.GroupID) bool { return r.obstacleToGroup(id) != "" && !r.isAttached(id) }
	if slices.ContainsFunc(port.AccessGroups, isUnusable) {
		// The port keeps its clients. On a shared LBU, the rules of a port that is new to a Service are another's.
		if !r.Owner.IsShared() || port.IsForwardedBy(r.Serving...) {
			port.Frozen |= model.Sources
		}
		r.Pending.AddAll(model.Sources)
		return
	}
	// Our group admits the clients of each group that the LBU will not have.
	port.Sources = r.rangesAdmittedBy(lists.Select(port.AccessGroups, func(id cluster.GroupID) bool {
		mayAttach := r.mayAttach(id) && !r.isTooPublic(*port)
		return r.isTooOpen(id) || !r.isAttached(id) && !mayAttach
	}), port.Port)

	if !port.MayKeep.Has(model.Sources) || r.anyAdmits(r.desired.Groups, port.Port) || r.Group == nil {
		return
	}
	if r.anyAdmits([]cluster.GroupID{r.Group.ID}, port.Port) {
		port.Frozen |= model.Sources
		r.keep(model.Sources, port.Port, "port %d is still open to its earlier clients, because security group %s "+
			"has no rule for it; add one, and that group then decides who gets in",
			port.Port, cluster.Join(port.AccessGroups))
	}
}

// isAttached reports whether every LBU that exists has a group.
func (r *resolver) isAttached(id cluster.GroupID) bool {
	return !slices.ContainsFunc(r.Serving, func(lbu *outscale.LBU) bool { return !slices.Contains(lbu.Groups, id) })
}

// mayAttach reports whether the LBUs may gain a group. While the source ranges of a port are unreadable, the group may
// be too open for it.
func (r *resolver) mayAttach(id cluster.GroupID) bool {
	mayBeTooOpen := func(port model.Port) bool {
		return port.Frozen.Has(model.Sources) && !slices.Contains(port.ExtraGroups, id)
	}
	return slices.Contains(r.desired.Groups, id) && !r.Frozen.Has(model.Groups) &&
		!slices.ContainsFunc(r.desired.Ports, mayBeTooOpen)
}

// limitToPresentClients leaves a port only those of its sources that get in already.
func (r *resolver) limitToPresentClients(port *model.Port) {
	// What is held back here is applied as an edit once the Service and its LBU agree again.
	r.Pending.AddAll(model.PortSettings | model.Groups | model.NodeRules)

	var groups []cluster.GroupID
	for _, lbu := range r.publicLBUs() {
		groups = append(groups, lbu.Groups...)
	}
	present := r.rangesAdmittedBy(groups, port.Port)
	if r.isNewToPublicLBUs(port.Port) {
		present = nil
	}

	var both []netip.Prefix
	for _, wanted := range port.Sources {
		for _, admitted := range present {
			if network.Covers(admitted, wanted) {
				both = append(both, wanted)
			} else if network.Covers(wanted, admitted) {
				both = append(both, admitted)
			}
		}
		if r.isBeingGranted(port.Port, wanted) {
			both = append(both, wanted)
		}
	}
	port.Sources = sortedRanges(both)
}

// isBeingGranted reports whether a rule has failed and will be tried again. The wider one that it replaces may be gone.
func (r *resolver) isBeingGranted(port outscale.Port, source netip.Prefix) bool {
	if r.Group == nil {
		return false
	}
	grant := change.Grant{Group: r.Group.ID, Rule: network.FromRange(port, source)}
	_, hasFailed := r.actual.Failures[change.KeyOf(grant)]
	return hasFailed
}

func sortedRanges(ranges []netip.Prefix) []netip.Prefix {
	slices.SortFunc(ranges, netip.Prefix.Compare)
	return slices.Compact(ranges)
}

// inboundRules returns the rules of some groups that let anyone into a port.
func (r *resolver) inboundRules(groups []cluster.GroupID, port outscale.Port) []outscale.Rule {
	var rules []outscale.Rule
	for _, id := range groups {
		if group := r.cloud.Groups[id]; group != nil {
			rules = append(rules, lists.Select(group.Rules, func(rule outscale.Rule) bool {
				admitsNobody := rule.Group == id && !r.anyVMHas(id)
				return rule.Flow == outscale.Inbound && network.CoversPort(rule, port) && !admitsNobody
			})...)
		}
	}
	return rules
}

func (r *resolver) anyVMHas(id cluster.GroupID) bool {
	return r.cloud.VMs.Any(func(vm *outscale.VM) bool { return slices.Contains(vm.Groups, id) })
}

func (r *resolver) anyAdmits(groups []cluster.GroupID, port outscale.Port) bool {
	return len(r.inboundRules(groups, port)) > 0
}

func (r *resolver) rangesAdmittedBy(groups []cluster.GroupID, port outscale.Port) []netip.Prefix {
	ranges := lists.Map(r.inboundRules(groups, port), rangeOf)
	return sortedRanges(lists.Select(ranges, netip.Prefix.IsValid))
}

// ruleBeyondRanges returns a rule of a group that admits other clients to one of some ports than its source ranges do.
func (r *resolver) ruleBeyondRanges(id cluster.GroupID, ports []model.Port) (outscale.Rule, bool) {
	for _, port := range ports {
		if port.DefaultSources || port.Frozen.Has(model.Sources) {
			continue
		}
		for _, rule := range r.inboundRules([]cluster.GroupID{id}, port.Port) {
			if admitsOthers(rule, port) {
				return rule, true
			}
		}
	}
	return outscale.Rule{}, false
}

// isTooOpen reports whether a group must be detached. An extra group may admit anyone to the ports of its Service.
func (r *resolver) isTooOpen(id cluster.GroupID) bool {
	_, admitsOthers := r.ruleBeyondRanges(id, lists.Select(r.desired.Ports, func(port model.Port) bool {
		return !slices.Contains(port.ExtraGroups, id)
	}))
	return admitsOthers
}

// groupsOf returns the security groups that an LBU should have.
func (r *resolver) groupsOf(lbu *model.LBU) []cluster.GroupID {
	if r.Group == nil {
		return lbu.Actual.Groups
	}
	groups := []cluster.GroupID{r.Group.ID}
	have := slices.Concat(lbu.Actual.Groups, sourceOfKeptSettings(lbu).Groups)
	for _, id := range lists.Without(slices.Concat(r.desired.Groups, have), groups) {
		if !r.isInterimGroup(r.cloud.Groups[id]) && r.shouldHaveGroup(lbu, id, slices.Contains(have, id)) {
			groups = append(groups, id)
		}
	}
	if r.Interim != nil && r.Interim.Group.ID != change.NewGroup && lbu.Actual.Internal {
		groups = append(groups, r.Interim.Group.ID)
	}
	return groups
}

// shouldHaveGroup decides on a group that the Service names, or that the LBU has.
func (r *resolver) shouldHaveGroup(lbu *model.LBU, id cluster.GroupID, isAttached bool) bool {
	isNamed := slices.Contains(r.desired.Groups, id)
	// While the annotation is unreadable, any group may be meant as an extra one.
	mayBeExtra := !isNamed && r.desired.Frozen.Has(model.Groups)
	isTooOpen := r.isTooOpen(id) && !mayBeExtra
	rule, admitsOthers := r.ruleBeyondRanges(id, r.desired.Ports)

	switch {
	case isTooOpen && isAttached && r.desired.NoNodeRules && r.MayKeep.Has(model.Groups):
		r.keep(model.Groups, 0, "LBU %s has security group %s, which admits %s beyond the source ranges. The nodes "+
			"may admit the LBU only by that group, and osc-ccm may not write their rules", lbu.Name(), id, rule)
		return true
	case isTooOpen:
		if isNamed {
			r.Notes.Add(model.TooOpen, "security group %s does not let its clients in. It admits %s, which is more "+
				"than the source ranges do, so it is not attached; to let its clients in too, name it in "+
				"osc-load-balancer-extra-security-groups",
				id, rule)
		}
		return false
	case r.Frozen.Has(model.Groups):
		return isAttached && (isNamed || r.servesOwner(sourceOfKeptSettings(lbu)))
	case !isNamed:
		if r.MayKeep.Has(model.Groups) {
			r.keep(model.Groups, 0, "LBU %s has security group %s, which the Service does not name", lbu.Name(), id)
		}
		return r.MayKeep.Has(model.Groups)
	}
	if admitsOthers {
		r.Notes.Add(model.TooOpen, "security group %s admits %s, which is more than the source ranges do; "+
			"remove that rule or detach the group", id, rule)
	}
	isPrivate := func(port model.Port) bool { return port.Private }
	isTooPublic := !lbu.Actual.Internal && slices.ContainsFunc(r.desired.Ports, isPrivate)
	return isAttached || r.mayAttach(id) && !isTooPublic
}

// servesOwner is false for an LBU whose groups and clients are those of a former Service.
func (r *resolver) servesOwner(lbu *outscale.LBU) bool {
	if !r.Owner.IsShared() && r.Owner.Published.Has(lbu) {
		return true
	}
	return slices.ContainsFunc(r.ports, func(port model.Port) bool { return port.IsForwardedBy(lbu) })
}

// checkClosedPorts names the ports that no client gets into.
func (r *resolver) checkClosedPorts() {
	closed := map[cluster.OwnerID][]outscale.Port{}
	for _, port := range r.ports {
		hasOwnMessage := port.Frozen.Has(model.Sources|model.Listeners) || r.Frozen.Has(model.Groups) ||
			r.isTooPublic(port)
		usersGroups := lists.Without(r.LBUs[0].Groups, []cluster.GroupID{r.Group.ID})
		if len(port.Sources) == 0 && !hasOwnMessage && !r.anyAdmits(usersGroups, port.Port) {
			closed[port.Service] = append(closed[port.Service], port.Port)
		}
	}
	for _, port := range r.ports {
		numbers := closed[port.Service]
		if len(numbers) == 0 || numbers[0] != port.Port {
			continue
		}
		cure := "give spec.loadBalancerSourceRanges an IPv4 range"
		if port.GroupsDecide() {
			cure = "add a rule for it to security group " + cluster.Join(port.AccessGroups) +
				", or set spec.loadBalancerSourceRanges"
		}
		r.Notes.AddFor(port.Port, model.NobodyAdmitted, "no client gets into port %s; %s",
			cluster.Join(lists.Map(numbers, func(number outscale.Port) string { return fmt.Sprint(number) })), cure)
	}
}
