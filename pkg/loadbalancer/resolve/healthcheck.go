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
	fromService := r.desired.HealthCheck
	if r.keepsInheritedCheck(lbu) {
		return fromService
	}
	hasDefaults := r.isDefaultCheck(have)
	isPaused := r.desired.PausedBy != "" && hasDefaults && r.mayHaveClients(lbu)

	want := fromService
	switch {
	case !r.usesDefaultTarget():
	case r.Owner.IsShared() && fromService.Port == network.KubeProxyPort:
		// A shared LBU checks a node port only without kube-proxy, since a member with no pods would take all down.
		if !r.prefersKubeProxy(lbu) && len(r.ports) > 0 {
			want = withNodePort(fromService, r.ports[0].BackendPort)
		}
	case isPaused && have.Port != network.KubeProxyPort:
	case r.prefersKubeProxy(lbu) && r.openPathToKubeProxy(lbu):
		want = withKubeProxy(fromService)
	}
	want = r.withDefaultTiming(want)

	// A pause keeps the defaults that an LBU has, unless they would take it down.
	if isPaused && have.Port == want.Port {
		return have
	}
	lbu.HasOutdatedDefaultCheck = hasDefaults && have != want
	return want
}

// keepsInheritedCheck reports whether an LBU was taken over, so that it goes on with the defaults of Outscale's CCM.
func (r *resolver) keepsInheritedCheck(lbu *model.LBU) bool {
	if lbu.IsNew && lbu.Predecessor == nil {
		return false
	}
	return r.keepsDefaultCheck() || model.IsInherited(sourceOfKeptSettings(lbu))
}

// keepsDefaultCheck reports whether a taken-over LBU still keeps its check. Edits of other annotations do not end
// that. It has no note, since the LBU does what its Service says.
func (r *resolver) keepsDefaultCheck() bool {
	return r.MayKeep.Has(model.HealthCheck) && !r.desired.CustomCheck
}

// usesDefaultTarget reports whether the Service is under the Cluster policy, and does not say what to check.
func (r *resolver) usesDefaultTarget() bool {
	check := r.desired.HealthCheck
	isLocal := check.Protocol == outscale.ProtocolHTTP && check.Port != network.KubeProxyPort
	return !r.desired.CustomCheck && !isLocal && check.Port != 0 && !r.Frozen.Has(model.HealthCheck)
}

// isDefaultCheck reports whether osc-ccm may have chosen a check for the Service as it is now.
func (r *resolver) isDefaultCheck(check outscale.HealthCheck) bool {
	fromService := r.desired.HealthCheck
	candidates := []outscale.HealthCheck{fromService}
	if r.usesDefaultTarget() {
		candidates = append(candidates, withKubeProxy(fromService))
	}
	if r.usesDefaultTarget() && r.Owner.IsShared() {
		// The member whose node port it is may have left.
		candidates = append(candidates, withNodePort(fromService, check.Port))
	}
	return slices.ContainsFunc(candidates, func(candidate outscale.HealthCheck) bool {
		return check == candidate || check == r.withDefaultTiming(candidate)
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

// The default timing of a check of kube-proxy, which notices a dead node within 12 s.
const (
	quickInterval  = 5
	quickTimeout   = 2
	quickThreshold = 2
)

// withDefaultTiming gives a check of kube-proxy the quick value for each part of the timing that nobody chose. No pod
// answers such a check, so a slow pod cannot fail it. The Local policy's check is one too.
func (r *resolver) withDefaultTiming(check outscale.HealthCheck) outscale.HealthCheck {
	isLocal := !r.desired.CustomCheck && check.Protocol == outscale.ProtocolHTTP
	if !isLocal && check.Port != network.KubeProxyPort {
		return check
	}
	isSet := r.desired.CheckTimingSet
	if !isSet.Timeout {
		check.Timeout = quickTimeout
	}
	// The next check must not be due while the last one may still be answered.
	if !isSet.Interval && check.Timeout <= quickInterval {
		check.Interval = quickInterval
	}
	if !isSet.UnhealthyThreshold {
		check.UnhealthyThreshold = quickThreshold
	}
	return check
}

// prefersKubeProxy reports whether a check of kube-proxy would pass on the backends.
func (r *resolver) prefersKubeProxy(lbu *model.LBU) bool {
	source := sourceOfKeptSettings(lbu)
	// The Service may be on a pool of nodes that differs from the rest of the cluster.
	without := lists.Select(r.Backends.IDs, r.actual.WithoutKubeProxy.Has)
	if 2*len(without) > len(r.Backends.IDs) || r.dependsOnRemovedNode(source) {
		return false
	}
	if r.actual.DefaultCheck != model.UndecidedCheck {
		return r.actual.DefaultCheck == model.KubeProxyCheck
	}

	// With no decision, an LBU keeps the check that it was given. A shared one tries kube-proxy first.
	if source.HealthCheck.Port != network.KubeProxyPort {
		return r.Owner.IsShared() && (lbu.IsNew || !r.isDefaultCheck(source.HealthCheck))
	}
	working := lists.Select(r.Backends.IDs, func(id cluster.VMID) bool { return r.works(r.Backends, id) })
	return len(working) == 0 || !r.areAllDown(r.Backends, working, source)
}

// dependsOnRemovedNode reports whether the only backends that work are being removed. kube-proxy fails its check on
// such a node, although it still forwards.
func (r *resolver) dependsOnRemovedNode(lbu *outscale.LBU) bool {
	health := r.cloud.Details[lbu.Name].Health
	isBeingRemoved := func(id cluster.VMID) bool {
		return r.Backends.Nodes[id].IsBeingRemoved && (lbu.HasBackend(id) || len(lbu.Backends) == 0)
	}
	wouldPass := func(id cluster.VMID) bool {
		node := r.Backends.Nodes[id]
		return node.IsReady() && !node.IsBeingRemoved && health[id] != outscale.HealthDown
	}
	return slices.ContainsFunc(r.Backends.Leaving, isBeingRemoved) && !slices.ContainsFunc(r.Backends.IDs, wouldPass)
}

// openPathToKubeProxy asks for the rules that let an LBU reach kube-proxy, if all of them can be had. It reports
// whether the LBU may check kube-proxy now.
func (r *resolver) openPathToKubeProxy(lbu *model.LBU) bool {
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
	maySwitchBeforeRules := len(lbu.Actual.Backends) == 0 || lbu.Actual.HealthCheck.Port == network.KubeProxyPort
	pauseMayHoldRules := r.desired.PausedBy != "" && len(lbu.Actual.Backends) > 0
	return maySwitchBeforeRules && !isRefused && !pauseMayHoldRules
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
