package model

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clienttesting "k8s.io/client-go/testing"

	"github.com/osc-ccm/osc-ccm/tests/outscaleccm"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func withFinalizers(finalizers ...string) serviceEdit {
	return func(s *v1.Service) { s.Finalizers = finalizers }
}

func TestADroppedFinalizerIsRestoredAndADeletionWithoutItLeaksNothing(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		empty := tc.footprint()
		tc.serveWeb()
		tc.edit("web", withFinalizers())
		tc.Pass(time.Second)
		require.Equal(tc.T, []string{outscaleccm.Finalizer}, tc.service("web").Finalizers)

		tc.abandon("web")
		tc.Pass(period)
		require.Equal(tc.T, empty, tc.footprint())
		require.Empty(tc.T, tc.warnings())
	})
}

func TestAServiceThatIsMissingFromANewListLeavesAnOrphan(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		name, _ := tc.serveWeb()
		tc.Kube.LoseService(metav1.NamespaceDefault, "web")
		tc.Pass(3 * period)
		lbu, _ := tc.Cloud.LoadBalancer(name)
		require.Equal(tc.T, simulator.Active, lbu.State)
		require.Len(tc.T, tc.events("web", "OrphanLoadBalancer"), 1)
	})
}

func TestOurFinalizerIsNotPutBackOnAServiceThatAnotherToolHolds(t *testing.T) {
	const theirs = "example.com/backup"
	run(t, realistic(2), func(tc *testCluster) {
		empty := tc.footprint()
		tc.serveWeb(withFinalizers(theirs))
		// The deletion overtakes the write that would restore the finalizer.
		var once sync.Once
		tc.Kube.Intercept(func(action clienttesting.Action) error {
			if action.Matches("patch", "services") {
				once.Do(func() { tc.delete("web") })
			}
			return nil
		})
		tc.edit("web", withFinalizers(theirs))
		tc.Pass(period)
		require.Equal(tc.T, empty, tc.footprint())
		tc.start()
		tc.requireQuiet(3 * period)
		require.Equal(tc.T, []string{theirs}, tc.service("web").Finalizers)
		require.Empty(tc.T, tc.warnings())
		require.Len(tc.T, tc.events("web", "DeletedLoadBalancer"), 1)
	})
}

func TestANamesakeIsServedWhileTheOldDeletionStillWaits(t *testing.T) {
	for _, name := range []string{"", "shop"} {
		s := realistic(2)
		s.cloud.Timing.GroupHold = 5 * time.Minute
		run(t, s, func(tc *testCluster) {
			empty := tc.footprint()
			tc.serveWeb(annotated("name", name))
			tc.delete("web")
			tc.Pass(period)
			tc.edit("web", withFinalizers())
			tc.create("web", annotated("name", name))
			tc.Within(2*period, func() error { return tc.reaches("web", tc.nodes...) })
			tc.delete("web")
			tc.Pass(15 * time.Minute)
			require.Equal(tc.T, empty, tc.footprint())
		})
	}
}
