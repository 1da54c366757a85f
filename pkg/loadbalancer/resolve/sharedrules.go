package resolve

import (
	"net/netip"
	"slices"
	"sort"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file shares out the rules of a shared LBU's group when the quota has no room for all of them.

// rulesForEqualShares returns the rules that fit the quota if the longest lists of source ranges are cut. No list is
// cut below an equal share, so the rules may still be too many.
func (r *resolver) rulesForEqualShares(ports []model.ClientPort, room int) []outscale.Rule {
	services := sets.New(lists.Map(r.ports, func(port model.Port) cluster.OwnerID { return port.Service })...)
	equalShare := max(room/max(services.Len(), 1), 1)
	admitted := sets.New(lists.Map(lists.Select(r.Group.Rules, isClientRule), rangeOf)...)

	rulesPerSource := r.rulesPerSource(ports)

	rulesFor := func(share int) []outscale.Rule {
		cut := slices.Clone(ports)
		for i, port := range cut {
			mostSources := max(share/rulesPerSource[r.serviceOn(port.Port)], 1)
			// Clients who get in already are the last to go.
			sources := slices.SortedStableFunc(slices.Values(port.Sources), func(a, b netip.Prefix) int {
				return lists.TrueFirst(admitted.Has(a), admitted.Has(b))
			})
			cut[i].Sources = sources[:min(len(sources), mostSources)]
		}
		return spanRules(cut)
	}
	beyondShare := sort.Search(room-equalShare, func(i int) bool { return len(rulesFor(equalShare+i+1)) > room })
	return rulesFor(equalShare + beyondShare)
}

// rulesPerSource returns how many rules each source range of a Service takes. One rule spans its ports as far as the
// next port of another Service.
func (r *resolver) rulesPerSource(ports []model.ClientPort) map[cluster.OwnerID]int {
	rules := map[cluster.OwnerID]int{}
	services := lists.Map(ports, func(port model.ClientPort) cluster.OwnerID { return r.serviceOn(port.Port) })
	for _, service := range slices.Compact(services) {
		rules[service]++
	}
	return rules
}

func (r *resolver) serviceOn(number outscale.Port) cluster.OwnerID {
	port, _ := r.port(number)
	return port.Service
}

func rangeOf(rule outscale.Rule) netip.Prefix { return rule.Range }

// makeRoomForEqualShares takes rules from the Services that have more than an equal share, while another lacks one of
// its own. At other times every rule is asked for, since only a try shows that the quota was raised.
func (r *resolver) makeRoomForEqualShares() {
	room, _ := r.roomForClients()
	if !r.Owner.IsShared() || len(r.Clients.Rules) <= room {
		return
	}
	rules := r.rulesForEqualShares(r.Clients.Ports, room)
	if len(lists.Without(rules, r.Group.Rules)) > 0 {
		r.Clients.Rules = rules
		r.Pending.AddAll(model.Sources)
	}
}

// refuseCrowdingPorts closes a port of a shared LBU, or leaves it closed, if it lies inside the spans of other members
// and the quota has no room to split those. The other members would lose clients otherwise.
func (r *resolver) refuseCrowdingPorts() {
	if !r.Owner.IsShared() || r.Group == nil {
		return
	}
	room, _ := r.roomForClients()
	ports := r.clientPorts()
	if len(spanRules(ports)) <= room || len(r.rulesForEqualShares(ports, room)) <= room {
		return
	}
	var granted []model.Port
	for _, port := range r.ports {
		// Withdrawn access must close in any case, so the spans are split after all if the listener cannot go now.
		mustStay := r.isListening(port.Port) && !r.mayCloseNow(port)
		if mustStay || !r.isInsideOthersSpan(port) {
			granted = append(granted, port)
		} else {
			r.refusePort(port.Port)
		}
	}
	r.ports = granted
}

func (r *resolver) isInsideOthersSpan(port model.Port) bool {
	return slices.ContainsFunc(r.Group.Rules, func(rule outscale.Rule) bool {
		return rule.Protocol == outscale.TCP && rule.From < port.Port && port.Port < rule.To && admitsOthers(rule, port)
	})
}

func (r *resolver) mayCloseNow(port model.Port) bool {
	for _, lbu := range r.Serving {
		listener, _ := lbu.Listener(port.Port)
		refusal := r.actual.RefusalOf(change.DeleteListener{LBU: lbu.Name, Listener: listener})
		if refusal.Refused || lbu.State != outscale.LBUActive {
			return false
		}
	}
	return len(r.Serving) > 0 && !port.Frozen.Has(model.Sources)
}

func (r *resolver) refusePort(port outscale.Port) {
	r.Notes.AddFor(port, model.Failed, "port %d is closed, because the shared LBU's security group has reached the "+
		"quota of %s. To save rules, one rule covers the ports on both sides of it, and they have other source "+
		"ranges; use their ranges, a port above or below theirs, or another share key",
		port, outscale.QuotaRulesPerGroup)
	r.Pending.Add(model.PortItem(model.Listeners, port))
	for _, lbu := range r.Serving {
		r.Unready = append(r.Unready, model.LBUPort{LBU: lbu.Name, Port: port})
		if listener, exists := lbu.Listener(port); exists {
			const why = "its port admits other members' clients"
			r.close(model.Closing{LBU: lbu.Name, Listener: listener, Why: why, Expected: true})
		}
	}
}
