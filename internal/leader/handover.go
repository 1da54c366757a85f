package leader

import (
	"context"
	"errors"
	"fmt"
	"time"

	coordination "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/osc-ccm/osc-ccm/internal/controller"
)

// ErrNodeLeaving means that the leader has stepped down as planned, because its Node is about to be switched off.
var ErrNodeLeaving = errors.New("this replica's Node is leaving")

// A hand-over is agreed in annotations of the Lease, which every replica may write already.
const (
	// annotationCloudLost has the identity of a leader that has lost the cloud.
	annotationCloudLost = "osc-ccm/cloud-lost-by"
	// annotationLeaving has the identity of a leader whose Node is leaving.
	annotationLeaving = "osc-ccm/leaving"
	// annotationSuccessor has the identity of a standby that has reached the cloud since.
	annotationSuccessor = "osc-ccm/successor"
)

// negotiate takes this replica's next step towards a hand-over. A leader that has lost the cloud, or whose Node is
// leaving, says so. A standby that is better off offers to lead, and only then does the leader step down. If nobody
// offers, as in an outage that hits every replica, the leader stays.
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
	request := requestOf(lease)
	if request == "" || lease.Annotations[annotationSuccessor] != "" || !e.contact.isCurrent() {
		return nil
	}
	if request == annotationLeaving {
		if leaving, err := e.node.readIsLeaving(ctx); leaving || err != nil {
			return err
		}
	}
	// The last answer may be from before an outage, so call the cloud once more.
	if e.contact.Check(ctx) != nil {
		return nil
	}
	return e.edit(ctx, holderOf(lease), func(lease *coordination.Lease) {
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, annotationSuccessor, e.identity)
	})
}

func (e *election) negotiateAsLeader(ctx context.Context, lease *coordination.Lease, stepDown func(cause error)) error {
	lost := e.contact.lost()
	request := ""
	if lost != nil {
		request = annotationCloudLost
	} else if e.node.isLeaving() {
		request = annotationLeaving
	}

	if request == "" {
		if !hasHandOver(lease) {
			return nil
		}
		return e.edit(ctx, e.identity, endHandOver)
	}
	if request != requestOf(lease) {
		e.askedAt = time.Now()
		return e.edit(ctx, e.identity, func(lease *coordination.Lease) {
			endHandOver(lease)
			metav1.SetMetaDataAnnotation(&lease.ObjectMeta, request, e.identity)
		})
	}

	successor := lease.Annotations[annotationSuccessor]
	switch {
	case successor == "":
	case request == annotationLeaving:
		if time.Since(e.askedAt) >= controller.LeavingGrace {
			stepDown(fmt.Errorf("leaving the lead to %s: %w", successor, ErrNodeLeaving))
		}
	case e.contact.Check(ctx) != nil:
		// The standby may only have been the first to see the outage end, so the leader has tried once more.
		stepDown(fmt.Errorf("leaving the lead to %s, which reaches the cloud: %w", successor, lost))
	}
	return nil
}

// requestOf returns the annotation with which the current holder of the Lease asks for a successor, or "".
func requestOf(lease *coordination.Lease) string {
	holder := holderOf(lease)
	for _, request := range []string{annotationCloudLost, annotationLeaving} {
		if holder != "" && lease.Annotations[request] == holder {
			return request
		}
	}
	return ""
}

func hasHandOver(lease *coordination.Lease) bool {
	has := func(key string) bool { return lease.Annotations[key] != "" }
	return has(annotationCloudLost) || has(annotationLeaving) || has(annotationSuccessor)
}

func endHandOver(lease *coordination.Lease) {
	delete(lease.Annotations, annotationCloudLost)
	delete(lease.Annotations, annotationLeaving)
	delete(lease.Annotations, annotationSuccessor)
}

// vacate gives up a Lease. A leader that is leaving names its successor as the holder, because another replica that
// is leaving, or its own next process, could otherwise win.
func vacate(lease *coordination.Lease) {
	successor := lease.Annotations[annotationSuccessor]
	if requestOf(lease) == annotationLeaving && successor != "" {
		now := metav1.NowMicro()
		lease.Spec.HolderIdentity = &successor
		lease.Spec.AcquireTime = &now
		lease.Spec.RenewTime = &now
		lease.Spec.LeaseTransitions = new(ptr.Deref(lease.Spec.LeaseTransitions, 0) + 1)
	} else {
		lease.Spec.HolderIdentity = new("")
		lease.Spec.LeaseDurationSeconds = new(int32(1))
	}
	endHandOver(lease)
}
