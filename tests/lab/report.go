package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"sync"
	"text/tabwriter"
	"time"
)

const scenarioLimit = 20 * time.Minute

// result has a cost for each target.
type result struct {
	scenario
	took  time.Duration
	costs []cost
	err   error
}

// test brings the cluster up, runs the scenarios, and prints what they cost.
func (l *lab) test(ctx context.Context) error {
	chosen, err := chooseScenarios(l.ClusterAPI != nil, l.Scenarios)
	if err != nil {
		return err
	}
	l.say(
		"osc-ccm %s, Kubernetes %s, cgroup v%d; logs in %s",
		l.Versions.CCM,
		l.Versions.Kubernetes,
		l.Cgroup.Version(),
		l.Dir,
	)
	bringUp := l.bringUp
	if l.ClusterAPI != nil {
		bringUp = l.bringUpWithClusterAPI
	}
	if err := bringUp(ctx); err != nil {
		return err
	}
	targets, err := l.targets(ctx)
	if err != nil {
		return err
	}
	var results []result
	for _, s := range chosen {
		r := l.measure(ctx, s, targets)
		if results = append(results, r); r.err != nil {
			break
		}
	}
	l.say("Finished")
	return errors.Join(printResults(os.Stdout, results), judge(results))
}

// measure keeps requests flowing from the start of an operation until the cluster has settled again.
func (l *lab) measure(ctx context.Context, s scenario, targets []target) result {
	fmt.Println()
	l.say("%s: %s", s.name, s.summary)
	ctx, cancel := context.WithTimeout(ctx, scenarioLimit)
	defer cancel()
	r, started := result{scenario: s, costs: make([]cost, len(targets))}, time.Now()
	var streams sync.WaitGroup
	stop := make(chan struct{})
	for i, t := range targets {
		streams.Go(func() { r.costs[i] = costOf(t.name, l.stream(ctx, t, stop)) })
	}
	if r.err = s.run(l, ctx); r.err == nil {
		r.err = l.awaitSettled(ctx)
	}
	close(stop)
	streams.Wait()
	r.took = time.Since(started)
	for _, c := range r.costs {
		l.say("%s: %d of %d requests failed", c.target, c.failed, c.sent)
	}
	return r
}

func printResults(to io.Writer, results []result) error {
	text := "\nScenario\tTook\tVerdict\tTarget\tSent\tFailed\tBudget\tLongest gap\tLongest spell\n"
	for _, r := range results {
		head := fmt.Sprintf("%s\t%s\t%s", r.name, r.took.Round(time.Second), r.verdict())
		for _, c := range r.costs {
			allowed := "none"
			if limit, limited := r.budget[c.target]; limited {
				allowed = strconv.Itoa(limit)
			}
			text += fmt.Sprintf("%s\t%s\t%d\t%d\t%s\t%.1f s\t%.1f s\n",
				head, c.target, c.sent, c.failed, allowed, c.gap.Seconds(), c.spell.Seconds())
			head = "\t\t"
		}
	}
	text += "\nIn a gap every request fails. In a spell some fail every second.\n"
	table := tabwriter.NewWriter(to, 0, 0, 3, ' ', 0)
	_, err := io.WriteString(table, text)
	return errors.Join(err, table.Flush())
}

func (r result) verdict() string {
	switch {
	case r.failure() != nil:
		return "FAILED"
	case slices.ContainsFunc(r.costs, func(c cost) bool { return c.failed > 0 }):
		return "recovered"
	default:
		return "lost none"
	}
}

func judge(results []result) error {
	var errs []error
	for _, r := range results {
		if err := r.failure(); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", r.name, err))
		}
	}
	return errors.Join(errs...)
}

func (r result) failure() error {
	if r.err != nil {
		return r.err
	}
	for _, c := range r.costs {
		if c.failed == c.sent {
			return fmt.Errorf("the target %q answered no request", c.target)
		}
		if limit, limited := r.budget[c.target]; limited && c.failed > limit {
			return fmt.Errorf("the target %q lost %d requests, and its budget is %d; timeline.log has each",
				c.target, c.failed, limit)
		}
	}
	return nil
}
