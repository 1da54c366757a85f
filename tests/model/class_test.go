package model

import (
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestACanaryServesOnlyItsClassAndLeavesTheRestAlone(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.serveWeb()
		w.create("lost")
		w.awaitServing("lost")
		w.Kill()
		w.abandon("lost")
		w.Cloud.EditLoadBalancer(w.lbu("web").Name, func(l *simulator.LoadBalancer) { l.Backends = nil })
		theirs := w.footprint()
		w.options.Class, w.options.ClassOnly = "example.com/canary", true
		w.start()
		w.create("classless")
		w.create("foreign", func(s *v1.Service) { s.Spec.LoadBalancerClass = new("example.com/other") })
		w.requireQuiet(3 * period)
		require.Empty(w.T, w.service("classless").Finalizers)

		for _, end := range []serviceEdit{
			func(s *v1.Service) { s.DeletionTimestamp = new(metav1.Now()) },
			func(s *v1.Service) { s.Spec.Type, s.Spec.LoadBalancerClass = v1.ServiceTypeClusterIP, nil },
		} {
			w.create("canary", func(s *v1.Service) { s.Spec.LoadBalancerClass = &w.options.Class })
			w.awaitServing("canary")
			require.Equal(w.T, []string{"osc-ccm/load-balancer-cleanup"}, w.service("canary").Finalizers)
			w.edit("canary", end)
			w.start()
			w.Pass(2 * period)
			require.Equal(w.T, theirs, w.footprint())
		}
		require.Empty(w.T, w.service("canary").Finalizers)
	})
}
