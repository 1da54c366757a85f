package controlplane

import (
	"fmt"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// lbuTarget is the kube-api LBU, and what should become of its backends.
type lbuTarget struct {
	*outscale.LBU
	// wrongListener is set if the listener on the API port forwards to another port.
	wrongListener *network.Hop

	// wanted has the running control planes that should be backends, as soon as their API servers answer.
	wanted []member
	// leaving has the leaving control planes that should not be backends, whether they still are or not.
	leaving []member
	// unwanted has the backends to unlink: first those that are gone, then workers that have no API server.
	unwanted []cluster.VMID
	// foreign has the backends that are not VMs of this cluster. They stay linked.
	foreign []cluster.VMID
	// relinkDue has the stuck backends that may be linked again now. relinkExhausted has those with no tries left.
	relinkDue       []cluster.VMID
	relinkExhausted []cluster.VMID

	// check is the health check that the LBU should have. keepsCheck is true if osc-ccm decides that.
	check      outscale.HealthCheck
	keepsCheck bool
	// refusingAnonymous has the backends because of which the check is not one of /readyz.
	refusingAnonymous []member

	// wantsDraining is true if the LBU should have short draining now. attributes is what it must be set to for that,
	// or nil if it has it, or its attributes are not known.
	wantsDraining bool
	attributes    *outscale.Attributes
	// unlinkWaitsFor is what must come before leaving backends are unlinked. It is empty if they may go now.
	unlinkWaitsFor string
}

func (t *targetState) resolveLBU(options Options, actual actualState, known facts) {
	cloud := actual.cloud
	lbu, notFound := options.findLBU(cloud)
	if lbu == nil {
		t.endpoint = Endpoint{Name: options.lbu, Port: t.apiPort}
		t.notFound = notFound
		return
	}

	port, wrongListener := findFrontPort(lbu, t.apiPort)
	t.endpoint = Endpoint{Name: string(lbu.Name), DNSName: lbu.DNSName, Address: lbu.Address(), Port: port}
	t.lbu = &lbuTarget{
		LBU:             lbu,
		wrongListener:   wrongListener,
		relinkDue:       known.relinkDue,
		relinkExhausted: known.relinkExhausted,
	}
	for _, vm := range t.controlPlanes {
		if vm.leaving && t.canDoWithout(vm) {
			t.lbu.leaving = append(t.lbu.leaving, vm)
		} else if vm.running() {
			t.lbu.wanted = append(t.lbu.wanted, vm)
		}
	}
	t.resolveHealthCheck(options)
	if !t.addOnly {
		t.lbu.unwanted, t.lbu.foreign = t.classifyOtherBackends(cloud)
		t.lbu.resolveDraining(actual, known)
	}
}

// findFrontPort returns the port of the listener that forwards to the API servers, or else their own port.
func findFrontPort(lbu *outscale.LBU, apiPort outscale.Port) (port outscale.Port, wrongListener *network.Hop) {
	onAPIPort, exists := lbu.Listener(apiPort)
	if onAPIPort.BackendPort == apiPort {
		return apiPort, nil
	}
	for _, listener := range lbu.Listeners {
		if listener.BackendPort == apiPort {
			return listener.Port, nil
		}
	}
	if !exists {
		return apiPort, nil
	}
	return apiPort, &network.Hop{
		Kind:     network.HopListener,
		Resource: string(lbu.Name),
		Problem:  fmt.Sprintf("port %d forwards to port %d", apiPort, onAPIPort.BackendPort),
		Fix:      "correct the listener, or set --control-plane-port to the port of the API servers",
	}
}

func (t targetState) classifyOtherBackends(cloud inventory.Snapshot) (unwanted, foreign []cluster.VMID) {
	var gone, workers []cluster.VMID
	for _, id := range t.lbu.Backends {
		vm, isMember := t.member(id)
		// Until the security groups have been read, a control plane can look like a worker.
		isWorker := vm.worker && cloud.Groups != nil
		switch {
		case cloud.Gone.Has(id):
			gone = append(gone, id)
		case isWorker && vm.probe.failed():
			workers = append(workers, id)
		case !isMember && cloud.VMs[id] != nil:
			foreign = append(foreign, id)
		}
	}
	return slices.Concat(gone, workers), foreign
}

// expectsBackendToComeUp reports whether a backend answers, while the LBU does not show it as up yet.
func (t targetState) expectsBackendToComeUp() bool {
	return slices.ContainsFunc(t.controlPlanes, func(vm member) bool { return vm.attached && vm.answers() && !vm.up })
}
