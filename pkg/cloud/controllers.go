package cloud

import (
	"context"
	"maps"
	"net/http"

	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	ccmconfig "k8s.io/cloud-provider/config"
	"k8s.io/cloud-provider/names"
	genericapp "k8s.io/controller-manager/app"
	managed "k8s.io/controller-manager/controller"
	"k8s.io/controller-manager/pkg/healthz"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/pkg/controlplane"
	"github.com/osc-ccm/osc-ccm/pkg/drainhold"
	"github.com/osc-ccm/osc-ccm/pkg/instances"
)

// Controllers returns the controllers that --controllers can name. Ours run under the names of the upstream ones that
// they replace or extend, so that one name turns off a whole concern.
func Controllers() map[string]app.ControllerInitFuncConstructor {
	all := maps.Clone(app.DefaultInitFuncConstructors)
	extend(all, names.CloudNodeController, func(ctx context.Context, c *Cloud) {
		c.instances.KeepLabels(ctx, c.env)
		instances.WarnOfUnusableNodes(ctx, c.env)
	})
	service := all[names.ServiceLBController]
	service.Constructor = newServiceController
	all[names.ServiceLBController] = service
	all[names.NodeRouteController] = app.ControllerInitFuncConstructor{Constructor: newRouteController}
	all[controlplane.ControllerName] = app.ControllerInitFuncConstructor{Constructor: newEndpointController}
	all[drainhold.ControllerName] = app.ControllerInitFuncConstructor{Constructor: newDrainHoldController}
	return all
}

// runs reports whether --controllers leaves a controller on.
func runs(settings ccmconfig.CloudControllerManagerConfiguration, name string) bool {
	return genericapp.IsControllerEnabled(name, app.ControllersDisabledByDefault, settings.Generic.Controllers)
}

// newServiceController runs our controller under the name of upstream's.
func newServiceController(
	_ app.ControllerInitContext,
	config *config.CompletedConfig,
	provider cloudprovider.Interface,
) app.InitFunc {
	return func(ctx context.Context, controllerContext genericapp.ControllerContext) (managed.Interface, bool, error) {
		c, ok := provider.(*Cloud)
		if !ok {
			return nil, false, nil
		}
		go func() {
			controllerContext.ControllerManagerMetrics.ControllerStarted("service")
			defer controllerContext.ControllerManagerMetrics.ControllerStopped("service")
			c.balancers.Run(ctx, int(config.ComponentConfig.ServiceController.ConcurrentServiceSyncs))
		}()
		return watched{name: names.ServiceLBController, watchdog: c.env.Watchdog}, true, nil
	}
}

// newRouteController runs our loops under the name of upstream's, which logs two lines for each Node at each pass.
func newRouteController(
	_ app.ControllerInitContext,
	config *config.CompletedConfig,
	provider cloudprovider.Interface,
) app.InitFunc {
	return func(ctx context.Context, controllerContext genericapp.ControllerContext) (managed.Interface, bool, error) {
		c, ok := provider.(*Cloud)
		if !ok || c.routes == nil {
			return nil, false, nil
		}
		c.routes.Start(ctx)
		go func() {
			controllerContext.ControllerManagerMetrics.ControllerStarted("route")
			defer controllerContext.ControllerManagerMetrics.ControllerStopped("route")
			period := config.ComponentConfig.KubeCloudShared.RouteReconciliationPeriod.Duration
			c.routes.KeepConditions(ctx, period)
		}()
		return watched{name: names.NodeRouteController, watchdog: c.env.Watchdog}, true, nil
	}
}

// newEndpointController keeps the kube-api endpoint, which no upstream controller knows of.
func newEndpointController(
	_ app.ControllerInitContext,
	config *config.CompletedConfig,
	provider cloudprovider.Interface,
) app.InitFunc {
	return func(ctx context.Context, _ genericapp.ControllerContext) (managed.Interface, bool, error) {
		c, ok := provider.(*Cloud)
		if !ok || !c.options.endpoint.Enabled() {
			return nil, false, nil
		}
		ctx, stop := context.WithCancel(ctx)
		creds := controlplane.ClientCredentials(c.options.endpoint, config.Kubeconfig)
		controlplane.Start(ctx, c.env, c.options.endpoint, creds)
		c.onShutdown(func(ctx context.Context) {
			stop()
			const message = "osc-ccm has stopped, and no other replica has reported yet"
			err := controlplane.Resign(context.WithoutCancel(ctx), c.env.Kube, "ControllerStopped", message)
			if err != nil {
				klog.FromContext(ctx).Error(err, "The conditions of the kube-api endpoint stay as they were")
			}
		})
		return watched{name: controlplane.ControllerName, watchdog: c.env.Watchdog}, true, nil
	}
}

// newDrainHoldController keeps the pods that make a drain wait.
func newDrainHoldController(
	_ app.ControllerInitContext,
	_ *config.CompletedConfig,
	provider cloudprovider.Interface,
) app.InitFunc {
	return func(ctx context.Context, _ genericapp.ControllerContext) (managed.Interface, bool, error) {
		c, ok := provider.(*Cloud)
		if !ok || !c.options.drainHold {
			return nil, false, nil
		}
		err := drainhold.Start(ctx, c.env)
		return watched{name: drainhold.ControllerName, watchdog: c.env.Watchdog}, true, err
	}
}

// extend makes a controller also call start, which must not block, and report stuck loops to /healthz.
func extend(all map[string]app.ControllerInitFuncConstructor, name string, start func(context.Context, *Cloud)) {
	extended := all[name]
	constructUpstream := extended.Constructor
	extended.Constructor = func(
		init app.ControllerInitContext, config *config.CompletedConfig, provider cloudprovider.Interface,
	) app.InitFunc {
		startUpstream := constructUpstream(init, config, provider)
		return func(ctx context.Context, shared genericapp.ControllerContext) (managed.Interface, bool, error) {
			_, enabled, err := startUpstream(ctx, shared)
			c, ok := provider.(*Cloud)
			if err != nil || !enabled || !ok {
				return nil, enabled, err
			}
			start(ctx, c)
			return watched{name: name, watchdog: c.env.Watchdog}, true, nil
		}
	}
	all[name] = extended
}

// watched is a running controller that fails /healthz when one of our loops is stuck.
type watched struct {
	name     string
	watchdog *controller.Watchdog
}

func (w watched) Name() string                                { return w.name }
func (w watched) HealthChecker() healthz.UnnamedHealthChecker { return w }
func (w watched) Check(*http.Request) error                   { return w.watchdog.Check() }
