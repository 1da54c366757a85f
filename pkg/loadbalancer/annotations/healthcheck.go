package annotations

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// trafficPort is AWS's word for the port that the first listener forwards to.
const trafficPort = "traffic-port"

func (p *parser) buildHealthCheck() {
	p.CheckTimingSet = model.TimingSet{
		Interval:           p.hasNumber(keyCheckInterval),
		Timeout:            p.hasNumber(keyCheckTimeout),
		UnhealthyThreshold: p.hasNumber(keyCheckFailures),
	}
	if port := p.readCheckPort(); port != 0 {
		p.buildCustomCheck(port)
		return
	}
	check := &p.HealthCheck
	if p.isLocal() && p.service.Spec.HealthCheckNodePort != 0 {
		check.Protocol = outscale.ProtocolHTTP
		check.Port = outscale.Port(p.service.Spec.HealthCheckNodePort)
		check.Path = model.KubeProxyPath
	} else if len(p.Listeners) > 0 {
		check.Protocol = outscale.ProtocolTCP
		check.Port = p.Listeners[0].BackendPort
	}
	for _, suffix := range []string{keyCheckProtocol, keyCheckPath} {
		if p.has(suffix) && !p.unreadable[suffix] && !p.unreadable[keyCheckPort] {
			p.warn(suffix, "is ignored without a port, set "+oscPrefix+keyCheckPort)
		}
	}
}

// hasNumber reports whether an annotation has a usable number other than 0, which means the default.
func (p *parser) hasNumber(suffix string) bool {
	_, err := parseInt(p.given[suffix].text)
	return err == nil && !p.unreadable[suffix]
}

func (p *parser) isLocal() bool {
	return p.service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal
}

func (p *parser) buildCustomCheck(port outscale.Port) {
	p.CustomCheck = true
	check := &p.HealthCheck
	check.Port = port
	check.Protocol = cmp.Or(p.checkProtocol, outscale.ProtocolTCP)
	if p.checkProtocol == "" && p.checkPath != "" {
		check.Protocol = outscale.ProtocolHTTP
	}
	if isHTTP(check.Protocol) {
		check.Path = cmp.Or(p.checkPath, "/")
	} else if p.checkPath != "" {
		p.warn(keyCheckPath, "is ignored, as the check is not HTTP or HTTPS")
	}
}

// readCheckPort returns the port of the node that the annotation asks to check, or zero for the default check.
func (p *parser) readCheckPort() outscale.Port {
	if p.checkPort == "" {
		return 0
	}
	if p.checkPort == trafficPort {
		// With no protocol and no path, this asks for the default check.
		if len(p.Listeners) == 0 || p.checkProtocol == "" && p.checkPath == "" {
			return 0
		}
		return p.Listeners[0].BackendPort
	}
	for _, port := range p.service.Spec.Ports {
		if port.Name == p.checkPort && port.NodePort != 0 && isTCP(port) {
			return outscale.Port(port.NodePort)
		}
	}

	number, err := parseInt(p.checkPort)
	switch {
	case errors.Is(err, errUsePreset):
	case errors.Is(err, strconv.ErrSyntax):
		p.refuse(keyCheckPort,
			errors.New("is not a whole number, nor the name of a TCP port that has a node port; use one of them"))
	case err != nil || number < 1 || number > math.MaxUint16:
		p.refuse(keyCheckPort, errors.New("is out of range, use 1 to 65535"))
	default:
		return p.numberedCheckPort(number)
	}
	return 0
}

func (p *parser) numberedCheckPort(number int32) outscale.Port {
	ports := p.service.Spec.Ports
	isNodePort := slices.ContainsFunc(ports, func(port v1.ServicePort) bool { return port.NodePort == number })
	if isNodePort || number == p.service.Spec.HealthCheckNodePort {
		return outscale.Port(number)
	}
	for _, port := range ports {
		if port.Port == number && port.NodePort != 0 && isTCP(port) {
			p.Reinterpreted |= model.HealthCheck
			return outscale.Port(port.NodePort)
		}
	}
	// Any other port of the node is not the Service's own.
	if !p.isTrusted() {
		p.refuse(keyCheckPort, errUntrusted)
		return 0
	}
	return outscale.Port(number)
}

func isTCP(port v1.ServicePort) bool { return cmp.Or(port.Protocol, v1.ProtocolTCP) == v1.ProtocolTCP }
