package outscale

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestQuotasAreReadForTheAccountAndForEachResource(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		w := newSimulatedAccount(t, simulator.Options{
			Quotas: simulator.Quotas{LoadBalancers: 20, Listeners: 5}, Behavior: simulator.Behavior{PageSize: 2},
		})
		quotas, err := w.ReadQuotas(t.Context())
		require.NoError(t, err)
		assert.Subset(t, quotas, []QuotaUsage{
			{Name: QuotaLBUs, Max: 20, Used: 1},
			{Name: QuotaListeners, Resource: "web", Max: 5, Used: 1},
		})
		assert.NotContains(t, quotas, QuotaUsage{Name: "vm_limit", Used: 1})
		assert.Equal(t, "LBUs per region (lb_limit)", QuotaLBUs.String())
		assert.Equal(t, QuotaListeners, CreateLoadBalancerListeners.Quota())
		assert.Empty(t, CreateLoadBalancer.Quota(), "it can meet several quotas")

		w.cloud.AllowOnly("ReadVms")
		_, err = w.ReadQuotas(t.Context())
		assert.Equal(t, Denied, ClassOf(err))
	})
}
