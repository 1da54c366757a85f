package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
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

// patience bounds each piece of work.
const patience = 10 * time.Minute

// rig is a bed under the conditions of the budgets, and the process that is measured.
type rig struct {
	*testbed.Bed
	// binary is empty for the build of this checkout.
	binary   string
	ccm      *testbed.Process
	services corelisters.ServiceLister
	nodes    corelisters.NodeLister
	workers  []testbed.Node
	created  int
	// peak is the most memory that any process so far has had, in MiB.
	peak float64
}

func withRig(ctx context.Context, spec simulator.ClusterSpec, use func(*rig) error) (err error) {
	spec.NodePortsClosed = true
	bed, err := testbed.Start(ctx, testbed.Options{DeclareOnly: true, Cluster: spec, Cloud: simulator.Options{
		Behavior: simulator.Behavior{BusyWhileProvisioning: true},
		Timing:   simulator.Timing{Latency: 30 * time.Millisecond, Creation: 10 * time.Second, GroupHold: 3 * time.Second},
	}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, bed.Close()) }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	factory := informers.NewSharedInformerFactory(bed.Client, 0)
	r := &rig{Bed: bed, services: factory.Core().V1().Services().Lister(), nodes: factory.Core().V1().Nodes().Lister()}
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	return use(r)
}

// start starts the controller with its own defaults, and waits until it has swept once, which only the leader does.
func (r *rig) start(ctx context.Context, args ...string) (err error) {
	sweeps := r.sweeps()
	r.ccm, err = r.StartCCM(testbed.Command{
		Binary: r.binary, Args: args, Omit: []string{"leader-elect", "drift-period", "oapi-rate-limit", "oapi-retry-wait-min"},
	})
	if err != nil {
		return err
	}
	return r.awaitSweep(ctx, sweeps)
}

func (r *rig) stop(ctx context.Context) error {
	if _, err := r.notePeak(); err != nil {
		return err
	}
	_, err := r.ccm.Stop(ctx)
	return err
}

func (r *rig) sweeps() int { return len(r.Cloud.Calls().Of("ReadLoadBalancers")) }

func (r *rig) awaitSweep(ctx context.Context, after int) error {
	return testbed.Await(ctx, patience, func() error {
		if r.sweeps() == after {
			return errors.New("no sweep")
		}
		return nil
	})
}

func (r *rig) join(ctx context.Context, count int) error {
	joined := make([]testbed.Node, count)
	var group errgroup.Group
	group.SetLimit(8)
	for i := range joined {
		group.Go(func() (err error) {
			joined[i], err = r.Join(ctx, testbed.NodeSpec{})
			return err
		})
	}
	err := group.Wait()
	r.workers = append(r.workers, joined...)
	return err
}

func (r *rig) initialised() error {
	all, err := r.nodes.List(labels.Everything())
	done := 0
	for _, node := range all {
		if node.Labels[corev1.LabelTopologyZone] != "" && len(node.Status.Addresses) > 0 {
			done++
		}
	}
	if done < len(r.workers) {
		return fmt.Errorf("%d of %d Nodes are initialised", done, len(r.workers))
	}
	return err
}

func (r *rig) create(ctx context.Context, count int) error {
	for range count {
		service := testbed.LoadBalancerService(fmt.Sprint("web", r.created), 80, 443)
		if _, err := r.Client.CoreV1().Services(service.Namespace).Create(ctx, service, metav1.CreateOptions{}); err != nil {
			return err
		}
		r.created++
	}
	return nil
}

// inSync is the cheap part of serving.
func (r *rig) inSync() (all []*corev1.Service, err error) {
	for i := r.created - 1; i >= 0; i-- {
		service, err := r.services.Services(metav1.NamespaceDefault).Get(fmt.Sprint("web", i))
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

// serving is nil once every Service has its address and, by the simulator's verdict, reaches every worker on both ports.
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
			if reach := r.Cloud.ClientToLoadBalancer(r.Cloud.Ranges().Client(0), lbu.Name, int(port.Port)); len(reach.VMs) != len(r.workers) {
				return fmt.Errorf("%s reaches %d of %d workers", service.Name, len(reach.VMs), len(r.workers))
			}
		}
	}
	return nil
}

// cost is what a piece of work took.
type cost struct {
	log  simulator.CallLog
	took time.Duration
}

// measure counts from before act until done returns nil.
func (r *rig) measure(ctx context.Context, act, done func() error) (cost, error) {
	r.Cloud.ResetCalls()
	start := time.Now()
	err := act()
	if err == nil && done != nil {
		err = testbed.Await(ctx, patience, done)
	}
	return cost{r.Cloud.Calls(), time.Since(start)}, err
}

func (c cost) calls(budget float64) figure { return limited(float64(len(c.log)), budget, "calls") }
func (c cost) noWrite() figure             { return limited(float64(len(c.log.Writes())), 0, "writes") }
func (c cost) seconds(budget float64) figure {
	return duration(math.Round(c.took.Seconds()*10)/10, budget)
}

func (r *rig) notePeak() (float64, error) {
	peak, err := r.memory("VmHWM")
	r.peak = max(r.peak, peak)
	return r.peak, err
}

// memory returns a field of the process's status, in MiB.
func (r *rig) memory(field string) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.ccm.PID()))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), field+":")
	var kib float64
	_, err = fmt.Sscan(rest, &kib)
	return math.Round(kib / 1024), err
}

// cpu returns the user and system time of the process, in seconds.
func (r *rig) cpu() (float64, error) {
	const utime, stime, ticksPerSecond = 13, 14, 100
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", r.ccm.PID()))
	if err != nil {
		return 0, err
	}
	fields := strings.Fields(string(stat))
	user, userErr := strconv.ParseFloat(fields[utime], 64)
	system, systemErr := strconv.ParseFloat(fields[stime], 64)
	return (user + system) / ticksPerSecond, errors.Join(userErr, systemErr)
}

// watch lets a stretch of time pass that is itself what is measured.
func watch(ctx context.Context, d time.Duration) func() error {
	return func() error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// inOrder runs steps until one fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
