// Package cli is the command line of osc-ccm. Each command has one file, with its flags, its call and its output.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/component-base/cli"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/version"
)

// exitError is an error with an exit code other than 1. Its cause may be nil if all has been said.
type exitError struct {
	code  int
	cause error
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }

// Main runs the command that the arguments name. If that fails, it ends the process.
func Main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()

	root := newControllerCommand(ctx)
	addSubcommands(root, newStatusCommand(), newDoctorCommand(), newPlanCommand(), newValidateCommand(), newCleanupCommand(),
		newGuardCommand(), newLabelerCommand(), newVersionCommand())
	// Manifests for the labeler of Outscale's CCM run it by this name.
	if filepath.Base(os.Args[0]) == "osc-labeler" {
		root.SetArgs(append([]string{"labeler"}, os.Args[1:]...))
	}
	root.SetContext(ctx)
	// Otherwise klog ignores the logger in a context, which is how commands keep log lines out of their output.
	root.PersistentPreRun = func(*cobra.Command, []string) { klog.EnableContextualLogging(true) }
	if err := cli.RunNoErrOutput(root); err != nil {
		exit(err)
	}
}

// exit ends the process with a line for each cause.
func exit(err error) {
	code := 1
	if e, ok := errors.AsType[exitError](err); ok {
		code, err = e.code, e.cause
	}
	klog.Flush()
	if err != nil {
		for line := range strings.SplitSeq(err.Error(), "\n") {
			fmt.Fprintln(os.Stderr, "osc-ccm:", cluster.Printable(line))
		}
	}
	os.Exit(code)
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  osc-ccm version",
		Run:     printVersion,
	}
}

func printVersion(cmd *cobra.Command, _ []string) {
	fmt.Fprintln(cmd.OutOrStdout(), "osc-ccm", version.String())
}
