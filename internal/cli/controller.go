package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	cliflag "k8s.io/component-base/cli/flag"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/leader"
	"github.com/osc-ccm/osc-ccm/pkg/cloud"
)

// controllerCommand is the root command. It wraps the command of k8s.io/cloud-provider, the framework.
type controllerCommand struct {
	framework *options.CloudControllerManagerOptions
	options   cloud.Options
	preflight bool

	// runFramework is the framework's own RunE.
	runFramework func(*cobra.Command, []string) error
	// stopControllers stops the framework's controllers when it is closed.
	stopControllers chan struct{}
	// running ends with a signal, or when this replica must step down. The controllers run a little longer.
	running  context.Context
	replica  *leader.Replica
	provider *cloud.Cloud
}

// newControllerCommand returns the root command, which runs the controllers until ctx ends.
func newControllerCommand(ctx context.Context) *cobra.Command {
	running, stepDown := context.WithCancelCause(ctx)
	c := &controllerCommand{
		framework:       frameworkDefaults(),
		stopControllers: make(chan struct{}),
		running:         running,
		replica:         leader.New(stepDown),
	}

	var flags cliflag.NamedFlagSets
	fs := flags.FlagSet("outscale")
	c.options.AddFlags(fs)
	fs.BoolVar(&c.preflight, "preflight", false,
		"Check the settings and that the cloud answers the credentials, and exit: with 1 if not. "+
			"Kubernetes is not used.")

	controllers := c.replica.WithHealthChecks(cloud.Controllers())
	cmd := app.NewCloudControllerManagerCommand(
		c.framework, c.configure, controllers, names.CCMControllerAliases(), flags, c.stopControllers)
	cmd.Use = "osc-ccm"
	cmd.Long = "osc-ccm is a Kubernetes cloud-controller-manager for the Outscale cloud. " +
		"Without a command, it runs the controllers."
	c.runFramework = cmd.RunE
	cmd.RunE = c.run
	return cmd
}

func frameworkDefaults() *options.CloudControllerManagerOptions {
	o, err := options.NewCloudControllerManagerOptions()
	utilruntime.Must(err)
	o.KubeCloudShared.CloudProvider.Name = cloud.ProviderName
	// Workers share reads and the cloud's rate limit is the real bound, so more of them cost no calls.
	o.ServiceController.ConcurrentServiceSyncs = 64
	o.NodeController.ConcurrentNodeSyncs = 8
	o.Generic.ClientConnection.QPS = 100
	o.Generic.ClientConnection.Burst = 200
	return o
}

func (c *controllerCommand) run(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	// The framework would print the version of its Kubernetes libraries.
	if value := cmd.Flag("version").Value.String(); value == "true" || value == "raw" {
		printVersion(cmd, nil)
		return nil
	}
	err := c.newProvider(ctx)
	if ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return err
	}
	if c.preflight {
		return c.runPreflight(cmd)
	}
	return c.runControllers(cmd, args)
}

func (c *controllerCommand) newProvider(ctx context.Context) error {
	settings := c.framework.KubeCloudShared.CloudProvider
	if settings.Name != "" && settings.Name != cloud.ProviderName {
		return fmt.Errorf("--cloud-provider is %q, but the only provider here is %q", settings.Name, cloud.ProviderName)
	}
	settings.Name = cloud.ProviderName

	// A signal during start-up ends the provider at once. A later signal does not, so that its writes can finish.
	lifetime, abort := context.WithCancel(context.WithoutCancel(ctx))
	stopAborting := context.AfterFunc(ctx, abort)
	defer stopAborting()

	var err error
	c.provider, err = cloud.New(lifetime, c.options, settings.CloudConfigFile, c.replica.CheckWrite)
	return err
}

// configure is called by the framework, which starts the controllers when it returns.
func (c *controllerCommand) configure(completed *config.CompletedConfig) cloudprovider.Interface {
	c.provider.Configure(completed, exit)
	if err := c.replica.Join(completed, c.provider); err != nil {
		exit(err)
	}
	return c.provider
}

func (c *controllerCommand) runControllers(cmd *cobra.Command, args []string) error {
	// Shutdown does not wait for the framework. It can be stuck in start-up, and it does not wait for its workers.
	done := make(chan error, 1)
	go func() { done <- c.runFramework(cmd, args) }()
	select {
	case err := <-done:
		if err != nil {
			return exitError{code: exitFailure} // The framework has printed it.
		}
	case <-c.running.Done():
	}

	ctx := cmd.Context()
	cause := context.Cause(c.running)
	if !errors.Is(cause, leader.ErrLeaseLost) {
		// Keep the Lease until the last write is done, so that two leaders never write at once.
		c.provider.Shutdown(context.WithoutCancel(ctx))
		close(c.stopControllers)
		c.replica.Leave()
	}
	if errors.Is(cause, leader.ErrNodeLeaving) {
		klog.FromContext(ctx).Info("Handed over the lead", "reason", cause)
		return nil
	}
	if ctx.Err() != nil {
		return nil
	}
	return cause
}

func (c *controllerCommand) runPreflight(cmd *cobra.Command) error {
	// The framework does not export its configuration of the log, so check the flag in a new one.
	logging := logsapi.NewLoggingConfiguration()
	logging.Format = cmd.Flag("logging-format").Value.String()
	err := errors.Join(
		logsapi.Validate(logging, nil, nil).ToAggregate(),
		leader.CheckElection(c.framework.Generic.LeaderElection),
		c.provider.Preflight(cmd.Context(), c.framework),
	)
	if err != nil {
		return fmt.Errorf("a replica with these settings would not become ready: %w", err)
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), "The settings are valid, and the Outscale API answers.")
	return err
}
