package e2e

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

const (
	annotationDomain = "service.beta.kubernetes.io/"
	certificateORN   = "orn:ows:idauth::012345678910:server-certificate/"
)

// keys are annotations without their domain. One that lacks "balancer" is a suffix in v1's spelling.
type keys map[string]string

// set replaces all the annotations of a Service.
func (k keys) set(service *corev1.Service) {
	service.Annotations = map[string]string{}
	for key, value := range k {
		if !strings.Contains(key, "balancer") {
			key = "osc-load-balancer-" + key
		}
		service.Annotations[annotationDomain+key] = value
	}
}

// story is the life of one Service: after each step, shows must come to say what the step wants.
type story struct {
	shows func(*corev1.Service, simulator.LoadBalancer) string
	steps []step
}

type step struct {
	keys keys
	want string
	edit func(*corev1.Service)
}

// tell plays stories side by side, each on a Service with the ports 80 and 443, then deletes the Services.
func (s *scene) tell(stories map[string]story) {
	s.t.Helper()
	groups := len(s.Cloud.Snapshot().Groups)
	names := slices.Sorted(maps.Keys(stories))
	for i, active := 0, slices.Clone(names); len(active) > 0; i++ {
		for _, name := range active {
			edits := []func(*corev1.Service){onPorts(80, 443), stories[name].steps[i].keys.set}
			if edit := stories[name].steps[i].edit; edit != nil {
				edits = append(edits, edit)
			}
			if i == 0 {
				s.createService(name, edits...)
			} else {
				s.editService(name, edits...)
			}
		}
		for _, name := range active {
			s.await(func() error {
				service := s.service(name)
				lbu, err := s.LoadBalancerOf(service)
				if err != nil {
					return fmt.Errorf("step %d of %s: %w", i, name, err)
				}
				if got, want := stories[name].shows(service, lbu), stories[name].steps[i].want; got != want {
					return fmt.Errorf(
						"step %d of %s shows %q, not %q: %v",
						i,
						name,
						got,
						want,
						service.Status.Conditions,
					)
				}
				return nil
			})
		}
		active = slices.DeleteFunc(active, func(name string) bool { return len(stories[name].steps) == i+1 })
	}
	for _, name := range names {
		s.must(s.Client.CoreV1().Services(metav1.NamespaceDefault).Delete(s.ctx, name, metav1.DeleteOptions{}))
	}
	s.awaitOnlyGroups(groups)
}

// awaitOnlyGroups waits until the cloud has no LBU, and that many groups.
func (s *scene) awaitOnlyGroups(groups int) {
	s.t.Helper()
	s.await(func() error {
		if state := s.Cloud.Snapshot(); len(state.LoadBalancers) > 0 || len(state.Groups) != groups {
			return fmt.Errorf("%d LBUs and %d groups are left", len(state.LoadBalancers), len(state.Groups)-groups)
		}
		return nil
	})
}

// onTheWire says what a client and a node see of a request to each port.
func (s *scene) onTheWire(_ *corev1.Service, lbu simulator.LoadBalancer) string {
	var ports []string
	slices.SortFunc(lbu.Listeners, func(a, b simulator.Listener) int { return a.Port - b.Port })
	for _, listener := range lbu.Listeners {
		page, err := s.Fetch(
			s.ctx,
			testbed.Request{Host: lbu.DNSName, Port: listener.Port, TLS: listener.CertificateID != ""},
		)
		if err != nil {
			return err.Error()
		}
		words := []string{listener.Protocol, strings.TrimPrefix(page.Certificate, certificateORN)}
		if page.BackendTLS {
			words = append(words, "re-encrypted")
		}
		if strings.HasPrefix(page.ProxyHeader, "PROXY TCP4 "+s.Cloud.Ranges().Client(0).String()+" ") {
			words = append(words, "PROXY")
		}
		ports = append(ports, strings.Join(strings.Fields(strings.Join(words, " ")), " "))
	}
	return strings.Join(ports, ", ")
}

// clientsServed lists which of the first three clients get a page.
func (s *scene) clientsServed(_ *corev1.Service, lbu simulator.LoadBalancer) string {
	var served []int
	for client := range 3 {
		if _, err := s.Fetch(
			s.ctx,
			testbed.Request{Host: lbu.DNSName, Port: 80, From: s.Cloud.Ranges().Client(client)},
		); err == nil {
			served = append(served, client)
		}
	}
	return fmt.Sprint(served)
}

func (s *scene) nodesAnswering(_ *corev1.Service, lbu simulator.LoadBalancer) string {
	names, err := s.NodesServing(s.ctx, testbed.Request{Host: lbu.DNSName, Port: 80})
	if err != nil {
		return err.Error()
	}
	return strings.Join(names, " ")
}

