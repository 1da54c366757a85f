package cli

import (
	"errors"
	"fmt"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// mostTypos is how far a name may be from the one that is suggested for it.
const mostTypos = 2

const rootExamples = `

Examples:
  # Run the controllers, as the chart does
  osc-ccm --control-plane-lb=auto

  # See the load balancers of the current context, then ask why one gets no traffic
  osc-ccm status
  osc-ccm doctor shop/web`

// addSubcommands also mends the framework's help, which hides subcommands and answers a wrong flag with all of itself.
func addSubcommands(root *cobra.Command, commands ...*cobra.Command) {
	root.AddCommand(commands...)
	root.InitDefaultCompletionCmd()
	root.Long += "\n\nCommands:"
	for _, command := range root.Commands() {
		plain := &cobra.Command{}
		command.SetHelpFunc(plain.HelpFunc())
		command.SetUsageFunc(plain.UsageFunc())
		if command.Args == nil {
			command.Args, command.ValidArgsFunction = cobra.NoArgs, cobra.NoFileCompletions
		}
		if command.Name() == "completion" {
			command.Example = "  source <(osc-ccm completion bash)"
		}
		root.Long += fmt.Sprintf("\n  %-11s %s", command.Name(), command.Short)
	}
	root.Long += rootExamples
	root.SilenceUsage, root.SuggestionsMinimumDistance, root.Args = true, mostTypos, noUnknownCommand
	root.SetFlagErrorFunc(explainFlagError)
}

// noUnknownCommand lets empty arguments pass, as the framework does: templates leave them behind.
func noUnknownCommand(root *cobra.Command, args []string) error {
	for _, arg := range args {
		if arg == "" {
			continue
		}
		if near := root.SuggestionsFor(arg); len(near) > 0 {
			return fmt.Errorf("unknown command %q; did you mean %s?", arg, near[0])
		}
		return fmt.Errorf("unknown command %q; see %s --help", arg, root.Name())
	}
	return nil
}

// explainFlagError makes one line of a wrong flag.
func explainFlagError(cmd *cobra.Command, err error) error {
	// After a mistyped command, its flags are unknown too.
	if !cmd.HasParent() {
		if err := noUnknownCommand(cmd, cmd.Flags().Args()); err != nil {
			return err
		}
	}
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() == "" {
		nearest, least := "", mostTypos+1
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if typos := levenshtein.ComputeDistance(unknown.GetSpecifiedName(), flag.Name); typos < least && !flag.Hidden {
				nearest, least = flag.Name, typos
			}
		})
		if nearest != "" {
			return fmt.Errorf("%w; did you mean --%s?", err, nearest)
		}
	}
	return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
}

// Scripts read 1 as "something is wrong with what was checked", so every failure of a check itself is 2.
const (
	exitProblem   = 1
	exitUnchecked = 2
)

// asCheck gives a command those exit codes.
func asCheck(cmd *cobra.Command) *cobra.Command {
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return unchecked(run(cmd, args)) }
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return unchecked(explainFlagError(cmd, err)) })
	return cmd
}

func unchecked(err error) error {
	if _, hasCode := errors.AsType[exitError](err); hasCode || err == nil {
		return err
	}
	return exitError{code: exitUnchecked, cause: err}
}
