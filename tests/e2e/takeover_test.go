package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/outscaleccm"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

func TestNoRequestFailsThroughATakeoverFromV0(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{Cluster: simulator.ClusterSpec{Layout: simulator.ClusterAPIv0}})
	s.takeOver(outscaleccm.V0, "aws-load-balancer-")
}

func TestNoRequestFailsThroughATakeoverFromV1WithOnlyItsActions(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{Cluster: simulator.ClusterSpec{NodePortsClosed: true}})
	s.Cloud.AllowOnly(outscaleccm.V1Policy...)
	s.takeOver(outscaleccm.V1, "osc-load-balancer-")
	require.NotEmpty(t, s.Cloud.Calls().Of("RegisterVmsInLoadBalancer"))
}

// takeOver follows docs/migration.md with a client on each Service: the plan, the swap, a restart, a new node, an edit.
func (s *scene) takeOver(version outscaleccm.Version, prefix string) {
	nodes, groups := s.joinWorkers(2), len(s.Cloud.Snapshot().Groups)
	longID := s.Cluster.Name + "-" + s.Cluster.UID
	planted, traffic := map[string]simulator.LoadBalancer{}, map[string]*testbed.Traffic{}
	for name, c := range map[string]struct {
		keys keys
		outscaleccm.Deployment
	}{
		"plain": {nil, outscaleccm.Deployment{ClusterID: longID}},
		"named": {keys{"name": "shop"}, outscaleccm.Deployment{ClusterID: s.Cluster.UID, Name: "shop"}},
		"secure": {keys{prefix + "ssl-cert": certificateORN + "web", prefix + "proxy-protocol": "*"}, outscaleccm.Deployment{Edit: func(l *simulator.LoadBalancer) {
			l.Listeners[0].Protocol, l.Listeners[0].CertificateID = "SSL", certificateORN+"web"
			outscaleccm.TurnProxyOn(l)
		}}},
		"ignored": {keys{"osc-load-balancer-proxy-protocol": "p80"}, outscaleccm.Deployment{}},
	} {
		service := s.createService(
			name,
			c.keys.set,
			func(service *corev1.Service) { service.Finalizers = []string{outscaleccm.Finalizer} },
		)
		c.Version, c.Service, c.Backends = version, service, []string{nodes[0].VM.ID, nodes[1].VM.ID}
		planted[name] = outscaleccm.Plant(s.Cloud, s.Cluster, c.Deployment)
		outscaleccm.Publish(service, planted[name])
		_, err := s.Client.CoreV1().Services(service.Namespace).UpdateStatus(s.ctx, service, metav1.UpdateOptions{})
		s.must(err)
		request := testbed.Request{Host: planted[name].DNSName, Port: 80, TLS: name == "secure"}
		s.awaitPages(request, nodes...)
		traffic[name] = s.StartTraffic(s.ctx, request)
	}
	s.Cloud.AddGroup(
		simulator.Group{NetID: s.Cluster.NetID, Name: "k8s-elb-gone", Tags: s.Cluster.Tags("OscK8sToDelete", "")},
	)

	preview, err := s.Run(s.ctx, testbed.Command{Args: []string{"plan", s.kubeconfigFlag()}})
	s.must(err)
	require.Contains(s.t, preview.Stdout, "sends no PROXY header", preview.Stderr)
	require.Empty(s.t, s.Cloud.Calls().Writes())

	process := s.start(testbed.Command{})
	for _, name := range []string{"plain", "named", "secure"} {
		s.awaitCondition(name, "LoadBalancerInSync", "InSync")
	}
	require.Contains(s.t, s.awaitEvent("ignored", "KeptAtTakeover")[0], "sends no PROXY header")
	process.Kill()
	s.start(testbed.Command{})
	joined := s.joinWorkers(1)[0]
	for name, before := range planted {
		s.await(func() error {
			if report := traffic[name].Report(); report.ByNode[joined.Name] == 0 {
				return fmt.Errorf("%s has not reached the new node: %v", name, report.ByNode)
			}
			return nil
		})
		after := s.awaitLBU(name)
		require.Equal(
			s.t,
			[]any{before.Name, before.PublicIP, before.Listeners, before.GroupIDs, before.BackendPolicies},
			[]any{after.Name, after.PublicIP, after.Listeners, after.GroupIDs, after.BackendPolicies},
		)
	}

	for name := range planted {
		s.editService(name, func(service *corev1.Service) {
			const accept = annotationDomain + "osc-load-balancer-apply-kept-settings"
			metav1.SetMetaDataAnnotation(&service.ObjectMeta, accept, "true")
		})
	}
	s.awaitCondition("ignored", "LoadBalancerInSync", "InSync")
	require.Equal(s.t, "TCP PROXY", s.onTheWire(nil, s.awaitLBU("ignored")))
	s.await(func() error {
		group, _ := s.Cloud.Group(s.Cluster.Groups.Node)
		for _, rule := range group.Inbound {
			if rule.GroupID != "" && rule.Protocol == simulator.AnyProtocol {
				return fmt.Errorf("v0's rule for every port is still there: %v", rule)
			}
		}
		return nil
	})
	require.Empty(
		s.t,
		s.Cloud.Calls().
			Of("CreateLoadBalancer", "DeleteLoadBalancer", "CreateLoadBalancerListeners", "DeleteLoadBalancerListeners"),
	)
	for name := range planted {
		require.Empty(s.t, traffic[name].Stop().Failures, name)
	}

	for name := range planted {
		s.deleteService(name)
	}
	s.awaitOnlyGroups(groups)
}
