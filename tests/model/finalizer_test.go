package model

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clienttesting "k8s.io/client-go/testing"
	cloudprovider "k8s.io/cloud-provider"
	controllermetrics "k8s.io/component-base/metrics/prometheus/controllers"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
	"github.com/osc-ccm/osc-ccm/tests/legacy"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func withFinalizers(finalizers ...string) serviceEdit {
	return func(s *v1.Service) { s.Finalizers = finalizers }
}

func TestADroppedFinalizerIsRestoredAndADeletionWithoutItLeaksNothing(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		empty := w.footprint()
		w.serveWeb()
		w.edit("web", withFinalizers())
		w.Pass(time.Second)
		require.Equal(w.T, []string{legacy.Finalizer}, w.service("web").Finalizers)

		w.abandon("web")
		w.Pass(period)
		require.Equal(w.T, empty, w.footprint())
		require.Empty(w.T, w.warnings())
	})
}

func TestAServiceThatIsMissingFromANewListLeavesAnOrphan(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		name, _ := w.serveWeb()
		w.Kube.LoseService(metav1.NamespaceDefault, "web")
		w.Pass(3 * period)
		lbu, _ := w.Cloud.LoadBalancer(name)
		require.Equal(w.T, simulator.Active, lbu.State)
		require.Len(w.T, w.events("web", "OrphanLoadBalancer"), 1)
	})
}

func TestOurFinalizerIsNotPutBackOnAServiceThatAnotherToolHolds(t *testing.T) {
	const theirs = "example.com/backup"
	run(t, realistic(2), func(w *world) {
		empty := w.footprint()
		w.serveWeb(withFinalizers(theirs))
		// The deletion overtakes the write that would restore the finalizer.
		var once sync.Once
		w.Kube.Intercept(func(action clienttesting.Action) error {
			if action.Matches("patch", "services") {
				once.Do(func() { w.delete("web") })
			}
			return nil
		})
		w.edit("web", withFinalizers(theirs))
		w.Pass(period)
		require.Equal(w.T, empty, w.footprint())
		w.start()
		w.requireQuiet(3 * period)
		require.Equal(w.T, []string{theirs}, w.service("web").Finalizers)
		require.Empty(w.T, w.warnings())
		require.Len(w.T, w.events("web", "DeletedLoadBalancer"), 1)
	})
}

func TestANamesakeIsServedWhileTheOldDeletionStillWaits(t *testing.T) {
	for _, name := range []string{"", "shop"} {
		s := realistic(2)
		s.cloud.Timing.GroupHold = 5 * time.Minute
		run(t, s, func(w *world) {
			empty := w.footprint()
			w.serveWeb(annotated("name", name))
			w.delete("web")
			w.Pass(period)
			w.edit("web", withFinalizers())
			w.create("web", annotated("name", name))
			w.Within(2*period, func() error { return w.reaches("web", w.nodes...) })
			w.delete("web")
			w.Pass(15 * time.Minute)
			require.Equal(w.T, empty, w.footprint())
		})
	}
}

// provider offers upstream's controller the little that it asks for.
type provider struct {
	cloudprovider.Interface
	balancers cloudprovider.LoadBalancer
}

func (p provider) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return p.balancers, true }

func (p provider) ProviderName() string { return "osc" }

func (w *world) startUpstream() {
	w.Launch(func(ctx context.Context, env controller.Env) func() {
		balancers := loadbalancer.New(env, w.options)
		upstream, err := balancers.NewUpstream(provider{balancers: balancers}, env.Kube)
		require.NoError(w.T, err)
		return func() { upstream.Run(ctx, 1, controllermetrics.NewControllerManagerMetrics("test")) }
	})
}

func TestUpstreamsStockControllerCanDriveTheProvider(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		w.startUpstream()
		w.lifecycle(func(check func() error) {
			w.Within(ample, check)
			w.join(w.Cluster.Worker(0))
			w.Within(ample, check)
		})
	})
}

func TestUpstreamsControllerClosesNoOtherMembersPortAfterARestart(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.create("mail", shared, ports(25))
		w.serveWeb(shared)
		w.Cloud.ResetCalls()
		w.startUpstream()
		w.Pass(period)
		require.Empty(w.T, w.Cloud.Calls().Writes())
	})
}
