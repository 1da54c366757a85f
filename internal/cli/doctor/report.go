package doctor

import (
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Verdict sums up a report.
type Verdict string

// The verdicts.
const (
	Healthy Verdict = "healthy"
	Broken  Verdict = "broken"
	// Incomplete means that no path is known to be broken, but a read that some need has failed.
	Incomplete Verdict = "incomplete"
)

// Report is the output of the command. Its JSON form is documented, so fields are only ever added.
type Report struct {
	Cluster  string    `json:"cluster"`
	Verdict  Verdict   `json:"verdict"`
	Subjects []Subject `json:"subjects"`
	Warnings []string  `json:"warnings"`
	// Notes are worth knowing, and need no action.
	Notes []string `json:"notes,omitempty"`
}

// Subject is the kube-api endpoint, one Service or the pod network.
type Subject struct {
	Name string `json:"name"`
	// Share is the key under which a Service shares its LBU. Only the Service's own ports are walked.
	Share    string    `json:"share,omitempty"`
	Findings []Finding `json:"findings"`
	// Changes are what the controller would do now, and Problems what it would leave.
	Changes  []change.Entry `json:"changes,omitempty"`
	Problems []string       `json:"problems,omitempty"`
}

// Finding is all the paths of one purpose that share a verdict.
type Finding struct {
	Purpose string          `json:"purpose"`
	State   network.State   `json:"state"`
	Paths   int             `json:"paths"`
	From    []string        `json:"from"`
	To      []string        `json:"to"`
	Ports   []outscale.Port `json:"ports,omitempty"`
	// Passed are the open hops that all of the paths take before Hop.
	Passed []network.Hop `json:"passed,omitempty"`
	// Hop is the first broken hop or, if there is none, the first unknown one.
	Hop network.Hop `json:"hop,omitzero"`
}

func newSubject(name string, p change.Plan, problems []string) Subject {
	return Subject{Name: name, Findings: []Finding{}, Changes: p.Entries(), Problems: problems}
}

func (r *Report) add(subject Subject) {
	if len(subject.Findings)+len(subject.Problems) > 0 {
		r.Subjects = append(r.Subjects, subject)
	}
}

// count returns the number of paths in a state.
func (r *Report) count(state network.State) (paths int) {
	for _, subject := range r.Subjects {
		for _, finding := range subject.Findings {
			if finding.State == state {
				paths += finding.Paths
			}
		}
	}
	return paths
}

// add folds a path into the finding with the same purpose and the same deciding hop.
func (s *Subject) add(purpose string, path network.Path) {
	state, hop, passed := path.State(), network.Hop{}, []network.Hop(nil)
	for _, h := range path.Hops {
		if h.State != network.Open && h.State == state {
			hop = h
			break
		} else if h.State == network.Open {
			passed = lists.AppendNew(passed, h)
		}
	}
	i := slices.IndexFunc(s.Findings, func(f Finding) bool { return f.Purpose == purpose && f.Hop == hop })
	if i < 0 {
		// Findings of one purpose stay together.
		i = len(s.Findings)
		for j, f := range s.Findings {
			if f.Purpose == purpose {
				i = j + 1
			}
		}
		s.Findings = slices.Insert(s.Findings, i, Finding{Purpose: purpose, State: state, Hop: hop, Passed: passed})
	}
	f := &s.Findings[i]
	f.Paths++
	f.From, f.To = lists.AppendNew(f.From, path.From), lists.AppendNew(f.To, path.To)
	if path.Port > 0 {
		f.Ports = lists.AppendNew(f.Ports, path.Port)
	}
	f.Passed = slices.DeleteFunc(f.Passed, func(h network.Hop) bool { return !slices.Contains(passed, h) })
}

func (s *Subject) addDeadEnd(purpose, from, to string, hop network.Hop) {
	hop.State = network.Broken
	s.add(purpose, network.Path{From: from, To: to, Hops: []network.Hop{hop}})
}