func TestAnnotationsShapeTheTrafficWhenSetChangedAndRemoved(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{Cluster: simulator.ClusterSpec{NodePortsClosed: true}})
	edge := s.join(testbed.NodeSpec{Name: "edge", Labels: map[string]string{"pool": "edge"}})
	core := s.join(testbed.NodeSpec{Name: "core", Labels: map[string]string{"pool": "core"}})
	s.Cloud.SetAnswer(edge.VM.ID, 9001, simulator.Answers200)
	s.Cloud.SetAnswer(core.VM.ID, 9001, simulator.Accepts)
	s.Cloud.SetAnswer(core.VM.ID, 9002, simulator.Answers200)
	clients := func(n int) string { return s.Cloud.Ranges().ClientRange(n).String() }
	admitting := func(n int) string {
		return s.Cloud.AddGroup(simulator.Group{
			NetID:   s.Cluster.NetID,
			Name:    fmt.Sprint("office", n),
			Inbound: simulator.Allow(simulator.TCP, 80, 80, s.Cloud.Ranges().ClientRange(n)),
		}).ID
	}
	office1, office2 := admitting(1), admitting(2)
	ranges := func(ranges ...string) func(*corev1.Service) {
		return func(service *corev1.Service) { service.Spec.LoadBalancerSourceRanges = ranges }
	}
	one, two := certificateORN+"one", certificateORN+"two"
	s.start(testbed.Command{})

	s.tell(map[string]story{
		"tls": {
			s.onTheWire,
			[]step{
				{keys: keys{"ssl-cert": one}, want: "SSL one, SSL one"},
				{keys: keys{"ssl-cert": two, "ssl-ports": "443"}, want: "TCP, SSL two"},
				{
					keys: keys{"aws-load-balancer-ssl-cert": one, "aws-load-balancer-ssl-ports": " p80,\n"},
					want: "SSL one, TCP",
				},
				{keys: keys{"ssl-cert": one}, want: "SSL one, SSL one"},
				{want: "TCP, TCP"},
			},
		},
		"backend": {
			s.onTheWire,
			[]step{
				{keys: keys{"backend-protocol": "http"}, want: "HTTP, HTTP"},
				{keys: keys{"backend-protocol": "HTTP", "ssl-cert": one, "ssl-ports": "443"}, want: "HTTP, HTTPS one"},
				{
					keys: keys{"backend-protocol": "https", "ssl-cert": one, "ssl-ports": "443"},
					want: "TCP, HTTPS one re-encrypted",
				},
				{
					keys: keys{"backend-protocol": "ssl", "ssl-cert": one},
					want: "SSL one re-encrypted, SSL one re-encrypted",
				},
				{keys: keys{"ssl-cert": one}, want: "SSL one, SSL one"},
			},
		},
		"proxy": {s.onTheWire, []step{
			{keys: keys{"aws-load-balancer-proxy-protocol": "*"}, want: "TCP PROXY, TCP PROXY"},
			{keys: keys{"proxy-protocol": "p443"}, want: "TCP, TCP PROXY"},
			{want: "TCP PROXY, TCP", edit: func(service *corev1.Service) {
				keys{"proxy-protocol": fmt.Sprint(service.Spec.Ports[0].NodePort)}.set(service)
			}},
			{keys: keys{"proxy-protocol": "*", "ssl-cert": one}, want: "SSL one PROXY, SSL one PROXY"},
			{want: "TCP, TCP"},
		}},
		"labels": {s.nodesAnswering, []step{
			{keys: keys{"target-node-labels": "pool=edge"}, want: "edge"},
			{keys: keys{"target-node-labels": "pool=core"}, want: "core"},
			{want: "core edge"},
		}},
		"check": {s.nodesAnswering, []step{
			{keys: keys{"healthcheck-port": "9002"}, want: "core"},
			{keys: keys{"healthcheck-port": "9001"}, want: "core edge"},
			{keys: keys{"healthcheck-port": "9001", "healthcheck-protocol": "http"}, want: "edge"},
			{want: "core edge"},
		}},
		"ranges": {s.clientsServed, []step{
			{keys: keys{"load-balancer-source-ranges": clients(0) + ", " + clients(2)}, want: "[0 2]"},
			{keys: keys{"load-balancer-source-ranges": clients(1)}, want: "[1]"},
			{keys: keys{"load-balancer-source-ranges": clients(1)}, edit: ranges(clients(2)), want: "[2]"},
			{edit: ranges(), want: "[0 1 2]"},
		}},
		"groups": {s.clientsServed, []step{
			{keys: keys{"security-group": office1}, want: "[1]"},
			{keys: keys{"aws-load-balancer-security-groups": office2}, want: "[2]"},
			{keys: keys{"security-group": office2}, edit: ranges(clients(0)), want: "[0]"},
			{want: "[0]"},
		}},
		"extra-groups": {s.clientsServed, []step{
			{keys: keys{"extra-security-groups": office1 + "," + office2}, edit: ranges(clients(0)), want: "[0 1 2]"},
			{keys: keys{"extra-security-groups": office2}, want: "[0 2]"},
			{want: "[0]"},
		}},
	})

	// A rotation closes no listener.
	s.createService("rotated", onPorts(443), keys{"ssl-cert": one}.set)
	request := testbed.Request{Host: s.awaitLBU("rotated").DNSName, Port: 443, TLS: true}
	s.awaitPages(request, edge, core)
	s.Cloud.ResetCalls()
	traffic := s.StartTraffic(s.ctx, request)
	s.editService("rotated", keys{"ssl-cert": two}.set)
	s.await(func() error {
		if page, err := s.Fetch(s.ctx, request); err != nil || page.Certificate != two || traffic.Report().Served < 10 {
			return errors.Join(err, fmt.Errorf("the certificate is %q", page.Certificate))
		}
		return nil
	})
	require.Empty(t, traffic.Stop().Failures)
	require.Empty(t, s.Cloud.Calls().Of("DeleteLoadBalancerListeners"))
}
