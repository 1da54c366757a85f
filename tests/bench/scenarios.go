package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// serviceSteps follow 50 Services on 50 nodes from their creation to their deletion.
func serviceSteps(r *rig) []step {
	groupsBefore := len(r.Cloud.Snapshot().Groups)
	nothingLeft := func() error {
		services, err := r.services.List(labels.Everything())
		if err != nil {
			return err
		}
		// The API server's own Service stays.
		left := len(services) - 1
		cloud := r.Cloud.Snapshot()
		if left > 0 || len(cloud.LoadBalancers) > 0 || len(cloud.Groups) > groupsBefore {
			return fmt.Errorf("%d Services and %d LBUs are left", left, len(cloud.LoadBalancers))
		}
		return nil
	}
	return []step{
		r.startWithWorkers(50),
		// Let the reads of the start-up grow old, so that the first Service pays for its own.
		letPass(5 * time.Second),
		r.row("The first Service, until it serves", callsAndSeconds(20, 15), r.createServices(1), await(r.serving)),
		r.row("49 more Services at once", callsAndSeconds(300, 65), r.createServices(49), await(r.serving)),
		r.row("One node joins those 50 Services", callsAndSeconds(56, 13), r.joinWorkers(1), await(r.serving)),
		r.row("A restart with nothing to change", readsOnly(20), r.stop, r.start(), letPass(period-5*time.Second)),
		r.row("An idle minute, health included", readsOnly(idleCalls), letPass(time.Minute)),
		r.row("Deleting all 50", callsAndSeconds(135, 30), r.deleteServices, await(nothingLeft)),
		r.peakMemoryRow("Peak memory with those Services", 100),
	}
}

// nodeSteps measure many Nodes, without any Service.
func nodeSteps(r *rig) []step {
	failFifty := func(ctx context.Context) error {
		for _, node := range r.workers[:50] {
			if err := r.SetReady(ctx, node, corev1.ConditionUnknown); err != nil {
				return err
			}
		}
		return nil
	}
	return []step{
		r.startWithWorkers(0),
		r.row("300 nodes join (no Services)", callsAndSeconds(10, 30), r.joinWorkers(300), await(r.initialised)),
		r.row("A minute with 50 of them NotReady", readsOnly(15), failFifty, letPass(time.Minute)),
		r.peakMemoryRow("Peak memory with those nodes", 100),
	}
}

// endpointSteps measure a repair of the kube-api LBU while 50 new Services use up the rate limit.
func endpointSteps(r *rig) []step {
	start := func(ctx context.Context) error {
		flags, err := r.EndpointFlags("--control-plane-lb=auto")
		if err != nil {
			return err
		}
		r.SetAPIServer(r.Host.ID, testbed.APIServerReady)
		return r.startWithWorkers(50, flags...)(ctx)
	}
	linked := func() error {
		if lbu, _ := r.Cloud.LoadBalancer(r.Cluster.KubeAPI); len(lbu.Backends) == 0 {
			return errors.New("the kube-api LBU has no backend")
		}
		return nil
	}
	unlink := func(context.Context) error {
		r.Cloud.EditLoadBalancer(r.Cluster.KubeAPI, func(lb *simulator.LoadBalancer) { lb.Unlink(r.Host.ID) })
		return nil
	}
	servicesStillQueued := func(context.Context) error {
		if _, err := r.inSync(); err == nil {
			return errors.New("the Services were all done before the repair, so it had no queue to pass")
		}
		return nil
	}
	const title = "A repair of the kube-api endpoint, from detection, with 50 Services queued"
	return []step{
		start,
		await(linked),
		r.createServices(50),
		letPass(10 * time.Second),
		r.row(title, r.repairBudget, unlink, await(linked)),
		servicesStillQueued,
	}
}

// repairBudget counts from the first read that can show the drift to the call that repairs it.
func (r *rig) repairBudget(c cost) []figure {
	isKubeAPI := func(call simulator.Call) bool { return strings.Contains(call.Body, r.Cluster.KubeAPI) }
	detected := c.log.Of("ReadLoadBalancers")[0].Time
	repaired := c.log.Of("LinkLoadBalancerBackendMachines").Where(isKubeAPI)[0].Time
	isBetween := func(call simulator.Call) bool { return call.Time.After(detected) && !call.Time.After(repaired) }
	repair := cost{log: c.log.Where(isBetween), took: repaired.Sub(detected)}
	// The rate limit lets 25 calls through in 5 s.
	return []figure{repair.calls(25), repair.seconds(5)}
}
