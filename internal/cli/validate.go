package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/osc-ccm/osc-ccm/internal/cli/validate"
	"github.com/osc-ccm/osc-ccm/internal/manifests"
)

func newValidateCommand() *cobra.Command {
	var files manifests.Options
	var services serviceFlags
	var output outputFormat
	var strict bool
	cmd := &cobra.Command{
		Use:   "validate -f FILE...",
		Short: "Check the Services in manifests, with no keys and no cluster",
		Long: "Check the LoadBalancer Services in manifests as the controller would, alone and against each other. Give it the flags\n" +
			"that the controller has. The exit code is 0 if there is no problem, 1 if there is one, and 2 if it could not check.",
		Example: `  # Check a folder and a file
  osc-ccm validate -f manifests/ -f ingress.yaml

  # Check a chart in CI, and fail on warnings too
  helm template web ./chart | osc-ccm validate --strict -n shop -f -`,
		// A shell turns -f *.yaml into one flag and further arguments.
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if files.Paths = append(files.Paths, args...); len(files.Paths) == 0 {
				return errors.New("there is nothing to check; pass -f with a file, a folder, or - for standard input")
			}
			if err := services.complete(); err != nil {
				return err
			}
			found, unread := files.Read(cmd.InOrStdin())
			report := validate.Check(services.Options, found, unread)
			if err := errors.Join(append(unread, output.write(cmd.OutOrStdout(), report))...); err != nil {
				return err
			}
			if problems, warnings := report.Count(); problems > 0 || strict && warnings > 0 {
				return exitError{code: exitProblem}
			}
			return nil
		},
	}
	files.AddFlags(cmd.Flags())
	services.addFlags(cmd.Flags())
	output.addFlag(cmd)
	cmd.Flags().BoolVar(&strict, "strict", false, "Exit with 1 for a warning too.")
	return asCheck(cmd)
}
