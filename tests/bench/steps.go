package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// waitTimeout bounds each wait for a condition.
const waitTimeout = 10 * time.Minute

// A step is one thing that a scenario does.
type step func(context.Context) error

// inOrder runs steps until one fails.
func inOrder(steps ...step) step {
	return func(ctx context.Context) error {
		for _, run := range steps {
			if err := run(ctx); err != nil {
				return err
			}
		}
		return nil
	}
}

// await waits until a condition returns nil.
func await(condition func() error) step {
	return func(ctx context.Context) error { return testbed.Await(ctx, waitTimeout, condition) }
}

// letPass waits for a fixed time, for a row that measures that time.
func letPass(d time.Duration) step {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (r *rig) measure(ctx context.Context, work ...step) (cost, error) {
	r.Cloud.ResetCalls()
	start := time.Now()
	err := inOrder(work...)(ctx)
	return cost{log: r.Cloud.Calls(), took: time.Since(start)}, err
}

// row measures some steps and adds them to the table.
func (r *rig) row(title string, figuresOf budget, work ...step) step {
	return func(ctx context.Context) error {
		c, err := r.measure(ctx, work...)
		if err != nil {
			return fmt.Errorf("%s: %w", title, err)
		}
		r.results.add(title, figuresOf(c)...)
		fmt.Fprintf(os.Stderr, "%s: %v\n", title, c.log.Counts())
		return nil
	}
}

// peakMemoryRow adds the most memory that any process of the scenario has had.
func (r *rig) peakMemoryRow(title string, budgetMiB float64) step {
	return func(context.Context) error {
		if err := r.updatePeak(); err != nil {
			return err
		}
		r.results.add(title, figure{value: r.peakMiB, budget: budgetMiB, unit: "MiB"})
		// How much of the binary the kernel maps depends on the state of its page cache, by several MiB.
		mapped, err := r.memory("RssFile")
		if err != nil {
			return err
		}
		fmt.Fprintf(os.Stderr, "%s: %.0f MiB are now pages of the binary\n", title, mapped)
		return nil
	}
}
