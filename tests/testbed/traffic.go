package testbed

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// trafficPause leaves a small machine time for what is being tested.
	trafficPause = 10 * time.Millisecond
	// trafficLimit ends traffic that nobody stopped.
	trafficLimit = 10 * time.Minute
)

// Traffic is a client that fetches one page after another.
type Traffic struct {
	cancel context.CancelFunc
	done   chan struct{}

	mu         sync.Mutex
	report     TrafficReport
	lastServed time.Time
}

// TrafficReport says how requests have fared.
type TrafficReport struct {
	Served int
	// ByNode counts the pages that each node served.
	ByNode   map[string]int
	Failures []Failure
	// LongestGap is the longest that a failing client went without a page.
	LongestGap time.Duration
}

// Failure is one request that got no page.
type Failure struct {
	Time time.Time
	Err  error
}

// StartTraffic sends requests until [Traffic.Stop], the end of the context or
// of the bed, and for ten minutes at most.
func (b *Bed) StartTraffic(ctx context.Context, req Request) *Traffic {
	ctx, cancel := context.WithTimeout(ctx, trafficLimit)
	t := &Traffic{
		cancel:     cancel,
		done:       make(chan struct{}),
		report:     TrafficReport{ByNode: map[string]int{}},
		lastServed: time.Now(),
	}
	b.onClose(func() error {
		t.Stop()
		return nil
	})
	go func() {
		defer close(t.done)
		ticker := time.NewTicker(trafficPause)
		defer ticker.Stop()
		for failing := false; ; <-ticker.C {
			page, err := b.Fetch(ctx, req)
			if ctx.Err() != nil {
				return
			}
			t.record(page, err, failing)
			failing = err != nil
		}
	}()
	return t
}

func (t *Traffic) record(page Page, err error, wasFailing bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if err != nil || wasFailing {
		t.report.LongestGap = max(t.report.LongestGap, now.Sub(t.lastServed))
	}
	if err != nil {
		t.report.Failures = append(t.report.Failures, Failure{now, err})
		return
	}
	t.report.Served++
	t.report.ByNode[page.Node]++
	t.lastServed = now
}

// Report returns the results so far.
func (t *Traffic) Report() TrafficReport {
	t.mu.Lock()
	defer t.mu.Unlock()
	report := t.report
	report.ByNode, report.Failures = maps.Clone(report.ByNode), slices.Clone(report.Failures)
	return report
}

// Stop ends the traffic and returns its results.
func (t *Traffic) Stop() TrafficReport {
	t.cancel()
	<-t.done
	return t.Report()
}
