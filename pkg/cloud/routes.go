package cloud

import (
	"context"
	"errors"
	"net/netip"

	cloudprovider "k8s.io/cloud-provider"
	ccmconfig "k8s.io/cloud-provider/config"
	"k8s.io/cloud-provider/names"

	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/pkg/routes"
)

// Routes returns the pod routes' provider, if routes were asked for.
func (c *Cloud) Routes() (cloudprovider.Routes, bool) { return c.routes, c.routes != nil }

// routedRange returns the range to route, or the zero range. --configure-cloud-routes is on by default, so routes
// are kept only if --cluster-cidr is set too.
func routedRange(settings ccmconfig.CloudControllerManagerConfiguration) (netip.Prefix, error) {
	shared := settings.KubeCloudShared
	if !shared.ConfigureCloudRoutes || !runs(settings, names.NodeRouteController) {
		return netip.Prefix{}, nil
	}
	return routes.ParseClusterCIDR(shared.ClusterCIDR)
}

// checkRoutedRange refuses a range that cannot work. If the API does not answer now, the route controller
// refuses the range later.
func (c *Cloud) checkRoutedRange(inv *inventory.Inventory) error {
	if !c.clusterCIDR.IsValid() {
		return nil
	}
	ctx, cancel := context.WithTimeout(c.lifetime, startupTimeout)
	defer cancel()
	if err := routes.CheckClusterCIDR(ctx, inv, c.clusterCIDR); errors.Is(err, routes.ErrUnroutable) {
		return err
	}
	return nil
}
