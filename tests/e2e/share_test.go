package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

func TestNamespacesShareAnLBUAndNoneCutsOrWidensAnothersTraffic(t *testing.T) {
	t.Parallel()
	s := newScene(t, slowCloud())
	nodes := s.joinWorkers(2)
	before, clients := s.Cloud.Snapshot(), s.Cloud.Ranges()
	s.start(testbed.Command{})
	shop, mail, late := s.inNewNamespace("shop"), s.inNewNamespace("mail"), s.inNewNamespace("late")
	share := keys{"share": "edge"}.set

	invite := keys{"share": "edge", "share-namespaces": "mail,late"}.set
	shop.createService("web", invite, onPorts(80), fromRanges(clients.ClientRange(0)))
	lbu := shop.awaitLBU("web")
	request := func(client, port int) testbed.Request {
		return testbed.Request{Host: lbu.DNSName, Port: port, From: clients.Client(client)}
	}
	s.awaitPages(request(0, 80), nodes...)

	t.Log("A second namespace joins, with a port and a range of its own.")
	shopTraffic := s.StartTraffic(s.ctx, request(0, 80))
	smtp := mail.createService("smtp", share, onPorts(25), fromRanges(clients.ClientRange(1)))
	mail.requireAt("smtp", lbu)
	s.awaitPage(request(1, 25), func(page testbed.Page) bool { return page.Port == int(smtp.Spec.Ports[0].NodePort) })
	mail.awaitCondition("smtp", "LoadBalancerInSync", "InSync")
	mailTraffic := s.StartTraffic(s.ctx, request(1, 25))

	t.Log("A third, open to all, wants a port that is taken. It gets none, and opens nothing.")
	late.createService("blog", share, onPorts(80, 8080))
	require.Contains(
		t,
		late.awaitCondition("blog", "LoadBalancerInSync", "CannotProvision").Message,
		"port 80 of the shared LBU is taken by Service shop/web",
	)
	require.Empty(t, late.service("blog").Status.LoadBalancer.Ingress)
	for _, stranger := range []testbed.Request{request(1, 80), request(2, 80), request(0, 25), request(2, 25), request(2, 8080)} {
		_, err := s.Fetch(s.ctx, stranger)
		require.Error(t, err, "%s gets a page on port %d", stranger.From, stranger.Port)
	}
	require.Len(t, s.Cloud.Snapshot().LoadBalancers, 1)
	late.deleteService("blog")
	s.awaitMorePages(shopTraffic)
	require.Empty(t, shopTraffic.Stop().Failures)

	t.Log("The first member leaves, and only its port closes.")
	shop.deleteService("web")
	s.awaitRefused(request(0, 80))
	s.awaitMorePages(mailTraffic)
	require.Empty(t, mailTraffic.Stop().Failures)

	t.Log("The last one out deletes the LBU.")
	mail.deleteService("smtp")
	s.requireCloudAsBefore(before)
}
