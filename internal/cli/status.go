package cli

import (
	"github.com/spf13/cobra"

	"github.com/osc-ccm/osc-ccm/internal/cli/status"
)

func newStatusCommand() *cobra.Command {
	var flags targetFlags
	var only selectionFlags
	cmd := &cobra.Command{
		Use:   "status [NAMESPACE/NAME]...",
		Short: "List the cluster's load balancers, their health, and the use of quotas",
		Long: "List each Service with its LBUs, addresses and health, then retained and orphaned LBUs, then the use of quotas.\n" +
			"It changes nothing, and its exit code is 0 whatever it finds.",
		Example: `  # List the load balancers of the current context, or of one namespace
  osc-ccm status
  osc-ccm status -n shop

  # List the LBUs that have outlived their Service
  osc-ccm status -o json | jq -r '.orphans[].name'`,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, t, err := flags.open(cmd)
			if err != nil {
				return err
			}
			if t.KubeErr != nil {
				return t.KubeErr
			}
			req := status.Request{Cluster: t.Cluster(), LoadBalancers: flags.services.Options}
			if req.Only, err = only.selection(args, t); err != nil {
				return err
			}
			report, err := status.Read(ctx, t.Inventory, req)
			if err != nil {
				return err
			}
			report.Region = t.Region
			return flags.output.write(cmd.OutOrStdout(), report)
		},
	}
	flags.addFlags(cmd)
	only.addFlags(cmd, &flags.Kubeconfig)
	return cmd
}
