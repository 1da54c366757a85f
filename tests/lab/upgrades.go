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

func (l *lab) upgrade(ctx context.Context, values string) error {
	l.say("Upgrading the chart with %s", values)
	return l.helm(ctx, "upgrade", "osc-ccm", l.Release.Chart, "--reset-then-reuse-values", "--set", values)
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
		lease, err := l.client.CoordinationV1().
			Leases(metav1.NamespaceSystem).
			Get(ctx, "cloud-controller-manager", metav1.GetOptions{})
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

// upgradeWithWrongKey wants the chart's preflight to refuse the upgrade. Without the preflight, the rollout must stop
// at its first pod while the others go on working.
func (l *lab) upgradeWithWrongKey(ctx context.Context) error {
	wrong := simulator.Credentials{AccessKey: "NOSUCHACCESSKEY00000", SecretKey: l.controllerKey.SecretKey}
	if err := l.createSecret(ctx, "wrong-key", wrong); err != nil {
		return err
	}
	before, err := l.ccmPods(ctx)
	if err != nil {
		return err
	}
	checkTried := func(context.Context) error {
		if !slices.ContainsFunc(
			l.cloud.ResetCalls(),
			func(call simulator.Call) bool { return call.AccessKey == wrong.AccessKey },
		) {
			return errors.New("the cloud has had no call with the wrong key")
		}
		return nil
	}

	refusal := l.upgrade(ctx, "oscSecretName=wrong-key")
	if refusal == nil {
		return errors.New("the chart's preflight let a wrong key through")
	}
	if err := errors.Join(checkTried(ctx), l.checkKept(ctx, before, len(before))); err != nil {
		return errors.Join(err, refusal)
	}
	l.timeline.Print(refusal)
	l.say("The preflight has refused the upgrade, and no pod was replaced")

	if err := l.upgrade(ctx, "oscSecretName=wrong-key,preflight=false"); err != nil {
		return err
	}
	if err := errors.Join(await(ctx, "a new pod to call the cloud", checkTried), sleep(ctx, stalledFor)); err != nil {
		return err
	}
	if err := errors.Join(l.checkKept(ctx, before, len(before)-1), l.proveControl(ctx)); err != nil {
		return err
	}
	l.say("The rollout has stopped at its first pod, and the others still serve")
	return l.upgrade(ctx, "oscSecretName=osc-secret,preflight=true")
}

// checkKept wants that many of the old pods to be ready, and no other.
func (l *lab) checkKept(ctx context.Context, old []corev1.Pod, want int) error {
	pods, err := l.ccmPods(ctx)
	if err != nil {
		return err
	}
	ready := slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !isReady(pod) })
	for _, pod := range ready {
		if !slices.ContainsFunc(old, func(other corev1.Pod) bool { return other.UID == pod.UID }) {
			return fmt.Errorf("the pod %s is ready with a key that the cloud refuses", pod.Name)
		}
	}
	if len(ready) != want {
		return fmt.Errorf(
			"%d of the %d pods with the right key are still ready, and %d should be",
			len(ready),
			len(old),
			want,
		)
	}
	return nil
}

func (l *lab) ccmPods(ctx context.Context) ([]corev1.Pod, error) {
	pods, err := l.client.CoreV1().
		Pods(metav1.NamespaceSystem).
		List(ctx, metav1.ListOptions{LabelSelector: "app=" + daemonSet})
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
