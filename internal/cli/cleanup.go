package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/osc-ccm/osc-ccm/internal/cli/target"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/pkg/routes"
)

func newCleanupCommand() *cobra.Command {
	var flags targetFlags
	var clusterCIDR string
	var retained []string
	cmd := &cobra.Command{
		Use:   "cleanup",
		Short: "List what a cluster has left in its Net, and delete it with --yes",
		Long: "List the LBUs, security groups and pod routes that a cluster no longer needs, and delete them with --yes.\n" +
			"While any VM of the cluster exists, --yes needs that cluster's --context or --kubeconfig: the current context is not enough.\n" +
			"It never deletes the kube-api LBU, and a retained LBU only if --retained names it.",
		Example: `  # List what is left over, then delete it
  osc-ccm cleanup --context prod
  osc-ccm cleanup --context prod --yes

  # Give up the address of a retained LBU too
  osc-ccm cleanup --context prod --retained shop-web --yes

  # Clean up after a cluster whose VMs are gone
  OSC_CLUSTER_ID=old osc-ccm cleanup --cluster-cidr 10.244.0.0/16 --yes`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			podRange, err := routes.ParseClusterCIDR(clusterCIDR)
			if err != nil {
				return err
			}
			ctx, t, err := flags.open(cmd)
			if err != nil {
				return err
			}
			// The cleaner does without another cluster's kubeconfig, but only once no VM of this one is left.
			if t.KubeErr != nil && !errors.Is(t.KubeErr, target.ErrOtherCluster) {
				return t.KubeErr
			}
			cleaner := Cleaner{
				Inventory: t.Inventory, ReadCluster: t.Kube.Objects, LoadBalancers: flags.services.Options, ClusterCIDR: podRange,
				Retained: lists.Map(retained, func(name string) cluster.LBUName { return cluster.LBUName(name) }),
				Progress: func(line string) { tell(cmd, "%s", line) },
			}
			run := cleaner.List
			if flags.Destructive {
				run = cleaner.Delete
			}
			report, err := run(ctx)
			if err != nil && len(report.Deleted) == 0 {
				return errors.Join(t.KubeErr, err)
			}
			if t.Kube.Client != nil && !flags.Kubeconfig.Named() && len(report.Remaining) > 0 {
				report.Notes = append(report.Notes, "To delete these, name the context too: --context="+t.Kube.Context+" --yes")
			}
			return errors.Join(err, flags.output.write(cmd.OutOrStdout(), report))
		},
	}
	flags.addFlags(cmd)
	fs := cmd.Flags()
	fs.StringVar(&clusterCIDR, "cluster-cidr", "", "The pods' range, if the controller routed it. Without it, no route is removed.")
	fs.StringSliceVar(&retained, "retained", nil, "Names of retained LBUs to delete too. Their addresses are lost for good.")
	fs.BoolVar(&flags.Destructive, "yes", false, "Delete what is listed, and wait until it is gone.")
	return cmd
}
