package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

const (
	// turns is a number of connections of which each of two backends gets some.
	turns = 8
	// heldFor is how long a guest holds its answer back during an unlink. It is less than an LBU's idle timeout.
	heldFor = 45 * time.Second
	// quickReload is the time that the Node condition RemovedFromLoadBalancers gives an unlink to take effect.
	quickReload = 10 * time.Second
)

// checkReload counts from the first read that shows a change, so that a lag of reads is not counted.
func (s *session) checkReload(ctx context.Context) error {
	name := s.probe.Name
	if err := s.whenIdle(ctx, func() error { return s.setCheck(ctx, name, proxyPort) }); err != nil {
		return err
	}
	var shown time.Time
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		lbu, err := s.readLBU(ctx, name)
		if err != nil {
			return err
		}
		if lbu != nil && lbu.HealthCheck.Port == proxyPort && shown.IsZero() {
			shown = time.Now()
		}
		if lbu != nil && !shown.IsZero() && lbu.State == outscale.LBUActive {
			took := time.Since(shown)
			s.observeEither(reloadTime, took <= quickReload)
			s.addDetail(reloadTime, fmt.Sprintf("%.0f s", took.Seconds()))
			return s.setCheck(ctx, name, controlPort)
		}
		if err := sleep(ctx, time.Second); err != nil {
			return err
		}
	}
	return obstacle("the LBU did not become active with its new health check")
}

// checkSecondBackend uses the port on which only the front VM listens. Both VMs pass the check, which asks another.
func (s *session) checkSecondBackend(ctx context.Context) error {
	arrived := 0
	for range turns {
		arrived += s.send(ctx, s.secret, []hop{s.toService(subnetListener)}).Reached
	}
	if arrived == 0 {
		s.skip(secondBackend, "no request reached the backend that listens")
	} else {
		s.observeEither(secondBackend, arrived < turns)
	}
	return ctx.Err()
}

// checkOpenConnections leaves the LBU with the settings and the backends that it had.
func (s *session) checkOpenConnections(ctx context.Context) error {
	before, err := s.ReadAttributes(ctx, s.serviceLBU.Name)
	if err != nil {
		return err
	}
	draining := func(seconds int32) outscale.Attributes {
		settings := before
		settings.Draining = seconds > 0
		settings.DrainingTimeout = seconds
		return settings
	}

	survived, err := s.surviveUnlink(ctx, draining(300))
	if err != nil {
		return err
	}
	s.judge(drainingKeeps, survived, "a connection was cut although draining was set to 300 s")

	if survived, err = s.surviveUnlink(ctx, draining(5)); err != nil {
		return err
	}
	s.judge(drainingEnds, !survived, "every connection outlived a draining of 5 s")

	if survived, err = s.surviveUnlink(ctx, draining(0)); err != nil {
		return err
	}
	s.observeEither(unlinkNoDraining, !survived)
	return s.setAttributes(ctx, before)
}

// surviveUnlink opens connections to both backends, unlinks one, and reports whether all still get their answer.
func (s *session) surviveUnlink(ctx context.Context, settings outscale.Attributes) (bool, error) {
	name := s.serviceLBU.Name
	if err := s.setAttributes(ctx, settings); err != nil {
		return false, err
	}
	held := s.toService(plainListener)
	held.Wait = heldFor
	opened := time.Now()
	var answered atomic.Int32
	var open sync.WaitGroup
	for range turns {
		open.Go(func() { answered.Add(int32(s.send(ctx, s.secret, []hop{held}).Reached)) })
	}
	err := sleep(ctx, hopTimeout)
	if err == nil {
		err = s.unlink(ctx, name, s.backVM.ID)
	}
	late := time.Since(opened) > heldFor/2
	open.Wait()
	if err != nil {
		return false, err
	}

	if err := s.link(ctx, name, s.backVM.ID); err != nil {
		return false, err
	}
	if err := s.settle(ctx); err != nil {
		return false, err
	}
	if up, err := s.bothComeUp(ctx, name); !up {
		return false, orObstacle(err, errNoTraffic)
	}
	if late {
		return false, obstacle("the cloud accepted the unlink too late to show its effect")
	}
	return answered.Load() == turns, nil
}

// setAttributes changes the service's LBU while it is active, and waits until it is active again.
func (s *session) setAttributes(ctx context.Context, settings outscale.Attributes) error {
	name := s.serviceLBU.Name
	if _, err := s.awaitIdle(ctx, name); err != nil {
		return err
	}
	if err := s.SetAttributes(ctx, name, settings); err != nil {
		return err
	}
	return errorOf(s.awaitIdle(ctx, name))
}
