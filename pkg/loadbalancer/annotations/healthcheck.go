package annotations

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// trafficPort is AWS's word for the port that the first listener forwards to.
const trafficPort = "traffic-port"

func (p *parser) buildHealthCheck() {
	check, port := &p.HealthCheck, p.readCheckPort()
	switch {
	case port != 0:
		p.CustomCheck = true
		check.Port, check.Protocol = port, cmp.Or(p.checkProtocol, outscale.ProtocolTCP)
		if p.checkProtocol == "" && p.checkPath != "" {
			check.Protocol = outscale.ProtocolHTTP
		}
		if isHTTP(check.Protocol) {
			check.Path = cmp.Or(p.checkPath, "/")
		} else if p.checkPath != "" {
			p.warn(keyCheckPath, "is ignored, as the check is not HTTP or HTTPS")
		}
		return
	case p.service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal && p.service.Spec.HealthCheckNodePort != 0:
		check.Protocol, check.Port, check.Path = outscale.ProtocolHTTP, outscale.Port(p.service.Spec.HealthCheckNodePort), "/healthz"
	case len(p.Listeners) > 0:
		check.Protocol, check.Port = outscale.ProtocolTCP, p.Listeners[0].BackendPort
	}
	for _, suffix := range []string{keyCheckProtocol, keyCheckPath} {
		if p.has(suffix) && !p.unreadable[suffix] && !p.unreadable[keyCheckPort] {
			p.warn(suffix, "is ignored without a port, set "+oscPrefix+keyCheckPort)
		}
	}
}

// readCheckPort returns the port of the node that the annotation asks to check, or zero for the default check.
func (p *parser) readCheckPort() outscale.Port {
	ports := p.service.Spec.Ports
	named := slices.IndexFunc(ports, func(port v1.ServicePort) bool { return port.Name == p.checkPort })
	number, err := parseInt(p.checkPort)
	switch {
	case p.checkPort == "", errors.Is(err, errUsePreset):
	case p.checkPort == trafficPort:
		if len(p.Listeners) > 0 && (p.checkProtocol != "" || p.checkPath != "") {
			return p.Listeners[0].BackendPort
		}
	case named >= 0 && ports[named].NodePort != 0 && cmp.Or(ports[named].Protocol, v1.ProtocolTCP) == v1.ProtocolTCP:
		return outscale.Port(ports[named].NodePort)
	case errors.Is(err, strconv.ErrSyntax):
		p.refuse(keyCheckPort, errors.New("is not a whole number, nor the name of a TCP port that has a node port; use one of them"))
	case err != nil || number < 1 || number > math.MaxUint16:
		p.refuse(keyCheckPort, errors.New("is out of range, use 1 to 65535"))
	case number == p.service.Spec.HealthCheckNodePort || slices.ContainsFunc(ports, func(port v1.ServicePort) bool { return port.NodePort == number }):
		return outscale.Port(number)
	case !p.isTrusted():
		p.refuse(keyCheckPort, errUntrusted)
	default:
		if i := slices.IndexFunc(ports, func(port v1.ServicePort) bool { return port.Port == number }); i >= 0 {
			// Only a Service's single port can lack a name.
			selector := trafficPort
			if ports[i].Name != "" {
				selector = fmt.Sprintf("its name, %q,", ports[i].Name)
			}
			p.warn(keyCheckPort, fmt.Sprintf("is checked on the node itself, but %d is a port of the Service; %s selects its node port", number, selector))
		}
		return outscale.Port(number)
	}
	return 0
}
