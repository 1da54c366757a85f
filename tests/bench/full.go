package main

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// lbuQuota is about what a real account has.
const lbuQuota = 20

// full measures an account in which most Services wait for the LBU quota.
func full(ctx context.Context, t *table) error {
	return withRig(ctx, simulator.ClusterSpec{}, func(r *rig) error {
		r.Cloud.Configure(func(o *simulator.Options) { o.Quotas.LoadBalancers = lbuQuota })
		return inOrder(
			r.startWith(ctx, 50),
			func() error { return r.create(ctx, 101) },
			func() error { return testbed.Await(ctx, patience, r.servingUpToQuota) },
			r.row(ctx, t, "A minute with 101 Services under a quota of 20 LBUs", watch(ctx, time.Minute), nil,
				func(c cost) []figure { return []figure{c.calls(44)} }),
			// The time cannot fail the run, so the calls are held to what the rate limit lets through in 6 s.
			r.row(ctx, t, "One node joins those 20 LBUs", func() error { return r.join(ctx, 1) }, r.servingUpToQuota, timed(30, 6)))
	})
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
		return fmt.Errorf("of %d Services, %d are in sync and %d say that they are not", r.created, len(served), waiting)
	}
	return r.reachEveryWorker(served)
}
