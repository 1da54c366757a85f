package kube

import (
	"context"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
func WriteStatus(ctx context.Context, kube kubernetes.Interface, service *v1.Service, status Status, owned ...string) (*v1.Service, error) {
	conditions := slices.DeleteFunc(slices.Clone(service.Status.Conditions), func(c metav1.Condition) bool {
		return !slices.Contains(owned, c.Type) && meta.FindStatusCondition(status.Conditions, c.Type) == nil
	})
	changed := !equality.Semantic.DeepEqual(status.Ingress, service.Status.LoadBalancer.Ingress)
	var configs []*applymeta.ConditionApplyConfiguration
	for _, c := range status.Conditions {
		c.Message, c.LastTransitionTime = Shorten(c.Message), metav1.Time{}
		changed = meta.SetStatusCondition(&conditions, c) || changed
		configs = append(configs, applymeta.Condition().WithType(c.Type).WithStatus(c.Status).WithReason(c.Reason).
			WithMessage(c.Message).WithLastTransitionTime(meta.FindStatusCondition(conditions, c.Type).LastTransitionTime))
	}
	if !changed && len(conditions) == len(status.Conditions) {
		return service, nil
	}
	balancer := applycore.LoadBalancerStatus()
	for _, entry := range status.Ingress {
		balancer.WithIngress(ingressConfig(entry))
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	config := applycore.Service(service.Name, service.Namespace).WithUID(service.UID).
		WithStatus(applycore.ServiceStatus().WithLoadBalancer(balancer).WithConditions(configs...))
	return kube.CoreV1().Services(service.Namespace).ApplyStatus(ctx, config, ApplyOptions)
}

func ingressConfig(entry v1.LoadBalancerIngress) *applycore.LoadBalancerIngressApplyConfiguration {
	config := applycore.LoadBalancerIngress()
	if entry.Hostname != "" {
		config.WithHostname(entry.Hostname)
	}
	if entry.IP != "" {
		config.WithIP(entry.IP).IPMode = entry.IPMode
	}
	for _, port := range entry.Ports {
		config.WithPorts(&applycore.PortStatusApplyConfiguration{Port: &port.Port, Protocol: &port.Protocol, Error: port.Error})
	}
	return config
}
