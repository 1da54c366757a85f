package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	osc "github.com/outscale/osc-sdk-go/v2"

	"github.com/osc-ccm/osc-ccm/internal/certs"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

// certificateRoot starts the path of the self-test's certificates, which take no tags. The id of the run follows.
// As in the controller's paths, an underscore stands for each hyphen.
const certificateRoot = "/osc_ccm_selftest/"

const certificateName = "selftest.invalid"

// certificateResource gives a certificate the tag that its path stands for.
func (a *account) certificateResource(c *outscale.Certificate) standalone {
	r := standalone{
		resource: resource{
			kindCertificate,
			c.Name,
			func(ctx context.Context) error { return a.DeleteCertificate(ctx, c.Name) },
		},
	}
	withHyphens := strings.ReplaceAll(c.Path, "_", "-")
	if run, ok := strings.CutPrefix(withHyphens, "/"+runTag+"/"); ok {
		r.tags = cluster.Tags{runTag: strings.TrimSuffix(run, "/")}
	}
	return r
}

// upload uploads a throwaway certificate for a name that cannot exist.
func (s *session) upload(ctx context.Context, purpose, path string) (*outscale.Certificate, error) {
	crt, key := testcerts.New(testcerts.Options{Name: certificateName})
	pair, err := certs.Parse(crt, key, time.Now())
	if err != nil {
		return nil, err
	}
	return s.CreateCertificate(ctx, string(s.lbuName(purpose)), path, pair)
}

// addTLSListener waits only for an LBU that is busy.
func (s *session) addTLSListener(ctx context.Context, lbu cluster.LBUName, port outscale.Port, orn string) error {
	return s.change(ctx, func() error {
		return s.CreateListeners(ctx, lbu, []outscale.Listener{
			{
				Port:            port,
				Protocol:        outscale.ProtocolSSL,
				BackendPort:     plainPort,
				BackendProtocol: outscale.ProtocolTCP,
				Certificate:     orn,
			},
		})
	})
}

// serveNewCertificate uploads a certificate and adds a listener for it on port 443. It returns how long the cloud
// refused that, which is zero if it never did.
func (s *session) serveNewCertificate(
	ctx context.Context,
	lbu cluster.LBUName,
	purpose string,
) (*outscale.Certificate, time.Duration, error) {
	if _, err := s.awaitIdle(ctx, lbu); err != nil {
		return nil, 0, err
	}
	certificate, err := s.upload(ctx, purpose, certificateRoot+strings.ReplaceAll(s.id, "-", "_")+"/")
	if err != nil {
		return nil, 0, err
	}
	uploaded, tries := time.Now(), 0
	err = s.retry(ctx, func() error {
		tries++
		return s.addTLSListener(ctx, lbu, 443, certificate.ORN)
	}, outscale.NotFound, outscale.Invalid)
	if tries == 1 {
		return certificate, 0, err
	}
	return certificate, time.Since(uploaded), err
}

func (s *session) checkCertificates(ctx context.Context) error {
	certificate, delay, err := s.serveNewCertificate(ctx, s.probe.Name, "probe")
	if err != nil {
		return err
	}
	if s.observeEither(certificateDelay, delay == 0); delay > 0 {
		s.addDetail(certificateDelay, fmt.Sprintf("it was accepted after %s", delay.Round(time.Second)))
	}

	err = s.addTLSListener(ctx, s.probe.Name, 444, certificate.ORN+"-absent")
	if s.expectRefused(unknownCertificate, err); err == nil {
		s.skip(certificateRefusal, "there was no error")
	} else {
		s.observeAnswer(certificateRefusal, err)
	}

	if _, err := s.awaitIdle(ctx, s.probe.Name); err != nil {
		return err
	}
	reply, err := call(
		ctx,
		s.account,
		s.sdk.ServerCertificateApi.ReadServerCertificates,
		osc.ApiReadServerCertificatesRequest.ReadServerCertificatesRequest,
		osc.ReadServerCertificatesRequest{Filters: &osc.FiltersServerCertificate{Paths: &[]string{certificateRoot}}},
	)
	if err != nil {
		return err
	}
	s.observeEither(
		certificatePaths,
		!slices.ContainsFunc(reply.GetServerCertificates(), func(c osc.ServerCertificate) bool {
			return c.GetName() == certificate.Name
		}),
	)
	s.observeAnswer(certificateInUse, s.DeleteCertificate(ctx, certificate.Name))
	return nil
}

func (s *session) checkPathWithHyphens(ctx context.Context) error {
	certificate, err := s.upload(ctx, "path", certificateRoot+s.id+"/")
	if s.observeAnswer(certificateHyphen, err); err == nil {
		return s.DeleteCertificate(ctx, certificate.Name)
	}
	return nil
}

func (s *session) checkTLS(ctx context.Context) error {
	lbu := s.serviceLBU
	certificate, _, err := s.serveNewCertificate(ctx, lbu.Name, "web")
	if err != nil {
		s.expectAccepted(tlsCarries, err)
		return err
	}
	if err := s.CreateRules(
		ctx,
		lbu.Groups[0],
		[]outscale.Rule{network.FromRange(443, network.Host(s.client))},
	); err != nil {
		return err
	}
	overTLS := to(lbu.PublicIP, 443)
	overTLS.TLS = true
	_, open, err := s.opens(ctx, overTLS)
	if err != nil {
		return err
	}
	if s.judge(tlsCarries, open, "no request got through"); !open {
		return errNoTraffic
	}

	switch err := s.DeleteCertificate(ctx, certificate.Name); {
	case outscale.IsRefusal(err):
		s.skip(deletedCertificate, "this cloud refuses the deletion")
		return nil
	case err != nil:
		return err
	}
	// An LBU may notice only when it next reloads.
	if err := s.setCheck(ctx, lbu.Name, controlPort); err != nil {
		return err
	}
	if _, err := s.awaitIdle(ctx, lbu.Name); err != nil {
		return err
	}
	closed, err := s.closes(ctx, overTLS)
	if err == nil {
		s.observeEither(deletedCertificate, closed)
	}
	return err
}
