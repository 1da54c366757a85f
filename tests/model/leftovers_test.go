package model

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/cli"
	"github.com/osc-ccm/osc-ccm/tests/outscaleccm"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// abandon removes a Service without a clean-up, as stripping its finalizer does.
func (tc *testCluster) abandon(name string) {
	tc.edit(name, func(s *v1.Service) { s.Finalizers, s.DeletionTimestamp = nil, new(metav1.Now()) })
}

func (tc *testCluster) cleaner(
	read func(context.Context) ([]*v1.Service, []*v1.Node, error),
) (context.Context, cli.Cleaner) {
	return tc.Life, cli.Cleaner{Inventory: tc.Inventory(), ReadCluster: read}
}

func noKubeconfig(context.Context) ([]*v1.Service, []*v1.Node, error) { return nil, nil, nil }

func TestOrphanedLBUIsReportedAndOnlyItsGroupIsEverCollected(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		empty := tc.footprint()
		name, _ := tc.serveWeb()
		tc.Kill()
		tc.abandon("web")
		tc.start()
		tc.Pass(period)
		tc.requireQuiet(10 * period)
		require.Len(tc.T, tc.events("web", "OrphanLoadBalancer"), 1)
		orphan, _ := tc.Cloud.LoadBalancer(name)
		require.Len(tc.T, orphan.Backends, 2)
		require.Empty(tc.T, orphan.Listeners, "its node ports are free for other Services")

		tc.Cloud.DeleteLoadBalancer(name)
		tc.Pass(3 * period)
		require.Equal(tc.T, empty, tc.footprint())
	})
}

func TestDeletionThatHasBegunFinishesWithoutItsFinalizer(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		empty := tc.footprint()
		tc.serveWeb()
		tc.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError})
		tc.delete("web")
		tc.Pass(period)
		require.NotEmpty(tc.T, tc.service("web").Finalizers)
		tc.abandon("web")
		tc.Pass(period)
		tc.Cloud.ClearFaults()
		tc.Pass(2 * period)
		require.Equal(tc.T, empty, tc.footprint())
		require.Len(tc.T, tc.events("web", "DeletingLoadBalancer"), 1)
	})
}

func TestChangeOfTypeRemovesEverythingAndTheConditions(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		empty := tc.footprint()
		tc.serveWeb(annotated("name", "shop"))
		tc.edit("web", func(s *v1.Service) { s.Spec.Type, s.Annotations = v1.ServiceTypeClusterIP, nil })
		tc.Pass(period)
		require.Equal(tc.T, empty, tc.footprint())
		require.Empty(tc.T, tc.service("web").Finalizers)
		require.Empty(tc.T, tc.service("web").Status.Conditions)

		tc.edit("web", func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeLoadBalancer })
		tc.awaitServing("web")
		require.NotEmpty(tc.T, tc.service("web").Finalizers)
	})
}

func TestCleanupOfARunningClusterNeedsThatClustersOwnServices(t *testing.T) {
	s := realistic(2)
	s.cluster.KubeAPI = simulator.PublicKubeAPI
	run(t, s, func(tc *testCluster) {
		tc.serveWeb()
		kept := tc.footprint()
		tc.create("lost")
		tc.awaitServing("lost")
		tc.Kill()
		tc.abandon("lost")
		tc.Cloud.ResetCalls()

		management := tc.Cloud.BuildCluster(simulator.ClusterSpec{Name: "management"})
		managementVM := tc.Cloud.AddVM(management.Worker(0))
		kept = append(
			kept,
			slices.DeleteFunc(
				tc.footprint(),
				func(line string) bool { return !strings.Contains(line, "management") },
			)...)
		ctx, cleaner := tc.cleaner(func(context.Context) ([]*v1.Service, []*v1.Node, error) {
			return []*v1.Service{}, []*v1.Node{{Spec: v1.NodeSpec{ProviderID: managementVM.ProviderID()}}}, nil
		})
		_, err := cleaner.Delete(ctx)
		require.ErrorContains(tc.T, err, "--kubeconfig is not that of cluster")
		ctx, cleaner = tc.cleaner(noKubeconfig)
		_, err = cleaner.Delete(ctx)
		require.ErrorContains(tc.T, err, "pass that cluster's --kubeconfig")

		ctx, cleaner = tc.cleaner(tc.Objects)
		listed, err := cleaner.List(ctx)
		require.NoError(tc.T, err)
		require.Len(tc.T, listed.Remaining, 3, "the LBU, its node rule and its group")
		require.Empty(tc.T, tc.Cloud.Calls().Writes())

		before := tc.footprint()
		done, err := cleaner.Delete(ctx)
		require.NoError(tc.T, err)
		require.ElementsMatch(tc.T, listed.Remaining, done.Deleted)
		require.Subset(tc.T, tc.footprint(), kept)
		require.Len(tc.T, tc.footprint(), len(before)-6)
		require.NoError(tc.T, tc.reaches("web", tc.nodes...))
	})
}

func TestCleanupOfADeadClusterLeavesOnlyWhatClusterAPIMade(t *testing.T) {
	s := realistic(2)
	s.cluster.KubeAPI = simulator.PublicKubeAPI
	run(t, s, func(tc *testCluster) {
		tc.Cloud.EditLoadBalancer(tc.Cluster.KubeAPI, func(lb *simulator.LoadBalancer) { lb.Tags = tc.Cluster.Tags() })
		tc.Cloud.AddLoadBalancer(simulator.LoadBalancer{
			Name:      "neighbour",
			SubnetID:  tc.Cluster.Zones[0].Public.ID,
			Listeners: []simulator.Listener{simulator.TCPListener(80, 30080)},
			Tags:      simulator.Tags{"OscK8sClusterID/other": "owned", "OscK8sService": "web"},
		})
		empty := tc.footprint()
		tc.serveWeb()
		tc.Kill()
		for _, vm := range tc.nodes {
			tc.Cloud.TerminateVM(vm)
		}
		ctx, cleaner := tc.cleaner(noKubeconfig)
		_, err := cleaner.Delete(ctx)
		require.NoError(tc.T, err)
		require.Equal(tc.T, empty, tc.footprint())
	})
}

func TestInheritedLBUOfAnInvalidServiceGoesWithAChangeOfType(t *testing.T) {
	underEachPolicy(t, realistic(2), func(tc *testCluster) {
		empty := tc.footprint()
		tc.create("web", annotated("name", "shop"), annotated("healthcheck-interval", "3"))
		tc.inherit("web", outscaleccm.Deployment{Version: outscaleccm.V1, Name: "shop"})
		tc.start()
		tc.Pass(period)
		tc.edit("web", func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeClusterIP })
		tc.Pass(2 * period)
		require.Equal(tc.T, empty, tc.footprint())
	})
}
