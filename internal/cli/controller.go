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

	"github.com/osc-ccm/osc-ccm/internal/leader"
	"github.com/osc-ccm/osc-ccm/pkg/cloud"
)

// newControllerCommand returns the root command, which runs the controllers until ctx ends.
func newControllerCommand(ctx context.Context) *cobra.Command {
	upstream, err := options.NewCloudControllerManagerOptions()
	utilruntime.Must(err)
	upstream.KubeCloudShared.CloudProvider.Name = cloud.ProviderName
	// Workers share reads and the cloud's rate limit is the real bound, so more of them cost no calls.
	upstream.ServiceController.ConcurrentServiceSyncs = 64
	upstream.NodeController.ConcurrentNodeSyncs = 8
	upstream.Generic.ClientConnection.QPS = 100
	upstream.Generic.ClientConnection.Burst = 200

	var own cloud.Options
	var flags cliflag.NamedFlagSets
	own.AddFlags(flags.FlagSet("outscale"))
	preflight := flags.FlagSet("outscale").Bool("preflight", false,
		"Check the settings and that the cloud answers the credentials, and exit: with 1 if not. Kubernetes is not used.")

	// staying ends with a signal, or when this replica must step down. The controllers run a little longer.
	staying, leave := context.WithCancelCause(ctx)
	stopControllers := make(chan struct{})
	self := leader.New(leave)
	var provider *cloud.Cloud
	// The framework starts the controllers when this returns.
	configure := func(c *config.CompletedConfig) cloudprovider.Interface {
		provider.Configure(c, exit)
		if err := self.Join(c, provider); err != nil {
			exit(err)
		}
		return provider
	}
	controllers := self.WithHealthChecks(cloud.Controllers())
	cmd := app.NewCloudControllerManagerCommand(upstream, configure, controllers, names.CCMControllerAliases(), flags, stopControllers)
	cmd.Use = "osc-ccm"
	cmd.Long = "osc-ccm is a Kubernetes cloud-controller-manager for the Outscale cloud. Without a command, it runs the controllers."
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) (err error) {
		// The framework would print the version of its Kubernetes libraries.
		if value := cmd.Flag("version").Value.String(); value == "true" || value == "raw" {
			printVersion(cmd, nil)
			return exitError{code: 0}
		}
		if name := upstream.KubeCloudShared.CloudProvider.Name; name != "" && name != cloud.ProviderName {
			return fmt.Errorf("--cloud-provider is %q, but the only provider here is %q", name, cloud.ProviderName)
		}
		upstream.KubeCloudShared.CloudProvider.Name = cloud.ProviderName
		// A signal cuts start-up short. After that the provider outlives it, to finish the writes that it began.
		lifetime, abort := context.WithCancel(context.WithoutCancel(ctx))
		defer context.AfterFunc(ctx, abort)()
		provider, err = cloud.New(lifetime, own, upstream.KubeCloudShared.CloudProvider.CloudConfigFile)
		if ctx.Err() != nil {
			return exitError{code: 0}
		}
		return err
	}
	// Shutdown does not wait for the framework's Run, which can be stuck in start-up and does not wait for its workers either.
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *preflight {
			return runPreflight(ctx, cmd, provider, upstream)
		}
		done := make(chan error, 1)
		go func() { done <- run(cmd, args) }()
		select {
		case err := <-done:
			if err != nil {
				return exitError{code: 1} // The framework has printed it.
			}
		case <-staying.Done():
		}
		cause := context.Cause(staying)
		if !errors.Is(cause, leader.ErrLeaseLost) {
			// The Lease is kept until the last write is done, so that two leaders never write at once.
			provider.Shutdown(context.WithoutCancel(ctx))
			close(stopControllers)
			self.Leave()
		}
		if ctx.Err() != nil {
			return nil
		}
		return cause
	}
	return cmd
}

func runPreflight(ctx context.Context, cmd *cobra.Command, provider *cloud.Cloud, upstream *options.CloudControllerManagerOptions) error {
	// The framework keeps its own configuration of the log to itself.
	logging := logsapi.NewLoggingConfiguration()
	logging.Format = cmd.Flag("logging-format").Value.String()
	if err := errors.Join(
		logsapi.Validate(logging, nil, nil).ToAggregate(), leader.CheckElection(upstream.Generic.LeaderElection), provider.Preflight(ctx, upstream),
	); err != nil {
		return fmt.Errorf("a replica with these settings would not become ready: %w", err)
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), "The settings are valid, and the Outscale API answers.")
	return err
}
