package resolve

import (
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file chooses the parts of a health check that a Service leaves open. They depend on the cluster and on the
// cloud, so they are no part of the desired state, nor of any stored digest.

// assumedRuleLimit stands in for a quota of rules that cannot be read.
const assumedRuleLimit = 50

// chooseCheck returns the desired check with its defaults filled in, and notes if the LBU has other defaults.
func (r *resolver) chooseCheck(lbu *model.LBU) outscale.HealthCheck {
	have := sourceOfKeptSettings(lbu).HealthCheck
	plain := r.desired.HealthCheck
	if r.keepsInheritedCheck(lbu) {
		return plain
	}
	hasDefaults := r.isDefaultCheck(have)
	isPaused := r.desired.PausedBy != "" && hasDefaults && !r.desired.CheckTimingSet && r.mayHaveClients(lbu)

	want := plain
	switch {
	case !r.leavesProbeOpen():
	case r.Owner.IsShared() && plain.Port == network.KubeProxyPort:
		// No member's node port speaks for the others, so this is the last resort.
		if r.actual.DefaultCheck == model.NodePortCheck && len(r.ports) > 0 {
			want = withNodePort(plain, r.ports[0].BackendPort)
		}
	case isPaused && have.Port != network.KubeProxyPort:
	case r.prefersKubeProxy(have) && r.reachKubeProxy(lbu):
		want = withKubeProxy(plain)
	}
	want = r.withDefaultTiming(want)

	// A pause keeps the defaults that an LBU has, unless they would take it down.
	if isPaused && have.Port == want.Port {
		return have
	}
	lbu.HasOtherDefaults = hasDefaults && have != want
	return want
}

// keepsInheritedCheck reports whether an LBU was taken over, so that it goes on with the defaults of Outscale's CCM.
func (r *resolver) keepsInheritedCheck(lbu *model.LBU) bool {
	if lbu.IsNew && lbu.Predecessor == nil {
		return false
	}
	return r.keepsDefaultCheck() || model.IsInherited(sourceOfKeptSettings(lbu))
}

// keepsDefaultCheck reports whether the keep of a check goes on although it matches, so that it outlasts edits of other
// annotations. It has no note, since the LBU does what its Service says.
func (r *resolver) keepsDefaultCheck() bool {
	return r.MayKeep.Has(model.HealthCheck) && !r.desired.CustomCheck
}

// leavesProbeOpen reports whether the Service is under the Cluster policy, and does not say what to check.
func (r *resolver) leavesProbeOpen() bool {
	check := r.desired.HealthCheck
	isLocal := check.Protocol == outscale.ProtocolHTTP && check.Port != network.KubeProxyPort
	return !r.desired.CustomCheck && !isLocal && check.Port != 0 && !r.Frozen.Has(model.HealthCheck)
}

// isDefaultCheck reports whether osc-ccm may have chosen a check for the Service as it is now.
func (r *resolver) isDefaultCheck(check outscale.HealthCheck) bool {
	plain := r.desired.HealthCheck
	candidates := []outscale.HealthCheck{plain}
	if r.leavesProbeOpen() {
		candidates = append(candidates, withKubeProxy(plain))
	}
	if r.leavesProbeOpen() && r.Owner.IsShared() {
		// The member whose node port it is may have left.
		candidates = append(candidates, withNodePort(plain, check.Port))
	}
	return slices.ContainsFunc(candidates, func(candidate outscale.HealthCheck) bool {
		return check == candidate || check == r.withQuickTiming(candidate)
	})
}

func withKubeProxy(check outscale.HealthCheck) outscale.HealthCheck {
	check.Protocol = outscale.ProtocolHTTP
	check.Port = network.KubeProxyPort
	check.Path = model.KubeProxyPath
	return check
}

func withNodePort(check outscale.HealthCheck, port outscale.Port) outscale.HealthCheck {
	check.Protocol = outscale.ProtocolTCP
	check.Port = port
	check.Path = ""
	return check
}

// withDefaultTiming is withQuickTiming, unless the Service or the operator has chosen the timing.
func (r *resolver) withDefaultTiming(check outscale.HealthCheck) outscale.HealthCheck {
	if r.desired.CheckTimingSet {
		return check
	}
	return r.withQuickTiming(check)
}

// withQuickTiming makes a check of kube-proxy notice a dead node within 12 s. No pod answers such a check, so a slow
// pod cannot fail it. The Local policy's check is one too.
func (r *resolver) withQuickTiming(check outscale.HealthCheck) outscale.HealthCheck {
	isLocal := !r.desired.CustomCheck && check.Protocol == outscale.ProtocolHTTP
	if isLocal || check.Port == network.KubeProxyPort {
		check.Interval = 5
		check.Timeout = 2
		check.UnhealthyThreshold = 2
	}
	return check
}

// prefersKubeProxy reports whether a check of kube-proxy would pass on the backends.
func (r *resolver) prefersKubeProxy(have outscale.HealthCheck) bool {
	// kube-proxy fails its check on a Node that is being removed, even while that is the only one left.
	wouldPass := func(id cluster.VMID) bool {
		node := r.Backends.Nodes[id]
		return node.IsReady() && !node.IsBeingRemoved
	}
	isBeingRemoved := func(id cluster.VMID) bool { return r.Backends.Nodes[id].IsBeingRemoved }
	if slices.ContainsFunc(r.Backends.IDs, isBeingRemoved) && !slices.ContainsFunc(r.Backends.IDs, wouldPass) {
		return false
	}
	if r.actual.DefaultCheck == model.UndecidedCheck {
		return have.Port == network.KubeProxyPort
	}
	return r.actual.DefaultCheck == model.KubeProxyCheck
}

// reachKubeProxy asks for the rules that let an LBU reach kube-proxy, if all of them can be had. It reports whether
// the LBU may check kube-proxy now.
func (r *resolver) reachKubeProxy(lbu *model.LBU) bool {
	isOpen, isRefused := true, false
	for _, pool := range r.Backends.Pools {
		if pool.Net != lbu.Actual.Net || r.admitsToKubeProxy(pool, lbu, r.withoutOwnGroup(lbu.Groups)) {
			continue
		}
		hasRule := r.admitsToKubeProxy(pool, lbu, lbu.Groups)
		group, hasGroup := network.RuleGroup(r.cloud, pool.Groups, r.desired.TargetRole)
		if r.desired.NoNodeRules || r.Group == nil || !hasGroup {
			if !hasRule {
				return false
			}
			continue
		}
		if !r.hasRoomForKubeProxy(group, hasRule) {
			return false
		}
		if !hasRule {
			grant := change.Grant{Group: group, Rule: network.FromGroup(network.KubeProxyPort, r.Group.ID)}
			isOpen = false
			isRefused = isRefused || r.actual.RefusalOf(grant).Refused
		}
	}
	r.opensKubeProxy = true
	if isOpen {
		return true
	}
	// An LBU that serves under another check keeps that until the rules exist. Links wait for the rules anyway.
	losesNothing := len(lbu.Actual.Backends) == 0 || lbu.Actual.HealthCheck.Port == network.KubeProxyPort
	mayBeHeld := r.desired.PausedBy != "" && len(lbu.Actual.Backends) > 0
	return losesNothing && !isRefused && !mayBeHeld
}

func (r *resolver) withoutOwnGroup(groups []cluster.GroupID) []cluster.GroupID {
	return lists.Select(groups, func(id cluster.GroupID) bool { return r.Group == nil || id != r.Group.ID })
}

// admitsToKubeProxy reports whether the rules of a pool would admit an LBU that had some groups.
func (r *resolver) admitsToKubeProxy(pool *model.Pool, lbu *model.LBU, groups []cluster.GroupID) bool {
	peer := network.LBUPeer(r.cloud, lbu.Actual)
	peer.Groups = groups
	return network.Allows(r.cloud.Groups, pool.Groups, outscale.Inbound, network.KubeProxyPort, peer)
}

// hasRoomForKubeProxy reports whether a group of the nodes can spare a rule for every balancer. These rules must not
// crowd out those of node ports, so they are taken only if a fifth of the quota stays free, and are given back once it
// would be full. All balancers come to the same answer, however many have their rule yet.
func (r *resolver) hasRoomForKubeProxy(group cluster.GroupID, hasRule bool) bool {
	limit, isKnown := r.cloud.Quotas.RuleLimit(group)
	if hasRule && !isKnown {
		return true
	}
	if !isKnown {
		limit = assumedRuleLimit
	}
	needed := len(r.cloud.OwnGroups(cluster.ServiceGroup))
	for _, rule := range r.cloud.Groups[group].Rules {
		if rule != network.FromGroup(network.KubeProxyPort, rule.Group) {
			needed++
		}
	}
	if hasRule {
		return needed < limit
	}
	return 5*needed <= 4*limit
}
