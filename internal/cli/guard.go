package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/controlplane"
)

type guardCommand struct {
	connect  outscale.Options
	endpoint controlplane.Options
	newLBU   controlplane.NewLBU
	repair   controller.RepairMode
	logs     *logs.Options
	once     bool
	create   bool
}

func newGuardCommand() *cobra.Command {
	c := guardCommand{repair: controller.Fix, logs: logs.NewOptions()}
	cmd := &cobra.Command{
		Use:   "guard",
		Short: "Repair the kube-api endpoint with cloud credentials alone",
		Long: "Repair the kube-api endpoint with cloud credentials alone, so also while Kubernetes is down.\n" +
			"Its repairs only add, so several can run beside the controller.",
		Example: `  # Repair the LBU that Cluster API made, once, from any machine
  OSC_CLUSTER_ID=prod osc-ccm guard --once`,
		RunE: c.run,
	}
	fs := cmd.Flags()
	addConnectFlags(fs, &c.connect)
	c.endpoint.AddFlags(fs)
	c.newLBU.AddFlags(fs)
	fs.Var(&c.repair, "drift-repair", "Whether to repair or only report.")
	fs.BoolVar(&c.once, "once", false,
		"Make one pass, print the repairs and exit: with 1 if something is left to repair.")
	fs.BoolVar(&c.create, "create", false,
		"Create the LBU named by --control-plane-lb unless it exists, print its address and exit: "+
			"with 1 if it cannot be made to match the other flags.")
	logsapi.AddFlags(c.logs, fs)
	return cmd
}

func (c *guardCommand) run(cmd *cobra.Command, _ []string) error {
	if err := errors.Join(logsapi.ValidateAndApply(c.logs, nil), c.validate()); err != nil {
		return err
	}
	connection, err := outscale.NewConnection(cmd.Context(), c.connect)
	if err != nil {
		return err
	}
	if c.once || c.create {
		return c.runOnce(cmd.Context(), connection, cmd.OutOrStdout())
	}
	return c.runUntilSignal(cmd.Context(), connection)
}

func (c *guardCommand) validate() error {
	if err := c.endpoint.Validate(); err != nil {
		return err
	}
	switch {
	case c.create && c.repair == controller.Report:
		return errors.New("--create changes the cloud, which --drift-repair=report forbids")
	case c.create:
		return c.newLBU.Validate(c.endpoint)
	case !c.endpoint.Enabled():
		return errors.New("there is nothing to guard; set --control-plane-lb or --control-plane-ip")
	case c.newLBU.IsDescribed():
		return errors.New("--subnet, --internal, --allow-from and --health-check need --create")
	default:
		return nil
	}
}

func (c *guardCommand) runUntilSignal(ctx context.Context, connection *outscale.Connection) error {
	if connection.Self == "" {
		self, err := outscale.NewMetadata().VM(ctx)
		if err != nil {
			klog.FromContext(ctx).Info("Guarding from outside the cluster, so no stuck backend will be linked again",
				"reason", err)
		}
		connection.Self = self
	}
	inv, err := inventory.Await(ctx, connection, func(error) {})
	if ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return err
	}
	controlplane.NewGuard(inv, c.endpoint, c.repair, connection.Self).Run(ctx)
	return nil
}

// runOnce makes one pass or, with --create, creates the LBU. It prints the result in place of log lines.
func (c *guardCommand) runOnce(ctx context.Context, connection *outscale.Connection, out io.Writer) error {
	ctx = klog.NewContext(ctx, logr.Discard())
	inv, err := inventory.Open(ctx, connection)
	if err != nil {
		return err
	}
	guard := controlplane.NewGuard(inv, c.endpoint, c.repair, connection.Self)
	if !c.create {
		return guard.Once(ctx, out)
	}
	endpoint, err := guard.Create(ctx, c.newLBU)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "%s:%d\n", endpoint.DNSName, endpoint.Port)
	return err
}
