package kube

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	applymeta "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// FieldManager owns what osc-ccm writes by server-side apply.
const FieldManager = "osc-ccm"

// ApplyOptions are those of every server-side apply.
var ApplyOptions = metav1.ApplyOptions{FieldManager: FieldManager, Force: true}

// Timeout bounds a write to the API server.
const Timeout = 5 * time.Second

// maxMessage is well inside what the API server takes for a condition or an event.
const maxMessage = 8 << 10

// Shorten cuts a message to what a condition or an event can hold.
func Shorten(message string) string {
	if len(message) <= maxMessage {
		return message
	}
	return strings.ToValidUTF8(message[:maxMessage], "") + "..."
}

// Status is all that osc-ccm owns of a Service's status.
type Status struct {
	Ingress    []v1.LoadBalancerIngress
	Conditions []metav1.Condition
}

// WriteStatus writes a status unless the Service has it already, and returns the Service as it is then.
// Conditions of the owned types that the status lacks are removed.
func WriteStatus(
	ctx context.Context,
	kube kubernetes.Interface,
	service *v1.Service,
	status Status,
	owned ...string,
) (*v1.Service, error) {
	conditions, conditionsChanged := mergeConditions(service.Status.Conditions, status.Conditions, owned)
	if !conditionsChanged && equality.Semantic.DeepEqual(status.Ingress, service.Status.LoadBalancer.Ingress) {
		return service, nil
	}

	balancer := applycore.LoadBalancerStatus()
	for _, entry := range status.Ingress {
		balancer.WithIngress(ingressConfig(entry))
	}
	statusConfig := applycore.ServiceStatus().WithLoadBalancer(balancer)
	for _, condition := range conditions {
		statusConfig.WithConditions(conditionConfig(condition))
	}
	config := applycore.Service(service.Name, service.Namespace).WithUID(service.UID).WithStatus(statusConfig)

	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	services := kube.CoreV1().Services(service.Namespace)
	written, err := services.ApplyStatus(ctx, config, ApplyOptions)
	if err != nil || len(status.Ingress) > 0 || len(written.Status.LoadBalancer.Ingress) == 0 {
		return written, err
	}
	// An apply removes only what we wrote, and this address came from another controller or from a restore.
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"status":{"loadBalancer":{"ingress":null}}}`,
		written.ResourceVersion)
	return services.Patch(ctx, service.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
}

// mergeConditions returns the wanted conditions. Each keeps its time of transition unless its status changes.
// It also reports whether a write is needed, because a condition differs or one of an owned type is left over.
func mergeConditions(current, wanted []metav1.Condition, owned []string) (merged []metav1.Condition, changed bool) {
	current = slices.Clone(current)
	for _, condition := range wanted {
		condition.Message = Shorten(condition.Message)
		condition.LastTransitionTime = metav1.Time{}
		if meta.SetStatusCondition(&current, condition) {
			changed = true
		}
		merged = append(merged, *meta.FindStatusCondition(current, condition.Type))
	}
	for _, condition := range current {
		if slices.Contains(owned, condition.Type) && meta.FindStatusCondition(wanted, condition.Type) == nil {
			changed = true
		}
	}
	return merged, changed
}

func conditionConfig(condition metav1.Condition) *applymeta.ConditionApplyConfiguration {
	return applymeta.Condition().
		WithType(condition.Type).
		WithStatus(condition.Status).
		WithReason(condition.Reason).
		WithMessage(condition.Message).
		WithLastTransitionTime(condition.LastTransitionTime)
}

func ingressConfig(entry v1.LoadBalancerIngress) *applycore.LoadBalancerIngressApplyConfiguration {
	config := applycore.LoadBalancerIngress()
	if entry.Hostname != "" {
		config.WithHostname(entry.Hostname)
	}
	if entry.IP != "" {
		config.WithIP(entry.IP)
		config.IPMode = entry.IPMode
	}
	for _, port := range entry.Ports {
		config.WithPorts(
			&applycore.PortStatusApplyConfiguration{Port: &port.Port, Protocol: &port.Protocol, Error: port.Error},
		)
	}
	return config
}
