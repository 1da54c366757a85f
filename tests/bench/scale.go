package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

const noRateLimit = "--oapi-rate-limit=1000"

// scaleSteps measure 500 Services on 1,000 nodes, after a restart on a cloud that is already right.
func scaleSteps(r *rig) []step {
	forgetPeak := func(context.Context) error {
		r.peakMiB = 0
		return nil
	}
	return []step{
		r.startWithWorkers(1000, noRateLimit),
		r.createServices(500),
		await(r.serving),
		r.stop,
		forgetPeak,
		r.start(noRateLimit),
		letPass(period / 2),
		r.idleRows,
		r.replacementRow,
		await(r.serving),
		r.peakMemoryRow("Peak memory at that size", 300),
	}
}

// idleRows measures two sweeps. Their CPU time depends on the machine, so it has no budget.
func (r *rig) idleRows(ctx context.Context) error {
	cpuBefore, err := r.cpu()
	if err != nil {
		return err
	}
	idle, err := r.measure(ctx, letPass(2*period))
	if err != nil {
		return err
	}
	cpuAfter, err := r.cpu()
	if err != nil {
		return err
	}
	if sweeps := r.sweeps(); sweeps != 2 {
		return fmt.Errorf("the idle minute had %d sweeps instead of 2", sweeps)
	}
	// Just over 1,000 VMs take a second page, in each of the two sweeps.
	r.results.add("An idle minute with 500 Services on 1,000 nodes", idle.calls(idleCalls+2), idle.writes(0))
	fmt.Printf("| The CPU of a clean sweep | %.2f s | None | |\n", (cpuAfter-cpuBefore)/2)
	return nil
}

// replacementRow looks for a leak. It replaces nodes, and compares the memory of the second half with the first.
func (r *rig) replacementRow(ctx context.Context) error {
	const replacements = 20
	var samples []float64
	for range replacements {
		if err := r.replaceOldestWorker(ctx); err != nil {
			return err
		}
		resident, err := r.memory("VmRSS")
		if err != nil {
			return err
		}
		samples = append(samples, resident)
	}
	fmt.Fprintln(os.Stderr, "MiB after each replacement:", samples)
	early := mean(samples[:replacements/2])
	late := mean(samples[replacements/2:])
	title := fmt.Sprintf("Mean memory over node replacements 11 to 20, against %.0f MiB over 1 to 10", early)
	r.results.add(title, figure{value: math.Round(late), budget: math.Round(1.15 * early), unit: "MiB"})
	return nil
}

// replaceOldestWorker returns once every LBU has the new worker.
func (r *rig) replaceOldestWorker(ctx context.Context) error {
	oldest := r.workers[0]
	r.workers = r.workers[1:]
	r.Cloud.ResetCalls()
	if err := errors.Join(r.joinWorkers(1)(ctx), r.Remove(ctx, oldest)); err != nil {
		return err
	}
	newVM := r.workers[len(r.workers)-1].VM.ID
	linksNewVM := func(call simulator.Call) bool { return call.Applied && strings.Contains(call.Body, newVM) }
	return testbed.Await(ctx, waitTimeout, func() error {
		links := r.Cloud.Calls().Of("LinkLoadBalancerBackendMachines").Where(linksNewVM)
		if len(links) < r.created {
			return fmt.Errorf("%d LBUs have the new node", len(links))
		}
		return nil
	})
}

func mean(values []float64) float64 {
	var sum float64
	for _, value := range values {
		sum += value
	}
	return sum / float64(len(values))
}
