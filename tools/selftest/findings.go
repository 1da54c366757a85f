package main

import (
	"cmp"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// judge records whether an assumption holds, and what was seen if it does not.
func (s *session) judge(a *assumption, holds bool, otherwise string) {
	s.findings[a] = finding{Status: confirmed}
	if !holds {
		s.findings[a] = finding{Status: contradicted, Detail: otherwise, Consequence: a.consequence}
	}
}

// observe records the outcome of an unknown. One that is not on its list is a contradiction.
func (s *session) observe(a *assumption, seen outcome) {
	s.findings[a] = finding{Status: observed, Outcome: seen}
	if !slices.Contains(a.outcomes, seen) {
		s.findings[a] = finding{
			Status:      contradicted,
			Outcome:     seen,
			Consequence: "osc-ccm was never tested with this outcome",
		}
	}
}

// observeEither records the first outcome on an unknown's list if a condition holds, and else the second.
func (s *session) observeEither(a *assumption, holds bool) {
	if holds {
		s.observe(a, a.outcomes[0])
	} else {
		s.observe(a, a.outcomes[1])
	}
}

func (s *session) skip(a *assumption, why string) {
	s.findings[a] = finding{Status: notChecked, Detail: why}
}

// addDetail adds a measurement or a code to a finding.
func (s *session) addDetail(a *assumption, detail string) {
	f := s.findings[a]
	f.Detail = detail
	s.findings[a] = f
}

var outcomesOfClasses = map[outscale.Class]outcome{
	outscale.Busy: busy, outscale.Conflict: conflict, outscale.NotFound: notFound, outscale.Invalid: invalid,
}

// isAnswer reports whether the result of a call says something about the request. A quota, a missing permission
// and an outage do not, and leave the assumption unchecked.
func (s *session) isAnswer(a *assumption, err error) bool {
	if err == nil || outcomesOfClasses[outscale.ClassOf(err)] != "" {
		return true
	}
	s.incomplete = true
	s.progress("  failed: %v", err)
	s.skip(a, summarize(err))
	return false
}

// observeAnswer records the result of a call as the outcome of an unknown.
func (s *session) observeAnswer(a *assumption, err error) {
	if s.isAnswer(a, err) {
		s.observe(a, cmp.Or(outcomesOfClasses[outscale.ClassOf(err)], accepted))
		if err != nil {
			s.addDetail(a, summarize(err))
		}
	}
}

// expectAccepted judges an assumption that a call succeeds.
func (s *session) expectAccepted(a *assumption, err error) {
	if s.isAnswer(a, err) {
		s.judge(a, err == nil, summarize(err))
	}
}

// expectRefused judges an assumption that a call fails.
func (s *session) expectRefused(a *assumption, err error) {
	if s.isAnswer(a, err) {
		s.judge(a, err != nil, "the call was accepted")
	}
}
