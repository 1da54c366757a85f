package controlplane

import (
	"context"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/kube"
)

// ControllerName is the name of this controller in --controllers and /healthz.
const ControllerName = "kube-api-endpoint-controller"

// Start keeps the endpoint until ctx ends, and does not block. Probes use the CA and the token of kube, which in a pod are the pod's.
func Start(ctx context.Context, env controller.Env, options Options, client *rest.Config) {
	c := credentials{tokenFile: client.BearerTokenFile, token: client.BearerToken, transport: client.Transport}
	switch {
	case options.caFile != "":
		c.caFiles = []string{options.caFile}
	case len(client.CAData) > 0:
		c.ca = client.CAData
	default:
		c.caFiles = []string{client.CAFile, podCAFile, kubeadmCAFile}
	}
	start(ctx, env, newReconciler(env.Inventory, env.Applier, options, env.Repair, c))
}

func start(ctx context.Context, env controller.Env, r *reconciler) {
	core := env.Informers.Core().V1()
	lister, service := core.Nodes().Lister(), newStatusService(env)
	r.knowsNodes = core.Nodes().Informer().HasSynced
	servicesSynced := core.Services().Informer().HasSynced
	r.nodes = func() []*v1.Node { return kube.All(lister) }
	r.repaired = func(batch change.Batch) { env.Journal.Repaired(service.subject.Load(), batch) }
	go func() {
		// The endpoint may be why the API server does not answer, so repairs wait only briefly for it.
		brief, cancel := context.WithTimeout(ctx, controller.BriefReadWait)
		if cache.WaitForCacheSync(brief.Done(), r.knowsNodes, servicesSynced) {
			service.ensure(brief)
		}
		cancel()
		go service.run(ctx)
		env.Every(ctx, r.interval(), ControllerName, func(ctx context.Context) {
			s := r.pass(ctx)
			for _, c := range s.changed {
				kind := v1.EventTypeWarning
				if c.Status == metav1.ConditionTrue {
					kind = v1.EventTypeNormal
				}
				env.Events.Event(service.subject.Load(), kind, c.Reason, c.Message)
			}
			service.offer(s)
		})
	}()
}
