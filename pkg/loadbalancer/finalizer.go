package loadbalancer

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/kube"
)

// Upstream's reasons, which operators and their tools already know.
const (
	reasonEnsuring = "EnsuringLoadBalancer"
	reasonEnsured  = "EnsuredLoadBalancer"
	reasonDeleting = "DeletingLoadBalancer"
	reasonDeleted  = "DeletedLoadBalancer"
)

// addFinalizer leaves a failure in finalizerErr.
func (m *memberSync) addFinalizer(ctx context.Context) {
	if !m.sync.finalizes || slices.Contains(m.service.Finalizers, finalizerOf(m.service)) {
		return
	}
	// The version makes sure that no deletion has begun meanwhile.
	if err := m.patchMetadata(ctx, fmt.Sprintf(`"resourceVersion":%q,"finalizers":[%q]`, m.service.ResourceVersion, finalizerOf(m.service))); err != nil {
		m.finalizerErr = fmt.Errorf("cannot add the finalizer: %w", err)
		m.sync.retryIn(m.sync.inv.Timing.Recent())
	}
}

// isOutdated reports whether the Service has turned out to have changed, in which case the watch brings it back.
func (m *memberSync) isOutdated() bool {
	return apierrors.IsConflict(m.finalizerErr) || apierrors.IsNotFound(m.finalizerErr)
}

func (m *memberSync) beginLeaving() {
	if m.phase == deleting {
		return
	}
	if m.sync.finalizes {
		m.event(reasonDeleting, "Deleting load balancer")
	}
	m.phase, m.sync.retries.Steps, m.sync.retries.StaleBefore = deleting, nil, m.sync.start
}

// finalize lets a Service go that has nothing left in the cloud.
func (m *memberSync) finalize(ctx context.Context) {
	m.warn()
	if !m.setStatus(ctx, kube.Status{Ingress: m.service.Status.LoadBalancer.Ingress}) {
		return
	}
	if m.sync.finalizes {
		if !m.gone && (slices.Contains(m.service.Finalizers, finalizer) || slices.Contains(m.service.Finalizers, classFinalizer)) {
			err := m.patchMetadata(ctx, fmt.Sprintf(`"$deleteFromPrimitiveList/finalizers":[%q,%q]`, finalizer, classFinalizer))
			if err != nil && !apierrors.IsNotFound(err) {
				klog.FromContext(ctx).Error(err, "Cannot remove the finalizer")
				m.sync.retryIn(m.sync.inv.Timing.Recent())
				return
			}
		}
		m.event(reasonDeleted, "Deleted load balancer")
	}
	m.forget()
	m.sync.c.released(m.record.pins)
}

// patchMetadata goes through the status, as upstream does, so that the same RBAC rules are enough.
func (m *memberSync) patchMetadata(ctx context.Context, fields string) error {
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,%s}}`, m.service.UID, fields)
	patched, err := m.sync.c.env.Kube.CoreV1().Services(m.service.Namespace).Patch(ctx, m.service.Name,
		types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	if err == nil {
		m.wrote(patched)
	}
	return err
}
