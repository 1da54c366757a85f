// Command bench measures osc-ccm against its budgets, with the real binary and its default flags, a real API server and
// the simulator. It prints a Markdown table, and the calls behind each row on the standard error. A count or a size
// over its budget fails the run. A time is only marked, since it depends on the machine. It needs Linux, for /proc.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// scenario is a series of steps on a new cluster.
type scenario struct {
	cluster simulator.ClusterSpec
	steps   func(*rig) []step
}

var scenarios = map[string]scenario{
	"services":   {steps: serviceSteps},
	"full":       {steps: fullQuotaSteps},
	"nodes":      {steps: nodeSteps},
	"endpoint":   {steps: endpointSteps, cluster: simulator.ClusterSpec{KubeAPI: simulator.PublicKubeAPI}},
	"scale":      {steps: scaleSteps},
	"withdrawal": {steps: withdrawalSteps},
}

func main() {
	only := flag.String("run", "services,full,nodes,endpoint,scale,withdrawal", "the scenarios to run")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, strings.Split(*only, ","))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, names []string) error {
	for _, name := range names {
		if _, ok := scenarios[name]; !ok {
			return fmt.Errorf("no scenario is named %q; --help lists them", name)
		}
	}
	fmt.Println("| Work | Measured | Budget | |\n|---|---|---|---|")
	var results table
	for _, name := range names {
		start := time.Now()
		if err := runScenario(ctx, scenarios[name], &results); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		fmt.Fprintf(os.Stderr, "The scenario %s took %s.\n", name, time.Since(start).Round(time.Second))
	}
	if results.missed {
		return errors.New("a budget was missed")
	}
	return nil
}
