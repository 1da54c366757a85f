package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/osc-ccm/osc-ccm/internal/cli/preview"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/manifests"
	"github.com/osc-ccm/osc-ccm/pkg/routes"
)

func newPlanCommand() *cobra.Command {
	var flags targetFlags
	files := manifests.Options{AllTypes: true}
	var req preview.Request
	var clusterCIDR string
	repair := controller.Fix
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Print what the controller would change now, and change nothing",
		Long: "Print what the controller would change now, and change nothing. Give it the flags that the controller has.\n" +
			"With -f, it plans only the Services in those files, as if they were applied.",
		Example: `  # See what osc-ccm would do to a cluster before it is installed there
  osc-ccm plan --context prod

  # See what an upgrade of a chart would do to its load balancers
  helm template web ./chart | osc-ccm plan -n shop -f -`,
		// A shell turns -f *.yaml into one flag and further arguments.
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if len(files.Paths) == 0 && len(args) > 0 {
				return fmt.Errorf("unexpected argument %q; name a file with -f", args[0])
			}
			files.Paths = append(files.Paths, args...)
			req.ClusterCIDR, err = routes.ParseClusterCIDR(clusterCIDR)
			if err = errors.Join(err, req.Endpoint.Validate()); err != nil {
				return err
			}
			if req.OnlyManifests = len(files.Paths) > 0; req.OnlyManifests {
				// As with kubectl, a Service that names no namespace goes to the context's. open reports a bad kubeconfig.
				kube, _ := flags.Kubeconfig.Open()
				files.Namespace = cmp.Or(files.Namespace, kube.Namespace)
				var errs []error
				if req.Manifests, errs = files.Read(cmd.InOrStdin()); len(errs) > 0 {
					return errors.Join(errs...)
				}
			} else if files.Namespace != "" {
				return errors.New("--namespace applies to the files of -f; without -f, the whole cluster is planned")
			}
			ctx, t, err := flags.open(cmd)
			if err != nil {
				return err
			}
			if t.KubeErr != nil {
				return t.KubeErr
			}
			req.Cluster, req.LoadBalancers = t.Cluster(), flags.services.Options
			req.LoadBalancers.ReportOnly, req.LoadBalancers.ReservedIP = repair == controller.Report, req.Endpoint.IP()
			report, err := preview.Make(ctx, t.Inventory, req)
			if err != nil {
				return err
			}
			return flags.output.write(cmd.OutOrStdout(), report)
		},
	}
	fs := cmd.Flags()
	flags.addFlags(cmd)
	files.AddFlags(fs)
	req.Endpoint.AddFlags(fs)
	fs.StringVar(&clusterCIDR, "cluster-cidr", "", "The pods' range, if the controller routes it.")
	fs.Var(&repair, "drift-repair", "With report, repairs are listed as held back.")
	return cmd
}
