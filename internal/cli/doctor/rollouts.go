package doctor

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/osc-ccm/osc-ccm/internal/manifests"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// preStopMargin is the seconds in which kube-proxy learns that a pod is ending, and a short request is answered.
const preStopMargin = 3

var sleepCommand = regexp.MustCompile(`^(?:\S*sh -c )?\S*sleep (\d+)s?$`)

// checkRollout warns if replacing the pods of a Service with the Local policy fails requests. The LBU goes on sending
// requests to a node that has lost its pod, and sends none to a node that has gained one, until its check notices.
func (e *examination) checkRollout(ctx context.Context, service *v1.Service, check outscale.HealthCheck) {
	isLocal := service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal
	if !isLocal || e.Cluster.Client == nil || len(service.Spec.Selector) == 0 {
		return
	}
	if err := e.checkWorkloads(ctx, service, check); err != nil {
		e.note("Service %s: its pods were not checked for a safe rollout: %v", manifests.Key(service), err)
	}
}

// checkWorkloads looks at one pod of each workload.
func (e *examination) checkWorkloads(ctx context.Context, service *v1.Service, check outscale.HealthCheck) error {
	selected := metav1.ListOptions{LabelSelector: labels.Set(service.Spec.Selector).String()}
	pods, err := e.Cluster.Client.CoreV1().Pods(service.Namespace).List(ctx, selected)
	if err != nil {
		return err
	}
	seen := map[string]bool{}
	for i := range pods.Items {
		pod := &pods.Items[i]
		owner := ptr.Deref(metav1.GetControllerOf(pod), metav1.OwnerReference{Kind: "Pod", Name: pod.Name})
		name := owner.Kind + " " + owner.Name
		if seen[name] || pod.DeletionTimestamp != nil {
			continue
		}
		seen[name] = true
		strategy, err := e.rolloutOf(ctx, pod.Namespace, owner)
		if err != nil {
			return err
		}
		if fixes := rolloutFixes(pod.Spec, strategy, check); len(fixes) > 0 {
			e.warn("Service %s: under the Local policy, a rollout of %s can fail requests; set %s",
				manifests.Key(service), name, strings.Join(fixes, ", and "))
		}
	}
	return nil
}

// rollout is how a workload replaces its pods.
type rollout struct {
	// minReadySeconds is nil for a kind of workload that doctor does not know.
	minReadySeconds *int32
	// inPlace says that a node has its new pod before it loses the old one.
	inPlace bool
}

func (e *examination) rolloutOf(ctx context.Context, namespace string, owner metav1.OwnerReference) (rollout, error) {
	apps := e.Cluster.Client.AppsV1()
	switch owner.APIVersion + "/" + owner.Kind {
	case "apps/v1/ReplicaSet":
		set, err := apps.ReplicaSets(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		if err != nil {
			return rollout{}, err
		}
		return rollout{minReadySeconds: &set.Spec.MinReadySeconds}, nil
	case "apps/v1/StatefulSet":
		set, err := apps.StatefulSets(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		if err != nil {
			return rollout{}, err
		}
		return rollout{minReadySeconds: &set.Spec.MinReadySeconds}, nil
	case "apps/v1/DaemonSet":
		set, err := apps.DaemonSets(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		if err != nil {
			return rollout{}, err
		}
		// The API server accepts a maxUnavailable of 0 only together with a surge.
		update := set.Spec.UpdateStrategy.RollingUpdate
		surges := update != nil && strings.TrimSuffix(update.MaxUnavailable.String(), "%") == "0"
		return rollout{minReadySeconds: &set.Spec.MinReadySeconds, inPlace: surges}, nil
	default:
		return rollout{}, nil
	}
}

// rolloutFixes returns the settings that are too short for a check.
func rolloutFixes(pod v1.PodSpec, strategy rollout, check outscale.HealthCheck) (fixes []string) {
	if strategy.inPlace {
		return nil
	}
	preStop := int64(check.Interval*check.UnhealthyThreshold) + preStopMargin
	if seconds, known := preStopOf(pod); known && seconds < preStop {
		fixes = append(fixes, fmt.Sprintf("a preStop sleep of %d s (it has %d s)", preStop, seconds))
	}
	grace := ptr.Deref(pod.TerminationGracePeriodSeconds, v1.DefaultTerminationGracePeriodSeconds)
	if grace < preStop {
		fixes = append(fixes, fmt.Sprintf("terminationGracePeriodSeconds above %d (it has %d)", preStop, grace))
	}
	minReady := check.Interval * check.HealthyThreshold
	if seconds := strategy.minReadySeconds; seconds != nil && *seconds < minReady {
		fixes = append(fixes, fmt.Sprintf("minReadySeconds to %d (it has %d)", minReady, *seconds))
	}
	return fixes
}

// preStopOf returns the longest preStop of a pod's containers. It is not known if a hook does more than sleep.
func preStopOf(pod v1.PodSpec) (seconds int64, known bool) {
	for _, container := range pod.Containers {
		if container.Lifecycle == nil || container.Lifecycle.PreStop == nil {
			continue
		}
		hook := container.Lifecycle.PreStop
		if hook.Sleep != nil {
			seconds = max(seconds, hook.Sleep.Seconds)
			continue
		}
		command := ptr.Deref(hook.Exec, v1.ExecAction{}).Command
		match := sleepCommand.FindStringSubmatch(strings.Join(command, " "))
		if match == nil {
			return 0, false
		}
		slept, _ := strconv.ParseInt(match[1], 10, 64) // A number that is too long gives the largest value.
		seconds = max(seconds, slept)
	}
	return seconds, true
}
