package main

import (
	"context"
	"fmt"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

func tcpListener(port, backendPort outscale.Port) outscale.Listener {
	return outscale.Listener{
		Port:            port,
		Protocol:        outscale.ProtocolTCP,
		BackendPort:     backendPort,
		BackendProtocol: outscale.ProtocolTCP,
	}
}

// healthCheck is the one that a Service gets by default.
func healthCheck(port outscale.Port) outscale.HealthCheck {
	return outscale.HealthCheck{
		Protocol:           outscale.ProtocolTCP,
		Port:               port,
		Interval:           10,
		Timeout:            5,
		HealthyThreshold:   2,
		UnhealthyThreshold: 3,
	}
}

func (s *session) lbuName(purpose string) cluster.LBUName {
	return cluster.LBUName("selftest-" + s.id + "-" + purpose)
}

// closedLBU describes an LBU that admits nobody.
func (s *session) closedLBU(purpose string) outscale.LBU {
	return outscale.LBU{
		Name: s.lbuName(purpose), Subnet: s.edgeSubnet, Groups: []cluster.GroupID{s.closedGroup},
		Listeners: []outscale.Listener{tcpListener(80, controlPort)}, Tags: cluster.Tags{runTag: s.id},
	}
}

// readLBU returns nil for an LBU that is not listed.
func (s *session) readLBU(ctx context.Context, name cluster.LBUName) (*outscale.LBU, error) {
	lbus, err := s.ReadLBUs(ctx)
	return first(lbus, func(l *outscale.LBU) bool { return l.Name == name && l.Net == s.net }), err
}

// awaitLBU waits until an LBU is listed and meets a condition.
func (s *session) awaitLBU(
	ctx context.Context,
	name cluster.LBUName,
	what string,
	meets func(*outscale.LBU) bool,
) (lbu *outscale.LBU, err error) {
	err = s.await(ctx, "an LBU to "+what, func() (ok bool, err error) {
		lbu, err = s.readLBU(ctx, name)
		return lbu != nil && meets(lbu), err
	})
	return lbu, err
}

// awaitIdle returns an LBU once its last change shows and it is active.
func (s *session) awaitIdle(ctx context.Context, name cluster.LBUName) (*outscale.LBU, error) {
	if err := s.settle(ctx); err != nil {
		return nil, err
	}
	return s.awaitLBU(ctx, name, "be active", func(l *outscale.LBU) bool { return l.State == outscale.LBUActive })
}

// change makes a call to an LBU once the LBU is not busy.
func (s *session) change(ctx context.Context, send func() error) error {
	return s.retry(ctx, send, outscale.Busy)
}

func (s *session) setCheck(ctx context.Context, name cluster.LBUName, port outscale.Port) error {
	return s.change(ctx, func() error { return s.SetHealthCheck(ctx, name, healthCheck(port)) })
}

func (s *session) link(ctx context.Context, name cluster.LBUName, vms ...cluster.VMID) error {
	return s.change(ctx, func() error { return s.LinkBackends(ctx, name, vms) })
}

func (s *session) unlink(ctx context.Context, name cluster.LBUName, vms ...cluster.VMID) error {
	return s.change(ctx, func() error { return s.UnlinkBackends(ctx, name, vms) })
}

// removeLBU deletes an LBU and waits until it is gone.
func (s *session) removeLBU(ctx context.Context, name cluster.LBUName) error {
	if err := s.change(ctx, func() error { return s.DeleteLBU(ctx, name) }); err != nil {
		return err
	}
	if err := s.settle(ctx); err != nil {
		return err
	}
	return s.await(ctx, "an LBU to be gone", func() (bool, error) {
		lbu, err := s.readLBU(ctx, name)
		return lbu == nil, err
	})
}

// awaitHealth reports whether a backend comes to be in a state that meets a condition. One that is not listed has
// the state "".
func (s *session) awaitHealth(ctx context.Context, name cluster.LBUName, vm cluster.VMID, limit time.Duration,
	meets func(outscale.Health) bool,
) (bool, error) {
	return s.poll(ctx, fmt.Sprintf("the health check of %s", vm), limit, func() (bool, error) {
		health, err := s.ReadHealth(ctx, name)
		return err == nil && meets(health[vm]), err
	})
}

func isUp(h outscale.Health) bool    { return h == outscale.HealthUp }
func isNotUp(h outscale.Health) bool { return h != outscale.HealthUp }

// bothComeUp reports whether an LBU comes to find both VMs healthy.
func (s *session) bothComeUp(ctx context.Context, name cluster.LBUName) (bool, error) {
	if up, err := s.awaitHealth(ctx, name, s.frontVM.ID, takesEffect, isUp); !up {
		return false, err
	}
	return s.awaitHealth(ctx, name, s.backVM.ID, takesEffect, isUp)
}
