package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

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
	s.denied = map[string]error{}
	if s.journal == nil {
		return s.removeAll(ctx, time.Now())
	}
	s.runs = lists.AppendNew(s.runs, s.journal.Run)
	s.untagged = s.journal.knownIDs()
	s.net = s.journal.Net
	// The run's last write may not show in reads yet.
	err := s.removeAll(ctx, time.Now().Add(lag))
	if refusesKeys(err) || ctx.Err() != nil {
		return err
	}
	agreed, unsettled := s.askAboutSuspects(ctx)
	if len(agreed) > 0 {
		s.untagged = append(s.untagged, agreed...)
		err = s.removeAll(ctx, time.Now())
	}
	if err := errors.Join(err, unsettled); err != nil {
		return err
	}
	return os.Remove(s.journal.path)
}

// round is the outcome of one survey and of the removal of what it found.
type round struct {
	found  []resource
	missed listFailures
	// failures has one error for each removal that failed.
	failures []error
	// removable counts what was found, apart from what the keys may not remove.
	removable int
}

// removeAll removes in rounds until a survey made at or after a moment finds nothing that can be removed. Its error
// names all that it could not list or remove.
func (s *sweeper) removeAll(ctx context.Context, trustFrom time.Time) error {
	var last round
	told := sets.New[string]()
	tell := func(news string) {
		if !told.Has(news) {
			told.Insert(news)
			s.progress("  %s", news)
		}
	}
	allListedAt := time.Now()
	done, err := s.poll(ctx, "everything to be gone", sweepPatience, func() (bool, error) {
		trusted := !time.Now().Before(trustFrom)
		next, err := s.removeOnce(ctx, tell)
		if err != nil {
			return false, err
		}
		last = next
		if len(last.missed) == 0 {
			allListedAt = time.Now()
		}
		return trusted && last.removable == 0 && !last.missed.worthWaiting(time.Since(allListedAt)), nil
	})
	if done && len(last.found) == 0 && len(last.missed) == 0 {
		return nil
	}

	what := "resources may be left"
	if len(last.found) > 0 {
		what += ", among them " + strings.Join(lists.Map(last.found, resource.String), ", ")
	}
	causes := errors.Join(err, last.missed.err(), errors.Join(last.failures...))
	return fmt.Errorf("%s: they may cost money until `make selftest-sweep` removes them\n%w",
		what, cmp.Or(causes, errors.New("the cloud is still removing them")))
}

// removeOnce tries to remove all that one survey finds. It fails only if the cloud refuses the keys.
func (s *sweeper) removeOnce(ctx context.Context, tell func(news string)) (round, error) {
	found, missed, err := s.survey(ctx, s.scope)
	if err != nil {
		return round{}, err
	}
	for _, err := range missed.errors() {
		tell(err.Error())
	}
	result := round{found: found, missed: missed}
	for _, r := range found {
		err := s.denied[r.String()]
		if err == nil && r.remove != nil {
			if err = r.remove(ctx); err == nil {
				tell("removing " + r.String())
			}
		}
		if refusesKeys(err) {
			return round{}, err
		}
		failure := fmt.Errorf("cannot remove %s: %w", r, err)
		if err != nil && outscale.ClassOf(err) != outscale.NotFound {
			result.failures = append(result.failures, failure)
		}
		if outscale.ClassOf(err) == outscale.Denied {
			s.denied[r.String()] = err
			tell(failure.Error())
		} else {
			result.removable++
		}
	}
	return result, nil
}

// askAboutSuspects deals with creations that were never answered. Somebody else may have made a resource of the same
// kind since, and a released address cannot be had back, so each needs a yes of its own that --yes does not give.
// It returns the ids that may be removed, and an error if a creation is still in doubt.
func (s *sweeper) askAboutSuspects(ctx context.Context) (agreed []string, err error) {
	unanswered := lists.Select(s.journal.Untagged, func(c *creation) bool { return c.ID == "" })
	if len(unanswered) == 0 {
		return nil, nil
	}
	all, missed, err := s.readAllStandalone(ctx)
	if err != nil {
		return nil, err
	}
	doubts := lists.Map(unanswered, func(c *creation) error { return missed[c.Kind] })
	for _, r := range lists.Select(all, s.journal.suspects) {
		question := fmt.Sprintf("The self-test asked for a new %s and got no reply. "+
			"%s has appeared since, and has no tag. Remove it?", r.kind, r.id)
		if s.agrees(ctx, question) {
			agreed = append(agreed, r.id)
			continue
		}
		doubts = append(doubts, fmt.Errorf("kept %s; if it is the self-test's, run `make selftest-sweep` and "+
			"answer yes, and if not, delete %s", r, s.journal.path))
	}
	return agreed, errors.Join(doubts...)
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
	all, missed, err := s.readAllStandalone(ctx)
	if err != nil {
		return err
	}
	tagged := lists.Select(all, func(r standalone) bool { return r.tags.Has(runTag) })
	if len(tagged) == 0 && j == nil {
		if err := missed.err(); err != nil {
			return fmt.Errorf("resources may be left, though none was found\n%w", err)
		}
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
