package controlplane

import (
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// tcpCheck has the shortest interval and the lowest thresholds that an LBU allows. Its timeout is 4 s, because
// readyzCheck uses it too: /readyz waits up to 2 s for etcd, so a timeout of 2 s could mark every backend down while
// etcd is slow.
func tcpCheck(port outscale.Port) outscale.HealthCheck {
	return outscale.HealthCheck{
		Protocol:           outscale.ProtocolTCP,
		Port:               port,
		Interval:           5,
		Timeout:            4,
		HealthyThreshold:   2,
		UnhealthyThreshold: 2,
	}
}

func readyzCheck(port outscale.Port) outscale.HealthCheck {
	check := tcpCheck(port)
	check.Protocol = outscale.ProtocolHTTPS
	check.Path = "/readyz"
	return check
}

// resolveHealthCheck chooses between a check of /readyz and one of TCP, by what the probes show. If they show neither
// that the LBU would be refused nor that it would not, the check stays. So a guard, which has no token and knows less,
// never undoes what the controller has set.
func (t *targetState) resolveHealthCheck(options Options) {
	lbu := t.lbu
	lbu.check = lbu.HealthCheck
	lbu.keepsCheck = options.keepsReadyzCheck()
	if !lbu.keepsCheck {
		return
	}

	refusing := lists.Select(lbu.wanted, func(vm member) bool { return vm.probe.refusedWith != 0 })
	anySurelyRefuses := slices.ContainsFunc(refusing, func(vm member) bool { return vm.probe.surelyRefusesAnonymous() })
	anyPasses := slices.ContainsFunc(lbu.wanted, func(vm member) bool { return vm.probe.passesAnonymously() })
	switch {
	case anySurelyRefuses, len(refusing) > 0 && !anyPasses:
		lbu.refusingAnonymous = refusing
		if lbu.check.Protocol != outscale.ProtocolTCP {
			lbu.check = tcpCheck(t.apiPort)
		}
	case anyPasses && len(refusing) == 0:
		lbu.check = readyzCheck(t.apiPort)
	}
}
