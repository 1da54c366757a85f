package cli

import (
	"context"
	"errors"
	"net"
	"net/netip"

	"github.com/spf13/cobra"

	"github.com/osc-ccm/osc-ccm/internal/cli/doctor"
	"github.com/osc-ccm/osc-ccm/internal/cli/target"
	"github.com/osc-ccm/osc-ccm/pkg/routes"
)

func newDoctorCommand() *cobra.Command {
	var flags targetFlags
	var req doctor.Request
	var only selectionFlags
	var clusterCIDR string
	cmd := &cobra.Command{
		Use:   "doctor [NAMESPACE/NAME]...",
		Short: "Walk the cluster's network paths and name the hop that stops each",
		Long: "Walk the paths of the kube-api endpoint, of each Service and of the pods, and name the hop that stops each. It changes nothing.\n" +
			"The exit code is 0 if no path is broken, 1 if one is, and 2 if it could not check.",
		Example: `  # Check the whole cluster of the current context
  osc-ccm doctor

  # Check one Service, or those of a namespace
  osc-ccm doctor shop/web
  osc-ccm doctor -n shop

  # Find out why Kubernetes is out of reach, with cloud keys alone
  OSC_CLUSTER_ID=prod osc-ccm doctor --profile prod`,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			req.ClusterCIDR, err = routes.ParseClusterCIDR(clusterCIDR)
			if err = errors.Join(err, req.Endpoint.OrAuto().Validate()); err != nil {
				return err
			}
			ctx, t, err := flags.open(cmd)
			if err != nil {
				return err
			}
			if errors.Is(t.KubeErr, target.ErrOtherCluster) {
				return t.KubeErr
			}
			if req.Only, err = only.selection(args, t); err != nil {
				return err
			}
			req.Cluster, req.KubeErr, req.LoadBalancers, req.Resolve = t.Cluster(), t.KubeErr, flags.services.Options, lookUpIPv4
			req.LoadBalancers.ReservedIP = req.Endpoint.IP()
			report, err := doctor.Examine(ctx, t.Inventory, req)
			if err != nil {
				return err
			}
			switch err := flags.output.write(cmd.OutOrStdout(), report); {
			case err != nil:
				return err
			case report.Verdict == doctor.Broken:
				return exitError{code: exitProblem}
			case report.Verdict == doctor.Incomplete:
				return exitError{code: exitUnchecked}
			default:
				return nil
			}
		},
	}
	flags.addFlags(cmd)
	req.Endpoint.AddFlags(cmd.Flags())
	only.addFlags(cmd, &flags.Kubeconfig)
	cmd.Flags().StringVar(&clusterCIDR, "cluster-cidr", "", "The pods' range, if the controller routes it. Without it, the pods' path is not walked.")
	return asCheck(cmd)
}

func lookUpIPv4(ctx context.Context, host string) ([]netip.Addr, error) {
	return net.DefaultResolver.LookupNetIP(ctx, "ip4", host)
}
