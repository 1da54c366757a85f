package main

import (
	"context"
	"net/netip"
	"strconv"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// createProbe creates the LBU for single calls, and tries some at once, as the controller does.
func (s *session) createProbe(ctx context.Context) error {
	const tooQuick = "the LBU had started before it could be tried"
	s.probe = s.closedLBU("probe")
	name := s.probe.Name
	created, err := s.CreateLBU(ctx, s.probe)
	if err != nil {
		return err
	}
	s.observeEither(latePublicIP, created.PublicIP.IsValid())
	for _, a := range checks(linkWhileStarting, changeStarting, elbStarting) {
		s.skip(a, tooQuick)
	}
	if why := s.lacking[theVMs]; why != "" {
		s.skip(linkWhileStarting, why)
	} else if created.Starting() {
		s.observeAnswer(linkWhileStarting, s.LinkBackends(ctx, name, []cluster.VMID{s.frontVM.ID}))
	}
	if created.Starting() {
		s.observeAnswer(changeStarting, s.SetHealthCheck(ctx, name, healthCheck(controlPort)))
	}
	// Until the native API lists the LBU, "not found" may be no more than lag.
	listed, err := s.awaitLBU(ctx, name, "be listed", func(*outscale.LBU) bool { return true })
	if err != nil {
		return err
	}
	if listed.Starting() {
		s.observeAnswer(elbStarting, errorOf(s.ReadAttributes(ctx, name)))
	}
	return errorOf(s.awaitIdle(ctx, name))
}

// twice makes a change, and records the answer to the same call as the outcome of an unknown.
func (s *session) twice(ctx context.Context, a *assumption, send func() error) error {
	if err := s.change(ctx, send); err != nil {
		return err
	}
	s.observeAnswer(a, s.change(ctx, send))
	return nil
}

func (s *session) checkRepeats(ctx context.Context) error {
	name := s.probe.Name
	s.observeAnswer(repeatLBU, errorOf(s.CreateLBU(ctx, s.probe)))

	if err := s.setCheck(ctx, name, plainPort); err != nil {
		return err
	}
	s.observeAnswer(changeReloading, s.SetHealthCheck(ctx, name, healthCheck(controlPort)))

	listener := tcpListener(81, plainPort)
	if err := s.twice(
		ctx,
		repeatListener,
		func() error { return s.CreateListeners(ctx, name, []outscale.Listener{listener}) },
	); err != nil {
		return err
	}
	if err := s.twice(
		ctx,
		repeatDeleteListener,
		func() error { return s.DeleteListeners(ctx, name, []outscale.Port{listener.Port}) },
	); err != nil {
		return err
	}

	const mostTags = 50
	tags := s.probe.Tags.With(nil)
	for len(tags) < mostTags {
		tags["tag-"+strconv.Itoa(len(tags))] = "value"
	}
	if err := s.change(
		ctx,
		func() error { return s.TagLBU(ctx, name, tags) },
	); outscale.ClassOf(
		err,
	) == outscale.Quota {
		s.judge(manyTags, false, summarize(err))
	} else {
		s.expectAccepted(manyTags, err)
	}
	if err := s.change(ctx, func() error { return s.TagLBU(ctx, name, cluster.Tags{"tag-1": "value"}) }); err != nil {
		return err
	}
	return s.twice(ctx, repeatDeleteTag, func() error { return s.UntagLBU(ctx, name, []string{"tag-1"}) })
}

// checkBackendRepeats uses the back VM, since the front one may be linked already.
func (s *session) checkBackendRepeats(ctx context.Context) error {
	vms := []cluster.VMID{s.backVM.ID}
	if err := s.twice(ctx, repeatLink, func() error { return s.LinkBackends(ctx, s.probe.Name, vms) }); err != nil {
		return err
	}
	return s.twice(ctx, repeatUnlink, func() error { return s.UnlinkBackends(ctx, s.probe.Name, vms) })
}

func (s *session) checkCookies(ctx context.Context) error {
	name, policy := s.probe.Name, outscale.CookiePolicy{Name: "selftest", Seconds: 600}
	listener := outscale.Listener{
		Port:            8080,
		Protocol:        outscale.ProtocolHTTP,
		BackendPort:     closedPort,
		BackendProtocol: outscale.ProtocolHTTP,
	}
	if err := s.change(
		ctx,
		func() error { return s.CreateListeners(ctx, name, []outscale.Listener{listener}) },
	); err != nil {
		return err
	}
	if err := s.twice(ctx, repeatCookie, func() error { return s.CreateCookiePolicy(ctx, name, policy) }); err != nil {
		return err
	}
	if err := s.change(ctx, func() error { return s.SetSticky(ctx, name, listener.Port, policy.Name) }); err != nil {
		return err
	}
	lbu, err := s.awaitIdle(ctx, name)
	if err != nil {
		return err
	}
	read, _ := lbu.CookiePolicy(policy.Name)
	s.judge(cookieReadBack, read == policy && lbu.Sticky[listener.Port] == policy.Name, "the read differs")
	if err := s.change(ctx, func() error { return s.SetSticky(ctx, name, listener.Port, "") }); err != nil {
		return err
	}
	return s.twice(ctx, repeatDeleteCookie, func() error { return s.DeleteCookiePolicy(ctx, name, policy.Name) })
}

// checkHeldIP gives the probe a public IP of the run's own, and takes it back for later checks.
func (s *session) checkHeldIP(ctx context.Context) (err error) {
	if s.spareIP, err = s.createPublicIP(ctx); err != nil {
		return err
	}
	if err := s.setProbeIP(ctx, s.spareIP.Address); err != nil {
		return err
	}
	held, err := s.readPublicIP(ctx, s.spareIP.ID)
	if err != nil {
		return err
	}
	s.observeEither(heldIPLink, held.Linked)

	rival := s.closedLBU("rival")
	rival.PublicIP = s.spareIP.Address
	_, err = s.CreateLBU(ctx, rival)
	s.expectRefused(heldIPRefused, err)
	if err == nil {
		if err := s.removeLBU(ctx, rival.Name); err != nil {
			return err
		}
	}
	return s.setProbeIP(ctx, netip.Addr{})
}

func (s *session) setProbeIP(ctx context.Context, ip netip.Addr) error {
	if err := s.change(ctx, func() error { return s.SetLBUPublicIP(ctx, s.probe.Name, ip) }); err != nil {
		return err
	}
	if err := s.settle(ctx); err != nil {
		return err
	}
	return errorOf(s.awaitLBU(ctx, s.probe.Name, "change its public IP", func(l *outscale.LBU) bool {
		return l.State == outscale.LBUActive && (l.PublicIP == s.spareIP.Address) == ip.IsValid()
	}))
}

func (s *session) checkDeletion(ctx context.Context) error {
	if err := s.change(ctx, func() error { return s.DeleteLBU(ctx, s.probe.Name) }); err != nil {
		return err
	}
	answer := s.DeleteLBU(ctx, s.probe.Name)
	lbu, err := s.readLBU(ctx, s.probe.Name)
	if err != nil {
		return err
	}
	if s.observeAnswer(deleteDeleting, answer); lbu == nil {
		s.skip(deleteDeleting, "the LBU was gone before it could be tried")
	}
	return nil
}
