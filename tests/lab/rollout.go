package main

import (
	"context"
	"slices"
	"time"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// rollPods replaces the pods of the application. It reports the time that a preStop has to cover.
func (l *lab) rollPods(ctx context.Context) error {
	local, err := l.balancerOf(ctx, "local")
	if err != nil {
		return err
	}
	watchCtx, stop := context.WithCancel(ctx)
	defer stop()
	longest := make(chan time.Duration, 1)
	go func() { longest <- l.longestUpWithoutPod(watchCtx, local.Name) }()

	for _, step := range []string{"restart", "status"} {
		if _, err := l.kubectl(ctx, "", "rollout", step, "deployment/web"); err != nil {
			return err
		}
	}
	if err := await(ctx, "the old pods to end", l.checkNoOldPod); err != nil {
		return err
	}
	stop()
	l.say("Under the Local policy, a node got traffic for up to %.1f s after it lost its pod", (<-longest).Seconds())
	return nil
}

// longestUpWithoutPod watches an LBU until the context ends, for backends that are up and have no ready pod.
func (l *lab) longestUpWithoutPod(ctx context.Context, lbu string) (longest time.Duration) {
	hadPod := map[string]time.Time{}
	for sleep(ctx, 250*time.Millisecond) == nil {
		hosts, err := l.webHosts(ctx)
		if err != nil {
			continue
		}
		for _, n := range hosts {
			hadPod[n.vm.ID] = time.Now()
		}
		lb, _ := l.cloud.LoadBalancer(lbu)
		for id, last := range hadPod {
			isUp := func(b simulator.Backend) bool { return b.VMID == id && b.Health == simulator.Up }
			if slices.ContainsFunc(lb.Backends, isUp) {
				longest = max(longest, time.Since(last))
			}
		}
	}
	return longest
}
