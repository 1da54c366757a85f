package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

func TestDoctorTellsHealthyFromBrokenFromUnchecked(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{Cluster: simulator.ClusterSpec{Subregions: 2, KubeAPI: simulator.PublicKubeAPI}})
	doctor := func(wantCode int, args ...string) testbed.Result {
		t.Helper()
		result, err := s.Run(
			s.ctx,
			testbed.Command{Args: append([]string{"doctor", "--oapi-rate-limit=200", "--oapi-retry-count=0"}, args...)},
		)
		s.must(err)
		require.Equal(t, wantCode, result.ExitCode, result.Stdout+result.Stderr)
		return result
	}
	_, err := s.Register(s.ctx, s.Host, testbed.NodeSpec{ControlPlane: true})
	s.must(err)
	s.Cloud.EditLoadBalancer(
		s.Cluster.KubeAPI,
		func(lb *simulator.LoadBalancer) { lb.Backends = simulator.UpBackends(s.Host.ID) },
	)
	workers := s.joinWorkers(4)
	ccm := s.start(testbed.Command{})
	s.createService("web")
	s.awaitPages(testbed.Request{Host: s.awaitLBU("web").DNSName, Port: 80}, workers...)
	s.awaitCondition("web", "LoadBalancerInSync", "InSync")
	ccm.Kill()
	s.Cloud.ResetCalls()

	kubeconfig := s.kubeconfigFlag()
	for _, args := range [][]string{nil, {kubeconfig}} {
		healthy := doctor(0, args...)
		require.Contains(t, healthy.Stdout, "kube-api endpoint "+s.Cluster.KubeAPI)
		require.Contains(t, healthy.Stdout, "Service default/web")
		require.NotContains(t, healthy.Stdout, "warning")
		require.Empty(t, healthy.Stderr)
	}

	table := s.Cluster.Zones[1].Workers.RouteTableID
	s.Cloud.EditRouteTable(table, func(t *simulator.RouteTable) { t.Routes = nil })
	broken := doctor(1, kubeconfig).Stdout
	require.Contains(t, broken, fmt.Sprintf("BROKEN  route table %s: it has no default route", table))
	require.Contains(t, broken, workers[1].Name)

	// These are the documented fields, declared here so that a change of their names fails.
	type finding struct {
		State string
		From  []string
		Hop   struct{ Kind, Resource, Fix string }
	}
	var report struct {
		Verdict  string
		Subjects []struct{ Findings []finding }
	}
	s.must(json.Unmarshal([]byte(doctor(1, "-o", "json").Stdout), &report))
	require.Equal(t, "broken", report.Verdict)
	findings := slices.DeleteFunc(report.Subjects[0].Findings, func(f finding) bool { return f.State == "open" })
	require.Len(t, findings, 1)
	require.Equal(t, []string{workers[1].VM.ID, workers[3].VM.ID}, findings[0].From)
	require.Equal(t, "route table", findings[0].Hop.Kind)
	require.Equal(t, table, findings[0].Hop.Resource)
	require.NotEmpty(t, findings[0].Hop.Fix)

	require.Contains(t, doctor(2, "-o", "yaml").Stderr, "use text or json")
	require.Contains(t, doctor(2, "stray").Stderr, "stray")
	require.Contains(t, doctor(2, "--cluster-cidr=pods").Stderr, "--cluster-cidr")
	s.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: "ReadSecurityGroups"})
	require.Contains(t, doctor(2).Stderr, "ReadSecurityGroups")
	require.Empty(t, s.Cloud.Calls().Writes().Actions())
}
