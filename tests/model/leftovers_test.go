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
	"github.com/osc-ccm/osc-ccm/tests/legacy"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// abandon removes a Service without a clean-up, as stripping its finalizer does.
func (w *world) abandon(name string) {
	w.edit(name, func(s *v1.Service) { s.Finalizers, s.DeletionTimestamp = nil, new(metav1.Now()) })
}

func (w *world) cleaner(read func(context.Context) ([]*v1.Service, []*v1.Node, error)) (context.Context, cli.Cleaner) {
	return w.Life, cli.Cleaner{Inventory: w.Inventory(), ReadCluster: read}
}

func noKubeconfig(context.Context) ([]*v1.Service, []*v1.Node, error) { return nil, nil, nil }

func TestOrphanedLBUIsReportedAndOnlyItsGroupIsEverCollected(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		empty := w.footprint()
		name, _ := w.serveWeb()
		w.Kill()
		w.abandon("web")
		w.start()
		w.Pass(period)
		w.requireQuiet(10 * period)
		require.Len(w.T, w.events("web", "OrphanLoadBalancer"), 1)
		orphan, _ := w.Cloud.LoadBalancer(name)
		require.Len(w.T, orphan.Backends, 2)
		require.Empty(w.T, orphan.Listeners, "its node ports are free for other Services")

		w.Cloud.DeleteLoadBalancer(name)
		w.Pass(3 * period)
		require.Equal(w.T, empty, w.footprint())
	})
}

func TestDeletionThatHasBegunFinishesWithoutItsFinalizer(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		empty := w.footprint()
		w.serveWeb()
		w.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError})
		w.delete("web")
		w.Pass(period)
		require.NotEmpty(w.T, w.service("web").Finalizers)
		w.abandon("web")
		w.Pass(period)
		w.Cloud.ClearFaults()
		w.Pass(2 * period)
		require.Equal(w.T, empty, w.footprint())
		require.Len(w.T, w.events("web", "DeletingLoadBalancer"), 1)
	})
}

func TestChangeOfTypeRemovesEverythingAndTheConditions(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		empty := w.footprint()
		w.serveWeb(annotated("name", "shop"))
		w.edit("web", func(s *v1.Service) { s.Spec.Type, s.Annotations = v1.ServiceTypeClusterIP, nil })
		w.Pass(period)
		require.Equal(w.T, empty, w.footprint())
		require.Empty(w.T, w.service("web").Finalizers)
		require.Empty(w.T, w.service("web").Status.Conditions)

		w.edit("web", func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeLoadBalancer })
		w.awaitServing("web")
		require.NotEmpty(w.T, w.service("web").Finalizers)
	})
}

func TestCleanupOfARunningClusterNeedsThatClustersOwnServices(t *testing.T) {
	s := realistic(2)
	s.cluster.KubeAPI = simulator.PublicKubeAPI
	run(t, s, func(w *world) {
		w.serveWeb()
		kept := w.footprint()
		w.create("lost")
		w.awaitServing("lost")
		w.Kill()
		w.abandon("lost")
		w.Cloud.ResetCalls()

		management := w.Cloud.BuildCluster(simulator.ClusterSpec{Name: "management"})
		managementVM := w.Cloud.AddVM(management.Worker(0))
		kept = append(kept, slices.DeleteFunc(w.footprint(), func(line string) bool { return !strings.Contains(line, "management") })...)
		ctx, cleaner := w.cleaner(func(context.Context) ([]*v1.Service, []*v1.Node, error) {
			return []*v1.Service{}, []*v1.Node{{Spec: v1.NodeSpec{ProviderID: managementVM.ProviderID()}}}, nil
		})
		_, err := cleaner.Delete(ctx)
		require.ErrorContains(w.T, err, "--kubeconfig is not that of cluster")
		ctx, cleaner = w.cleaner(noKubeconfig)
		_, err = cleaner.Delete(ctx)
		require.ErrorContains(w.T, err, "pass that cluster's --kubeconfig")

		ctx, cleaner = w.cleaner(w.Objects)
		listed, err := cleaner.List(ctx)
		require.NoError(w.T, err)
		require.Len(w.T, listed.Remaining, 3, "the LBU, its node rule and its group")
		require.Empty(w.T, w.Cloud.Calls().Writes())

		before := w.footprint()
		done, err := cleaner.Delete(ctx)
		require.NoError(w.T, err)
		require.ElementsMatch(w.T, listed.Remaining, done.Deleted)
		require.Subset(w.T, w.footprint(), kept)
		require.Len(w.T, w.footprint(), len(before)-6)
		require.NoError(w.T, w.reaches("web", w.nodes...))
	})
}

func TestCleanupOfADeadClusterLeavesOnlyWhatClusterAPIMade(t *testing.T) {
	s := realistic(2)
	s.cluster.KubeAPI = simulator.PublicKubeAPI
	run(t, s, func(w *world) {
		w.Cloud.EditLoadBalancer(w.Cluster.KubeAPI, func(lb *simulator.LoadBalancer) { lb.Tags = w.Cluster.Tags() })
		w.Cloud.AddLoadBalancer(simulator.LoadBalancer{
			Name: "neighbour", SubnetID: w.Cluster.Zones[0].Public.ID, Listeners: []simulator.Listener{simulator.TCPListener(80, 30080)},
			Tags: simulator.Tags{"OscK8sClusterID/other": "owned", "OscK8sService": "web"},
		})
		empty := w.footprint()
		w.serveWeb()
		w.Kill()
		for _, vm := range w.nodes {
			w.Cloud.TerminateVM(vm)
		}
		ctx, cleaner := w.cleaner(noKubeconfig)
		_, err := cleaner.Delete(ctx)
		require.NoError(w.T, err)
		require.Equal(w.T, empty, w.footprint())
	})
}

func TestInheritedLBUOfAnInvalidServiceGoesWithAChangeOfType(t *testing.T) {
	underEachPolicy(t, realistic(2), func(w *world) {
		empty := w.footprint()
		w.create("web", annotated("name", "shop"), annotated("healthcheck-interval", "3"))
		w.inherit("web", legacy.Deployment{Version: legacy.V1, Name: "shop"})
		w.start()
		w.Pass(period)
		w.edit("web", func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeClusterIP })
		w.Pass(2 * period)
		require.Equal(w.T, empty, w.footprint())
	})
}
