// Package resolve decides what the cloud should have for a balancer: which LBUs are its own, where new ones go, and
// which settings stay as they are. It is pure: it makes no call and reads no clock.
package resolve

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// resolver builds one target.
type resolver struct {
	model.Target
	desired model.Desired
	actual  model.Actual
	cloud   inventory.Snapshot
	owned   resources

	// ports are the desired ones, with the certificates of their Secrets, and without those that cannot be had.
	ports []model.Port
	// assigned has the LBU that fits each instance, and outgoing the one that it is to replace. Either may be nil.
	assigned, outgoing []*outscale.LBU
	// opensKubeProxy is true if the LBUs should reach kube-proxy, even though none may check it yet.
	opensKubeProxy bool
}

// Resolve returns the target for a balancer.
func Resolve(desired model.Desired, actual model.Actual) model.Target {
	r := newResolver(desired, actual)
	if desired.Deleting {
		r.resolveDeletion()
		return r.Target
	}

	r.resolveBackends()
	if r.isOutsideNet() {
		r.Notes.Add(model.Blocked, "the cluster is not in a Net, and osc-ccm manages load balancers only in one. "+
			"An existing LBU is left as it is, and no new one is made; use another controller for this cluster's LBUs")
		r.Pending.AddAll(model.AllSettings)
		return r.Target
	}
	if mustWait := r.resolveAdoption(); mustWait {
		r.Pending.AddAll(model.AllSettings)
		return r.Target
	}

	r.closeMisdirectedListeners()
	r.resolveCertificates()
	extra := r.chooseLBUs()
	if len(r.LBUs) == 0 {
		r.releaseGroups()
		r.Pending.AddAll(model.AllSettings)
		return r.Target
	}

	r.resolveAccess()
	r.refuseCrowdingPorts()
	for _, lbu := range r.LBUs {
		r.resolveSettings(lbu)
	}
	r.resolveClients()
	r.resolveNodeRules()
	r.resolveExtra(extra)
	r.resolveReadiness()
	r.resolveRelink()
	r.noteMoves()
	r.Certificates.Owners = r.certificateOwners()

	for _, lbu := range r.Serving {
		if lbu.Starting() {
			r.WaitsFor = lbu.Name
			r.Pending.Add(model.SetupItem(lbu.Name))
		}
	}
	r.Pending.AddAll(r.Frozen)
	r.endMatchedKeeps()
	r.tagKeeps()
	return r.Target
}

func newResolver(desired model.Desired, actual model.Actual) *resolver {
	r := &resolver{
		desired: desired,
		actual:  actual,
		cloud:   actual.Cloud,
		owned:   findOwned(actual.Cloud, desired),
		ports:   slices.Clone(desired.Ports),
	}
	r.Owner = desired.Owner
	r.Internal = desired.Internal
	r.Transitions = desired.Owner.Transitions
	r.Frozen = desired.Frozen
	r.MayKeep = desired.Keeps.Settings()
	r.Certificates.Net = r.clusterNet()
	r.NodeRules.Own = sets.New[outscale.Port]()
	for _, port := range desired.Ports {
		r.NodeRules.Own.Insert(port.BackendPort)
	}
	return r
}

func (r *resolver) isOutsideNet() bool {
	return r.cloud.PublicCloud || slices.ContainsFunc(r.owned.LBUs, func(l *outscale.LBU) bool { return l.Net == "" })
}

// clusterNet returns the cluster's Net. Until a VM shows that, the owner's resources or the cluster's subnets do.
func (r *resolver) clusterNet() cluster.NetID {
	if r.cloud.Net != "" {
		return r.cloud.Net
	}
	if len(r.owned.LBUs) > 0 {
		return r.owned.LBUs[0].Net
	}
	if len(r.owned.Groups) > 0 {
		return r.owned.Groups[0].Net
	}
	subnets := r.cloud.Subnets.Where(func(s *outscale.Subnet) bool { return r.cloud.Cluster.Owns(s.Tags) })
	if len(subnets) > 0 {
		return subnets[0].Net
	}
	return ""
}

// net returns the Net of the LBUs. There must be one.
func (r *resolver) net() cluster.NetID { return r.LBUs[0].Actual.Net }

// port returns the wanted port with a number.
func (r *resolver) port(number outscale.Port) (model.Port, bool) {
	i := slices.IndexFunc(r.ports, func(port model.Port) bool { return port.Port == number })
	if i < 0 {
		return model.Port{}, false
	}
	return r.ports[i], true
}

// Reads returns the kinds of resources that Resolve needs beyond inventory.Core.
func Reads(desired model.Desired, cloud inventory.Snapshot) inventory.Kinds {
	if cloud.PublicCloud || desired.Deleting {
		return 0
	}
	var kinds inventory.Kinds
	if LacksLBU(desired, cloud) {
		kinds |= inventory.Subnets | inventory.RouteTables
	}
	// The range of a subnet never changes, so one read of it lasts.
	for _, lbu := range OwnedLBUs(desired, cloud) {
		if lbu.Subnet != "" && cloud.Subnets[lbu.Subnet] == nil {
			kinds |= inventory.Subnets
		}
	}
	if desired.PinsPublicIP() {
		kinds |= inventory.PublicIPs
	}
	return kinds
}

// LacksLBU reports whether the owner has an instance that none of its LBUs fits.
func LacksLBU(desired model.Desired, cloud inventory.Snapshot) bool {
	if desired.Deleting || desired.Frozen.Has(model.Instances) {
		return false
	}
	r := newResolver(desired, model.Actual{Cloud: cloud})
	r.chooseType()
	assigned, _ := r.assign()
	return slices.Contains(assigned, nil)
}

// MayNeedOwners reports whether Resolve may have to know which other owners exist: the balancer adopts an LBU, or it
// lacks one and finds another owner's under its name.
func MayNeedOwners(desired model.Desired, cloud inventory.Snapshot) bool {
	if len(desired.Adopt) > 0 {
		return true
	}
	return LacksLBU(desired, cloud) && cloud.LBUs.Any(func(lbu *outscale.LBU) bool {
		hasName := lbu.Tags[cluster.TagService] == desired.Owner.Name || desired.AsksForName(lbu.Name)
		return hasName && model.OwnerTag(lbu) != desired.Owner.ID
	})
}
