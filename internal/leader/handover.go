package leader

import (
	"context"
	"fmt"

	coordination "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A hand-over is agreed in annotations of the Lease, which every replica may write already.
const (
	// annotationCloudLost has the identity of a leader that has lost the cloud.
	annotationCloudLost = "osc-ccm/cloud-lost-by"
	// annotationSuccessor has the identity of a standby that has reached the cloud since.
	annotationSuccessor = "osc-ccm/successor"
)

// negotiate takes this replica's next step towards a hand-over. A leader that has lost the cloud says so, a standby
// that reaches the cloud offers to lead, and only then does the leader step down. If the outage hits every replica,
// nobody offers, and the leader stays.
func (e *election) negotiate(ctx context.Context, stepDown func(cause error)) error {
	lease, err := e.leases.Get(ctx, e.name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if holderOf(lease) == e.identity {
		return e.negotiateAsLeader(ctx, lease, stepDown)
	}
	return e.negotiateAsStandby(ctx, lease)
}

func (e *election) negotiateAsStandby(ctx context.Context, lease *coordination.Lease) error {
	needsSuccessor := asksForSuccessor(lease) && lease.Annotations[annotationSuccessor] == ""
	if !needsSuccessor || !e.contact.isCurrent() {
		return nil
	}
	// The last answer may be from before the outage, so call the cloud once more.
	if e.contact.Check(ctx) != nil {
		return nil
	}
	return e.edit(ctx, holderOf(lease), func(lease *coordination.Lease) {
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, annotationSuccessor, e.identity)
	})
}

func (e *election) negotiateAsLeader(ctx context.Context, lease *coordination.Lease, stepDown func(cause error)) error {
	successor := lease.Annotations[annotationSuccessor]
	lost := e.contact.lost()
	if lost == nil {
		if successor == "" && lease.Annotations[annotationCloudLost] == "" {
			return nil
		}
		return e.edit(ctx, e.identity, endHandOver)
	}
	if !asksForSuccessor(lease) {
		return e.edit(ctx, e.identity, func(lease *coordination.Lease) {
			endHandOver(lease)
			metav1.SetMetaDataAnnotation(&lease.ObjectMeta, annotationCloudLost, e.identity)
		})
	}
	// The standby may only have been the first to see the outage end, so the leader tries once more.
	if successor != "" && e.contact.Check(ctx) != nil {
		stepDown(fmt.Errorf("leaving the lead to %s, which reaches the cloud: %w", successor, lost))
	}
	return nil
}

// asksForSuccessor reports whether the current holder of the Lease has said that it has lost the cloud.
func asksForSuccessor(lease *coordination.Lease) bool {
	holder := holderOf(lease)
	return holder != "" && lease.Annotations[annotationCloudLost] == holder
}

func endHandOver(lease *coordination.Lease) {
	delete(lease.Annotations, annotationCloudLost)
	delete(lease.Annotations, annotationSuccessor)
}
