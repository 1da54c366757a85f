package e2e

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

func TestEveryExampleServiceDoesWhatItsCommentSays(t *testing.T) {
	t.Parallel()
	const dir = "../../deploy/examples"
	s := newScene(t, testbed.Options{Cluster: simulator.ClusterSpec{Subregions: 2}})
	workers := s.joinWorkers(2)
	s.issue("web-tls", testcerts.Options{})
	s.start(testbed.Command{Args: []string{"--tls-secret-namespaces=default"}})

	fetch := func(request testbed.Request, nodes ...testbed.Node) testbed.Page {
		s.awaitPages(request, nodes...)
		page, err := s.Fetch(s.ctx, request)
		s.must(err)
		return page
	}
	var retained simulator.LoadBalancer
	checks := map[string]func(simulator.LoadBalancer){
		"retain": func(lbu simulator.LoadBalancer) {
			s.awaitPages(testbed.Request{Host: lbu.DNSName, Port: 80}, workers...)
			s.deleteService("retain")
			retained = lbu
			assert.False(t, s.Cloud.ClientToLoadBalancer(s.Cloud.Ranges().Client(0), lbu.Name, 80).OK())
		},
		"adopt": func(lbu simulator.LoadBalancer) {
			assert.Equal(t, retained.PublicIP, lbu.PublicIP)
			s.awaitPages(testbed.Request{Host: retained.DNSName, Port: 80}, workers...)
		},
		"share": func(lbu simulator.LoadBalancer) {
			assert.Equal(t, lbu.Name, s.awaitLBU("share-admin").Name)
			for name, port := range map[string]int{"share": 80, "share-admin": 8080} {
				page := fetch(testbed.Request{Host: lbu.DNSName, Port: port}, workers...)
				assert.EqualValues(t, s.service(name).Spec.Ports[0].NodePort, page.Port)
			}
		},
		"sticky": func(lbu simulator.LoadBalancer) {
			lbu, _ = s.Cloud.LoadBalancerAt(lbu.DNSName)
			assert.Equal(t, simulator.CookiePolicy{Seconds: 3600}, lbu.CookiePolicies[lbu.Sticky[80]])
		},
		"tls-secret": func(lbu simulator.LoadBalancer) {
			request := testbed.Request{
				Host:       lbu.DNSName,
				Port:       443,
				TLS:        true,
				ServerName: "web.invalid",
				Roots:      testcerts.Roots(),
			}
			s.awaitPages(request, workers...)
		},
		"public": func(lbu simulator.LoadBalancer) {
			s.awaitPages(testbed.Request{Host: lbu.DNSName, Port: 80}, workers...)
		},
		"internal": func(lbu simulator.LoadBalancer) {
			s.awaitPages(testbed.Request{Host: lbu.DNSName, Port: 80, From: workers[0].VM.IP()}, workers...)
			assert.False(t, lbu.PublicIP.IsValid())
		},
		"restricted": func(lbu simulator.LoadBalancer) {
			allowed := netip.MustParsePrefix(s.service("restricted").Spec.LoadBalancerSourceRanges[0]).Addr().Next()
			s.await(func() error { return errorUnless(s.Cloud.ClientToLoadBalancer(allowed, lbu.Name, 80).Verdict) })
			assert.False(t, s.Cloud.ClientToLoadBalancer(s.Cloud.Ranges().Client(0), lbu.Name, 80).Admitted)
		},
		"ingress": func(lbu simulator.LoadBalancer) {
			s.must(s.SetEndpoints(s.ctx, s.service("ingress"), workers[0]))
			page := fetch(testbed.Request{Host: lbu.DNSName, Port: 443}, workers[0])
			assert.Contains(t, page.ProxyHeader, s.Cloud.Ranges().Client(0).String())
		},
		"multi-zone": func(simulator.LoadBalancer) {
			subregions, cloud := map[string]bool{}, s.Cloud.Snapshot()
			for _, ingress := range s.service("multi-zone").Status.LoadBalancer.Ingress {
				s.awaitPages(testbed.Request{Host: ingress.Hostname, Port: 80}, workers...)
				lbu, _ := s.Cloud.LoadBalancerAt(ingress.Hostname)
				subregions[cloud.Subnets[lbu.SubnetID].Subregion] = true
			}
			assert.Len(t, subregions, 2)
		},
		"tls": func(lbu simulator.LoadBalancer) {
			page := fetch(testbed.Request{Host: lbu.DNSName, Port: 443, TLS: true}, workers...)
			assert.Contains(t, page.Certificate, "server-certificate/web")
		},
	}

	files, err := filepath.Glob(dir + "/*.yaml")
	s.must(err)
	require.Len(t, files, len(checks))
	// adopt.yaml has to follow retain.yaml.
	for _, file := range slices.Backward(files) {
		s.mustRun("kubectl", "apply", "--namespace=default", "--filename="+file)
		name := strings.TrimSuffix(filepath.Base(file), ".yaml")
		require.Contains(t, checks, name)
		s.await(func() error {
			if status := s.service(
				name,
			).Status; len(status.LoadBalancer.Ingress) == 0 ||
				!meta.IsStatusConditionTrue(status.Conditions, "LoadBalancerInSync") {
				return fmt.Errorf("the status of %s is %v", name, status)
			}
			return nil
		})
		checks[name](s.awaitLBU(name))
	}
	assert.Empty(t, s.listEvents("type=Warning,involvedObject.kind=Service"))
}
