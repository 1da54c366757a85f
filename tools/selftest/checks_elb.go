package main

import (
	"context"
	"errors"
	"slices"
	"strconv"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"

	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

func (s *session) checkELB(ctx context.Context) error {
	attributes, err := s.ReadAttributes(ctx, s.probe.Name)
	// The native API has taken these keys already, so any refusal of them but the policy's is about the signature.
	if failure, ok := errors.AsType[*outscale.Error](err); ok && lasting(err) != nil && failure.Code != "AccessDenied" {
		s.judge(elbSignature, false, summarize(err))
	} else {
		s.expectAccepted(elbSignature, err)
	}
	if err == nil {
		s.judge(
			defaultAttributes,
			attributes.IdleTimeout == outscale.DefaultAttributes.IdleTimeout && !attributes.Draining,
			"the idle timeout is "+strconv.Itoa(
				int(attributes.IdleTimeout),
			)+" s, and draining is "+strconv.FormatBool(
				attributes.Draining,
			),
		)
	}
	return err
}

// whenIdle makes calls to the probe, each once it is active. The ELB API has no error of its own for "busy".
func (s *session) whenIdle(ctx context.Context, calls ...func() error) error {
	for _, send := range calls {
		if _, err := s.awaitIdle(ctx, s.probe.Name); err != nil {
			return err
		}
		if err := send(); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) checkProxyPolicy(ctx context.Context) error {
	name, listener := s.probe.Name, tcpListener(82, proxyPort)
	addListener := func() error { return s.CreateListeners(ctx, name, []outscale.Listener{listener}) }
	return s.whenIdle(ctx,
		func() error { return s.CreateProxyPolicy(ctx, name) },
		func() error {
			s.observeAnswer(proxyNeedsListener, s.SetProxy(ctx, name, proxyPort, true))
			return nil
		},
		addListener,
		func() error { return s.SetProxy(ctx, name, proxyPort, true) },
		func() error {
			if err := s.observeProxyPlace(ctx); err != nil {
				return err
			}
			return s.DeleteListeners(ctx, name, []outscale.Port{listener.Port})
		},
		// A policy that is reported with its listener can only be seen once the listener is back.
		addListener,
		func() error {
			ports, err := s.ReadProxyPorts(ctx, name)
			if err == nil {
				s.observeEither(proxyOutlives, !ports.Has(proxyPort))
			}
			return err
		},
	)
}

func (s *session) observeProxyPlace(ctx context.Context) error {
	reply, err := s.elb.DescribeLoadBalancers(
		ctx,
		&elb.DescribeLoadBalancersInput{LoadBalancerNames: []string{string(s.probe.Name)}},
	)
	if err != nil {
		return err
	}
	for _, lbu := range reply.LoadBalancerDescriptions {
		withPort := slices.ContainsFunc(
			lbu.BackendServerDescriptions,
			func(d elbtypes.BackendServerDescription) bool { return len(d.PolicyNames) > 0 },
		)
		if withPort ||
			slices.ContainsFunc(
				lbu.ListenerDescriptions,
				func(d elbtypes.ListenerDescription) bool { return len(d.PolicyNames) > 0 },
			) {
			s.observeEither(proxyPlace, withPort)
			return nil
		}
	}
	s.observe(proxyPlace, "nowhere")
	return obstacle("the PROXY policy is not reported")
}

// checkAccessLog sets the log with an empty prefix, then with one as Outscale's CCM does, and then without any.
func (s *session) checkAccessLog(ctx context.Context) error {
	name, log := s.probe.Name, outscale.AccessLog{Enabled: true, Bucket: s.bucket, Interval: 60}
	prefixed := log
	prefixed.Prefix = runTag
	// The client sends an empty prefix only to an LBU that it believes to have one.
	emptyErr := s.change(
		ctx,
		func() error { return s.SetAccessLog(ctx, name, &outscale.LBU{AccessLog: prefixed}, log) },
	)

	if err := s.whenIdle(ctx, func() error {
		return errorOf(s.elb.ModifyLoadBalancerAttributes(ctx, &elb.ModifyLoadBalancerAttributesInput{
			LoadBalancerName: new(string(name)),
			LoadBalancerAttributes: &elbtypes.LoadBalancerAttributes{AccessLog: &elbtypes.AccessLog{
				Enabled:        true,
				S3BucketName:   &prefixed.Bucket,
				S3BucketPrefix: &prefixed.Prefix,
				EmitInterval:   &prefixed.Interval,
			}},
		}))
	}); err != nil {
		return err
	}
	lbu, err := s.awaitIdle(ctx, name)
	if err != nil {
		return err
	}
	s.judge(accessLogShared, lbu.AccessLog == prefixed, "the read differs")

	for _, setting := range []outscale.AccessLog{prefixed, log} {
		if err := s.change(ctx, func() error { return s.SetAccessLog(ctx, name, nil, setting) }); err != nil {
			return err
		}
	}
	// Only now is it clear that a refusal was about the prefix and not about the bucket.
	s.observeAnswer(emptyLogPrefix, emptyErr)
	if lbu, err = s.awaitIdle(ctx, name); err != nil {
		return err
	}
	s.observeEither(omittedLogPrefix, lbu.AccessLog.Prefix == "")
	return s.change(ctx, func() error { return s.SetAccessLog(ctx, name, nil, outscale.AccessLog{}) })
}

func (s *session) checkThrottle(context.Context) error {
	if status := s.elbThrottle.Load(); status != 0 {
		s.observe(elbThrottle, outcome(strconv.Itoa(int(status))))
	} else {
		s.skip(elbThrottle, "no call was throttled, and provoking that would slow the account's other clients")
	}
	return nil
}

// lasting returns an error that waiting cannot cure, and nil for any other.
func lasting(err error) error {
	if class := outscale.ClassOf(err); class == outscale.Denied || class == outscale.BadCredentials {
		return err
	}
	return nil
}
