package main

import (
	"context"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

const errNoTraffic = obstacle("the LBU carries no traffic")

func (s *session) checkPodTraffic(ctx context.Context) error {
	for _, vm := range []*outscale.VM{s.frontVM, s.backVM} {
		if err := s.DisableSourceDestCheck(ctx, vm.ID); err != nil {
			return err
		}
	}
	if err := s.CreateRules(ctx, s.nodeGroup, []outscale.Rule{network.FromRange(podPort, s.podRange())}); err != nil {
		return err
	}
	podToPod := to(podIn(s.backPods()), podPort)
	podToPod.From = podIn(s.frontPods())
	_, open, err := s.opens(ctx, s.viaFront(podToPod)...)
	if err == nil {
		s.judge(podForwarding, open, "no request got through")
	}
	return err
}

func (s *session) toService(listener outscale.Listener) hop {
	return to(s.serviceLBU.PublicIP, listener.Port)
}

func (s *session) checkTraffic(ctx context.Context) error {
	up, err := s.bothComeUp(ctx, s.serviceLBU.Name)
	if err != nil {
		return err
	}
	if !up {
		s.judge(lbuCarries, false, "a VM that answers never passed the health check")
		return errNoTraffic
	}
	_, open, err := s.opens(ctx, s.toService(plainListener))
	if err != nil {
		return err
	}
	if s.judge(
		lbuCarries,
		open,
		"the backends are up, but no request got through; this machine must reach TCP ports 80 to 82 and 443",
	); !open {
		return errNoTraffic
	}

	last, open, err := s.opens(ctx, s.toService(proxyListener))
	if err != nil {
		return err
	}
	s.judge(proxyV1, open && last.Proxied, "no request arrived with a header of version 1")

	if masked, err := s.hasRule(
		ctx,
		s.nodeGroup,
		network.FromGroup(subnetPort, s.serviceLBU.Groups[0]),
	); masked ||
		err != nil {
		s.skip(subnetRule, "the pipeline opened the port to the LBU's group too, or that could not be read")
		return err
	}
	if _, open, err = s.opens(ctx, s.toService(subnetListener)); err == nil {
		s.judge(subnetRule, open, "no request got through")
	}
	return err
}

// checkSources admits first the NAT service alone, and then this machine alone. Each is tried from both.
func (s *session) checkSources(ctx context.Context) error {
	lbu := s.toService(plainListener)
	if err := s.applyService(ctx, network.Host(s.natIP.Address)); err != nil {
		return err
	}
	// Until the old rule has stopped working, getting in proves nothing.
	strangerOut, err := s.closes(ctx, lbu)
	if err != nil {
		return err
	}
	if !strangerOut {
		s.judge(sourceRange, false, "a client outside the range got in")
		return obstacle("the LBU admits everybody")
	}
	_, open, err := s.opens(ctx, s.viaBack(lbu)...)
	if err != nil {
		return err
	}
	s.judge(natHairpin, open, "no request got through")
	if err := s.checkGroupOfPublicIP(ctx); err != nil {
		return err
	}

	if err := s.applyService(ctx, network.Host(s.client)); err != nil {
		return err
	}
	if _, open, err = s.opens(ctx, lbu); err == nil {
		s.judge(sourceRange, open, "a client inside the range was stopped")
	}
	return err
}

// checkGroupOfPublicIP has the front VM connect to two ports of the LBU: one open to its group, one to its address.
// Once the second rule works, the first has had its time. The next plan takes both away.
func (s *session) checkGroupOfPublicIP(ctx context.Context) error {
	rules := []outscale.Rule{
		network.FromGroup(plainListener.Port, s.nodeGroup),
		network.FromRange(proxyListener.Port, network.Host(s.frontIP.Address)),
	}
	if err := s.CreateRules(ctx, s.serviceLBU.Groups[0], rules); err != nil {
		return err
	}
	if _, open, err := s.opens(ctx, s.viaFront(s.toService(proxyListener))...); !open {
		if err == nil {
			s.skip(groupOfPublic, "the VM does not reach the LBU even by a rule for its address")
		}
		return err
	}
	closed, err := s.closes(ctx, s.viaFront(s.toService(plainListener))...)
	if err == nil {
		s.observeEither(groupOfPublic, closed)
	}
	return err
}

// checkSameSubnet puts an internal LBU beside the front VM. Its port 81 is open to the VM, and its port 80 is not.
func (s *session) checkSameSubnet(ctx context.Context) error {
	group, err := s.createGroup(ctx, "internal")
	if err != nil {
		return err
	}
	if err := s.onNew(
		ctx,
		func() error { return s.CreateRules(ctx, group, []outscale.Rule{network.FromRange(81, s.netRange())}) },
	); err != nil {
		return err
	}
	want := s.closedLBU("lan")
	want.Internal, want.Subnet, want.Groups = true, s.frontSubnet, []cluster.GroupID{group}
	want.Listeners = append(want.Listeners, tcpListener(81, controlPort))
	if _, err := s.CreateLBU(ctx, want); err != nil {
		return err
	}
	lbu, err := s.awaitIdle(ctx, want.Name)
	if err != nil {
		return err
	}
	if err := s.setCheck(ctx, lbu.Name, controlPort); err != nil {
		return err
	}
	if err := s.link(ctx, lbu.Name, s.frontVM.ID, s.backVM.ID); err != nil {
		return err
	}
	if up, err := s.bothComeUp(ctx, lbu.Name); !up {
		return orObstacle(err, errNoTraffic)
	}
	if _, open, err := s.opens(ctx, s.viaFront(to(lbu.PrivateIP, 81))...); !open {
		return orObstacle(err, errNoTraffic)
	}
	closed, err := s.closes(ctx, s.viaFront(to(lbu.PrivateIP, 80))...)
	if err != nil {
		return err
	}
	s.observeEither(lanClient, closed)

	// The VM in the other subnet shows when the new check has had its time.
	if err := s.setCheck(ctx, lbu.Name, closedPort); err != nil {
		return err
	}
	if down, err := s.awaitHealth(ctx, lbu.Name, s.backVM.ID, takesEffect, isNotUp); !down {
		return orObstacle(err, "a backend in another subnet stays up on a closed port")
	}
	down, err := s.awaitHealth(ctx, lbu.Name, s.frontVM.ID, 30*time.Second, isNotUp)
	if err != nil {
		return err
	}
	s.observeEither(lanBackend, down)
	return s.change(ctx, func() error { return s.DeleteLBU(ctx, lbu.Name) })
}

// checkNeighbour starts a VM beside the front one, in place of the one that was terminated.
func (s *session) checkNeighbour(ctx context.Context) error {
	id, err := s.createVM(ctx, s.frontSubnet, s.backPods())
	if err != nil {
		return err
	}
	if s.backVM, err = s.awaitVM(ctx, id, outscale.VMRunning); err != nil {
		return err
	}
	if err := s.awaitGuests(ctx); err != nil {
		return err
	}
	closed, err := s.closes(ctx, s.viaFront(to(s.backVM.PrivateIP, closedPort))...)
	if err == nil {
		s.observeEither(lanVMs, closed)
	}
	return err
}

// orObstacle explains a wait that ended without its condition.
func orObstacle(err error, otherwise obstacle) error {
	if err != nil {
		return err
	}
	return otherwise
}
