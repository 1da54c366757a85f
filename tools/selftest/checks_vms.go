package main

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	osc "github.com/outscale/osc-sdk-go/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// reaction is how long the cloud gets to act by itself on a VM that has stopped or gone.
const reaction = time.Minute

// checkRoutes routes each VM's pods from the other's subnet.
func (s *session) checkRoutes(ctx context.Context) error {
	err := s.CreateRoute(ctx, s.publicTable, outscale.Route{Destination: s.backPods(), NIC: s.backVM.NICs[0].ID})
	if s.expectAccepted(routeToNIC, err); err != nil {
		return err
	}
	if err := s.CreateRoute(
		ctx,
		s.privateTable,
		outscale.Route{Destination: s.frontPods(), NIC: s.frontVM.NICs[0].ID},
	); err != nil {
		return err
	}
	if err := s.await(ctx, "a new route to show", func() (ok bool, err error) {
		s.podRoute, err = s.readPodRoute(ctx)
		return s.podRoute != nil, err
	}); err != nil {
		return err
	}
	s.observe(routeTarget, cmp.Or(map[[2]bool]outcome{
		{true, true}: vmAndNIC, {true, false}: vmOnly, {false, true}: nicOnly,
	}[[2]bool{s.podRoute.GetVmId() != "", s.podRoute.GetNicId() != ""}], "neither"))

	// No subnet has this range, so the route diverts nothing if it is accepted.
	s.observeAnswer(
		routeInsideNet,
		s.CreateRoute(ctx, s.privateTable, outscale.Route{Destination: s.unusedRange(), NIC: s.frontVM.NICs[0].ID}),
	)
	return nil
}

// readPodRoute returns the route to the back VM's pods, or nil.
func (s *session) readPodRoute(ctx context.Context) (*osc.Route, error) {
	tables, err := s.readRouteTables(ctx, s.net)
	for _, table := range tables {
		for _, route := range table.GetRoutes() {
			if route.GetDestinationIpRange() == s.backPods().String() {
				return &route, err
			}
		}
	}
	return nil, err
}

// observeDeadRoute compares the route to the back VM with what it was while the VM ran.
func (s *session) observeDeadRoute(ctx context.Context, a *assumption) error {
	if why := s.lacking[aPodRoute]; why != "" {
		s.skip(a, why)
		return nil
	}
	route, err := s.readPodRoute(ctx)
	if err != nil {
		return err
	}
	seen := cmp.Or(map[string]outcome{"active": active, "blackhole": blackhole}[route.GetState()], "in another state")
	if route == nil {
		seen = removed
	} else if route.GetVmId() != s.podRoute.GetVmId() || route.GetNicId() != s.podRoute.GetNicId() {
		seen += lessOneID
	}
	s.observe(a, seen)
	return nil
}

// checkPublicIPs leaves the front VM with its address, as it found it.
func (s *session) checkPublicIPs(ctx context.Context) error {
	s.observeAnswer(repeatLinkIP, s.linkIP(ctx, s.frontIP, s.frontVM, false))

	if err := s.linkIP(ctx, s.frontIP, s.backVM, true); err != nil {
		s.expectAccepted(relinkPublicIP, err)
	} else {
		holder, err := s.frontIPHolder(ctx)
		if err != nil {
			return err
		}
		s.judge(relinkPublicIP, holder == s.backVM.ID, "the call was accepted, but the address did not move")
	}
	if err := s.restoreFrontIP(ctx); err != nil {
		return err
	}

	s.observeAnswer(secondIP, s.linkIP(ctx, s.spareIP, s.frontVM, false))
	if err := s.restoreFrontIP(ctx); err != nil {
		return err
	}
	// Without its VM, the client names the NIC.
	s.observeAnswer(linkByNIC, s.LinkPublicIP(ctx, s.spareIP.ID, nil, s.backVM.NICs[0].ID, s.backVM.PrivateIP, true))
	return nil
}

