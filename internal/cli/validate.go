package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cli/display"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/manifests"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
)

type validateCommand struct {
	files    manifests.Options
	services serviceFlags
	output   outputFormat
	strict   bool
}

func newValidateCommand() *cobra.Command {
	var c validateCommand
	cmd := &cobra.Command{
		Use:   "validate -f FILE...",
		Short: "Check the Services in manifests, with no keys and no cluster",
		Long: "Check the LoadBalancer Services in manifests as the controller would, alone and against each other. " +
			"Give it the flags\nthat the controller has. " +
			"The exit code is 0 if there is no problem, 1 if there is one, and 2 if it could not check.",
		Example: `  # Check a folder and a file
  osc-ccm validate -f manifests/ -f ingress.yaml

  # Check a chart in CI, and fail on warnings too
  helm template web ./chart | osc-ccm validate --strict -n shop -f -`,
		// A shell turns -f *.yaml into one flag and further arguments.
		Args: cobra.ArbitraryArgs,
		RunE: c.run,
	}
	c.files.AddFlags(cmd.Flags())
	c.services.addFlags(cmd.Flags())
	c.output.addFlag(cmd)
	cmd.Flags().BoolVar(&c.strict, "strict", false, "Exit with 1 for a warning too.")
	return withCheckExitCodes(cmd)
}

func (c *validateCommand) run(cmd *cobra.Command, args []string) error {
	defer exitOnInterrupt(cmd.Context(), exitUnchecked)()
	c.files.Paths = append(c.files.Paths, args...)
	if len(c.files.Paths) == 0 {
		return errors.New("there is nothing to check; pass -f with a file, a folder, or - for standard input")
	}
	if err := c.services.complete(); err != nil {
		return err
	}
	found, readErrs := c.files.Read(cmd.InOrStdin())
	report := validateReport{
		Services: validateManifests(c.services.Options, found),
		Errors:   lists.Map(readErrs, error.Error),
	}
	writeErr := c.output.write(cmd.OutOrStdout(), report)
	if err := errors.Join(append(readErrs, writeErr)...); err != nil {
		return err
	}
	problems, warnings := report.count()
	if problems > 0 || (c.strict && warnings > 0) {
		return exitError{code: exitProblem}
	}
	return nil
}

// validateReport is the output of validate. Its JSON form is documented, so fields are only ever added.
type validateReport struct {
	Services []validatedService `json:"services"`
	// Errors name the files that could not be checked.
	Errors []string `json:"errors,omitempty"`
}

// validatedService is the result for one manifest.
type validatedService struct {
	Name string `json:"name"`
	File string `json:"file"`
	// Skipped is true if the Service's class leaves it to another controller.
	Skipped  bool     `json:"skipped,omitempty"`
	Problems []string `json:"problems,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// validateManifests checks manifests with the controller's own parser, as if they were applied together to an empty
// cluster. It makes no call.
func validateManifests(options loadbalancer.Options, found []manifests.Manifest) []validatedService {
	applied := manifests.Apply(found, nil)
	checked := map[*v1.Service]loadbalancer.ServiceReport{}
	check := func(services ...*v1.Service) {
		for _, report := range loadbalancer.Check(options, services) {
			checked[report.Service] = report
		}
	}
	var together []*v1.Service
	for _, a := range applied {
		if a.ReplacedBy == "" {
			together = append(together, a.Service)
		} else {
			// Two overlays may each define a Service. Check the first alone, so that the two do not clash.
			check(a.Service)
		}
	}
	check(together...)
	clashes := nodePortClashes(together)

	return lists.Map(applied, func(a manifests.Applied) validatedService {
		report, served := checked[a.Service]
		result := validatedService{
			Name:     manifests.Key(a.Service),
			File:     a.File,
			Skipped:  !served,
			Problems: slices.Concat(report.Problems, clashes[a.Service]),
			Warnings: report.Warnings,
		}
		if a.ReplacedBy != "" {
			result.Warnings = append(result.Warnings,
				a.ReplacedBy+" defines this Service again; if both are applied, only that one counts")
		}
		return result
	})
}

// nodePortClashes finds what the API server would refuse before the controller saw it: a node port that is taken.
func nodePortClashes(services []*v1.Service) map[*v1.Service][]string {
	owners := map[int32]*v1.Service{}
	clashes := map[*v1.Service][]string{}
	for _, service := range services {
		for _, port := range manifests.NodePorts(service) {
			owner, taken := owners[port]
			if !taken {
				owners[port] = service
			} else if owner != service {
				clash := fmt.Sprintf("Service %s asks for node port %d too, and only one can have it; choose another",
					manifests.Key(owner), port)
				clashes[service] = lists.AppendNew(clashes[service], clash)
			}
		}
	}
	return clashes
}

func (r validateReport) count() (problems, warnings int) {
	for _, service := range r.Services {
		problems += len(service.Problems)
		warnings += len(service.Warnings)
	}
	return problems, warnings
}

// String leaves out the Errors, which the command prints on standard error.
func (r validateReport) String() string {
	var page display.Page
	for _, service := range r.Services {
		verdict := ""
		switch {
		case service.Skipped:
			verdict = " skipped, as its loadBalancerClass leaves it to another controller"
		case len(service.Problems) == 0 && len(service.Warnings) == 0:
			verdict = " ok"
		}
		page.Linef("Service %s in %s:%s", service.Name, service.File, verdict)
		page.List("  problem: ", service.Problems)
		page.List("  warning: ", service.Warnings)
	}
	caveat := ""
	if len(r.Errors) > 0 {
		caveat = " Not everything could be checked."
	}
	problems, warnings := r.count()
	page.Linef("LoadBalancer Services: %d. Problems: %d. Warnings: %d.%s", len(r.Services), problems, warnings, caveat)
	return page.String()
}
