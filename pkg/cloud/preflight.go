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
	settings, err := upstreamSettings(upstream)
	if err != nil {
		return err
	}
	c.clusterCIDR, err = routedRange(settings)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(klog.NewContext(ctx, logr.Discard()), controller.PreflightTimeout)
	defer cancel()
	return controller.Until(ctx, inventory.Timing{Period: c.connection.DriftPeriod}, c.checkCloud)
}

// upstreamSettings validates the flags of the framework, and applies those that need no access to Kubernetes.
func upstreamSettings(
	upstream *options.CloudControllerManagerOptions,
) (ccmconfig.CloudControllerManagerConfiguration, error) {
	var settings ccmconfig.CloudControllerManagerConfiguration
	all := app.ControllerNames(Controllers())
	disabled := app.ControllersDisabledByDefault.List()
	aliases := names.CCMControllerAliases()
	if err := upstream.Validate(all, disabled, aliases, app.AllWebhooks, app.DisabledByDefaultWebhooks); err != nil {
		return settings, err
	}
	err := errors.Join(
		upstream.Generic.ApplyTo(&settings.Generic, all, disabled, aliases),
		upstream.KubeCloudShared.ApplyTo(&settings.KubeCloudShared),
	)
	return settings, err
}

// checkCloud makes one attempt to use the cloud. done is false if another attempt may succeed.
func (c *Cloud) checkCloud(ctx context.Context) (done bool, err error) {
	inv, err := inventory.Open(ctx, c.connection)
	// The preflight may run on another VM than the controller, so a VM without a cluster tag is no fault.
	untagged := errors.Is(err, outscale.ErrNoClusterID)
	if err != nil && !untagged {
		return false, err
	}
	if err := c.contact.Check(ctx); err != nil {
		return false, err
	}
	if untagged {
		return true, nil
	}
	return true, c.checkRoutedRange(inv)
}
