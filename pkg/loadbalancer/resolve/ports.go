package resolve

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// isForeignNodePort reports whether a port of the nodes is one that another Service has, or may get next.
func (r *resolver) isForeignNodePort(port outscale.Port) bool {
	return r.actual.Others.NodePorts.Has(port) && !r.NodeRules.Own.Has(port)
}

// closeMisdirectedListeners closes the listeners that would send their clients to another Service's pods.
func (r *resolver) closeMisdirectedListeners() {
	for _, lbu := range r.owned.LBUs {
		for _, listener := range lbu.Listeners {
			if r.isForeignNodePort(listener.BackendPort) || r.leadsToOtherMember(listener) {
				r.close(closingOf(lbu, listener))
			}
		}
	}
}

// leadsToOtherMember reports whether a listener of a shared LBU leads to a node port that belongs with another port.
func (r *resolver) leadsToOtherMember(listener outscale.Listener) bool {
	if !r.Owner.IsShared() || !r.NodeRules.Own.Has(listener.BackendPort) {
		return false
	}
	port, wanted := r.port(listener.Port)
	if !wanted {
		return listener.Port < model.FirstTrialPort
	}
	return port.BackendPort != listener.BackendPort
}

// close adds a closing, unless the listener has one already.
func (r *resolver) close(closing model.Closing) {
	isSame := func(other model.Closing) bool { return other.LBU == closing.LBU && other.Listener == closing.Listener }
	if !slices.ContainsFunc(r.Close, isSame) {
		r.Close = append(r.Close, closing)
	}
}

func closingOf(lbu *outscale.LBU, listener outscale.Listener) model.Closing {
	why := fmt.Sprintf("port %d of LBU %s leads to node port %d, which is no longer its Service's",
		listener.Port, lbu.Name, listener.BackendPort)
	return model.Closing{LBU: lbu.Name, Listener: listener, Why: why}
}

// resolveCertificates gives each port that uses a Secret the ORN of its copy. Until there is a copy, the listener is
// frozen, so the old certificate keeps serving and no port serves plain text. The other ports are not held back.
func (r *resolver) resolveCertificates() {
	r.Certificates.Wanted = sets.New[string]()
	for i := range r.ports {
		port := &r.ports[i]
		if port.Certificate == model.UnusableCertificate || port.Certificate == model.FromSecret && !r.findCopy(port) {
			port.Frozen |= model.Listeners
			r.Pending.Add(
				model.PortItem(model.Listeners, port.Port),
				model.PortItem(model.Cookies, port.Port),
				model.PortItem(model.Proxy, port.BackendPort),
				model.PortItem(model.NodeRules, port.BackendPort),
			)
			for _, source := range port.Sources {
				r.Pending.Add(model.SourceItem(network.FromRange(port.Port, source)))
			}
		}
		r.Certificates.Wanted.Insert(port.Certificate)
	}
}

// findCopy gives a port the copy of its Secret. If the cloud has none, it asks for one and returns false.
func (r *resolver) findCopy(port *model.Port) bool {
	if port.Pair == nil || r.cloud.Certificates == nil || port.Frozen.Has(model.Listeners) {
		return false
	}
	name := model.CertificateName(r.Certificates.Net, r.Owner.ID, *port.Pair)
	if uploaded := r.cloud.Certificates[name]; uploaded != nil {
		port.Certificate = uploaded.ORN
		return true
	}
	upload := change.UploadCertificate{
		Name: name,
		Path: model.CertificatePath(r.cloud.Cluster, r.Certificates.Net),
		Pair: *port.Pair,
	}
	r.Certificates.Upload = lists.AppendNew(r.Certificates.Upload, upload)
	return false
}

// certificateOwners returns the owner, and the Services that had its LBUs before and may have left copies too.
func (r *resolver) certificateOwners() []cluster.OwnerID {
	owners := []cluster.OwnerID{r.Owner.ID}
	for _, lbu := range r.owned.LBUs {
		if former := lbu.Tags[model.TagTakenFrom]; former != "" {
			owners = append(owners, cluster.OwnerID(former))
		}
	}
	return owners
}

// firstSharedListeners returns the listeners that a shared LBU is created with. The others are added afterwards.
func (r *resolver) firstSharedListeners(lbu *outscale.LBU) []outscale.Listener {
	var ready, plain []outscale.Listener
	for _, port := range r.ports {
		// A port waits while the group still admits the clients of the Service that had it before.
		isTooOpen := slices.ContainsFunc(
			r.Group.Rules,
			func(rule outscale.Rule) bool { return admitsOthers(rule, port) },
		)
		if isTooOpen || port.Frozen.Has(model.Listeners|model.Sources) {
			continue
		}
		ready = append(ready, port.Listener)
		if port.Certificate == "" {
			plain = append(plain, port.Listener)
		}
	}
	// One member's bad certificate would fail the creation for all, so TLS ports come first only if there are no
	// others.
	if len(plain) > 0 {
		return plain
	}
	if len(ready) > 0 && !r.actual.RefusalOf(change.CreateLBU{LBU: *lbu}).Refused {
		return ready
	}
	// An LBU needs a listener. The group admits nobody to this one.
	return []outscale.Listener{{
		Port:            model.FirstTrialPort,
		Protocol:        outscale.ProtocolTCP,
		BackendPort:     lbu.Listeners[0].BackendPort,
		BackendProtocol: outscale.ProtocolTCP,
	}}
}
