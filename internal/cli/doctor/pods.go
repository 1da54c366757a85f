package doctor

import (
	"context"

	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/routes"
)

// examinePods walks the paths between pods, if the controller routes them.
func (e *examination) examinePods(ctx context.Context) error {
	if !e.ClusterCIDR.IsValid() {
		return nil
	}
	survey, err := routes.Survey(ctx, e.inv, e.ClusterCIDR, e.Cluster.Nodes)
	if apiFailed := outscale.ClassOf(err) != ""; apiFailed {
		e.subjectSkipped = true
		e.warn("the pods' paths were not checked: %v", err)
		return nil
	}
	if err != nil {
		return err
	}
	subject := newSubject("pod network "+e.ClusterCIDR.String(), survey.Plan, survey.Problems)
	for _, path := range survey.Paths {
		e.addNodePath(&subject, "pod to pod", path)
	}
	switch {
	case e.Cluster.Nodes == nil:
		e.warn("without the Nodes, only the pod CIDRs that some table routes were checked (%d)", len(survey.Paths))
	case len(survey.Paths) == 0:
		e.warn("no Node has a pod CIDR to route; run kube-controller-manager with --allocate-node-cidrs")
	}
	e.report.add(subject)
	return nil
}
