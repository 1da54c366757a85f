package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

func TestABadServiceIsToldEveryProblemAndBreaksNothing(t *testing.T) {
	t.Parallel()
	s := newScene(
		t,
		testbed.Options{Cluster: simulator.ClusterSpec{NodePortsClosed: true, KubeAPI: simulator.PublicKubeAPI}},
	)
	first, before := s.joinWorkers(1)[0], s.Cloud.Snapshot()
	s.start(testbed.Command{})
	spoil := func(service *corev1.Service) {
		keys{
			"internal":                "ture",
			"ssl-cert":                "web",
			"ssl-ports":               "443",
			"healthcheck-interval":    "3",
			"connection-idle-timeout": "90",
		}.set(
			service,
		)
		service.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
		service.Spec.Ports = append(
			service.Spec.Ports,
			corev1.ServicePort{Name: "https", Port: 443},
			corev1.ServicePort{
				Name:     "dns",
				Port:     53,
				Protocol: corev1.ProtocolUDP,
			},
			corev1.ServicePort{Name: "signal", Port: 2905, Protocol: corev1.ProtocolSCTP},
		)
	}
	requireToldEverything := func(name string) {
		warnings := s.awaitEvent(name, "InvalidService")
		require.Len(t, warnings, 1)
		for _, problem := range []string{
			`osc-load-balancer-internal: "ture" is not a boolean, use true or false`, `osc-load-balancer-ssl-cert: "web" is not an ORN`,
			`osc-load-balancer-healthcheck-interval: "3" is out of range, use 5 to 600 seconds`,
		} {
			require.Contains(t, warnings[0], problem)
		}
		// What an LBU cannot do costs only that part, so it is told apart from the mistakes.
		s.await(func() error {
			warnings, err := s.Events(s.ctx, name, "SettingIgnored")
			for _, limit := range []string{`"ClientIP"`, "port 53 is UDP, 2905 is SCTP"} {
				if err == nil && !strings.Contains(strings.Join(warnings, "\n"), limit) {
					err = fmt.Errorf("none of %q says %s", warnings, limit)
				}
			}
			return err
		})
	}

	s.createService("never", spoil)
	requireToldEverything("never")
	s.createService("thief", keys{"name": s.Cluster.KubeAPI}.set)
	require.Contains(t, s.awaitEvent("thief", "CannotProvision")[0], "is not this Service's")
	s.deleteService("never")
	s.deleteService("thief")
	require.Empty(t, s.Cloud.Calls().Writes())

	s.createService("web", keys{"targetnodelabels": "pool=web"}.set)
	require.Contains(t, s.awaitEvent("web", "SettingIgnored")[0], "did you mean osc-load-balancer-target-node-labels?")
	request := testbed.Request{Host: s.awaitLBU("web").DNSName, Port: 80}
	s.awaitPages(request, first)
	traffic := s.StartTraffic(s.ctx, request)
	s.editService("web", spoil)
	requireToldEverything("web")
	// A bad value freezes only its own setting.
	s.awaitIdleTimeout("web", 90)
	second := s.joinWorkers(1)[0]
	s.awaitPages(request, first, second)
	require.Empty(t, traffic.Stop().Failures)
	s.must(s.Remove(s.ctx, first))
	s.awaitPages(request, second)

	s.deleteService("web")
	after := s.Cloud.Snapshot()
	require.Len(t, after.LoadBalancers, 1)
	require.Contains(t, after.LoadBalancers, s.Cluster.KubeAPI)
	require.Len(t, after.Groups, len(before.Groups))
}
