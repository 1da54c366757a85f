package kube

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"
)

// Resign turns osc-ccm's own True conditions of a Service to Unknown, for a time in which no replica refreshes them.
// It leaves alone the conditions whose type is in keep, and the rest of the status.
//
// The write fails if the Service has changed since it was read, so it never overwrites the report of a new leader.
func Resign(
	ctx context.Context, client kubernetes.Interface, service *v1.Service, reason, message string, keep ...string,
) error {
	ours, err := applycore.ExtractServiceStatus(service, FieldManager)
	if err != nil || ours.Status == nil {
		return err
	}

	changed := false
	for i := range ours.Status.Conditions {
		condition := &ours.Status.Conditions[i]
		isTrue := condition.Status != nil && *condition.Status == metav1.ConditionTrue
		if !isTrue || slices.Contains(keep, *condition.Type) {
			continue
		}
		condition.WithStatus(metav1.ConditionUnknown).
			WithReason(reason).
			WithMessage(Shorten(message)).
			WithLastTransitionTime(metav1.Now())
		changed = true
	}
	if !changed {
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	ours.WithResourceVersion(service.ResourceVersion)
	_, err = client.CoreV1().Services(service.Namespace).ApplyStatus(ctx, ours, ApplyOptions)
	return err
}
