package main

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// lbuQuota is about what a real account has.
const lbuQuota = 20

// fullQuotaSteps measure an account in which most Services wait for the LBU quota.
func fullQuotaSteps(r *rig) []step {
	r.Cloud.Configure(func(o *simulator.Options) { o.Quotas.LoadBalancers = lbuQuota })
	minuteBudget := func(c cost) []figure { return []figure{c.calls(50)} }
	return []step{
		r.startWithWorkers(50),
		r.createServices(101),
		await(r.servingUpToQuota),
		r.row("A minute with 101 Services under a quota of 20 LBUs", minuteBudget, letPass(time.Minute)),
		// The time cannot fail the run, so the calls are held to what the rate limit lets through in 7 s.
		r.row("One node joins those 20 LBUs", callsAndSeconds(35, 7), r.joinWorkers(1), await(r.servingUpToQuota)),
	}
}

// servingUpToQuota is nil once as many Services serve as the quota allows, and all the others say that they do not.
func (r *rig) servingUpToQuota() error {
	all, err := r.services.List(labels.Everything())
	if err != nil {
		return err
	}
	var served []*corev1.Service
	waiting := 0
	for _, service := range all {
		switch {
		case meta.IsStatusConditionTrue(service.Status.Conditions, "LoadBalancerInSync"):
			served = append(served, service)
		case meta.IsStatusConditionFalse(service.Status.Conditions, "LoadBalancerInSync"):
			waiting++
		}
	}
	if len(served) != lbuQuota || waiting != r.created-lbuQuota {
		return fmt.Errorf(
			"of %d Services, %d are in sync and %d say that they are not",
			r.created,
			len(served),
			waiting,
		)
	}
	return r.reachEveryWorker(served)
}
