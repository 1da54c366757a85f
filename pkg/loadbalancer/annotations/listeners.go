package annotations

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/agnivade/levenshtein"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

func (p *parser) buildListeners() {
	p.chooseCertificate()
	if p.unreadable[keyTLSPorts] {
		// Its default of all ports must not stand in for it.
		p.tlsPorts = nil
	}
	tlsPorts := p.selectPorts(keyTLSPorts, p.tlsPorts, p.portsNumbered)
	proxyPorts := p.selectPorts(keyProxy, p.proxyPorts, p.proxyPortsNumbered)

	for _, port := range p.servedPorts() {
		listener := outscale.Listener{Port: outscale.Port(port.Port), BackendPort: outscale.Port(port.NodePort)}
		if slices.Contains(tlsPorts, port) {
			listener.Certificate = p.certificate
		}
		listener.Protocol, listener.BackendProtocol = listenerProtocols(p.backendProtocol, listener.Certificate != "")
		p.Listeners = append(p.Listeners, listener)
		if slices.Contains(proxyPorts, port) {
			p.ProxyPorts = append(p.ProxyPorts, listener.BackendPort)
		}
	}
	p.checkCookie()
	p.checkTLS()
}

func (p *parser) chooseCertificate() {
	if p.Secret != "" && p.has(keyCertificate) {
		p.refuse(keySecret, errors.New("cannot be combined with "+oscPrefix+keyCertificate+", remove one of them"))
	}
	switch {
	case p.unreadable[keyCertificate] || p.unreadable[keySecret]:
		p.certificate = model.UnusableCertificate
	case p.Secret != "":
		p.certificate = model.FromSecret
	case p.certificate == "" && p.hasOwn(keyTLSPorts) && !p.unreadable[keyTLSPorts]:
		// Only the listed ports are held back, so this freezes nothing.
		p.failField(0, "%s", p.given[keyTLSPorts].message("lists ports for TLS, but there is no certificate; set "+
			oscPrefix+keySecret+" or "+oscPrefix+keyCertificate+", or remove it if the pods end TLS"))
		p.certificate = model.UnusableCertificate
		p.Reinterpreted |= model.Listeners
	}
}

// checkTLS looks for settings of TLS that reach no port.
func (p *parser) checkTLS() {
	if p.certificate != "" {
		endsTLS := func(listener outscale.Listener) bool { return listener.Certificate != "" }
		if len(p.Listeners) > 0 && !slices.ContainsFunc(p.Listeners, endsTLS) && !p.unreadable[keyTLSPorts] {
			p.fail(keyTLSPorts, "matches no TCP port of this Service, so none would get the certificate; "+
				"use a port's name or its number, not its targetPort")
		}
		return
	}
	if p.backendProtocol == outscale.ProtocolHTTPS || p.backendProtocol == outscale.ProtocolSSL {
		p.warn(keyBackend, "has no effect without a certificate, so TCP is passed through; "+
			"set "+oscPrefix+keyCertificate+" or use tcp")
	}
}

func listenerProtocols(backend outscale.LBUProtocol, tls bool) (front, back outscale.LBUProtocol) {
	switch {
	case tls && isHTTP(backend):
		return outscale.ProtocolHTTPS, backend
	case tls:
		return outscale.ProtocolSSL, backend
	case backend == outscale.ProtocolHTTP:
		return backend, backend
	default:
		return outscale.ProtocolTCP, outscale.ProtocolTCP
	}
}

func isHTTP(protocol outscale.LBUProtocol) bool {
	return protocol == outscale.ProtocolHTTP || protocol == outscale.ProtocolHTTPS
}

// selectPorts reads a list of numbers, names and *. An unknown name is an error, since a typo would leave a port
// without TLS. An unknown number only warns, since charts list ports that they may not open, unless it looks like
// a mistake for a port that the Service has.
func (p *parser) selectPorts(suffix string, items []string, numbered func(int32) []v1.ServicePort) []v1.ServicePort {
	var selected []v1.ServicePort
	var unknownNumbers, unknownNames []string
	for _, item := range items {
		number, err := strconv.ParseUint(item, 10, 16)
		isNumber := err == nil && number > 0
		found := lists.Select(p.service.Spec.Ports, func(port v1.ServicePort) bool {
			return item == "*" || item == port.Name
		})
		if isNumber {
			found = append(found, numbered(int32(number))...)
		}
		switch {
		case len(found) > 0 || item == "*":
			selected = append(selected, found...)
		case isNumber:
			unknownNumbers = append(unknownNumbers, item)
		default:
			unknownNames = append(unknownNames, item)
		}
	}
	if port, isMeant := p.portBehind(unknownNumbers, selected); isMeant {
		p.refuse(suffix, fmt.Errorf("lists the targetPort or the node port of port %d; use %[1]d instead", port))
		return selected
	}
	mayLeavePortPlain := suffix == keyTLSPorts && len(selected) > 0
	if port, isMeant := p.portMistyped(unknownNumbers, selected); isMeant && mayLeavePortPlain {
		p.refuse(suffix, fmt.Errorf("lists %s, which is not a port of this Service; did you mean %d?",
			clip(cluster.Join(unknownNumbers)), port))
		return selected
	}
	// If ssl-ports selects nothing at all, that is an error of its own.
	if len(unknownNumbers) > 0 && (len(selected) > 0 || suffix != keyTLSPorts) {
		p.warn(suffix, "lists "+clip(cluster.Join(unknownNumbers))+", which is not a port of this Service; "+
			"use the port's name")
	}
	if len(unknownNames) > 0 {
		p.refuse(suffix, fmt.Errorf("lists %s, which names no port of this Service; use a port's name, its number or *",
			clip(cluster.Join(unknownNames))))
	}
	return selected
}

