package annotations

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

func (p *parser) buildListeners() {
	usesTLS := p.portSelector(
		keyTLSPorts,
		p.tlsPorts,
		"Service port",
		func(port v1.ServicePort) int32 { return port.Port },
	)
	usesProxy := p.portSelector(
		keyProxy,
		p.proxyPorts,
		"node port",
		func(port v1.ServicePort) int32 { return port.NodePort },
	)
	if p.Secret != "" && p.has(keyCertificate) {
		p.fail(keySecret, "cannot be combined with "+oscPrefix+keyCertificate+", remove one of them")
	} else if p.Secret != "" {
		p.certificate = model.FromSecret
	}
	for _, port := range p.servedPorts() {
		listener := outscale.Listener{Port: outscale.Port(port.Port), BackendPort: outscale.Port(port.NodePort)}
		if p.certificate != "" && usesTLS(port) {
			listener.Certificate = p.certificate
		}
		listener.Protocol, listener.BackendProtocol = listenerProtocols(p.backendProtocol, listener.Certificate != "")
		p.Listeners = append(p.Listeners, listener)
		if usesProxy(port) {
			p.ProxyPorts = append(p.ProxyPorts, listener.BackendPort)
		}
	}
	p.checkCookie()
	if p.has(keyCertificate) || p.has(keySecret) {
		return
	}
	if p.has(keyTLSPorts) {
		p.warn(keyTLSPorts, "has no effect without a certificate; set "+oscPrefix+keyCertificate)
	}
	if p.backendProtocol == outscale.ProtocolHTTPS || p.backendProtocol == outscale.ProtocolSSL {
		p.warn(
			keyBackend,
			"has no effect without a certificate, so TCP is passed through; set "+oscPrefix+keyCertificate+" or use tcp",
		)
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

// portSelector reads a list of numbers, names and *. An unknown name is an error, since a typo would leave a port
// without TLS. An unknown number only warns: charts list ports that they may not open.
func (p *parser) portSelector(
	suffix string,
	refs []string,
	numberKind string,
	number func(v1.ServicePort) int32,
) func(v1.ServicePort) bool {
	matches := func(ref string, port v1.ServicePort) bool {
		n, err := strconv.Atoi(ref)
		return ref == "*" || ref == port.Name || err == nil && n == int(number(port))
	}
	var numbers, names []string
	for _, ref := range refs {
		if ref == "*" ||
			slices.ContainsFunc(p.service.Spec.Ports, func(port v1.ServicePort) bool { return matches(ref, port) }) {
			continue
		}
		if n, err := strconv.ParseUint(ref, 10, 16); err == nil && n > 0 {
			numbers = append(numbers, ref)
		} else {
			names = append(names, ref)
		}
	}
	if len(numbers) > 0 {
		p.warn(
			suffix,
			fmt.Sprintf(
				"lists %s, which is not a %s of this Service; use the port's name",
				clip(cluster.Join(numbers)),
				numberKind,
			),
		)
	}
	if len(names) > 0 {
		p.fail(
			suffix,
			fmt.Sprintf(
				"lists %s, which names no port of this Service; use a port's name, a %s or *",
				clip(cluster.Join(names)),
				numberKind,
			),
		)
	}
	return func(port v1.ServicePort) bool {
		return slices.ContainsFunc(refs, func(ref string) bool { return matches(ref, port) })
	}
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
