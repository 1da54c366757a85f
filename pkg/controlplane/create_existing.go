package controlplane

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// diffExistingLBU brings an LBU that exists in line with the flags that were given, or fails. It is pure.
// It never replaces the LBU, because its name is in the certificates.
func diffExistingLBU(options Options, desired desiredLBU, actual actualState) (change.Plan, error) {
	target := resolve(options, actual, facts{})
	if target.lbu == nil {
		return change.Plan{}, errors.New(target.notFound.String())
	}
	lbu := target.lbu.LBU
	if err := checkFixedSettings(desired, lbu); err != nil {
		return change.Plan{}, err
	}

	var plan change.Plan
	// The check that the cloud gives to a new LBU takes minutes to bring a backend up. Any other was someone's choice.
	check := lbu.HealthCheck
	isNew := actual.cloud.Cluster.Owns(lbu.Tags) && len(lbu.Backends) == 0
	hasDefaultCheck := check.Protocol == outscale.ProtocolTCP && check.TimeToHealthy() > time.Minute
	hasDesiredKind := check.Protocol == desired.check.Protocol && check.Path == desired.check.Path
	if isNew && hasDefaultCheck {
		plan.Add(change.SetHealthCheck{LBU: lbu.Name, Check: desired.check}, whyCreate)
	} else if desired.checkGiven && !hasDesiredKind {
		return change.Plan{}, fmt.Errorf("--health-check: LBU %s exists with the check %s%s, which stays; "+
			"change it with UpdateLoadBalancer, or leave the flag out", lbu.Name, check.Protocol, check.Path)
	}

	if desired.clientsGiven {
		clients, err := diffClients(desired, target, actual.cloud)
		if err != nil {
			return change.Plan{}, err
		}
		plan.Append(clients)
	}
	return plan, nil
}

// checkFixedSettings fails if the flags ask for a type, a subnet or a listener that the LBU does not have.
func checkFixedSettings(desired desiredLBU, lbu *outscale.LBU) error {
	const cure = "leave the flag out, or create another LBU under a new name and move the cluster to it"
	leadsToAPI := func(listener outscale.Listener) bool { return listener.BackendPort == desired.port }
	switch {
	case desired.internal && !lbu.Internal:
		return fmt.Errorf("--internal: LBU %s exists and stays internet-facing, because a type cannot change; %s",
			lbu.Name, cure)
	case desired.typeGiven && !desired.internal && lbu.Internal:
		return fmt.Errorf("--internal=false: LBU %s exists and stays internal, because a type cannot change; %s",
			lbu.Name, cure)
	case desired.subnet != "" && desired.subnet != lbu.Subnet:
		return fmt.Errorf("--subnet: LBU %s exists and stays in %s, because it cannot move; %s",
			lbu.Name, lbu.Subnet, cure)
	case !slices.ContainsFunc(lbu.Listeners, leadsToAPI):
		return fmt.Errorf("LBU %s exists and has no listener that forwards to port %d, so no client gets through; "+
			"add one, or set --control-plane-port to the port of the API servers", lbu.Name, desired.port)
	default:
		return nil
	}
}
