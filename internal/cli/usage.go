package cli

import (
	"errors"
	"fmt"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// maxTypos is how far a mistyped name may be from the one that is suggested for it.
const maxTypos = 2

const rootExamples = `

Examples:
  # Run the controllers, as the Cluster API templates do
  osc-ccm --control-plane-health-check=readyz

  # See the load balancers of the current context, then ask why one gets no traffic
  osc-ccm status
  osc-ccm doctor shop/web`

// setUpHelp corrects the help of k8s.io/cloud-provider, which hides subcommands and prints every flag after a typo.
func setUpHelp(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	root.Long += "\n\nCommands:"
	defaults := &cobra.Command{}
	for _, command := range root.Commands() {
		command.SetHelpFunc(defaults.HelpFunc())
		command.SetUsageFunc(defaults.UsageFunc())
		if command.Args == nil {
			command.Args = cobra.NoArgs
			command.ValidArgsFunction = cobra.NoFileCompletions
		}
		if command.Name() == "completion" {
			command.Example = "  source <(osc-ccm completion bash)"
		}
		root.Long += fmt.Sprintf("\n  %-11s %s", command.Name(), command.Short)
	}
	root.Long += rootExamples
	root.SilenceUsage = true
	root.SuggestionsMinimumDistance = maxTypos
	root.Args = rejectUnknownCommand
	root.SetFlagErrorFunc(explainFlagError)
}

func rejectUnknownCommand(root *cobra.Command, args []string) error {
	for _, arg := range args {
		// Templates of manifests leave empty arguments behind, and k8s.io/cloud-provider accepts them too.
		if arg == "" {
			continue
		}
		if similar := root.SuggestionsFor(arg); len(similar) > 0 {
			return fmt.Errorf("unknown command %q; did you mean %s?", arg, similar[0])
		}
		return fmt.Errorf("unknown command %q; see %s --help", arg, root.Name())
	}
	return nil
}

// explainFlagError says in one line what is wrong with a flag.
func explainFlagError(cmd *cobra.Command, flagErr error) error {
	// The flags of a mistyped command are unknown too, but the command is the mistake to report.
	if !cmd.HasParent() {
		if err := rejectUnknownCommand(cmd, cmd.Flags().Args()); err != nil {
			return err
		}
	}
	unknown, isUnknown := errors.AsType[*pflag.NotExistError](flagErr)
	if isUnknown && unknown.GetSpecifiedShortnames() == "" {
		if similar := similarFlag(cmd.Flags(), unknown.GetSpecifiedName()); similar != "" {
			return fmt.Errorf("%w; did you mean --%s?", flagErr, similar)
		}
	}
	return fmt.Errorf("%w; see %s --help", flagErr, cmd.CommandPath())
}

// similarFlag returns the name of the flag that is closest to a mistyped one, or "" if none is close.
func similarFlag(flags *pflag.FlagSet, mistyped string) string {
	closest := ""
	fewestTypos := maxTypos + 1
	flags.VisitAll(func(flag *pflag.Flag) {
		typos := levenshtein.ComputeDistance(mistyped, flag.Name)
		if typos < fewestTypos && !flag.Hidden {
			closest = flag.Name
			fewestTypos = typos
		}
	})
	return closest
}
