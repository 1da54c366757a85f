package preview

import (
	"cmp"
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/manifests"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
)

// addManifests plans the Services in files. The cluster's other Services take part, since those may clash or share with them.
func (r *Report) addManifests(ctx context.Context, inv *inventory.Inventory, req Request) error {
	// A Service of another type matters only if it replaces one that has an LBU.
	served := lists.Set(lists.Map(lists.Select(req.Services, req.LoadBalancers.Serves), manifests.Key))
	req.Manifests = lists.Select(req.Manifests, func(m manifests.Manifest) bool {
		return m.Spec.Type == v1.ServiceTypeLoadBalancer || served[manifests.Key(m.Service)]
	})
	if len(req.Manifests) == 0 {
		r.Notes = []string{"The files hold no Service of type LoadBalancer."}
		return nil
	}
	if req.Services == nil {
		if err := inv.Refresh(ctx, inventory.LBUs, time.Time{}); err != nil {
			return err
		}
		for _, manifest := range req.Manifests {
			manifest.UID = cmp.Or(manifest.UID, taggedUID(inv.Snapshot(), manifest.Service))
		}
	}
	var applied []*v1.Service
	for _, a := range manifests.Apply(req.Manifests, req.Services) {
		switch key := manifests.Key(a.Service); {
		case a.ReplacedBy != "":
			r.Notes = append(r.Notes, fmt.Sprintf("Service %s in %s is not planned: the later one in %s replaces it.", key, a.File, a.ReplacedBy))
			continue
		case a.Spec.Type != v1.ServiceTypeLoadBalancer:
			// It is planned as a deletion, which needs neither a class nor stand-ins.
		case !req.LoadBalancers.Serves(a.Service):
			r.Notes = append(r.Notes, fmt.Sprintf("Service %s is not planned: its loadBalancerClass leaves it to another controller.", key))
		case a.StandIns:
			r.Notes = lists.AppendNew(r.Notes, "The API server has yet to assign some UIDs or node ports, so those, and LBU names made from them, are stand-ins.")
		}
		applied = append(applied, a.Service)
	}
	inFiles, after := lists.Set(lists.Map(applied, manifests.Key)), req.Cluster
	after.Services = append(lists.Select(req.Services, func(s *v1.Service) bool { return !inFiles[manifests.Key(s)] }), applied...)
	survey, err := loadbalancer.DryRun(ctx, inv, req.LoadBalancers, after)
	r.addServices(survey, lists.Select(survey.Services, func(s loadbalancer.ServiceReport) bool { return inFiles[manifests.Key(s.Service)] }))
	return err
}

// taggedUID finds a Service's UID on its LBU, for when the cluster cannot be asked.
func taggedUID(cloud inventory.Snapshot, service *v1.Service) types.UID {
	lbus := cloud.LBUs.Where(func(l *outscale.LBU) bool {
		return cloud.Cluster.Owns(l.Tags) && l.Tags[cluster.TagNamespace] == service.Namespace && l.Tags[cluster.TagService] == service.Name
	})
	if len(lbus) == 0 {
		return ""
	}
	return types.UID(lbus[0].Tags[cluster.TagServiceUID])
}
