package resolve

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file gives each setting of an LBU its target value. That is the desired value, but in two cases it is the
// value that the cloud has:
//
//   - The setting is frozen, because what the Service says of it is unusable.
//   - The setting is kept after a takeover or an upgrade. See keeps.go.

func (r *resolver) resolveSettings(lbu *model.LBU) {
	lbu.Details = r.cloud.Details[lbu.Name()]
	if lbu.IsNew {
		lbu.Details = inventory.DefaultDetails()
		if r.Owner.IsShared() {
			lbu.Actual.Listeners = r.firstSharedListeners(lbu.Actual)
		}
	}
	mayBeTakenBack := lbu.Actual.Tags.Has(model.TagTakenFrom) || r.Owner.IsShared()
	lbu.OpensNoPort = mayBeTakenBack && r.cloud.HasOnlyOtherBackends(lbu.Actual)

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
	if lbu.IsNew {
		completeCreation(lbu)
	}
}

// completeCreation puts the settings that the call to create an LBU can carry into lbu.Actual. A new LBU has nothing in
// the cloud, so describeNewLBU has made up its Actual, and no snapshot shares that value. diff sends it as the request,
// and then compares the target with it as with any LBU, which gives the steps for all other settings.
func completeCreation(lbu *model.LBU) {
	request := lbu.Actual
	for i, first := range request.Listeners {
		isSamePort := func(listener model.Listener) bool { return listener.Port == first.Port }
		if j := slices.IndexFunc(lbu.Listeners, isSamePort); j >= 0 {
			request.Listeners[i] = lbu.Listeners[j].Listener
		}
	}
	request.Groups = lbu.Groups
	request.PublicIP = lbu.PinnedIP
	request.Tags = lbu.Tags
}

// sourceOfKeptSettings returns the LBU whose values count for a setting that is frozen or kept. A new LBU must serve
// the clients of its predecessor in the way that they know.
func sourceOfKeptSettings(lbu *model.LBU) *outscale.LBU { return cmp.Or(lbu.Predecessor, lbu.Actual) }

func (r *resolver) healthCheckOf(lbu *model.LBU) outscale.HealthCheck {
	source := sourceOfKeptSettings(lbu)
	have := source.HealthCheck
	want := r.chooseCheck(lbu)
	if lbu.IsNew && lbu.Predecessor == nil {
		return want
	}

	// A frozen check cannot stay on a node port that the owner has given up, since nothing answers there.
	isOnLostPort := r.isForeignNodePort(have.Port) && have.Port != want.Port && !r.desired.CustomCheck
	keepsProbe := want.Port == 0 || r.Frozen.Has(model.HealthCheck) && !isOnLostPort

	// An annotated check that never took effect may be one that every backend fails.
	probeDiffers := have.Protocol != want.Protocol || have.Port != want.Port || have.Path != want.Path
	if r.MayKeep.Has(model.HealthCheck) && r.mayHaveClients(lbu) && r.desired.CustomCheck && probeDiffers {
		r.keep(model.HealthCheck, 0, "LBU %s checks %s %d%s, although the Service asks for %s %d%s",
			source.Name, have.Protocol, have.Port, have.Path, want.Protocol, want.Port, want.Path)
		keepsProbe = true
	}

	if keepsProbe {
		want = r.desired.HealthCheck
		want.Protocol = have.Protocol
		want.Port = have.Port
		want.Path = have.Path
		// The default timing goes with what is checked.
		if have == r.withDefaultTiming(want) {
			return have
		}
	}
	if r.Frozen.Has(model.CheckTiming) {
		want.Interval = have.Interval
		want.Timeout = have.Timeout
		want.HealthyThreshold = have.HealthyThreshold
		want.UnhealthyThreshold = have.UnhealthyThreshold
	}
	return want
}

// listenerOf returns the listener for a port, or false if the port must be closed.
func (r *resolver) listenerOf(lbu *model.LBU, port model.Port) (outscale.Listener, bool) {
	if lbu.Closed || port.Private && !lbu.Actual.Internal && r.isNewToPublicLBUs(port.Port) {
		return outscale.Listener{}, false
	}
	source := sourceOfKeptSettings(lbu)
	have, exists := source.Listener(port.Port)
	hasNodePort := exists && have.BackendPort == port.BackendPort
	lacksTLS := port.Certificate != "" && have.Certificate == ""
	protocolsDiffer := have.Protocol != port.Protocol || have.BackendProtocol != port.BackendProtocol
	isFrozen := port.Frozen.Has(model.Listeners)

	if port.MayKeep.Has(model.Listeners) && hasNodePort && (lacksTLS || protocolsDiffer && !isFrozen) {
		r.keep(model.Listeners, port.Port, "LBU %s forwards %s, although the Service asks for %s",
			source.Name, have, port.Listener)
		return have, true
	}
	if !isFrozen {
		return port.Listener, true
	}
	// A port that is meant to have TLS never serves plain text. On a shared LBU, a listener that leads to another node
	// port may have been another Service's, and must not give this one that Service's certificate.
	if !exists || lacksTLS || !hasNodePort && r.Owner.IsShared() {
		return outscale.Listener{}, false
	}
	have.BackendPort = port.BackendPort
	return have, true
}

func (r *resolver) proxyOf(lbu *model.LBU, port model.Port) bool {
	source := sourceOfKeptSettings(lbu)
	details := lbu.Details
	if lbu.Predecessor != nil {
		details = r.cloud.Details[source.Name]
	}
	have := details.ProxyPorts.Has(port.BackendPort)
	if port.Frozen.Has(model.Proxy) {
		// The pods may need the header, so the address is not published until that is known.
		r.Unready = append(r.Unready, model.LBUPort{LBU: lbu.Name(), Port: port.Port})
		return have
	}
	if !port.MayKeep.Has(model.Proxy) || !r.mayHaveClients(lbu) || details.ProxyPorts == nil {
		return port.Proxy
	}
	if have == port.Proxy {
		return have
	}

	// Nothing is kept if osc-ccm makes the listener, or has just made it.
	wanted := change.SetProxy{LBU: source.Name, BackendPort: port.BackendPort, On: port.Proxy}
	_, isBeingSet := r.actual.Failures[change.KeyOf(wanted)]
	listener, _ := source.Listener(port.Port)
	if listener.BackendPort != port.BackendPort || details.ProxyUnsure.Has(port.BackendPort) || isBeingSet {
		return port.Proxy
	}
	if have {
		r.keep(model.Proxy, port.Port, "LBU %s sends the PROXY header to node port %d, although the Service does "+
			"not ask for it", source.Name, port.BackendPort)
	} else {
		r.keep(model.Proxy, port.Port, "LBU %s sends no PROXY header to node port %d, although the Service asks "+
			"for it", source.Name, port.BackendPort)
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
	hasAddress := !lbu.IsNew && !lbu.Actual.Starting() && lbu.Predecessor == nil
	if r.MayKeep.Has(model.PublicIPs) && hasAddress && lbu.PinnedIP.IsValid() && lbu.PinnedIP != have {
		r.keep(model.PublicIPs, 0, "LBU %s has the public IP %s, although the Service asks for %s",
			lbu.Name(), have, lbu.PinnedIP)
		return model.PinnedIP(lbu.Actual)
	}
	return lbu.PinnedIP
}
