//go:build upgrade

package e2e

import (
	"flag"
	"fmt"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

var previousBinary = flag.String("previous", "", "the binary of the release to upgrade from")

// defaultCheck matches a check of kube-proxy, and the rule that it needs.
var defaultCheck = regexp.MustCompile(`\b10256\b|/healthz`)

// isNotForDefaultCheck also leaves out a call that the LBU refused because it was reloading after such a change.
func isNotForDefaultCheck(call simulator.Call) bool {
	return !defaultCheck.MatchString(call.Body) && call.Status != http.StatusConflict
}

// newUpgradeScene has a cloud that takes the hyphen in the previous release's certificate paths.
func newUpgradeScene(t *testing.T) *scene {
	t.Helper()
	require.NotEmpty(t, *previousBinary, "pass -previous")
	options := slowCloud()
	options.Cloud.Behavior.PlainCertificatePaths = false
	return newScene(t, options)
}

// TestUpgradeChangesNoAddressAndFailsNoRequest is run by make test-upgrade, which builds the previous release.
func TestUpgradeChangesNoAddressAndFailsNoRequest(t *testing.T) {
	s := newUpgradeScene(t)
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

	t.Log("The new release takes over, moves to its default checks, and records who owns the shared LBU.")
	previous.Kill()
	s.Cloud.ResetCalls()
	s.start(testbed.Command{Args: args})
	s.awaitSweeps(10)
	writes := s.Cloud.Calls().Writes().Where(isNotForDefaultCheck)
	require.Len(t, writes, 1)
	require.Equal(t, "CreateLoadBalancerTags", writes[0].Action)
	const ownersTag = `{"LoadBalancerNames": [%q], "Tags": [{"Key": "OscK8sShareOwners", "Value": "default mail"}]}`
	require.JSONEq(t, fmt.Sprintf(ownersTag, s.awaitLBU("shared").Name), writes[0].Body)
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

func TestUpgradeShutsOutOnlyExcludedClientsAndDoesWhatThePlanShowed(t *testing.T) {
	s := newUpgradeScene(t)
	nodes, clients := s.joinWorkers(2), s.Cloud.Ranges()
	office, stranger := clients.Client(0), clients.Client(1)
	admitting := func(name string, from netip.Prefix) string {
		rules := simulator.Allow(simulator.TCP, 80, 80, from)
		return s.Cloud.AddGroup(simulator.Group{NetID: s.Cluster.NetID, Name: name, Inbound: rules}).ID
	}
	narrow, wide := admitting("narrow", clients.ClientRange(0)), admitting("wide", clients.Clients)
	args := []string{"--tls-secret-namespaces=default"}
	previous := s.start(testbed.Command{Binary: *previousBinary, Args: args})

	t.Log("The previous release serves a Service for each case that the changelog warns of.")
	mail := s.inNewNamespace("mail")
	s.createService("proxy", keys{"proxy-protocol": "80"}.set)
	// The previous release checks port 80 of the nodes, so the Service works only if something answers there.
	for _, node := range nodes {
		s.Cloud.SetAnswer(node.VM.ID, 80, simulator.Answers200)
	}
	s.createService("check", keys{"healthcheck-port": "80"}.set)
	s.createService("narrow", keys{"security-group": narrow}.set, onPorts(80, 443))
	s.createService("wide", keys{"security-group": wide}.set, fromRanges(clients.ClientRange(0)))
	s.createService("external", keys{"aws-load-balancer-type": "external"}.set)
	s.createService("plain")
	s.createService("shared", keys{"share": "edge"}.set, fromRanges(clients.ClientRange(0)))
	mail.createService("shared", keys{"share": "edge"}.set, onPorts(25))
	const everyone, officeOnly = true, false
	ports := []struct {
		*scene
		name string
		port int
		// These say who gets in, before and after the upgrade.
		wasOpen, isOpen bool
		// reason is that of LoadBalancerInSync after the upgrade.
		reason string
	}{
		{s, "proxy", 80, everyone, everyone, "KeptAtTakeover"},
		{s, "check", 80, everyone, everyone, "KeptAtTakeover"},
		{s, "narrow", 80, everyone, officeOnly, "KeptAtTakeover"},
		{s, "narrow", 443, everyone, everyone, "KeptAtTakeover"},
		{s, "wide", 80, everyone, officeOnly, "InSync"},
		{s, "external", 80, everyone, everyone, "InvalidService"},
		{s, "plain", 80, everyone, everyone, "InvalidService"},
		{s, "shared", 80, officeOnly, officeOnly, "InSync"},
		{mail, "shared", 25, everyone, everyone, "InSync"},
	}
	traffic := map[string]*testbed.Traffic{}
	var excluded []testbed.Request
	for _, p := range ports {
		request := testbed.Request{Host: p.awaitLBU(p.name).DNSName, Port: p.port, From: office}
		s.awaitPages(request, nodes...)
		p.awaitCondition(p.name, "LoadBalancerApplied", "Applied")
		name := fmt.Sprintf("%s/%s:%d", p.namespace, p.name, p.port)
		traffic[name+" from the office"] = s.StartTraffic(s.ctx, request)

		request.From = stranger
		_, err := s.Fetch(s.ctx, request)
		require.Equal(t, p.wasOpen, err == nil, "%s from elsewhere: %v", name, err)
		if p.isOpen {
			traffic[name+" from elsewhere"] = s.StartTraffic(s.ctx, request)
		} else {
			excluded = append(excluded, request)
		}
	}
	s.editService("plain", keys{"ssl-secret": "missing"}.set)
	s.awaitCondition("plain", "LoadBalancerInSync", "InvalidService")
	s.awaitSweeps(3)
	before := s.Cloud.Snapshot()

	t.Log("The new plan only reads, while the previous release still runs.")
	s.Cloud.ResetCalls()
	planArgs := []string{"plan", s.kubeconfigFlag("tlsSecretNamespaces={default}")}
	plan, err := s.Run(s.ctx, testbed.Command{Args: append(planArgs, args...)})
	s.must(err)
	require.Empty(t, s.Cloud.Calls().Writes())
	for _, line := range []string{
		`problem: LBU \w+ sends no PROXY header`,
		`problem: LBU \w+ checks TCP 80, although`,
		`- withdraw tcp 80 from 0.0.0.0/0`,
		`problem: port 443 is still open to its earlier clients, because security group ` + narrow,
		`- detach ` + wide,
		`problem: annotation aws-load-balancer-type: .* unclear whether`,
		`problem: LBU \w+ forwards TCP 80 to TCP \d+, although the Service asks for SSL 80`,
		`- tag LBU \S+ with OscK8sShareOwners=default mail`,
	} {
		assert.Regexp(t, line, plan.Stdout, plan.Stderr)
	}

	t.Log("The new release takes over.")
	previous.Kill()
	current := s.start(testbed.Command{Args: args})
	for _, p := range ports {
		p.awaitCondition(p.name, "LoadBalancerInSync", p.reason)
	}
	for _, request := range excluded {
		s.awaitRefused(request)
	}
	s.awaitSweeps(10)
	for _, request := range excluded {
		_, err := s.Fetch(s.ctx, request)
		assert.Error(t, err, "port %d of %s has opened again", request.Port, request.Host)
	}
	// A command asks no node for kube-proxy, so it does not foresee the default checks.
	planned := slices.DeleteFunc(captures(`(?m)^  - (.+)$`, plan.Stdout), defaultCheck.MatchString)
	changed := captures(`"Changed the cloud" .* change="(.+?)"`, current.Logs())
	assert.ElementsMatch(t, planned, slices.DeleteFunc(changed, defaultCheck.MatchString))
	assert.Len(t, s.Cloud.Calls().Writes().Where(isNotForDefaultCheck), len(planned))
	for name, lbu := range before.LoadBalancers {
		now, _ := s.Cloud.LoadBalancer(name)
		assert.Equal(t, lbu.Address(), now.Address(), name)
		assert.Equal(t, lbu.Listeners, now.Listeners, name)
		assert.Equal(t, lbu.BackendPolicies, now.BackendPolicies, name)
		if !defaultCheck.MatchString(fmt.Sprint(now.Check)) {
			assert.Equal(t, lbu.Check, now.Check, name)
		}
	}
	for _, id := range []string{narrow, wide} {
		group, _ := s.Cloud.Group(id)
		assert.Equal(t, before.Groups[id].Inbound, group.Inbound, "a user's group is never changed")
	}
	for name, client := range traffic {
		s.awaitMorePages(client)
		assert.Empty(t, client.Stop().Failures, name)
	}
}

// captures returns what the one group of a pattern matches, at each place in a text.
func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}
