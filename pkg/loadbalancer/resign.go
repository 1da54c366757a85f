package loadbalancer

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/kube"
)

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
	for i := range all.Items {
		if service := &all.Items[i]; options.Serves(service) {
			if err := resign(ctx, client, service, reason, message); err != nil && !apierrors.IsNotFound(err) {
				errs = append(errs, fmt.Errorf("cannot write the status of Service %s/%s: %w", service.Namespace, service.Name, err))
			}
		}
	}
	return errors.Join(errs...)
}

func resign(ctx context.Context, client kubernetes.Interface, service *v1.Service, reason, message string) error {
	ours, err := applycore.ExtractServiceStatus(service, kube.FieldManager)
	if err != nil || ours.Status == nil {
		return err
	}
	changed := false
	for i := range ours.Status.Conditions {
		if c := &ours.Status.Conditions[i]; *c.Type != conditionApplied && c.Status != nil && *c.Status == metav1.ConditionTrue {
			c.WithStatus(metav1.ConditionUnknown).WithReason(reason).WithMessage(kube.Shorten(message)).WithLastTransitionTime(metav1.Now())
			changed = true
		}
	}
	if !changed {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	_, err = client.CoreV1().Services(service.Namespace).ApplyStatus(ctx, ours.WithResourceVersion(service.ResourceVersion), kube.ApplyOptions)
	return err
}
