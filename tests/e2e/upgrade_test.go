//go:build upgrade

package e2e

import (
	"flag"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

var previousBinary = flag.String("previous", "", "the binary of the release to upgrade from")

// TestUpgradeChangesNoAddressAndFailsNoRequest is run by make test-upgrade, which builds the previous release.
func TestUpgradeChangesNoAddressAndFailsNoRequest(t *testing.T) {
	require.NotEmpty(t, *previousBinary, "pass -previous")
	s := newScene(t, slowCloud())
	nodes := s.joinWorkers(3)
	before := s.Cloud.Snapshot()
	clients := s.Cloud.Ranges()
	args := []string{"--tls-secret-namespaces=default"}
	previous := s.start(testbed.Command{Binary: *previousBinary, Args: args})

	t.Log("The previous release serves Services of every kind.")
	mail := s.inNewNamespace("mail")
	s.issue("tls", testcerts.Options{})
	retain := keys{"deletion-policy": "retain"}.set
	office := fromRanges(clients.ClientRange(0))
	s.createService("shared", keys{"share": "edge"}.set, onPorts(80), office)
	mail.createService("shared", keys{"share": "edge"}.set, onPorts(25), office)
	s.createService("retaining", retain)
	s.createService("paused", keys{"paused": "true"}.set)
	s.createService("tls", onPorts(443), keys{"ssl-secret": "tls"}.set)
	services := []struct {
		*scene
		name    string
		request testbed.Request
	}{
		{s, "shared", testbed.Request{Port: 80, From: clients.Client(0)}},
		{mail, "shared", testbed.Request{Port: 25, From: clients.Client(0)}},
		{s, "retaining", testbed.Request{Port: 80}},
		{s, "paused", testbed.Request{Port: 80}},
		{s, "tls", testbed.Request{Port: 443, TLS: true, ServerName: "web.invalid", Roots: testcerts.Roots()}},
	}
	for i, service := range services {
		services[i].request.Host = service.awaitLBU(service.name).DNSName
		s.awaitPages(services[i].request, nodes...)
		service.awaitCondition(service.name, "LoadBalancerInSync", "InSync")
		service.awaitCondition(service.name, "LoadBalancerApplied", "Applied")
	}

	t.Log("It also retains an LBU, and holds back a repair.")
	s.createService("retained", retain)
	retained := s.awaitLBU("retained")
	s.deleteService("retained")
	s.awaitSweeps(3)
	paused := s.awaitLBU("paused")
	unlinked := paused.Backends[0].VMID
	s.Cloud.EditLoadBalancer(paused.Name, func(lbu *simulator.LoadBalancer) { lbu.Unlink(unlinked) })
	s.awaitCondition("paused", "LoadBalancerInSync", "RepairHeld")

	var traffic []*testbed.Traffic
	var statuses []corev1.LoadBalancerStatus
	for _, service := range services {
		traffic = append(traffic, s.StartTraffic(s.ctx, service.request))
		statuses = append(statuses, service.service(service.name).Status.LoadBalancer)
	}

	t.Log("The new release takes over, and finds nothing to change.")
	previous.Kill()
	s.Cloud.ResetCalls()
	s.start(testbed.Command{Args: args})
	s.awaitSweeps(10)
	require.Empty(t, s.Cloud.Calls().Writes())
	s.awaitCondition("paused", "LoadBalancerInSync", "RepairHeld")

	t.Log("It links a new node everywhere, renews the certificate and gives the retained LBU back.")
	joined := s.joinWorkers(1)[0]
	for _, service := range services {
		s.awaitPage(service.request, func(page testbed.Page) bool { return page.Node == joined.Name })
	}
	require.NotContains(t, s.awaitLBU("paused").BackendIDs(), unlinked)
	renewed := time.Now().AddDate(0, 0, 90).Truncate(time.Second)
	s.issue("tls", testcerts.Options{NotAfter: renewed})
	s.awaitUploads(renewed)
	s.createService("retained", keys{"deletion-policy": "delete"}.set)
	s.requireAt("retained", retained)

	for i, service := range services {
		s.awaitMorePages(traffic[i])
		report := traffic[i].Stop()
		t.Logf(
			"%s/%s: %d requests served, %d failed",
			service.namespace,
			service.name,
			report.Served,
			len(report.Failures),
		)
		require.Empty(t, report.Failures, service.name)
		require.Equal(t, statuses[i], service.service(service.name).Status.LoadBalancer, service.name)
	}

	t.Log("It can delete all that the previous release made.")
	s.editService("retaining", keys{"deletion-policy": "delete"}.set)
	s.deleteService("retained")
	for _, service := range services {
		service.deleteService(service.name)
	}
	s.requireCloudAsBefore(before)
}
