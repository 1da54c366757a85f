package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// rig is a test bed under the conditions of the budgets, and the process that is measured.
type rig struct {
	*testbed.Bed
	results  *table
	ccm      *testbed.Process
	services corelisters.ServiceLister
	nodes    corelisters.NodeLister
	workers  []testbed.Node
	// created is the number of Services so far.
	created int
	// peakMiB is the most memory that any process so far has had.
	peakMiB float64
}

func runScenario(ctx context.Context, s scenario, results *table) (err error) {
	s.cluster.NodePortsClosed = true
	cloud := simulator.Options{
		Behavior: simulator.Behavior{BusyWhileProvisioning: true},
		Timing: simulator.Timing{
			Latency:   30 * time.Millisecond,
			Creation:  10 * time.Second,
			GroupHold: 3 * time.Second,
		},
	}
	bed, err := testbed.Start(ctx, testbed.Options{DeclareOnly: true, Cluster: s.cluster, Cloud: cloud})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, bed.Close()) }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	factory := informers.NewSharedInformerFactory(bed.Client, 0)
	r := &rig{
		Bed:      bed,
		results:  results,
		services: factory.Core().V1().Services().Lister(),
		nodes:    factory.Core().V1().Nodes().Lister(),
	}
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	return inOrder(s.steps(r)...)(ctx)
}

// startWithWorkers joins workers, starts the controller and waits until it has initialised them.
func (r *rig) startWithWorkers(count int, args ...string) step {
	return inOrder(r.joinWorkers(count), r.start(args...), await(r.initialised))
}

func (r *rig) joinWorkers(count int) step {
	return func(ctx context.Context) error {
		joined := make([]testbed.Node, count)
		var group errgroup.Group
		group.SetLimit(8)
		for i := range joined {
			group.Go(func() error {
				node, err := r.Join(ctx, testbed.NodeSpec{})
				joined[i] = node
				return err
			})
		}
		err := group.Wait()
		r.workers = append(r.workers, joined...)
		return err
	}
}

func (r *rig) initialised() error {
	all, err := r.nodes.List(labels.Everything())
	if err != nil {
		return err
	}
	done := 0
	for _, node := range all {
		if node.Labels[corev1.LabelTopologyZone] != "" && len(node.Status.Addresses) > 0 {
			done++
		}
	}
	if done < len(r.workers) {
		return fmt.Errorf("%d of %d Nodes are initialised", done, len(r.workers))
	}
	return nil
}

func serviceName(i int) string { return fmt.Sprint("web", i) }

func (r *rig) createServices(count int) step {
	return func(ctx context.Context) error {
		client := r.Client.CoreV1().Services(metav1.NamespaceDefault)
		for range count {
			service := testbed.LoadBalancerService(serviceName(r.created), 80, 443)
			if _, err := client.Create(ctx, service, metav1.CreateOptions{}); err != nil {
				return err
			}
			r.created++
		}
		return nil
	}
}

func (r *rig) deleteServices(ctx context.Context) error {
	client := r.Client.CoreV1().Services(metav1.NamespaceDefault)
	for i := range r.created {
		if err := client.Delete(ctx, serviceName(i), metav1.DeleteOptions{}); err != nil {
			return err
		}
	}
	return nil
}

// inSync returns the Services if all are in sync. It starts with the newest, which is the likeliest not to be.
func (r *rig) inSync() ([]*corev1.Service, error) {
	var all []*corev1.Service
	for i := r.created - 1; i >= 0; i-- {
		service, err := r.services.Services(metav1.NamespaceDefault).Get(serviceName(i))
		if err != nil {
			return nil, err
		}
		if !meta.IsStatusConditionTrue(service.Status.Conditions, "LoadBalancerInSync") {
			return nil, fmt.Errorf("%s is not in sync: %v", service.Name, service.Status.Conditions)
		}
		all = append(all, service)
	}
	return all, nil
}

// serving is nil once every Service has its address and, in the simulator, reaches every worker on both ports.
func (r *rig) serving() error {
	all, err := r.inSync()
	if err != nil {
		return err
	}
	return r.reachEveryWorker(all)
}

func (r *rig) reachEveryWorker(services []*corev1.Service) error {
	for _, service := range services {
		lbu, err := r.LoadBalancerOf(service)
		if err != nil {
			return err
		}
		for _, port := range service.Spec.Ports {
			reach := r.Cloud.ClientToLoadBalancer(r.Cloud.Ranges().Client(0), lbu.Name, int(port.Port))
			if len(reach.VMs) != len(r.workers) {
				return fmt.Errorf("%s reaches %d of %d workers", service.Name, len(reach.VMs), len(r.workers))
			}
		}
	}
	return nil
}
