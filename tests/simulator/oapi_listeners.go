package simulator

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
)

const maxPort = 65535

type wireListener struct {
	Port            int    `json:"LoadBalancerPort"`
	Protocol        string `json:"LoadBalancerProtocol"`
	BackendPort     int
	BackendProtocol string
	CertificateID   string `json:"ServerCertificateId,omitempty"`
}

var certificateORN = regexp.MustCompile(`^orn:ows:idauth::[^:]+:server-certificate/.+$`)

func knownProtocol(protocol string) bool {
	return protocol == "TCP" || protocol == "SSL" || speaksHTTP(protocol)
}

func (w *world) checkListener(l Listener) *apiError {
	switch {
	case !between(l.Port, 1, maxPort) || !between(l.BackendPort, 1, maxPort):
		return invalid("a port of the listener is out of range")
	case !knownProtocol(l.Protocol) || !knownProtocol(l.BackendProtocol) || speaksHTTP(l.Protocol) != speaksHTTP(l.BackendProtocol):
		return invalid("a listener cannot go from %q to %q", l.Protocol, l.BackendProtocol)
	case speaksTLS(l.Protocol) && !certificateORN.MatchString(l.CertificateID):
		return invalid("%q is not the ORN of a certificate", l.CertificateID)
	case !speaksTLS(l.Protocol) && l.CertificateID != "":
		return invalid("a %s listener takes no certificate", l.Protocol)
	case speaksTLS(l.Protocol):
		return w.checkCertificate(l.CertificateID)
	}
	return nil
}

func (w *world) withListeners(listeners []Listener, added []wireListener) ([]Listener, *apiError) {
	if len(added) == 0 {
		return nil, invalid("give at least one listener")
	}
	listeners = slices.Clone(listeners)
	for _, wire := range added {
		l := Listener(wire)
		l.BackendProtocol = cmp.Or(l.BackendProtocol, l.Protocol)
		if err := w.checkListener(l); err != nil {
			return nil, err
		}
		existing, taken := find(listeners, func(other Listener) bool { return other.Port == l.Port })
		if !taken {
			listeners = append(listeners, l)
		} else if existing != l || w.Behavior.refuses(RepeatCreateListener) {
			return nil, conflict(codeAssumedConflict)
		}
	}
	if exceeds(len(listeners), w.Quotas.Listeners) {
		return nil, overQuota()
	}
	return listeners, nil
}

type createListenersRequest struct {
	common
	LoadBalancerName string
	Listeners        []wireListener
}

func (w *world) createListeners(req createListenersRequest) (object, *apiError) {
	return w.change(req.LoadBalancerName, func(lb *LoadBalancer) *apiError {
		listeners, err := w.withListeners(lb.Listeners, req.Listeners)
		if err == nil {
			lb.Listeners = listeners
		}
		return err
	})
}

type deleteListenersRequest struct {
	common
	LoadBalancerName  string
	LoadBalancerPorts []int
}

func (w *world) deleteListeners(req deleteListenersRequest) (object, *apiError) {
	return w.change(req.LoadBalancerName, func(lb *LoadBalancer) *apiError {
		if len(req.LoadBalancerPorts) == 0 {
			return invalid("give at least one port")
		}
		for _, port := range req.LoadBalancerPorts {
			if _, ok := lb.Listener(port); !ok && w.Behavior.refuses(RepeatDeleteListener) {
				return notFound(codeAssumedNotFound)
			}
		}
		lb.Listeners = slices.DeleteFunc(
			lb.Listeners,
			func(l Listener) bool { return slices.Contains(req.LoadBalancerPorts, l.Port) },
		)
		maps.DeleteFunc(
			lb.Sticky,
			func(port int, _ string) bool { return slices.Contains(req.LoadBalancerPorts, port) },
		)
		if !w.Behavior.PolicyOutlivesListener {
			maps.DeleteFunc(lb.BackendPolicies, func(port int, _ []string) bool { return !lb.usesBackendPort(port) })
		}
		return nil
	})
}

func (lb *LoadBalancer) usesBackendPort(port int) bool {
	return slices.ContainsFunc(lb.Listeners, func(l Listener) bool { return l.BackendPort == port })
}

func (w *world) setCertificate(lb *LoadBalancer, port int, orn string) *apiError {
	i := slices.IndexFunc(lb.Listeners, func(l Listener) bool { return l.Port == port })
	if i < 0 {
		return notFound(codeAssumedNotFound)
	}
	l := lb.Listeners[i]
	l.CertificateID = orn
	if err := w.checkListener(l); err != nil {
		return err
	}
	lb.Listeners[i] = l
	return nil
}
