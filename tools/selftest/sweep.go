package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// sweepPatience covers an LBU that must finish starting before it can be deleted, and then holds its groups.
const sweepPatience = 2 * patience

// sweeper removes what runs have made. The end of a run and the sweep command share it.
type sweeper struct {
	*account
	*console
	scope
	// journal is nil if no run ended badly on this machine.
	journal *journal
}

// sweep returns nil only once nothing is left. It then removes the journal.
func (s *sweeper) sweep(ctx context.Context, lag time.Duration) error {
	if s.journal == nil {
		return s.removeAll(ctx, time.Now())
	}
	s.runs, s.untagged = lists.AppendNew(s.runs, s.journal.Run), s.journal.knownIDs()
	// The run's last write may not show in reads yet.
	if err := s.removeAll(ctx, time.Now().Add(lag)); err != nil {
		return err
	}
	if err := s.settleSuspects(ctx); err != nil {
		return err
	}
	return os.Remove(s.journal.path)
}

// removeAll removes in rounds until a survey made at or after a moment finds nothing.
func (s *sweeper) removeAll(ctx context.Context, trustFrom time.Time) error {
	var left []resource
	var failure error
	announced := map[string]bool{}
	done, err := s.poll(ctx, "everything to be gone", sweepPatience, func() (bool, error) {
		trusted := !time.Now().Before(trustFrom)
		found, err := s.survey(ctx, s.scope)
		if err != nil {
			failure = err
			return false, lasting(err)
		}
		left, failure = found, nil
		var refused error
		for _, r := range lists.Select(left, func(r resource) bool { return r.remove != nil }) {
			err := r.remove(ctx)
			if err == nil && !announced[r.String()] {
				announced[r.String()] = true
				s.progress("  removing %s", r)
			}
			if outscale.ClassOf(err) != outscale.NotFound {
				failure, refused = cmp.Or(failure, err), cmp.Or(refused, lasting(err))
			}
		}
		return len(left) == 0 && trusted, refused
	})
	if done {
		return nil
	}
	what := "resources may be left"
	if len(left) > 0 {
		what += ", among them " + strings.Join(lists.Map(left, resource.String), ", ")
	}
	return fmt.Errorf("%s: %w; they may cost money until `make selftest-sweep` removes them",
		what, cmp.Or(err, failure, errors.New("the cloud is still removing them")))
}

// lasting returns an error that waiting cannot cure, and nil for any other.
func lasting(err error) error {
	if class := outscale.ClassOf(err); class == outscale.Denied || class == outscale.BadCredentials {
		return err
	}
	return nil
}

// settleSuspects deals with creations that were never answered. Somebody else may have made a resource of the same
// kind since, and a released address cannot be had back, so each needs a yes of its own that --yes does not give.
func (s *sweeper) settleSuspects(ctx context.Context) error {
	if !slices.ContainsFunc(s.journal.Untagged, func(c *creation) bool { return c.ID == "" }) {
		return nil
	}
	all, err := s.readAllStandalone(ctx)
	if err != nil {
		return err
	}
	var kept []string
	for _, r := range lists.Select(all, s.journal.suspects) {
		if s.agrees(
			ctx,
			fmt.Sprintf(
				"The self-test asked for a new %s and got no reply. %s has appeared since, and has no tag. Remove it?",
				r.kind,
				r.id,
			),
		) {
			s.untagged = append(s.untagged, r.id)
		} else {
			kept = append(kept, r.String())
		}
	}
	if err := s.removeAll(ctx, time.Now()); err != nil || len(kept) == 0 {
		return err
	}
	return fmt.Errorf(
		"kept %s; if it is the self-test's, run `make selftest-sweep` and answer yes, and if not, delete %s",
		strings.Join(kept, ", "),
		s.journal.path,
	)
}

// sweepCommand removes what any run has left in the account.
func sweepCommand(ctx context.Context, c *console, cfg outscale.Config, o options) error {
	j, err := readJournal(o.journal)
	if err != nil {
		return err
	}
	if j != nil && j.Account != accountDigest(cfg) {
		return fmt.Errorf(
			"the journal %s was written with another access key or region; use those, or delete it to sweep only "+
				"what is tagged",
			o.journal,
		)
	}
	s := sweeper{account: newAccount(cfg), console: c, journal: j}
	all, err := s.readAllStandalone(ctx)
	if err != nil {
		return err
	}
	tagged := lists.Select(all, func(r standalone) bool { return r.tags.Has(runTag) })
	if len(tagged) == 0 && j == nil {
		c.say("The self-test has left nothing in %s.", cfg.Region)
		return nil
	}
	c.say("The sweep will remove from %s, even if their run is still going on:", cfg.Region)
	for _, r := range tagged {
		s.runs = lists.AppendNew(s.runs, r.tags[runTag])
		c.say("  - %s of run %s%s", r, r.tags[runTag], map[kind]string{kindNet: ", and everything in it"}[r.kind])
	}
	if j != nil {
		c.say("  - whatever else run %s made, by its tag or by the journal %s", j.Run, o.journal)
	}
	if !o.yes && !c.agrees(ctx, "Remove them?") {
		return errDeclined
	}
	if err := s.sweep(ctx, longestLag); err != nil {
		return err
	}
	c.say("Everything is removed.")
	return nil
}