func (s *session) frontIPHolder(ctx context.Context) (cluster.VMID, error) {
	if err := s.settle(ctx); err != nil {
		return "", err
	}
	ip, err := s.readPublicIP(ctx, s.frontIP.ID)
	if err != nil {
		return "", err
	}
	return ip.VM, nil
}

func (s *session) restoreFrontIP(ctx context.Context) error {
	if holder, err := s.frontIPHolder(ctx); err != nil || holder == s.frontVM.ID {
		return err
	}
	return s.linkIP(ctx, s.frontIP, s.frontVM, true)
}

func (s *session) checkAddressOrder(ctx context.Context) error {
	if _, err := call(
		ctx,
		s.account,
		s.sdk.NicApi.LinkPrivateIps,
		osc.ApiLinkPrivateIpsRequest.LinkPrivateIpsRequest,
		osc.LinkPrivateIpsRequest{
			NicId:                   string(s.backVM.NICs[0].ID),
			SecondaryPrivateIpCount: new(int32(1)),
		},
	); err != nil {
		return err
	}
	return s.await(ctx, "a second private address to show", func() (bool, error) {
		reply, err := callAs[struct{ VMs []json.RawMessage }](
			ctx,
			s.account,
			s.sdk.VmApi.ReadVms,
			osc.ApiReadVmsRequest.ReadVmsRequest,
			osc.ReadVmsRequest{Filters: &osc.FiltersVm{VmIds: &[]string{string(s.backVM.ID)}}},
		)
		if err != nil || len(reply.VMs) == 0 {
			return false, err
		}
		s.observeEither(vmValues, json.Unmarshal(reply.VMs[0], new(osc.Vm)) == nil)
		var vm struct{ NICs []osc.NicLight }
		if err := json.Unmarshal(
			reply.VMs[0],
			&vm,
		); err != nil || len(vm.NICs) == 0 ||
			len(vm.NICs[0].GetPrivateIps()) < 2 {
			return false, err
		}
		s.observeEither(addressOrder, vm.NICs[0].GetPrivateIps()[0].GetIsPrimary())
		return true, nil
	})
}

func (s *session) checkRestart(ctx context.Context) error {
	return inOrder(ctx, s.restoreFrontIP, s.stopBackVM, s.startBackVM, s.observeRestartedBackend, s.checkRelink)
}

func (s *session) stopBackVM(ctx context.Context) error {
	vm := s.backVM.ID
	// The tag names an address that the other VM holds, as after a move of the floating IP.
	if err := s.tag(
		ctx,
		string(vm),
		osc.ResourceTag{Key: "osc.fcu.eip.auto-attach", Value: s.frontIP.Address.String()},
	); err != nil {
		return err
	}
	if _, err := call(
		ctx,
		s.account,
		s.sdk.VmApi.StopVms,
		osc.ApiStopVmsRequest.StopVmsRequest,
		osc.StopVmsRequest{VmIds: []string{string(vm)}},
	); err != nil {
		return err
	}
	if _, err := s.awaitVM(ctx, vm, outscale.VMStopped); err != nil {
		return err
	}
	if err := s.pause(ctx, "the cloud to react", reaction); err != nil {
		return err
	}
	if down, err := s.awaitHealth(ctx, s.serviceLBU.Name, vm, takesEffect, isNotUp); !down {
		return orObstacle(err, "a stopped VM is still reported up")
	}
	if why := s.lacking[theProbe]; why != "" {
		s.skip(linkStopped, why)
	} else {
		s.observeAnswer(linkStopped, s.link(ctx, s.probe.Name, vm))
	}
	return s.observeDeadRoute(ctx, stoppedRoute)
}

