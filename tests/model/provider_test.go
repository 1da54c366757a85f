package model

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
)

// startProvider is start for a test that calls the controller as upstream's framework would.
func (tc *testCluster) startProvider() cloudprovider.LoadBalancer {
	var balancers *loadbalancer.Controller
	tc.Launch(func(ctx context.Context, env controller.Env) func() {
		balancers = loadbalancer.New(env, tc.options)
		return func() { balancers.Run(ctx, workers) }
	})
	return balancers
}

func requireRetry(tc *testCluster, err error, message string) {
	var retry *api.RetryError
	require.ErrorAs(tc.T, err, &retry)
	require.ErrorContains(tc.T, err, message)
	require.Positive(tc.T, retry.RetryAfter())
}

func TestTheProvidersMethodsFollowTheLifeOfAService(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		ctx := tc.Life
		empty := tc.footprint()
		provider := tc.startProvider()
		created := tc.create("web")
		_, exists, err := provider.GetLoadBalancer(ctx, "", created)
		require.NoError(tc.T, err)
		require.False(tc.T, exists)
		_, err = provider.EnsureLoadBalancer(ctx, "", created, nil)
		requireRetry(tc, err, "not been reconciled")

		tc.awaitServing("web")
		served := tc.service("web")
		status, err := provider.EnsureLoadBalancer(ctx, "", created, nil)
		require.NoError(tc.T, err)
		require.Equal(tc.T, served.Status.LoadBalancer, *status, "it answers from the newest copy")
		require.NoError(tc.T, provider.UpdateLoadBalancer(ctx, "", served, nil))
		require.Equal(tc.T, tc.lbu("web").Name, provider.GetLoadBalancerName(ctx, "", served))
		status, exists, err = provider.GetLoadBalancer(ctx, "", served)
		require.NoError(tc.T, err)
		require.True(tc.T, exists)
		require.Equal(tc.T, served.Status.LoadBalancer, *status)

		earlier := served.DeepCopy()
		earlier.UID = tc.Kube.NewUID()
		_, err = provider.EnsureLoadBalancer(ctx, "", earlier, nil)
		requireRetry(tc, err, "not been reconciled")
		require.NoError(tc.T, provider.EnsureLoadBalancerDeleted(ctx, "", earlier), "it has only the name in common")

		tc.edit("web", annotated("healthcheck-interval", "3"))
		tc.Pass(period)
		requireRetry(tc, provider.UpdateLoadBalancer(ctx, "", served, nil), "healthcheck-interval")

		tc.delete("web")
		tc.Pass(time.Second)
		requireRetry(tc, provider.EnsureLoadBalancerDeleted(ctx, "", served), "not been deleted")
		tc.Within(ample, func() error { return provider.EnsureLoadBalancerDeleted(ctx, "", served) })
		require.Equal(tc.T, empty, tc.footprint())
	})
}