// portBehind finds a port that is not selected, although its target port or its node port is among some numbers.
func (p *parser) portBehind(numbers []string, selected []v1.ServicePort) (int32, bool) {
	for _, port := range lists.Without(p.service.Spec.Ports, selected) {
		if slices.Contains(numbers, port.TargetPort.String()) || slices.Contains(numbers, fmt.Sprint(port.NodePort)) {
			return port.Port, true
		}
	}
	return 0, false
}

// portMistyped finds a port that is not selected, although one of some numbers is a single digit away from it.
func (p *parser) portMistyped(numbers []string, selected []v1.ServicePort) (int32, bool) {
	for _, port := range lists.Without(p.service.Spec.Ports, selected) {
		isNear := func(number string) bool { return levenshtein.ComputeDistance(number, fmt.Sprint(port.Port)) == 1 }
		if slices.ContainsFunc(numbers, isNear) {
			return port.Port, true
		}
	}
	return 0, false
}

func (p *parser) portsNumbered(number int32) []v1.ServicePort {
	return lists.Select(p.service.Spec.Ports, func(port v1.ServicePort) bool { return port.Port == number })
}

// proxyPortsNumbered takes a number for a node port, as Outscale's CCM does. If it is none, it is a Service's port.
func (p *parser) proxyPortsNumbered(number int32) []v1.ServicePort {
	ports := lists.Select(p.service.Spec.Ports, func(port v1.ServicePort) bool { return port.NodePort == number })
	if len(ports) > 0 {
		return ports
	}
	ports = p.portsNumbered(number)
	if len(ports) > 0 {
		p.Reinterpreted |= model.Proxy
	}
	return ports
}

// servedPorts names the ports that an LBU cannot serve, and returns the others.
func (p *parser) servedPorts() (served []v1.ServicePort) {
	var otherProtocol, noNodePort []string
	for _, port := range p.service.Spec.Ports {
		status := v1.PortStatus{Port: port.Port, Protocol: cmp.Or(port.Protocol, v1.ProtocolTCP)}
		switch {
		case status.Protocol != v1.ProtocolTCP:
			otherProtocol = append(otherProtocol, fmt.Sprintf("%d is %s", port.Port, port.Protocol))
			status.Error = new("UnsupportedProtocol")
		case port.NodePort == 0:
			noNodePort = append(noNodePort, strconv.Itoa(int(port.Port)))
			status.Error = new("NoNodePort")
		default:
			served = append(served, port)
			continue
		}
		p.Unserved = append(p.Unserved, status)
	}
	if len(noNodePort) > 0 {
		p.warnField("spec.ports: port %s is not served, as it has no node port; give it one", cluster.Join(noNodePort))
	}
	const unsupported = "spec.ports: port %s, which an LBU cannot forward, so it is not served; use TCP, or reach " +
		"it through its node port"
	switch {
	case len(served) > MaxPorts:
		p.failField(model.Listeners, "spec.ports has %d TCP ports, use at most %d", len(served), MaxPorts)
		// The ranges still apply to the ports that are open, unless that is more work than any valid Service asks for.
		if len(served)*len(p.SourceRanges) > MaxPorts*maxListItems {
			p.Frozen |= model.Sources
		}
	case len(served) == 0 && len(otherProtocol) > 0:
		p.failField(model.Listeners|model.HealthCheck, unsupported, cluster.Join(otherProtocol))
	case len(served) == 0:
		p.failField(
			model.Listeners|model.HealthCheck,
			"spec.ports: no port has a node port, and an LBU can reach nothing else; set "+
				"spec.allocateLoadBalancerNodePorts to true",
		)
	case len(otherProtocol) > 0:
		p.warnField(unsupported, cluster.Join(otherProtocol))
	}
	return served
}

func (p *parser) checkCookie() {
	suffix := keyCookieSeconds
	if p.Cookie.Name != "" {
		suffix = keyCookieName
	}
	switch {
	case p.Cookie == model.Cookie{}:
	case p.Cookie.Name != "" && p.Cookie.Seconds != 0:
		p.fail(suffix, "cannot be combined with "+oscPrefix+keyCookieSeconds+", remove one of them")
	case !slices.ContainsFunc(p.Listeners, func(l outscale.Listener) bool { return isHTTP(l.Protocol) }):
		p.warn(suffix, "has no effect, as no port speaks HTTP; set "+oscPrefix+keyBackend+" to http")
	case !p.isLocal():
		p.warn(
			suffix,
			"keeps a session on one node, and so on one pod only under the Local policy; set "+
				"spec.externalTrafficPolicy to Local",
		)
	}
}
