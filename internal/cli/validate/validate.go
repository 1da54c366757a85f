// Package validate is the validate command: it checks manifests with the controller's own parser, and makes no call.
package validate

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cli/display"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/manifests"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
)

// Report is the output of the command. Its JSON form is documented, so fields are only ever added.
type Report struct {
	Services []Service `json:"services"`
	// Errors name the files that could not be checked.
	Errors []string `json:"errors,omitempty"`
}

// Service is the verdict on one manifest.
type Service struct {
	Name string `json:"name"`
	File string `json:"file"`
	// Skipped is true if the Service's class leaves it to another controller.
	Skipped  bool     `json:"skipped,omitempty"`
	Problems []string `json:"problems,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// Check judges manifests as if they were applied together to an empty cluster. unread has the errors of the other files.
func Check(options loadbalancer.Options, found []manifests.Manifest, unread []error) Report {
	applied := manifests.Apply(found, nil)
	var together []*v1.Service
	var verdicts []loadbalancer.ServiceReport
	for _, a := range applied {
		if a.ReplacedBy == "" {
			together = append(together, a.Service)
		} else {
			// Two overlays may each define a Service. Both are checked, and they do not clash with each other.
			verdicts = append(verdicts, loadbalancer.Check(options, []*v1.Service{a.Service})...)
		}
	}
	byService := map[*v1.Service]loadbalancer.ServiceReport{}
	for _, verdict := range append(verdicts, loadbalancer.Check(options, together)...) {
		byService[verdict.Service] = verdict
	}
	clashes := nodePortClashes(together)
	return Report{Errors: lists.Map(unread, error.Error), Services: lists.Map(applied, func(a manifests.Applied) Service {
		verdict, served := byService[a.Service]
		s := Service{Name: manifests.Key(a.Service), File: a.File, Skipped: !served, Warnings: verdict.Warnings}
		s.Problems = slices.Concat(verdict.Problems, clashes[a.Service])
		if a.ReplacedBy != "" {
			s.Warnings = append(s.Warnings, fmt.Sprintf("%s defines this Service again; if both are applied, only that one counts", a.ReplacedBy))
		}
		return s
	})}
}

// nodePortClashes finds what the API server would refuse before the controller saw it: a node port that is taken.
func nodePortClashes(services []*v1.Service) map[*v1.Service][]string {
	holders, clashes := map[int32]*v1.Service{}, map[*v1.Service][]string{}
	for _, service := range services {
		ports := lists.Map(service.Spec.Ports, func(p v1.ServicePort) int32 { return p.NodePort })
		for _, port := range append(ports, service.Spec.HealthCheckNodePort) {
			if holder := holders[port]; holder == nil {
				holders[port] = service
			} else if port != 0 && holder != service {
				clashes[service] = lists.AppendNew(clashes[service],
					fmt.Sprintf("Service %s asks for node port %d too, and only one can have it; choose another", manifests.Key(holder), port))
			}
		}
	}
	return clashes
}

// Count returns the number of problems and of warnings.
func (r Report) Count() (problems, warnings int) {
	for _, s := range r.Services {
		problems, warnings = problems+len(s.Problems), warnings+len(s.Warnings)
	}
	return problems, warnings
}

// String leaves out the Errors, which the command prints as its own.
func (r Report) String() string {
	var page display.Page
	for _, s := range r.Services {
		verdict := ""
		if s.Skipped {
			verdict = " skipped, as its loadBalancerClass leaves it to another controller"
		} else if len(s.Problems)+len(s.Warnings) == 0 {
			verdict = " ok"
		}
		page.Linef("Service %s in %s:%s", s.Name, s.File, verdict)
		page.List("  problem: ", s.Problems)
		page.List("  warning: ", s.Warnings)
	}
	problems, warnings := r.Count()
	caveat := ""
	if len(r.Errors) > 0 {
		caveat = " Not everything could be checked."
	}
	page.Linef("LoadBalancer Services: %d. Problems: %d. Warnings: %d.%s", len(r.Services), problems, warnings, caveat)
	return page.String()
}