func (s *session) startBackVM(ctx context.Context) error {
	if _, err := call(ctx, s.account, s.sdk.VmApi.StartVms, osc.ApiStartVmsRequest.StartVmsRequest,
		osc.StartVmsRequest{VmIds: []string{string(s.backVM.ID)}}); err != nil {
		return err
	}
	if _, err := s.awaitVM(ctx, s.backVM.ID, outscale.VMRunning); err != nil {
		return err
	}
	holder, err := s.frontIPHolder(ctx)
	if err != nil {
		return err
	}
	s.observeEither(autoAttach, holder != s.backVM.ID)
	// Only once the guest answers can a backend that is down be called stuck.
	return inOrder(ctx, s.restoreFrontIP, s.awaitGuests)
}

// observeRestartedBackend leaves the VM linked.
func (s *session) observeRestartedBackend(ctx context.Context) error {
	name, vm := s.serviceLBU.Name, s.backVM.ID
	lbu, err := s.awaitIdle(ctx, name)
	if err != nil {
		return err
	}
	if !lbu.HasBackend(vm) {
		s.observe(stoppedBackend, dropped)
		if err := s.link(ctx, name, vm); err != nil {
			return err
		}
		return errorOf(s.awaitHealth(ctx, name, vm, takesEffect, isUp))
	}
	up, err := s.awaitHealth(ctx, name, vm, takesEffect, isUp)
	if err == nil {
		s.observe(stoppedBackend, map[bool]outcome{true: kept, false: stuck}[up])
	}
	return err
}

func (s *session) checkRelink(ctx context.Context) error {
	name, vm := s.serviceLBU.Name, s.backVM.ID
	if err := s.unlink(ctx, name, vm); err != nil {
		return err
	}
	if err := s.link(ctx, name, vm); err != nil {
		return err
	}
	restarted, err := s.awaitHealth(ctx, name, vm, reaction+s.lag, isNotUp)
	if err != nil {
		return err
	}
	if !restarted {
		s.skip(relinkRestart, "the backend was reported up throughout, so no restart could be seen")
		return nil
	}
	up, err := s.awaitHealth(ctx, name, vm, takesEffect, isUp)
	if err == nil {
		s.judge(relinkRestart, up, "the backend stayed down")
	}
	return err
}

func (s *session) checkTermination(ctx context.Context) error {
	name, id := s.serviceLBU.Name, s.backVM.ID
	if lbu, err := s.awaitIdle(ctx, name); err != nil || !lbu.HasBackend(id) {
		return orObstacle(err, "the VM is no longer a backend")
	}
	if err := s.terminate(ctx, id); err != nil {
		return err
	}
	if err := s.await(ctx, "a VM to be terminated", func() (bool, error) {
		vm, err := s.readVM(ctx, id)
		return vm == nil || vm.State == outscale.VMTerminated, err
	}); err != nil {
		return err
	}
	if err := s.pause(ctx, "the cloud to react", reaction); err != nil {
		return err
	}
	switch vm, err := s.readVM(ctx, id); {
	case err != nil:
		return err
	case vm == nil:
		s.observe(terminatedVM, unlisted)
	default:
		s.observeEither(terminatedVM, vm.Tags.Has(runTag))
	}
	if err := s.observeDeadRoute(ctx, terminatedRoute); err != nil {
		return err
	}
	return s.observeTerminatedBackend(ctx)
}

func (s *session) observeTerminatedBackend(ctx context.Context) error {
	name, id := s.serviceLBU.Name, s.backVM.ID
	lbu, err := s.awaitIdle(ctx, name)
	if err != nil {
		return err
	}
	if !lbu.HasBackend(id) {
		s.observe(terminatedBackend, removed)
		return nil
	}
	if err := s.unlink(ctx, name, id); err != nil && !outscale.IsRefusal(err) {
		return err
	}
	if lbu, err = s.awaitIdle(ctx, name); err == nil {
		s.observe(terminatedBackend, map[bool]outcome{true: unremovable, false: lingers}[lbu.HasBackend(id)])
	}
	return err
}
