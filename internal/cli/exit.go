package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

const (
	exitFailure = 1

	// The commands that check something, doctor and validate, tell a problem that they found from their own failure.
	exitProblem   = 1
	exitUnchecked = 2
)

// exitError is an error with an exit code. Its cause is nil if there is nothing more to print.
type exitError struct {
	code  int
	cause error
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }

// exit prints an error and ends the process.
func exit(err error) {
	e := withExitCode(err, exitFailure)
	klog.Flush()
	if e.cause != nil {
		for line := range strings.SplitSeq(e.cause.Error(), "\n") {
			fmt.Fprintln(os.Stderr, "osc-ccm:", cluster.Printable(line))
		}
	}
	os.Exit(e.code)
}

// withExitCode gives a code to an error that has none yet.
func withExitCode(err error, code int) exitError {
	if e, ok := errors.AsType[exitError](err); ok {
		return e
	}
	return exitError{code: code, cause: err}
}

// withCheckExitCodes makes every failure of a command, even a wrong flag, end with exitUnchecked.
func withCheckExitCodes(cmd *cobra.Command) *cobra.Command {
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := run(cmd, args); err != nil {
			return withExitCode(err, exitUnchecked)
		}
		return nil
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return withExitCode(explainFlagError(cmd, err), exitUnchecked)
	})
	return cmd
}
