package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

const (
	notice = `The self-test will create in %s, through %s:
  - a Net with three subnets, two route tables, up to eight security groups and an internet service
  - a public IP, up to three LBUs at a time, and up to two throwaway certificates
`
	noticeOfVMs = `  - two %s VMs of %s at a time, a NAT service and two more public IPs. One VM and one LBU are
    open to the internet, for a small program that answers only to this run's secret
`
	noticeEnd = `It changes nothing else, and removes all of this at the end, also after Ctrl-C. Outscale bills it meanwhile.`
)

func announce(c *console, cfg outscale.Config, o options) {
	text := fmt.Sprintf(notice, cfg.Region, cfg.APIEndpoint)
	if o.image != "" {
		text += fmt.Sprintf(noticeOfVMs, o.vmType, o.image)
	}
	if o.bucket != "" {
		text += fmt.Sprintf("  - an access log in the bucket %s, whose objects it does not remove\n", o.bucket)
	}
	c.say("%s%s", text, noticeEnd)
}

// checkCommand asks for a yes, runs the checks, removes what they made, and reports.
func checkCommand(ctx context.Context, c *console, cfg outscale.Config, o options, env environment) error {
	if j, err := readJournal(o.journal); j != nil || err != nil {
		return cmp.Or(
			err,
			fmt.Errorf(
				"the journal %s shows a run that has not finished; wait for it, or run `make selftest-sweep`",
				o.journal,
			),
		)
	}
	announce(c, cfg, o)
	if !o.yes && !c.agrees(ctx, "Create them?") {
		return errDeclined
	}
	c.start = time.Now()
	s := newSession(c, cfg, o, env.send)
	// Bad keys and a bad path are better found now than after half an hour.
	if _, err := s.ReadLBUs(ctx); err != nil {
		return err
	}
	if err := s.report(cfg.Region, false).write(o.report); err != nil {
		return err
	}
	if err := s.journal.save(); err != nil {
		return err
	}

	s.runSteps(ctx)
	// The findings are kept even if the removal is cut short.
	earlyErr := s.report(cfg.Region, false).write(o.report)
	c.progress("Removing everything. If this is cut short, run `make selftest-sweep`")
	// A new client holds back no call on account of what the checks were refused.
	cleaner := sweeper{account: newAccount(cfg), console: c, journal: s.journal}
	sweepErr := cleaner.sweep(context.WithoutCancel(ctx), max(longestLag, s.lag))

	report := s.report(cfg.Region, sweepErr == nil)
	report.print(env.stdout)
	if err := errors.Join(sweepErr, cmp.Or(report.write(o.report), earlyErr)); err != nil {
		return err
	}
	c.say("Everything is removed. The report in %s has no key, account id or address.", o.report)
	switch {
	case report.count(contradicted) > 0:
		return errContradicted
	case !report.Complete:
		return errors.New("some checks could not be finished; the report says why")
	default:
		return nil
	}
}
