package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// period is the default of --drift-period.
const period = 30 * time.Second

// idleCalls is the budget of a minute in which nothing changes.
const idleCalls = 32

// row returns a step that measures one piece of work and adds it to the table.
func (r *rig) row(ctx context.Context, t *table, work string, act, done func() error, figures func(cost) []figure) func() error {
	return func() error {
		c, err := r.measure(ctx, act, done)
		if err != nil {
			return fmt.Errorf("%s: %w", work, err)
		}
		t.add(work, figures(c)...)
		fmt.Fprintf(os.Stderr, "%s: %v\n", work, c.log.Counts())
		return nil
	}
}

// timed is for work that ends by itself. A slow machine takes longer, and the periodic reads go on meanwhile,
// so the calls of an idle controller in that extra time cannot fail the run.
func timed(calls, took float64) func(cost) []figure {
	return func(c cost) []figure {
		made := c.calls(calls)
		made.excused = math.Floor(max(0, c.took.Seconds()-took) * idleCalls / 60)
		return []figure{made, c.seconds(took)}
	}
}

func readOnly(calls float64) func(cost) []figure {
	return func(c cost) []figure { return []figure{c.calls(calls), c.noWrite()} }
}

func (r *rig) peakRow(t *table, work string, budget float64) func() error {
	return func() error {
		peak, err := r.notePeak()
		t.add(work, limited(peak, budget, "MiB"))
		// How much of the binary the kernel maps depends on the state of its page cache, by several MiB.
		mapped, mappedErr := r.memory("RssFile")
		fmt.Fprintf(os.Stderr, "%s: %.0f MiB are now pages of the binary\n", work, mapped)
		return errors.Join(err, mappedErr)
	}
}

// startWith joins workers, starts the controller and waits until it has initialised them.
func (r *rig) startWith(ctx context.Context, workers int, args ...string) func() error {
	return func() error {
		return inOrder(
			func() error { return r.join(ctx, workers) },
			func() error { return r.start(ctx, args...) },
			func() error { return testbed.Await(ctx, patience, r.initialised) })
	}
}

// restart ends once the new process has led for most of a period.
func (r *rig) restart(ctx context.Context, args ...string) func() error {
	return func() error {
		return inOrder(func() error { return r.stop(ctx) }, func() error { return r.start(ctx, args...) }, watch(ctx, period-5*time.Second))
	}
}

func services(ctx context.Context, t *table) error {
	return withRig(ctx, simulator.ClusterSpec{}, func(r *rig) error {
		groups := len(r.Cloud.Snapshot().Groups)
		deleteAll := func() error {
			for i := range r.created {
				if err := r.Client.CoreV1().Services(metav1.NamespaceDefault).Delete(ctx, fmt.Sprint("web", i), metav1.DeleteOptions{}); err != nil {
					return err
				}
			}
			return nil
		}
		nothingLeft := func() error {
			left, err := r.services.List(labels.Everything())
			// The API server's own Service stays.
			if state := r.Cloud.Snapshot(); len(left) > 1 || len(state.LoadBalancers) > 0 || len(state.Groups) > groups {
				return fmt.Errorf("%d Services and %d LBUs are left", len(left)-1, len(state.LoadBalancers))
			}
			return err
		}
		return inOrder(
			r.startWith(ctx, 50),
			// No read of the start-up is left fresh enough to spare the first Service one.
			watch(ctx, 5*time.Second),
			r.row(ctx, t, "The first Service, until it serves", func() error { return r.create(ctx, 1) }, r.serving, timed(18, 13)),
			r.row(ctx, t, "49 more Services at once", func() error { return r.create(ctx, 49) }, r.serving, timed(290, 60)),
			r.row(ctx, t, "One node joins those 50 Services", func() error { return r.join(ctx, 1) }, r.serving, timed(56, 12)),
			r.row(ctx, t, "A restart with nothing to change", r.restart(ctx), nil, readOnly(16)),
			r.row(ctx, t, "An idle minute, health included", watch(ctx, time.Minute), nil, readOnly(idleCalls)),
			r.row(ctx, t, "Deleting all 50", deleteAll, nothingLeft, timed(130, 28)),
			r.peakRow(t, "Peak memory with those Services", 75))
	})
}

func nodes(ctx context.Context, t *table) error {
	return withRig(ctx, simulator.ClusterSpec{}, func(r *rig) error {
		failFifty := func() error {
			for _, node := range r.workers[:50] {
				if err := r.SetReady(ctx, node, corev1.ConditionUnknown); err != nil {
					return err
				}
			}
			return watch(ctx, time.Minute)()
		}
		return inOrder(
			r.startWith(ctx, 0),
			r.row(ctx, t, "300 nodes join (no Services)", func() error { return r.join(ctx, 300) }, r.initialised, timed(8, 30)),
			r.row(ctx, t, "A minute with 50 of them NotReady", failFifty, nil, readOnly(12)),
			r.peakRow(t, "Peak memory with those nodes", 75))
	})
}

// endpoint measures from the first read that can show the damage, while 50 Services keep the rate limit saturated.
func endpoint(ctx context.Context, t *table) error {
	return withRig(ctx, simulator.ClusterSpec{KubeAPI: simulator.PublicKubeAPI}, func(r *rig) error {
		flags, err := r.EndpointFlags("--control-plane-lb=auto")
		if err != nil {
			return err
		}
		r.SetAPIServer(r.Host.ID, testbed.APIServerReady)
		linked := func() error {
			if lbu, _ := r.Cloud.LoadBalancer(r.Cluster.KubeAPI); len(lbu.Backends) == 0 {
				return errors.New("the kube-api LBU has no backend")
			}
			return nil
		}
		drop := func() error {
			r.Cloud.EditLoadBalancer(r.Cluster.KubeAPI, func(lb *simulator.LoadBalancer) { lb.Unlink(r.Host.ID) })
			return nil
		}
		return inOrder(
			r.startWith(ctx, 50, flags...),
			func() error { return testbed.Await(ctx, patience, linked) },
			func() error { return r.create(ctx, 50) },
			watch(ctx, 10*time.Second),
			r.row(ctx, t, "A repair of the kube-api endpoint, from detection, with 50 Services queued", drop, linked, func(c cost) []figure {
				links := c.log.Of("LinkLoadBalancerBackendMachines").Where(func(call simulator.Call) bool { return strings.Contains(call.Body, r.Cluster.KubeAPI) })
				seen := c.log.Of("ReadLoadBalancers")[0].Time
				c.took = links[0].Time.Sub(seen)
				c.log = c.log.Where(func(call simulator.Call) bool { return call.Time.After(seen) && !call.Time.After(links[0].Time) })
				// That is what the rate limit lets through in those seconds.
				return []figure{c.calls(25), c.seconds(5)}
			}),
			func() error {
				if _, err := r.inSync(); err == nil {
					return errors.New("the Services were all done before the repair, so it had no queue to pass")
				}
				return nil
			})
	})
}
