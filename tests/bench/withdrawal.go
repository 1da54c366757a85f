package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// withdrawalSteps measure withdrawals while a node's join uses up the rate limit, with 500 Services on 1,000 nodes.
func withdrawalSteps(r *rig) []step {
	joinHasBegun := func() error {
		if len(r.Cloud.Calls().Of("LinkLoadBalancerBackendMachines")) == 0 {
			return errors.New("no LBU has the new node yet")
		}
		return nil
	}
	resetCalls := func(context.Context) error {
		r.Cloud.ResetCalls()
		return nil
	}
	return []step{
		r.startWithWorkers(1000, noRateLimit),
		r.createServices(500),
		await(r.serving),
		r.stop,
		r.start(),
		letPass(period / 2),
		resetCalls,
		r.joinWorkers(1),
		await(joinHasBegun),
		r.withdrawalRow,
	}
}

// withdrawalRow takes the slowest of several withdrawals, because a Service may be anywhere in the queue, or may have a
// worker already.
func (r *rig) withdrawalRow(ctx context.Context) error {
	const withdrawals = 20
	var slowest cost
	for range withdrawals {
		service, lbu, err := r.nextToWithdrawFrom()
		if err != nil {
			return err
		}
		isClosed := func() error {
			if r.Cloud.ClientToLoadBalancer(r.Cloud.Ranges().Client(1), lbu, 80).Admitted {
				return fmt.Errorf("%s still admits the withdrawn client", service.Name)
			}
			return nil
		}
		if isClosed() == nil {
			return fmt.Errorf("%s did not admit the client in the first place", service.Name)
		}
		c, err := r.measure(ctx, r.admitOnlyClient0(service), await(isClosed))
		if err != nil {
			return err
		}
		if c.took > slowest.took {
			slowest = c
		}
		// Let the join have the rate limit again.
		if err := letPass(time.Second)(ctx); err != nil {
			return err
		}
	}
	const title = "The slowest of 20 withdrawn ranges while a node joins 500 Services on 1,000 nodes"
	// The time cannot fail the run, so the calls are held to what the rate limit lets through in 5 s.
	r.results.add(title, slowest.calls(25), slowest.seconds(5))
	return nil
}

// nextToWithdrawFrom returns a Service that has no source ranges and that the join has yet to reach, and its LBU.
func (r *rig) nextToWithdrawFrom() (*corev1.Service, string, error) {
	newVM := r.workers[len(r.workers)-1].VM.ID
	for i := range r.created {
		service, err := r.services.Services(metav1.NamespaceDefault).Get(serviceName(i))
		if err != nil {
			return nil, "", err
		}
		if len(service.Spec.LoadBalancerSourceRanges) > 0 {
			continue
		}
		lbu, err := r.LoadBalancerOf(service)
		if err != nil {
			return nil, "", err
		}
		if !slices.Contains(lbu.BackendIDs(), newVM) {
			return service, lbu.Name, nil
		}
	}
	return nil, "", errors.New("the join ended before the last withdrawal, which then had no queue to pass")
}

func (r *rig) admitOnlyClient0(service *corev1.Service) step {
	return func(ctx context.Context) error {
		patch := fmt.Appendf(nil, `{"spec":{"loadBalancerSourceRanges":[%q]}}`, r.Cloud.Ranges().ClientRange(0))
		client := r.Client.CoreV1().Services(service.Namespace)
		_, err := client.Patch(ctx, service.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	}
}
