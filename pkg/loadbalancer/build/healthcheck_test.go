package build_test

import (
	"fmt"
	"testing"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	. "github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/stagetest" //nolint:revive // For short tables.
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// checkedAs gives the fixture the check of a Service under the Local policy, which kube-proxy answers.
func checkedAs(annotations ...string) Edit {
	return func(f *Fixture) {
		asked := build.Parse(with(Service("web", 80, annotations...), local), build.Options{}).Unshared
		f.Desired.HealthCheck = asked.HealthCheck
		f.Desired.CheckTimingSet = asked.CheckTimingSet
	}
}

// hasTiming gives the LBU the desired check, with some timing.
func hasTiming(interval, timeout, failures int32) Edit {
	return func(f *Fixture) {
		f.LBU.HealthCheck = f.Desired.HealthCheck
		f.LBU.HealthCheck.Interval = interval
		f.LBU.HealthCheck.Timeout = timeout
		f.LBU.HealthCheck.UnhealthyThreshold = failures
	}
}

func timing(f *Fixture) []string {
	check := f.Target.LBUs[0].HealthCheck
	return []string{fmt.Sprintf("every %d, time-out %d, down after %d",
		check.Interval, check.Timeout, check.UnhealthyThreshold)}
}

func TestATimingAnnotationChangesOnlyItsOwnValue(t *testing.T) {
	const quick = "every 5, time-out 2, down after 2"
	every20 := checkedAs("healthcheck-interval", "20")
	Check(t, timing, nil, Table{
		"none":              {When: checkedAs(), Want: quick},
		"the same interval": {When: checkedAs("healthcheck-interval", "5"), Want: quick},
		"0 is the default":  {When: checkedAs("healthcheck-interval", "0"), Want: quick},
		"the interval":      {When: every20, Want: "every 20, time-out 2, down after 2"},
		"the time-out":      {When: checkedAs("healthcheck-timeout", "5"), Want: "every 5, time-out 5, down after 2"},
		"the threshold": {
			When: checkedAs("healthcheck-unhealthy-threshold", "3"),
			Want: "every 5, time-out 2, down after 3",
		},
		"a time-out above the quick interval": {
			When: checkedAs("healthcheck-timeout", "8"),
			Want: "every 10, time-out 8, down after 2",
		},
		"a taken-over LBU": {
			When: All(every20, hasTiming(20, 5, 3), Inherited, MayKeep(model.HealthCheck)),
			Want: "every 20, time-out 5, down after 3",
		},
		"a paused LBU": {When: All(every20, hasTiming(20, 5, 3), Pause), Want: "every 20, time-out 5, down after 3"},
	})
}

func TestAChangeOfTheTimingIsDriftOnlyIfSomeoneElseMadeIt(t *testing.T) {
	kindOfStep := func(f *Fixture) []string {
		var lines []string
		for _, step := range f.Filtered.Plan.Steps {
			if Is[change.SetHealthCheck](step.Change) {
				lines = append(lines, fmt.Sprint("repair: ", step.Repair))
			}
		}
		return lines
	}
	every10 := checkedAs("healthcheck-interval", "10")
	for name, c := range map[string]struct {
		before, after Edit
		want          string
	}{
		"an upgrade":             {every10, hasTiming(10, 5, 3), "repair: false"},
		"an annotation is added": {checkedAs(), every10, "repair: false"},
		"and under a pause":      {checkedAs(), All(every10, Pause), "repair: false"},
		"it is removed":          {every10, checkedAs(), "repair: false"},
		"someone undoes it":      {every10, hasTiming(5, 2, 2), "repair: true"},
	} {
		t.Run(name, func(t *testing.T) {
			f := InSync().Run().Settle(t, c.before).Run().Run(c.after)
			AssertLines(t, c.want, kindOfStep(f))
		})
	}
}
