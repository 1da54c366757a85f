package model

import (
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestACanaryServesOnlyItsClassAndLeavesTheRestAlone(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.serveWeb()
		tc.create("lost")
		tc.awaitServing("lost")
		tc.Kill()
		tc.abandon("lost")
		tc.Cloud.EditLoadBalancer(tc.lbu("web").Name, func(l *simulator.LoadBalancer) { l.Backends = nil })
		theirs := tc.footprint()
		tc.options.Class, tc.options.ClassOnly = "example.com/canary", true
		tc.start()
		tc.create("classless")
		tc.create("foreign", func(s *v1.Service) { s.Spec.LoadBalancerClass = new("example.com/other") })
		tc.requireQuiet(3 * period)
		require.Empty(tc.T, tc.service("classless").Finalizers)

		for _, end := range []serviceEdit{
			func(s *v1.Service) { s.DeletionTimestamp = new(metav1.Now()) },
			func(s *v1.Service) { s.Spec.Type, s.Spec.LoadBalancerClass = v1.ServiceTypeClusterIP, nil },
		} {
			tc.create("canary", func(s *v1.Service) { s.Spec.LoadBalancerClass = &tc.options.Class })
			tc.awaitServing("canary")
			require.Equal(tc.T, []string{"osc-ccm/load-balancer-cleanup"}, tc.service("canary").Finalizers)
			tc.edit("canary", end)
			tc.start()
			tc.Pass(2 * period)
			require.Equal(tc.T, theirs, tc.footprint())
		}
		require.Empty(tc.T, tc.service("canary").Finalizers)
	})
}
