package controlplane

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"github.com/osc-ccm/osc-ccm/internal/kube"
)

// Resign turns the endpoint's True conditions to Unknown, for a time in which no replica refreshes them.
// A leader calls it after the context of Start has ended.
func Resign(ctx context.Context, client kubernetes.Interface, reason, message string) error {
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	// The loop's last write may still be under way. If the conflict is with a new leader, its next pass writes again.
	return retry.RetryOnConflict(retry.DefaultRetry, func() error { return resignOnce(ctx, client, reason, message) })
}

func resignOnce(ctx context.Context, client kubernetes.Interface, reason, message string) error {
	service, err := readService(ctx, client)
	if err != nil || service == nil {
		return err
	}
	if err := kube.Resign(ctx, client, service, reason, message); err != nil {
		return err
	}

	// An annotation repeats the conditions, so it must follow them.
	service, err = readService(ctx, client)
	if err != nil || service == nil || len(service.Status.Conditions) == 0 {
		return err
	}
	annotations := ownAnnotations(service)
	annotations[conditionsAnnotation] = listConditions(service.Status.Conditions)
	_, err = applyService(ctx, client, service, annotations)
	return err
}

// readService returns the status Service, or nil if there is none.
// It lists by name, because osc-ccm has the right to list Services and needs no right to get them.
func readService(ctx context.Context, client kubernetes.Interface) (*v1.Service, error) {
	byName := metav1.ListOptions{FieldSelector: "metadata.name=" + serviceName}
	list, err := client.CoreV1().Services(metav1.NamespaceSystem).List(ctx, byName)
	if err != nil {
		return nil, fmt.Errorf("cannot read Service %s/%s: %w", metav1.NamespaceSystem, serviceName, err)
	}
	if len(list.Items) == 0 {
		return nil, nil
	}
	return &list.Items[0], nil
}
