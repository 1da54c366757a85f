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

	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// period is the default of --drift-period.
const period = 30 * time.Second

// chartEnv is how the chart sets up Go's garbage collector.
var chartEnv = map[string]string{"GOMEMLIMIT": "200MiB", "GOGC": "50"}

// start starts the controller with its own defaults, and waits until it has swept once, which only the leader does.
func (r *rig) start(args ...string) step {
	return func(ctx context.Context) error {
		sweepsBefore := r.sweeps()
		ccm, err := r.StartCCM(testbed.Command{
			Args: args,
			Omit: []string{"leader-elect", "drift-period", "oapi-rate-limit", "oapi-retry-wait-min"},
			Env:  chartEnv,
		})
		if err != nil {
			return err
		}
		r.ccm = ccm
		return testbed.Await(ctx, waitTimeout, func() error {
			if r.sweeps() == sweepsBefore {
				return errors.New("the controller has not swept yet")
			}
			return nil
		})
	}
}

func (r *rig) sweeps() int { return len(r.Cloud.Calls().Of("ReadLoadBalancers")) }

func (r *rig) stop(ctx context.Context) error {
	if err := r.updatePeak(); err != nil {
		return err
	}
	_, err := r.ccm.Stop(ctx)
	return err
}

func (r *rig) updatePeak() error {
	peak, err := r.memory("VmHWM")
	r.peakMiB = max(r.peakMiB, peak)
	return err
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
	const (
		utime          = 13
		stime          = 14
		ticksPerSecond = 100
	)
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", r.ccm.PID()))
	if err != nil {
		return 0, err
	}
	fields := strings.Fields(string(stat))
	user, userErr := strconv.ParseFloat(fields[utime], 64)
	system, systemErr := strconv.ParseFloat(fields[stime], 64)
	return (user + system) / ticksPerSecond, errors.Join(userErr, systemErr)
}
