package cloud

import (
	"context"
	"errors"

	"github.com/go-logr/logr"
	"k8s.io/cloud-provider/app"
	ccmconfig "k8s.io/cloud-provider/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Preflight fails on what would stop a replica or keep it from being ready: a flag of the framework's, the credentials
// or the range to route. It needs no access to Kubernetes, and changes nothing.
func (c *Cloud) Preflight(ctx context.Context, upstream *options.CloudControllerManagerOptions) error {
	var settings ccmconfig.CloudControllerManagerConfiguration
	all, disabled, aliases := app.ControllerNames(Controllers()), app.ControllersDisabledByDefault.List(), names.CCMControllerAliases()
	err := upstream.Validate(all, disabled, aliases, app.AllWebhooks, app.DisabledByDefaultWebhooks)
	if err == nil {
		err = errors.Join(upstream.Generic.ApplyTo(&settings.Generic, all, disabled, aliases), upstream.KubeCloudShared.ApplyTo(&settings.KubeCloudShared))
	}
	if err != nil {
		return err
	}
	if c.clusterCIDR, err = routedRange(settings); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(klog.NewContext(ctx, logr.Discard()), controller.PreflightTimeout)
	defer cancel()
	return controller.Until(ctx, inventory.Timing{Period: c.connection.DriftPeriod}, func(ctx context.Context) (bool, error) {
		// This may run on another VM than the controller will, so a missing tag says nothing.
		inv, err := inventory.Open(ctx, c.connection)
		if err == nil || errors.Is(err, outscale.ErrNoClusterID) {
			err = c.contact.Check(ctx)
		}
		if err != nil || inv == nil {
			return err == nil, err
		}
		return true, c.checkRoutedRange(inv)
	})
}
