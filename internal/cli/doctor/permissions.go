package doctor

import (
	"context"
	"errors"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// checkPermissions asks with DryRun, which only the native API has.
func (e *examination) checkPermissions(ctx context.Context) {
	var unclear []outscale.Action
	missing, mayWrite := sets.New[outscale.Action](), false
	for _, action := range outscale.Actions {
		if !strings.HasPrefix(string(action), "api:") || !e.needs(action) {
			continue
		}
		allowed, err := e.inv.Client.CheckPermission(ctx, action)
		if errors.Is(err, outscale.ErrInconclusive) {
			unclear = append(unclear, action)
			continue
		} else if err != nil {
			e.warn("not all EIM actions were checked: %v", err)
			mayWrite = true
			break
		}
		mayWrite = mayWrite || allowed && !action.IsRead()
		if !allowed {
			missing.Insert(action)
		}
	}
	// The client uses either action of each pair.
	for first, second := range map[outscale.Action]outscale.Action{
		outscale.LinkLoadBalancerBackendMachines:   outscale.RegisterVmsInLoadBalancer,
		outscale.UnlinkLoadBalancerBackendMachines: outscale.DeregisterVmsInLoadBalancer,
	} {
		if !missing.HasAll(first, second) {
			missing.Delete(first, second)
		}
	}
	lacking := sets.List(missing)
	if len(unclear) > 0 {
		e.note("the API's answers do not show whether these credentials have the EIM actions %s", cluster.Join(unclear))
	} else if !mayWrite {
		e.note("these credentials are read-only, so they say nothing of the controller's EIM policy")
		lacking = lists.Select(lacking, outscale.Action.IsRead)
	}
	optional := lists.Select(lacking, outscale.Action.Optional)
	if needed := lists.Without(lacking, optional); len(needed) > 0 {
		e.warn("these credentials lack the EIM actions %s; if the controller has the same ones, add them to its policy",
			strings.Join(cluster.Strings(needed), ", "))
	}
	if len(optional) > 0 {
		e.note("these credentials lack the optional EIM actions %s, which only the view of quotas, ssl-secret and sticky cookies need",
			strings.Join(cluster.Strings(optional), ", "))
	}
}

func (e *examination) needs(action outscale.Action) bool {
	switch action {
	case outscale.CreateRoute, outscale.UpdateRoute:
		return e.ClusterCIDR.IsValid() || e.Endpoint.RepairsRoutes()
	case outscale.DeleteRoute, outscale.UpdateVm, outscale.ReadNics:
		return e.ClusterCIDR.IsValid()
	case outscale.LinkPublicIp:
		return e.floatingIP
	default:
		return true
	}
}
