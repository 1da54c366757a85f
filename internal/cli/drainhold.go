package cli

import "github.com/spf13/cobra"

// newDrainHoldCommand returns what the pods of pkg/drainhold run. The image has no other program that could wait.
func newDrainHoldCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "drain-hold",
		Short:   "Do nothing until SIGTERM or SIGINT, in the pod that makes a drain wait",
		Example: "  osc-ccm drain-hold",
		Run:     func(cmd *cobra.Command, _ []string) { <-cmd.Context().Done() },
	}
}
