package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// scale measures 500 Services on 1,000 nodes. CPU time depends on the machine, so a sweep is compared with that of
// the baseline, a build of an earlier commit that goes through the same steps just before.
func scale(ctx context.Context, t *table, baseline string) error {
	var before float64
	if baseline != "" {
		var err error
		if before, err = baselineSweep(ctx, baseline); err != nil {
			return fmt.Errorf("the baseline %s (--baseline= leaves it out): %w", baseline, err)
		}
	}
	return withRig(ctx, simulator.ClusterSpec{}, func(r *rig) error {
		idle, cpu, err := r.idleAtScale(ctx)
		if err != nil {
			return err
		}
		// Just over 1,000 VMs take a second page, in each of two sweeps.
		t.add("An idle minute with 500 Services on 1,000 nodes", readOnly(idleCalls+2)(idle)...)
		if baseline == "" {
			fmt.Printf("| The CPU of a clean sweep | %.2f s | None without a baseline | |\n", cpu)
		} else {
			work := fmt.Sprintf("The CPU of a clean sweep: %.2f s, against %.2f s for %s", cpu, before, baseline)
			t.add(work, limited(cpu/before, 0.5, "times"))
		}
		return inOrder(func() error { return r.replaceNodes(ctx, t) }, r.peakRow(t, "Peak memory at that size", 300))
	})
}

// idleAtScale fills the cluster, restarts the controller on a cloud that is right, and watches two sweeps.
// It returns their cost, and the CPU seconds of one.
func (r *rig) idleAtScale(ctx context.Context) (idle cost, cpu float64, err error) {
	const lifted = "--oapi-rate-limit=1000"
	var start, end float64
	err = inOrder(
		r.startWith(ctx, 1000, lifted),
		func() error { return r.create(ctx, 500) },
		func() error { return testbed.Await(ctx, patience, r.serving) },
		func() error { return r.stop(ctx) },
		func() error { r.peak = 0; return r.start(ctx, lifted) },
		watch(ctx, period/2),
		func() (err error) { start, err = r.cpu(); return err },
		func() (err error) { idle, err = r.measure(ctx, watch(ctx, 2*period), nil); return err },
		func() (err error) { end, err = r.cpu(); return err })
	if sweeps, writes := len(idle.log.Of("ReadLoadBalancers")), len(idle.log.Writes()); err == nil && (sweeps != 2 || writes > 0) {
		err = fmt.Errorf("the idle minute was not two clean sweeps: it had %d, and %d writes", sweeps, writes)
	}
	return idle, (end - start) / 2, err
}

// baselineSweep builds a commit of this repository, and returns the CPU seconds of its clean sweep.
func baselineSweep(ctx context.Context, commit string) (cpu float64, err error) {
	root, err := testbed.ModuleRoot()
	if err != nil {
		return 0, err
	}
	dir, err := os.MkdirTemp("", "osc-ccm-baseline-")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	for _, args := range [][]string{
		{"git", "-C", root, "archive", "--output", filepath.Join(dir, "source.tar"), commit},
		{"tar", "-xf", "source.tar"},
		{"go", "build", "-buildvcs=false", "-o", "osc-ccm", "./cmd/osc-ccm"},
	} {
		command := exec.CommandContext(ctx, args[0], args[1:]...)
		command.Dir = dir
		if output, err := command.CombinedOutput(); err != nil {
			return 0, fmt.Errorf("%s: %w\n%s", command, err, output)
		}
	}
	err = withRig(ctx, simulator.ClusterSpec{}, func(r *rig) (err error) {
		r.binary = filepath.Join(dir, "osc-ccm")
		_, cpu, err = r.idleAtScale(ctx)
		return err
	})
	return cpu, err
}

// replaceNodes compares the memory of the second half of the replacements with that of the first.
func (r *rig) replaceNodes(ctx context.Context, t *table) error {
	const replacements = 20
	var samples []float64
	for range replacements {
		old := r.workers[0]
		r.workers = r.workers[1:]
		r.Cloud.ResetCalls()
		if err := errors.Join(r.join(ctx, 1), r.Remove(ctx, old)); err != nil {
			return err
		}
		joined := r.workers[len(r.workers)-1].VM.ID
		if err := testbed.Await(ctx, patience, func() error {
			links := r.Cloud.Calls().Of("LinkLoadBalancerBackendMachines").Where(func(c simulator.Call) bool { return c.Applied && strings.Contains(c.Body, joined) })
			if len(links) < r.created {
				return fmt.Errorf("%d LBUs have the new node", len(links))
			}
			return nil
		}); err != nil {
			return err
		}
		resident, err := r.memory("VmRSS")
		if err != nil {
			return err
		}
		samples = append(samples, resident)
	}
	fmt.Fprintln(os.Stderr, "MiB after each replacement:", samples)
	early, late := mean(samples[:replacements/2]), mean(samples[replacements/2:])
	work := fmt.Sprintf("Mean memory over node replacements 11 to 20, against %.0f MiB over 1 to 10", early)
	t.add(work, limited(math.Round(late), math.Round(1.1*early), "MiB"))
	return testbed.Await(ctx, patience, r.serving)
}

func mean(values []float64) float64 {
	var sum float64
	for _, value := range values {
		sum += value
	}
	return sum / float64(len(values))
}
