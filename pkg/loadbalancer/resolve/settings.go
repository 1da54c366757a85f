package resolve

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file gives each setting of an LBU its target value. That is the desired value, but in two cases it is the
// value that the cloud has:
//
//   - The setting is frozen, because what the Service says of it is unusable.
//   - The LBU is inherited. Outscale's CCM ignored some edits, so an LBU can differ from its annotations while
//     clients rely on it as it is. Such a difference is reported, and kept until the annotations change.

func (r *resolver) resolveSettings(lbu *model.LBU) {
	lbu.Details = r.cloud.Details[lbu.Name()]
	if lbu.IsNew {
		lbu.Details = inventory.DefaultDetails()
		if r.Owner.IsShared() {
			lbu.Actual.Listeners = r.firstSharedListeners(lbu.Actual)
		}
	}
	lbu.Inherited = r.keepsInherited(lbu.Actual)
	lbu.OpensNoPort = lbu.Actual.Tags.Has(model.TagTakenFrom) && r.cloud.ServesOthers(lbu.Actual)

	lbu.Groups = r.groupsOf(lbu)
	lbu.HealthCheck = r.healthCheckOf(lbu)
	for _, port := range r.ports {
		if listener, ok := r.listenerOf(lbu, port); ok {
			lbu.Listeners = append(lbu.Listeners, model.Listener{
				Listener:   listener,
				Proxy:      r.proxyOf(lbu, port),
				Cookie:     cookieOf(lbu, port, listener),
				FromSecret: port.Pair != nil,
			})
		}
	}
	r.resolveAttributes(lbu)
	lbu.AccessLog = r.desired.AccessLog
	if r.Frozen.Has(model.AccessLog) {
		lbu.AccessLog = lbu.Actual.AccessLog
	}
	lbu.PinnedIP = r.pinnedIPOf(lbu)
	r.resolveTags(lbu)
	r.resolveKeepLinked(lbu)

	// For a new LBU, Actual is what the creation asks for.
	if lbu.IsNew {
		lbu.Actual.Groups = lbu.Groups
		lbu.Actual.PublicIP = lbu.PinnedIP
		lbu.Actual.Tags = lbu.Tags
	}
}

func (r *resolver) groupsOf(lbu *model.LBU) []cluster.GroupID {
	have := lbu.Actual.Groups
	if r.Group == nil {
		return have
	}
	if r.Frozen.Has(model.Groups) {
		return lists.AppendNew(slices.Clone(have), r.Group.ID)
	}
	groups := lists.AppendNew([]cluster.GroupID{r.Group.ID}, r.desired.Groups...)
	extra := lists.Without(have, groups)
	if len(extra) > 0 && lbu.Inherited {
		r.keep(model.Groups,
			"LBU %s has security group %s, which the Service does not name", lbu.Name(), cluster.Join(extra))
		return append(groups, extra...)
	}
	return groups
}

func (r *resolver) healthCheckOf(lbu *model.LBU) outscale.HealthCheck {
	have := lbu.Actual.HealthCheck
	want := r.desired.HealthCheck
	if lbu.IsNew {
		return want
	}

	// A frozen check cannot stay on a node port that the owner has given up, since nothing answers there.
	isOnLostPort := r.isForeignNodePort(have.Port) && have.Port != want.Port && !r.desired.CustomCheck
	keepsProbe := want.Port == 0 || r.Frozen.Has(model.HealthCheck) && !isOnLostPort

	// An annotated check that never took effect may be one that every backend fails.
	probeDiffers := have.Protocol != want.Protocol || have.Port != want.Port || have.Path != want.Path
	if lbu.Inherited && r.desired.CustomCheck && probeDiffers {
		r.keep(model.HealthCheck, "LBU %s checks %s %d%s, not %s %d%s",
			lbu.Name(), have.Protocol, have.Port, have.Path, want.Protocol, want.Port, want.Path)
		keepsProbe = true
	}

	if keepsProbe {
		want.Protocol = have.Protocol
		want.Port = have.Port
		want.Path = have.Path
	}
	if r.Frozen.Has(model.CheckTiming) {
		want.Interval = have.Interval
		want.Timeout = have.Timeout
		want.HealthyThreshold = have.HealthyThreshold
		want.UnhealthyThreshold = have.UnhealthyThreshold
	}
	return want
}

// listenerOf returns the listener for a port, or false if the port must stay closed.
func (r *resolver) listenerOf(lbu *model.LBU, port model.Port) (outscale.Listener, bool) {
	have, exists := lbu.Actual.Listener(port.Port)
	if port.Frozen.Has(model.Listeners) {
		if !exists {
			return outscale.Listener{}, false
		}
		// A listener that leads to another node port may have been another Service's. It must not give this one
		// that Service's certificate, or plain text where TLS is asked for.
		lacksTLS := port.Certificate != "" && have.Certificate == ""
		if have.BackendPort != port.BackendPort && (r.Owner.IsShared() || lacksTLS) {
			return outscale.Listener{}, false
		}
		have.BackendPort = port.BackendPort
		return have, true
	}

	protocolsDiffer := have.Protocol != port.Protocol || have.BackendProtocol != port.BackendProtocol
	if lbu.Inherited && exists && have.BackendPort == port.BackendPort && protocolsDiffer {
		r.keep(model.Listeners, "LBU %s forwards %s, not %s", lbu.Name(), have, port.Listener)
		return have, true
	}
	return port.Listener, true
}

