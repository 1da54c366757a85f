package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/controlplane"
)

type guardFlags struct {
	connect      outscale.Options
	endpoint     controlplane.Options
	newLBU       controlplane.NewLBU
	repair       controller.RepairMode
	once, create bool
}

func newGuardCommand() *cobra.Command {
	f := guardFlags{repair: controller.Fix}
	logOptions := logs.NewOptions()
	cmd := &cobra.Command{
		Use:   "guard",
		Short: "Repair the kube-api endpoint with cloud credentials alone",
		Long: "Repair the kube-api endpoint with cloud credentials alone, so also while Kubernetes is down.\n" +
			"It only adds, so several can run beside the controller.",
		Example: `  # Repair the LBU that Cluster API made, once, from any machine
  OSC_CLUSTER_ID=prod osc-ccm guard --control-plane-lb auto --once`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := errors.Join(logsapi.ValidateAndApply(logOptions, nil), f.validate(cmd.Flags())); err != nil {
				return err
			}
			if f.once || f.create {
				return f.runOnce(cmd.Context(), cmd.OutOrStdout())
			}
			return f.run(cmd.Context())
		},
	}
	fs := cmd.Flags()
	addConnectFlags(fs, &f.connect)
	f.endpoint.AddFlags(fs)
	f.newLBU.AddFlags(fs)
	fs.Var(&f.repair, "drift-repair", "Whether to repair or only report.")
	fs.BoolVar(&f.once, "once", false, "Make one pass, print the repairs and exit: with 1 if something is left to repair.")
	fs.BoolVar(&f.create, "create", false, "Create the LBU named by --control-plane-lb unless it exists, print its address and exit.")
	logsapi.AddFlags(logOptions, fs)
	return cmd
}

func (f *guardFlags) validate(fs *pflag.FlagSet) error {
	switch err := f.endpoint.Validate(); {
	case err != nil:
		return err
	case f.create && f.repair == controller.Report:
		return errors.New("--create changes the cloud, which --drift-repair=report forbids")
	case f.create:
		return f.newLBU.Validate(f.endpoint)
	case !f.endpoint.Enabled():
		return errors.New("there is nothing to guard; set --control-plane-lb or --control-plane-ip")
	case fs.Changed("subnet") || fs.Changed("internal") || fs.Changed("allow-from") || fs.Changed("health-check"):
		return errors.New("--subnet, --internal, --allow-from and --health-check need --create")
	default:
		return nil
	}
}

func (f *guardFlags) run(ctx context.Context) error {
	connection, err := outscale.NewConnection(ctx, f.connect)
	if err != nil {
		return err
	}
	if connection.Self == "" {
		if connection.Self, err = outscale.NewMetadata().VM(ctx); err != nil {
			klog.FromContext(ctx).Info("Guarding from outside the cluster, so no backend will be linked afresh", "reason", err)
		}
	}
	inv, err := inventory.Await(ctx, connection, func(error) {})
	if err == nil {
		controlplane.NewGuard(inv, f.endpoint, f.repair, connection.Self).Run(ctx)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (f *guardFlags) runOnce(ctx context.Context, out io.Writer) error {
	connection, err := outscale.NewConnection(ctx, f.connect)
	if err != nil {
		return err
	}
	ctx = klog.NewContext(ctx, logr.Discard())
	inv, err := inventory.Open(ctx, connection)
	if err != nil {
		return err
	}
	guard := controlplane.NewGuard(inv, f.endpoint, f.repair, connection.Self)
	if !f.create {
		return guard.Once(ctx, out)
	}
	endpoint, err := guard.Create(ctx, f.newLBU)
	if err == nil {
		_, err = fmt.Fprintf(out, "%s:%d\n", endpoint.DNSName, endpoint.Port)
	}
	return err
}
