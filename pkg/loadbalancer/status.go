package loadbalancer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file has the writes to a Service: its status and its finalizer.

var ownConditions = []string{
	build.ConditionInSync, build.ConditionHealthy, build.ConditionReachable, build.ConditionNoWarnings,
	build.ConditionPaused, build.ConditionCertificate, build.ConditionApplied,
}

// status is what to write of a Service's status. Those of our conditions that it does not name stay as they are.
type status struct {
	ingress    []v1.LoadBalancerIngress
	conditions []metav1.Condition
	// removed has the types of the conditions that do not apply to the Service.
	removed []string
	record  *model.Record
}

func (s *status) setOrRemove(condition metav1.Condition, applies bool) {
	if applies {
		s.conditions = append(s.conditions, condition)
	} else {
		s.removed = append(s.removed, condition.Type)
	}
}

// writeStatus makes no call if the Service has that status already.
func (r *reconciliation) writeStatus(ctx context.Context, service *build.Service, next status) {
	conditions := next.conditions
	if next.record != nil {
		r.members[service.UID].record = *next.record
		conditions = append(conditions, build.RecordCondition(*next.record))
	}
	for _, condition := range service.Status.Conditions {
		stays := slices.Contains(ownConditions, condition.Type) && !slices.Contains(next.removed, condition.Type)
		if stays && meta.FindStatusCondition(conditions, condition.Type) == nil {
			conditions = append(conditions, condition)
		}
	}
	r.replaceStatus(ctx, service, kube.Status{Ingress: next.ingress, Conditions: conditions})
}

// replaceStatus writes all that osc-ccm owns of a status, and reports whether that worked.
func (r *reconciliation) replaceStatus(ctx context.Context, service *build.Service, next kube.Status) bool {
	if r.services.isGone(service.Service) {
		return true
	}
	written, err := kube.WriteStatus(ctx, r.env.Kube, service.Service, next, ownConditions...)
	if apierrors.IsNotFound(err) {
		return true
	}
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot write the status of the Service")
		r.kubeFailed.Store(true)
		return false
	}
	if written != service.Service {
		r.wrote(service, written)
	}
	return true
}

// wrote takes note of a Service as a write of ours returned it. The reconcile goes on with the spec that it has parsed.
// If someone has edited that meanwhile, the watch queues the Service again.
func (r *reconciliation) wrote(service *build.Service, written *v1.Service) {
	r.services.wrote(written)
	updated := *service.Service
	updated.Finalizers = written.Finalizers
	updated.Status = written.Status
	service.Service = &updated
}

// addFinalizers makes sure that no Service can vanish without a clean-up. A Service that has nothing in the cloud yet
// is left out of the reconcile until it has its finalizer.
func (r *reconciliation) addFinalizers(ctx context.Context) {
	forEach(r.group.Staying, func(service *build.Service) {
		if build.HasFinalizer(service.Service) {
			return
		}
		// The version makes sure that no deletion has begun meanwhile.
		fields := fmt.Sprintf(`"resourceVersion":%q,"finalizers":[%q]`,
			service.ResourceVersion, build.FinalizerOf(service.Service))
		err := r.patchMetadata(ctx, service, fields)
		// After a conflict or a deletion, the watch queues the Service again.
		if err != nil && ctx.Err() == nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			r.kubeFailed.Store(true)
			message := fmt.Sprintf("cannot add the finalizer, without which a new Service gets no LBU: %v; "+
				"check that osc-ccm may patch services/status", err)
			note := model.Note{Reason: model.Failed, Message: message}
			for range r.members[service.UID].warned.Add(note) {
				r.warning(service, string(note.Reason), note.Message)
			}
		}
	})
	r.group.Staying = lists.Select(r.group.Staying, func(service *build.Service) bool {
		return build.HasFinalizer(service.Service) || len(service.Unshared.Owner.Published)+len(service.Record.LBUs) > 0
	})
}

// removeFinalizer reports whether the Service is rid of our finalizer.
func (r *reconciliation) removeFinalizer(ctx context.Context, service *build.Service) bool {
	hasOne := slices.Contains(service.Finalizers, build.Finalizer) ||
		slices.Contains(service.Finalizers, build.ClassFinalizer)
	if !hasOne || r.services.isGone(service.Service) {
		return true
	}
	fields := fmt.Sprintf(`"$deleteFromPrimitiveList/finalizers":[%q,%q]`, build.Finalizer, build.ClassFinalizer)
	if err := r.patchMetadata(ctx, service, fields); err != nil && !apierrors.IsNotFound(err) {
		klog.FromContext(ctx).Error(err, "Cannot remove the finalizer")
		r.kubeFailed.Store(true)
		return false
	}
	return true
}

// patchMetadata goes through the status, as upstream does, so that the same RBAC rules are enough.
func (r *reconciliation) patchMetadata(ctx context.Context, service *build.Service, fields string) error {
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,%s}}`, service.UID, fields)
	patched, err := r.env.Kube.CoreV1().Services(service.Namespace).
		Patch(ctx, service.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	if err == nil {
		r.wrote(service, patched)
	}
	return err
}

// Resign turns the conditions that say that all is well to Unknown, for a time in which no replica can refresh them.
// It needs neither the cloud nor the Lease: it keeps the addresses and the record, and loses any race with a leader.
func Resign(ctx context.Context, client kubernetes.Interface, options Options, reason, message string) error {
	brief, cancel := context.WithTimeout(ctx, controller.FrameworkTimeout)
	defer cancel()
	all, err := client.CoreV1().Services("").List(brief, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("cannot list the Services: %w", err)
	}
	var errs []error
	for _, service := range lists.Select(lists.Pointers(all.Items), options.Serves) {
		err := kube.Resign(ctx, client, service, reason, message, build.ConditionApplied, build.ConditionPaused)
		if err != nil && !apierrors.IsNotFound(err) {
			errs = append(
				errs,
				fmt.Errorf("cannot write the status of Service %s/%s: %w", service.Namespace, service.Name, err),
			)
		}
	}
	return errors.Join(errs...)
}
