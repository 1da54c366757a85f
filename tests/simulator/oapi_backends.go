package simulator

import "slices"

type backendsRequest struct {
	common
	LoadBalancerName string
	BackendVMIDs     []string
}

// changeBackends checks every VM of a request before it applies the change,
// as one bad member fails the whole batch.
func (w *world) changeBackends(
	req backendsRequest,
	check func(lb *LoadBalancer, id string, linked bool) *apiError,
	apply func(lb *LoadBalancer, linked map[string]bool),
) *apiError {
	lb, err := w.changeable(req.LoadBalancerName)
	if err != nil {
		return err
	}
	if len(req.BackendVMIDs) == 0 {
		return invalid("give at least one VM")
	}
	linked := make(map[string]bool, len(lb.Backends))
	for _, b := range lb.Backends {
		linked[b.VMID] = true
	}
	for _, id := range req.BackendVMIDs {
		if err := checkID("i", id); err != nil {
			return err
		}
		if err := check(lb, id, linked[id]); err != nil {
			return err
		}
	}
	apply(lb, linked)
	w.reload(lb)
	return nil
}

// linkBackends leaves alone a backend that is already there, even a stuck one.
func (w *world) linkBackends(req backendsRequest) (object, *apiError) {
	return nil, w.changeBackends(req, w.checkLink, func(lb *LoadBalancer, linked map[string]bool) {
		for _, id := range req.BackendVMIDs {
			if !linked[id] {
				lb.Backends, linked[id] = append(lb.Backends, Backend{VMID: id}), true
			}
		}
	})
}

func (w *world) checkLink(lb *LoadBalancer, id string, linked bool) *apiError {
	switch vm := w.VMs[id]; {
	case vm == nil || vm.State == VMTerminated:
		return notFound(codeNoVM)
	case vm.NetID != w.netOf(lb.SubnetID):
		return invalid("%s is not in the Net of the LBU", id)
	case linked && w.Behavior.refuses(RepeatLinkBackend):
		return conflict(codeAssumedConflict)
	case vm.State != VMRunning:
		return w.Behavior.LinkStopped.refusal(conflict(codeAssumedConflict), codeNoVM)
	}
	return nil
}

func (w *world) unlinkBackends(req backendsRequest) (object, *apiError) {
	return nil, w.changeBackends(
		req,
		w.checkUnlink,
		func(lb *LoadBalancer, _ map[string]bool) { lb.Unlink(req.BackendVMIDs...) },
	)
}

func (w *world) checkUnlink(_ *LoadBalancer, id string, linked bool) *apiError {
	switch vm := w.VMs[id]; {
	case vm != nil && vm.State == VMTerminated && w.Behavior.TerminatedBackend == BackendUnremovable:
		return notFound(codeNoVM)
	case !linked && w.Behavior.refuses(RepeatUnlinkBackend):
		return notFound(codeAssumedNotFound)
	}
	return nil
}

func (w *world) readHealth(req backendsRequest) (object, *apiError) {
	lb := w.loadBalancer(req.LoadBalancerName)
	if lb == nil {
		return nil, notFound(codeNoLoadBalancer)
	}
	w.runChecks(lb)
	health := []object{}
	for _, b := range lb.Backends {
		vm := w.VMs[b.VMID]
		if vm == nil || vm.State == VMTerminated ||
			req.BackendVMIDs != nil && !slices.Contains(req.BackendVMIDs, b.VMID) {
			continue
		}
		entry := object{"VmId": b.VMID, "State": b.Health.String()}
		switch b.Health {
		case Up:
		case Unknown:
			entry.with("StateReason", "ELB", "Description", "The registration is pending")
		case Down:
			entry.with("StateReason", "INSTANCE", "Description", "The VM fails its health check")
		}
		health = append(health, entry)
	}
	return object{"BackendVmHealth": health}, nil
}
