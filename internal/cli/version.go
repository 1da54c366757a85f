package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/osc-ccm/osc-ccm/internal/version"
)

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
