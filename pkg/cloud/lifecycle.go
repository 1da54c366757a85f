package cloud

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreinformers "k8s.io/client-go/informers/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/controllers/nodelifecycle"
	genericapp "k8s.io/controller-manager/app"
	managed "k8s.io/controller-manager/controller"

	"github.com/osc-ccm/osc-ccm/internal/kube"
)

// newLifecycleController runs upstream's controller on the Nodes that it has work for. It makes a deep copy of each
// Node that it is shown, every 5 s.
func newLifecycleController(init app.ControllerInitContext, config *config.CompletedConfig, provider cloudprovider.Interface) app.InitFunc {
	return func(ctx context.Context, controllerContext genericapp.ControllerContext) (managed.Interface, bool, error) {
		options := config.ComponentConfig.NodeLifecycleController
		lifecycle, err := nodelifecycle.NewCloudNodeLifecycleController(
			unsettledInformer{config.SharedInformers.Core().V1().Nodes()}, config.ClientBuilder.ClientOrDie(init.ClientName),
			provider, options.NodeMonitorPeriod.Duration, int(options.ConcurrentNodeLifecycleSyncs))
		if err != nil {
			return nil, false, err
		}
		go lifecycle.Run(ctx, controllerContext.ControllerManagerMetrics)
		return nil, true, nil
	}
}

type unsettledInformer struct{ coreinformers.NodeInformer }

func (i unsettledInformer) Lister() corelisters.NodeLister {
	return unsettledLister{i.NodeInformer.Lister()}
}

// unsettledLister lists the Nodes that are not Ready, or still have the taint of a VM that was stopped.
type unsettledLister struct{ corelisters.NodeLister }

func (l unsettledLister) List(selector labels.Selector) ([]*v1.Node, error) {
	all, err := l.NodeLister.List(selector)
	return slices.DeleteFunc(all, func(node *v1.Node) bool {
		return kube.IsReady(node) && !kube.HasTaint(node, nodelifecycle.ShutdownTaint.Key)
	}), err
}
