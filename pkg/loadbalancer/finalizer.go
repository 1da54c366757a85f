package loadbalancer

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/controller"
)

// Upstream's finalizer and reasons, which operators and their tools already know.
const (
	finalizer = servicehelpers.LoadBalancerCleanupFinalizer

	reasonEnsuring = "EnsuringLoadBalancer"
	reasonEnsured  = "EnsuredLoadBalancer"
	reasonDeleting = "DeletingLoadBalancer"
	reasonDeleted  = "DeletedLoadBalancer"
)

// addFinalizer reports false if the Service turns out to have changed, in which case the watch brings it back.
// Any other failure holds back only the creations.
func (s *balancerSync) addFinalizer(ctx context.Context) bool {
	if servicehelpers.HasLBFinalizer(s.service) {
		return true
	}
	// The version makes sure that no deletion has begun meanwhile.
	err := s.patchMetadata(ctx, fmt.Sprintf(`"resourceVersion":%q,"finalizers":[%q]`, s.service.ResourceVersion, finalizer))
	if err != nil {
		s.finalizerErr = fmt.Errorf("cannot add the finalizer: %w", err)
		s.retryIn(s.inv.Timing.Recent())
	}
	return !apierrors.IsConflict(err) && !apierrors.IsNotFound(err)
}

// finalize deletes what a Service has in the cloud, and then lets the Service go.
func (s *balancerSync) finalize(ctx context.Context) {
	if s.phase < deleting {
		// The watch can replay a Service whose clean-up is done.
		if live, err := s.c.services.Services(s.service.Namespace).Get(s.service.Name); s.desired == nil && !s.gone &&
			err == nil && live.UID == s.service.UID && !wantsLoadBalancer(live) && !needsCleanup(live) {
			s.forget()
			return
		}
		s.event(reasonDeleting, "Deleting load balancer")
	}
	if !s.remove(ctx) {
		return
	}
	if !s.gone && servicehelpers.HasLBFinalizer(s.service) {
		err := s.patchMetadata(ctx, fmt.Sprintf(`"$deleteFromPrimitiveList/finalizers":[%q]`, finalizer))
		if err != nil && !apierrors.IsNotFound(err) {
			klog.FromContext(ctx).Error(err, "Cannot remove the finalizer")
			s.retryIn(s.inv.Timing.Recent())
			return
		}
	}
	s.event(reasonDeleted, "Deleted load balancer")
	s.forget()
}

// patchMetadata goes through the status, as upstream does, so that the same RBAC rules are enough.
func (s *balancerSync) patchMetadata(ctx context.Context, fields string) error {
	ctx, cancel := context.WithTimeout(ctx, controller.KubeTimeout)
	defer cancel()
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,%s}}`, s.service.UID, fields)
	patched, err := s.c.env.Kube.CoreV1().Services(s.service.Namespace).Patch(ctx, s.service.Name,
		types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	if err == nil {
		s.wrote(patched)
	}
	return err
}