func (r *resolver) proxyOf(lbu *model.LBU, port model.Port) bool {
	have := lbu.Details.ProxyPorts.Has(port.BackendPort)
	if port.Frozen.Has(model.Proxy) {
		// The pods may need the header, so the address is not published until that is known.
		r.Unready = append(r.Unready, model.LBUPort{LBU: lbu.Name(), Port: port.Port})
		return have
	}
	if !lbu.Inherited || lbu.Details.ProxyPorts == nil || have == port.Proxy {
		return port.Proxy
	}

	// The setting is not inherited if osc-ccm makes the listener, or has just made it.
	wanted := change.SetProxy{LBU: lbu.Name(), BackendPort: port.BackendPort, On: port.Proxy}
	_, isBeingSet := r.actual.Failures[change.KeyOf(wanted)]
	listener, _ := lbu.Actual.Listener(port.Port)
	if listener.BackendPort != port.BackendPort || lbu.Details.ProxyUnsure.Has(port.BackendPort) || isBeingSet {
		return port.Proxy
	}
	if have {
		r.keep(model.Proxy, "LBU %s sends the PROXY header to node port %d", lbu.Name(), port.BackendPort)
	} else {
		r.keep(model.Proxy, "LBU %s sends no PROXY header to node port %d", lbu.Name(), port.BackendPort)
	}
	return have
}

// cookieOf returns the policy for a port's sticky sessions. Someone else's stays unless the Service asks for one.
func cookieOf(lbu *model.LBU, port model.Port, listener outscale.Listener) outscale.CookiePolicy {
	if listener.Protocol != outscale.ProtocolHTTP && listener.Protocol != outscale.ProtocolHTTPS {
		return outscale.CookiePolicy{}
	}
	name := lbu.Actual.Sticky[port.Port]
	have, _ := lbu.Actual.CookiePolicy(name)
	have.Name = name
	switch {
	case port.Frozen.Has(model.Cookies):
		return have
	case port.Cookie != model.Cookie{}:
		return port.Cookie.Policy()
	case model.IsOurCookiePolicy(name):
		return outscale.CookiePolicy{}
	default:
		return have
	}
}

func (r *resolver) resolveAttributes(lbu *model.LBU) {
	have := lbu.Details.Attributes
	frozen := r.Frozen.Has(model.Attributes)
	lbu.Attributes = r.desired.Attributes
	switch {
	case have == nil:
	case frozen:
		lbu.Attributes = *have
	case !r.desired.DrainingSet:
		// Draining stays on once it was turned on for a node that left.
		lbu.Attributes.Draining = have.Draining
	}
	// One call writes all the attributes. So if the others must stay as they are, they must be known.
	othersMustStay := frozen || r.desired.PausedBy != ""
	lbu.MayDrain = !r.desired.DrainingSet && (have != nil || !othersMustStay)
}

func (r *resolver) pinnedIPOf(lbu *model.LBU) netip.Addr {
	have := lbu.Actual.PublicIP
	if lbu.Inherited && !lbu.Actual.Starting() && lbu.PinnedIP.IsValid() && lbu.PinnedIP != have {
		r.keep(model.PublicIPs, "LBU %s has the public IP %s, not %s", lbu.Name(), have, lbu.PinnedIP)
		return model.PinnedIP(lbu.Actual)
	}
	return lbu.PinnedIP
}

// advanceTakeover notes whether the annotations have changed. A new process learns from the record where the last
// one stood.
func advanceTakeover(last model.Takeover, desired model.Desired) model.Takeover {
	if last.Annotations == "" && len(desired.Records) == 1 {
		record := desired.Records[0]
		last.Annotations, _, _ = strings.Cut(record.Spec, "-")
		last.Matched = record.WasApplied() && record.WasInSync
	}
	if last.Annotations != "" && last.Annotations != desired.Annotations {
		last.Edited = true
	}
	last.Annotations = desired.Annotations
	return last
}

// isInherited reports whether Outscale's CCM made an LBU, and the Service's annotations have not changed since.
func (r *resolver) isInherited(lbu *outscale.LBU) bool {
	isNew := lbu.Tags == nil
	if isNew || r.Takeover.Edited || lbu.Tags.Has(model.TagTakenFrom) {
		return false
	}
	if !lbu.Tags.Has(cluster.TagServiceUID) {
		return true
	}
	return lbu.Tags.Has(model.TagAdoptedWith) && lbu.Tags[model.TagAdoptedWith] == r.desired.Annotations
}

// keepsInherited reports whether changes that could cut an LBU's clients off must wait.
func (r *resolver) keepsInherited(lbu *outscale.LBU) bool {
	return !r.Takeover.Matched && r.isInherited(lbu)
}

// keep reports a setting that stays as it was inherited.
func (r *resolver) keep(setting model.Settings, format string, args ...any) {
	r.Kept |= setting
	r.Notes.Add(
		model.Kept,
		format+". It was so before osc-ccm took over, and stays so until any annotation of the Service changes",
		args...)
}

// noteTakeoverMatched ends the restraint once every setting has been compared, and none had to be kept.
func (r *resolver) noteTakeoverMatched() {
	isComplete := len(r.Serving) > 0 && r.WaitsFor == "" && r.Frozen == 0
	for _, lbu := range r.LBUs {
		isComplete = isComplete && lbu.Details.HasSettings()
	}
	if isComplete && !r.Notes.Include(model.Kept, model.Blocked) {
		r.Takeover.Matched = true
	}
}
