package e2e

import (
	"fmt"
	"maps"
	"net/http/cookiejar"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/testbed"
	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

// issue writes a TLS Secret as cert-manager does, and returns its key.
func (s *scene) issue(name string, options testcerts.Options) string {
	s.t.Helper()
	crt, key := testcerts.New(options)
	secret := corev1apply.Secret(name, s.namespace).WithType(corev1.SecretTypeTLS).
		WithData(map[string][]byte{corev1.TLSCertKey: crt, corev1.TLSPrivateKeyKey: key})
	_, err := s.Client.CoreV1().Secrets(s.namespace).Apply(s.ctx, secret, metav1.ApplyOptions{FieldManager: "e2e"})
	s.must(err)
	return string(key)
}

// awaitUploads waits until the cloud holds exactly the certificates that expire at these times.
func (s *scene) awaitUploads(expiries ...time.Time) {
	s.t.Helper()
	s.await(func() error {
		var held []time.Time
		for _, upload := range s.Cloud.Snapshot().Certificates {
			held = append(held, upload.TLS.Leaf.NotAfter)
		}
		if !slices.EqualFunc(held, expiries, time.Time.Equal) {
			return fmt.Errorf("the cloud's certificates expire at %v", held)
		}
		return nil
	})
}

func TestASecretsCertificateIsRenewedWithNoFailedRequestAndItsKeyIsNeverShown(t *testing.T) {
	t.Parallel()
	s := newScene(t, slowCloud())
	nodes := s.joinWorkers(2)
	ccm := s.start(testbed.Command{Args: []string{"--tls-secret-namespaces=default", "--v=10"}})
	inDays := func(days int) time.Time { return time.Now().AddDate(0, 0, days).Truncate(time.Second) }
	first, renewed := inDays(30), inDays(90)
	servesRenewed := func(page testbed.Page) bool { return page.Expires.Equal(renewed) }

	privateKeys := s.issue("web-tls", testcerts.Options{NotAfter: first})
	s.createService("web", onPorts(443), keys{"ssl-secret": "web-tls"}.set)
	request := testbed.Request{
		Host:       s.awaitLBU("web").DNSName,
		Port:       443,
		TLS:        true,
		ServerName: "web.invalid",
		Roots:      testcerts.Roots(),
	}
	s.awaitPages(request, nodes...)
	s.awaitUploads(first)

	t.Log("A renewal reaches the clients, and the old copy is deleted.")
	traffic := s.StartTraffic(s.ctx, request)
	s.awaitMorePages(traffic)
	// The cloud takes keys as PKCS#1, so this is also the form in which osc-ccm sends each of them.
	privateKeys += s.issue("web-tls", testcerts.Options{NotAfter: renewed, PKCS1: true})
	s.awaitPage(request, servesRenewed)
	s.awaitUploads(renewed)

	t.Log("A key that is not the certificate's is named, and the last good pair keeps serving.")
	privateKeys += s.issue("web-tls", testcerts.Options{NotAfter: inDays(120), Mismatched: true})
	require.Contains(t, s.awaitEvent("web", "InvalidService")[0], "Secret web-tls cannot be used")
	s.awaitSweeps(3)
	s.awaitMorePages(traffic)
	s.awaitPage(request, servesRenewed)
	s.awaitUploads(renewed)
	require.Empty(t, traffic.Stop().Failures)

	t.Log("The copy goes with the Service, and no line of a key was ever shown.")
	plan, err := s.Run(
		s.ctx,
		testbed.Command{Args: []string{"plan", s.kubeconfigFlag(), "--tls-secret-namespaces=default"}},
	)
	s.must(err)
	require.Contains(t, plan.Stdout, "Secret web-tls cannot be used", plan.Stderr)
	status := s.service("web").Status
	s.deleteService("web")
	s.awaitUploads()
	events, err := s.Client.CoreV1().Events("").List(s.ctx, metav1.ListOptions{})
	s.must(err)
	for place, text := range map[string]string{
		"the log": ccm.Logs(), "an event": events.String(), "the status": status.String(), "the plan": plan.Stdout + plan.Stderr,
	} {
		for line := range strings.Lines(privateKeys) {
			// The last line of a key may be short enough to turn up by chance.
			if line = strings.TrimSpace(line); len(line) > 20 && strings.Contains(text, line) {
				t.Fatalf("%s shows a private key", place)
			}
		}
	}
}

// awaitSession waits until all the requests of a new client, with a cookie jar, go to that many nodes.
func (s *scene) awaitSession(request testbed.Request, nodes int) {
	s.t.Helper()
	s.await(func() (err error) {
		request.Jar, err = cookiejar.New(nil)
		s.must(err)
		served := map[string]int{}
		for range 6 {
			page, err := s.Fetch(s.ctx, request)
			if err != nil {
				return err
			}
			served[page.Node]++
		}
		if len(served) != nodes {
			return fmt.Errorf("the session was served by %v, not by %d nodes", served, nodes)
		}
		return nil
	})
}

func TestSessionsStickByEitherCookieOnHTTPAndHTTPSUntilItIsRemoved(t *testing.T) {
	t.Parallel()
	s := newScene(t, slowCloud())
	nodes := s.joinWorkers(3)
	s.start(testbed.Command{Args: []string{"--tls-secret-namespaces=default"}})
	s.issue("web-tls", testcerts.Options{NotAfter: time.Now().AddDate(0, 0, 90)})
	with := func(sticky keys) func(*corev1.Service) {
		maps.Copy(sticky, keys{"backend-protocol": "http", "ssl-secret": "web-tls", "ssl-ports": "443"})
		return sticky.set
	}

	t.Log("The LBU's own cookie holds every client that keeps it.")
	s.createService("web", onPorts(80, 443), with(keys{"sticky-cookie-seconds": "600"}))
	lbu := s.awaitLBU("web")
	// awaitSpread is for a client to whom the application gives a cookie of that name, or none.
	awaitSpread := func(cookie string, nodes int) {
		t.Helper()
		s.awaitSession(testbed.Request{Host: lbu.DNSName, Port: 80, StartSession: cookie}, nodes)
		s.awaitSession(testbed.Request{
			Host:         lbu.DNSName,
			Port:         443,
			StartSession: cookie,
			TLS:          true,
			ServerName:   "web.invalid",
			Roots:        testcerts.Roots(),
		}, nodes)
	}
	s.awaitPages(testbed.Request{Host: lbu.DNSName, Port: 80}, nodes...)
	awaitSpread("", 1)

	t.Log("The application's cookie holds only those to whom it was given, also after it is renamed.")
	for _, names := range [][2]string{{"session", ""}, {"login", "session"}} {
		s.editService("web", with(keys{"sticky-cookie-name": names[0]}))
		s.awaitCookiePolicy(lbu.Name, names[0])
		awaitSpread(names[0], 1)
		awaitSpread(names[1], len(nodes))
	}

	t.Log("Without an annotation nobody is held, and no policy is left.")
	s.editService("web", with(keys{}))
	awaitSpread("login", len(nodes))
	s.awaitCookiePolicy(lbu.Name)
}

// awaitCookiePolicy waits until an LBU's policies are for exactly these cookies of the application's.
func (s *scene) awaitCookiePolicy(name string, cookies ...string) {
	s.t.Helper()
	s.await(func() error {
		lbu, _ := s.Cloud.LoadBalancer(name)
		var have []string
		for _, policy := range lbu.CookiePolicies {
			have = append(have, policy.CookieName)
		}
		if !slices.Equal(have, cookies) {
			return fmt.Errorf("the policies are %v", lbu.CookiePolicies)
		}
		return nil
	})
}
