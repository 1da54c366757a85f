package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

const interrupted = "the run was interrupted"

// session is one run: what it has built, and what it has found.
type session struct {
	*account
	*console
	options
	scratch
	journal *journal
	send    sender
	// id names the run in tags and names, and secret is what its VMs answer to.
	id, secret string
	identity   cluster.Identity
	// lag is how long a read was seen to miss a write.
	lag time.Duration

	findings map[*assumption]finding
	// lacking has the reason for each need that is not met.
	lacking    map[need]string
	incomplete bool
}

func newSession(c *console, cfg outscale.Config, o options, send sender) *session {
	id := time.Now().UTC().Format("0102-1504-") + strings.ToLower(rand.Text()[:6])
	s := &session{
		account: newAccount(cfg), console: c, options: o, send: send, id: id, secret: rand.Text(),
		journal:  &journal{Run: id, Account: accountDigest(cfg), path: o.journal},
		identity: cluster.NewIdentity("selftest-" + id),
		findings: map[*assumption]finding{}, lacking: map[need]string{},
	}
	if o.image == "" {
		s.lacking[anImage] = "it needs VMs; give --image"
	}
	if o.bucket == "" {
		s.lacking[aBucket] = "it needs a bucket; give --log-bucket"
	}
	return s
}

// runSteps runs each step whose needs are met. A step that fails holds back only those that need it.
func (s *session) runSteps(ctx context.Context) {
	for _, step := range steps {
		var why string
		for _, n := range step.needs {
			why = cmp.Or(why, s.lacking[n])
		}
		if why == "" {
			why = s.runStep(ctx, step)
		}
		s.lacking[step.gives] = why
		for _, a := range step.checks {
			if _, found := s.findings[a]; !found {
				s.findings[a] = finding{Status: notChecked, Detail: why}
			}
		}
	}
}

// runStep returns why the step did not finish, or "".
func (s *session) runStep(ctx context.Context, step step) string {
	err := ctx.Err()
	if err == nil {
		s.progress("%s", step.title)
		err = step.run(s, ctx)
	}
	if err == nil {
		return ""
	}
	s.incomplete = true
	if ctx.Err() != nil {
		return interrupted
	}
	s.progress("  failed: %v", err)
	return fmt.Sprintf("the step '%s' failed: %s", step.title, summarize(err))
}

func (s *session) report(region string, removed bool) report {
	return report{
		Region: region, Complete: !s.incomplete && len(s.findings) > 0, Removed: removed,
		Findings: lists.Map(assumptions, func(a *assumption) finding {
			f := cmp.Or(
				s.findings[a],
				finding{Status: notChecked, Detail: cmp.Or(a.unchecked, "the run did not get this far")},
			)
			f.ID, f.Assumption = a.id, a.text
			return f
		}),
	}
}

// settle waits until reads show the last write, for a check in which "nothing changed" is an outcome.
func (s *session) settle(ctx context.Context) error {
	return sleep(ctx, longestPause+2*s.lag)
}

// onNew makes a call that names a resource so new that the cloud may not know it everywhere yet.
func (s *session) onNew(ctx context.Context, send func() error) error {
	return s.retry(ctx, send, outscale.NotFound, outscale.Conflict)
}

// inOrder runs functions until one fails.
func inOrder(ctx context.Context, functions ...func(context.Context) error) error {
	for _, f := range functions {
		if err := f(ctx); err != nil {
			return err
		}
	}
	return nil
}

// first returns the first item that matches, or nil.
func first[T any](items []*T, match func(*T) bool) *T {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return items[i]
	}
	return nil
}
