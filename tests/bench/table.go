package main

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// idleCalls is the budget of a minute in which nothing changes.
const idleCalls = 36

// cost is what a piece of work took.
type cost struct {
	log  simulator.CallLog
	took time.Duration
}

// figure is a measurement and the most that it may be.
type figure struct {
	value  float64
	budget float64
	unit   string
	// tolerance is how much of an excess a slow machine explains.
	tolerance float64
}

func (c cost) calls(budget float64) figure {
	return figure{value: float64(len(c.log)), budget: budget, unit: "calls"}
}

func (c cost) writes(budget float64) figure {
	return figure{value: float64(len(c.log.Writes())), budget: budget, unit: "writes"}
}

// seconds never fails the run, since it depends on the machine.
func (c cost) seconds(budget float64) figure {
	rounded := c.took.Round(100 * time.Millisecond)
	return figure{value: rounded.Seconds(), budget: budget, unit: "s", tolerance: math.Inf(1)}
}

// A budget turns a cost into the figures of its row.
type budget func(cost) []figure

// callsAndSeconds is the budget of work that ends by itself. The periodic reads go on while a slow machine takes
// longer, so the calls of an idle controller in that extra time do not fail the run.
func callsAndSeconds(calls, seconds float64) budget {
	return func(c cost) []figure {
		extraMinutes := max(0, c.took.Seconds()-seconds) / 60
		made := c.calls(calls)
		made.tolerance = math.Floor(extraMinutes * idleCalls)
		return []figure{made, c.seconds(seconds)}
	}
}

func readsOnly(calls float64) budget {
	return func(c cost) []figure { return []figure{c.calls(calls), c.writes(0)} }
}

// table prints its rows as they come, and remembers whether a budget was missed.
type table struct {
	missed bool
}

func (t *table) add(work string, figures ...figure) {
	var measured, budgets []string
	var slow, missed bool
	for _, f := range figures {
		measured = append(measured, fmt.Sprintf("%.4g %s", f.value, f.unit))
		budgets = append(budgets, fmt.Sprintf("%g %s", f.budget, f.unit))
		if f.value > f.budget+f.tolerance {
			missed = true
		} else if f.value > f.budget {
			slow = true
		}
	}
	verdict := "met"
	if missed {
		verdict = "**missed**"
		t.missed = true
	} else if slow {
		verdict = "slow on this machine"
	}
	fmt.Printf("| %s | %s | %s | %s |\n", work, strings.Join(measured, ", "), strings.Join(budgets, ", "), verdict)
}
