package main

import (
	"github.com/spf13/cobra"

	"github.com/osc-ccm/osc-ccm/internal/status"
	"github.com/osc-ccm/osc-ccm/internal/target"
)

func newStatusCommand() *cobra.Command {
	var flags targetFlags
	var only target.Selection
	cmd := &cobra.Command{
		Use:   "status",
		Short: "List the cluster's load balancers, their health, and the use of quotas",
		Long: "List each Service with its LBUs, addresses and health, then retained and orphaned LBUs, then the use of quotas.\n" +
			"It changes nothing, and its exit code is 0 whatever it finds.",
		Example: `  # List the load balancers of the current context, or of one namespace
  osc-ccm status
  osc-ccm status -n shop

  # List the LBUs that have outlived their Service
  osc-ccm status -o json | jq -r '.orphans[].name'`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, t, err := flags.open(cmd)
			if err != nil {
				return err
			}
			if t.KubeErr != nil {
				return t.KubeErr
			}
			report, err := status.Read(ctx, t.Inventory, status.Request{Cluster: t.Cluster(), LoadBalancers: flags.services.Options, Only: only})
			if err != nil {
				return err
			}
			report.Region = t.Region
			return flags.output.write(cmd.OutOrStdout(), report)
		},
	}
	flags.addFlags(cmd)
	cmd.Flags().StringVarP(&only.Namespace, "namespace", "n", "", "List only the load balancers of this namespace.")
	return cmd
}
