package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// stalledFor is how long a rollout with a wrong key is watched. A pod that passed for ready would have let it go on.
const stalledFor = 40 * time.Second

func (l *lab) upgrade(ctx context.Context, value string) error {
	l.say("Upgrading the chart with %s", value)
	return l.helm(ctx, "upgrade", "osc-ccm", l.path("chart"), "--reset-then-reuse-values", "--set", value)
}

func (l *lab) upgradeChart(ctx context.Context) error {
	watchCtx, stop := context.WithCancel(ctx)
	defer stop()
	longest := make(chan time.Duration, 1)
	go func() { longest <- l.longestHandover(watchCtx) }()

	if err := l.upgrade(ctx, "image.tag="+secondTag); err != nil {
		return err
	}
	if err := await(ctx, "the rollout", l.checkRollout); err != nil {
		return err
	}
	if err := l.proveControl(ctx); err != nil {
		return err
	}
	stop()
	l.say("The longest time from one leader's last renewal to the next leader was %.1f s", (<-longest).Seconds())
	return nil
}

// longestHandover watches the Lease until the context ends.
func (l *lab) longestHandover(ctx context.Context) (longest time.Duration) {
	var holder string
	var renewed time.Time
	for sleep(ctx, 250*time.Millisecond) == nil {
		lease, err := l.client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, "cloud-controller-manager", metav1.GetOptions{})
		if err != nil || lease.Spec.HolderIdentity == nil || *lease.Spec.HolderIdentity == "" {
			continue
		}
		if holder != "" && holder != *lease.Spec.HolderIdentity {
			longest = max(longest, lease.Spec.AcquireTime.Sub(renewed))
		}
		holder, renewed = *lease.Spec.HolderIdentity, lease.Spec.RenewTime.Time
	}
	return longest
}

// upgradeWithWrongKey wants the rollout to stop at its first pod, while the others go on working.
func (l *lab) upgradeWithWrongKey(ctx context.Context) error {
	wrong := simulator.Credentials{AccessKey: "NOSUCHACCESSKEY00000", SecretKey: l.cloud.Credentials().SecretKey}
	if err := l.createSecret(ctx, "wrong-key", wrong); err != nil {
		return err
	}
	before, err := l.ccmPods(ctx)
	if err != nil {
		return err
	}
	l.cloud.ResetCalls()
	if err := l.upgrade(ctx, "oscSecretName=wrong-key"); err != nil {
		return err
	}
	err = await(ctx, "a pod to try the wrong key", func(context.Context) error {
		if !slices.ContainsFunc(l.cloud.Calls(), func(call simulator.Call) bool { return call.AccessKey == wrong.AccessKey }) {
			return errors.New("the cloud has had no call with it")
		}
		return nil
	})
	if err = errors.Join(err, sleep(ctx, stalledFor)); err != nil {
		return err
	}

	after, err := l.ccmPods(ctx)
	if err != nil {
		return err
	}
	kept := 0
	for _, pod := range after {
		isOld := slices.ContainsFunc(before, func(old corev1.Pod) bool { return old.UID == pod.UID })
		switch {
		case !isReady(pod):
		case isOld:
			kept++
		default:
			return fmt.Errorf("the pod %s is ready with a key that the cloud refuses", pod.Name)
		}
	}
	if kept != len(before)-1 {
		return fmt.Errorf("the rollout should have stopped at its first pod, but %d of %d old pods are ready", kept, len(before))
	}
	if err := l.proveControl(ctx); err != nil {
		return err
	}
	l.say("The rollout has stopped at its first pod, and the other %d still serve. Rolling back", kept)
	return l.helm(ctx, "rollback", "osc-ccm")
}

func (l *lab) ccmPods(ctx context.Context) ([]corev1.Pod, error) {
	pods, err := l.client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "app=" + daemonSet})
	if err != nil {
		return nil, err
	}
	return pods.Items, nil
}

// proveControl edits a Service and waits for the edit to reach its LBU. Traffic alone would flow with no controller.
func (l *lab) proveControl(ctx context.Context) error {
	lb, err := l.balancerOf(ctx, "cluster")
	if err != nil {
		return err
	}
	want := lb.IdleTimeout + 1
	annotation := "service.beta.kubernetes.io/osc-load-balancer-connection-idle-timeout=" + strconv.Itoa(want)
	if _, err := l.kubectl(ctx, "", "annotate", "--overwrite", "service/cluster", annotation); err != nil {
		return err
	}
	return await(ctx, "osc-ccm to apply an edit", func(context.Context) error {
		if lb, _ := l.cloud.LoadBalancer(lb.Name); lb.IdleTimeout != want {
			return fmt.Errorf("the idle timeout of the LBU %s is %d s, not %d s", lb.Name, lb.IdleTimeout, want)
		}
		return nil
	})
}
