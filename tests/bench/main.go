// Command bench measures osc-ccm against its budgets: the real binary with its default flags, a real API server and the simulator.
// It prints a Markdown table, and the calls behind each row on the standard error. A count, a size or a ratio over its
// budget fails the run. A time is only marked, since it depends on the machine. It needs Linux, for /proc.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

func main() {
	only := flag.String("run", "services,full,nodes,endpoint,scale", "the scenarios to run")
	baseline := flag.String("baseline", "dd3bb8d", "the commit that scale compares a sweep's CPU with; empty for none")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, strings.Split(*only, ","), *baseline)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, names []string, baseline string) error {
	scenarios := map[string]func(context.Context, *table) error{
		"services": services, "full": full, "nodes": nodes, "endpoint": endpoint,
		"scale": func(ctx context.Context, t *table) error { return scale(ctx, t, baseline) },
	}
	for _, name := range names {
		if scenarios[name] == nil {
			return fmt.Errorf("no scenario is named %q; --help lists them", name)
		}
	}
	fmt.Println("| Work | Measured | Budget | |\n|---|---|---|---|")
	var t table
	for _, name := range names {
		start := time.Now()
		if err := scenarios[name](ctx, &t); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		fmt.Fprintf(os.Stderr, "The scenario %s took %s.\n", name, time.Since(start).Round(time.Second))
	}
	if t.missed {
		return errors.New("a budget was missed")
	}
	return nil
}

// figure is a measurement and the most that it may be.
type figure struct {
	value, budget float64
	unit          string
	// excused is how much of an excess a slow machine explains.
	excused float64
}

// limited is a figure that fails the run if it is over its budget.
func limited(value, budget float64, unit string) figure {
	return figure{value: value, budget: budget, unit: unit}
}

// duration is a figure that never does.
func duration(seconds, budget float64) figure {
	return figure{value: seconds, budget: budget, unit: "s", excused: math.Inf(1)}
}

type table struct {
	missed bool
}

func (t *table) add(work string, figures ...figure) {
	var measured, budgets []string
	var slow, missed bool
	for _, f := range figures {
		measured = append(measured, fmt.Sprintf("%.4g %s", f.value, f.unit))
		budgets = append(budgets, fmt.Sprintf("%g %s", f.budget, f.unit))
		slow, missed = slow || f.value > f.budget, missed || f.value > f.budget+f.excused
	}
	verdict := "met"
	switch {
	case missed:
		verdict, t.missed = "**missed**", true
	case slow:
		verdict = "slow on this machine"
	}
	fmt.Printf("| %s | %s | %s | %s |\n", work, strings.Join(measured, ", "), strings.Join(budgets, ", "), verdict)
}
