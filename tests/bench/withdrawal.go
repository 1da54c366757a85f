package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// withdrawalSteps measure withdrawals while a node's join uses up the rate limit, with 500 Services on 1,000 nodes.
func withdrawalSteps(r *rig) []step {
	allInSync := func() error {
		_, err := r.inSync()
		return err
	}
	return []step{
		r.startWithWorkers(1000, noRateLimit),
		r.createServices(500),
		await(allInSync),
		r.stop,
		r.start(),
		letPass(period / 2),
		r.joinAndAwaitFirstLink,
		r.withdrawalRow,
	}
}

func (r *rig) joinAndAwaitFirstLink(ctx context.Context) error {
	r.Cloud.ResetCalls()
	return inOrder(r.joinWorkers(1), await(func() error {
		if len(r.Cloud.Calls().Of("LinkLoadBalancerBackendMachines")) == 0 {
			return fmt.Errorf("none of the %d LBUs has the new node yet", r.created)
		}
		return nil
	}))(ctx)
}

// withdrawalRow takes the slowest of several withdrawals, because a Service may be anywhere in the queue, or may have a
// worker already.
func (r *rig) withdrawalRow(ctx context.Context) error {
	const withdrawals = 20
	var slowest cost
	measured := 0
	for i := 0; measured < withdrawals; i++ {
		if i == r.created {
			return fmt.Errorf("the join ended after %d withdrawals, so the others had no queue to pass", measured)
		}
		service, err := r.services.Services(metav1.NamespaceDefault).Get(serviceName(i))
		if err != nil {
			return err
		}
		lbu, err := r.LoadBalancerOf(service)
		if err != nil {
			return err
		}
		if slices.Contains(lbu.BackendIDs(), r.workers[len(r.workers)-1].VM.ID) {
			continue
		}
		c, err := r.withdraw(ctx, service.Name, lbu)
		if err != nil {
			return err
		}
		measured++
		fmt.Fprintf(os.Stderr, "%s closed after %s: %v\n", service.Name, c.took.Round(time.Millisecond), c.log.Counts())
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

// withdraw narrows a Service to the range of client 0, and measures until client 1 is shut out.
func (r *rig) withdraw(ctx context.Context, name string, lbu simulator.LoadBalancer) (cost, error) {
	isClosed := func() error {
		if r.Cloud.ClientToLoadBalancer(r.Cloud.Ranges().Client(1), lbu.Name, 80).Admitted {
			return fmt.Errorf("%s still admits the withdrawn client", name)
		}
		return nil
	}
	if isClosed() == nil {
		return cost{}, fmt.Errorf("%s did not admit the client in the first place", name)
	}
	edit := func(ctx context.Context) error {
		patch := fmt.Appendf(nil, `{"spec":{"loadBalancerSourceRanges":[%q]}}`, r.Cloud.Ranges().ClientRange(0))
		client := r.Client.CoreV1().Services(metav1.NamespaceDefault)
		_, err := client.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	}
	return r.measure(ctx, edit, await(isClosed))
}
