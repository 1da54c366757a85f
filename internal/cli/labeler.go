package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cli/target"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

type labelerCommand struct {
	kubeconfig string
	wait       bool
	logs       *logs.Options
}

func newLabelerCommand() *cobra.Command {
	c := labelerCommand{logs: logs.NewOptions()}
	cmd := &cobra.Command{
		Use:     "labeler",
		Short:   "Label the Node named by NODE_NAME with the physical cluster and server of this VM",
		Example: "  NODE_NAME=worker-1 osc-ccm labeler --kubeconfig /etc/kubernetes/admin.conf",
		RunE:    c.run,
	}
	fs := cmd.Flags()
	fs.StringVar(&c.kubeconfig, "kubeconfig", "", "Path of a kubeconfig. Without it, the pod's credentials are used.")
	fs.BoolVar(&c.wait, "wait", false, "Stay alive until SIGTERM or SIGINT, as a DaemonSet needs.")
	logsapi.AddFlags(c.logs, fs)
	return cmd
}

func (c *labelerCommand) run(cmd *cobra.Command, _ []string) error {
	ctx := cmd.Context()
	if err := logsapi.ValidateAndApply(c.logs, nil); err != nil {
		return err
	}
	name := os.Getenv("NODE_NAME")
	if name == "" {
		return errors.New("missing settings: NODE_NAME")
	}
	client, err := c.kubeClient()
	if err != nil {
		return err
	}
	labels, err := placementLabels(ctx)
	if err != nil {
		return err
	}
	if err := kube.Label(ctx, client, name, labels); err != nil {
		return fmt.Errorf("cannot label node %s: %w", name, err)
	}
	klog.FromContext(ctx).Info("Labelled the node", "node", name, "labels", labels)
	if c.wait {
		<-ctx.Done()
	}
	return nil
}

// kubeClient uses the pod's credentials unless --kubeconfig is set.
func (c *labelerCommand) kubeClient() (kubernetes.Interface, error) {
	var config *rest.Config
	var err error
	if c.kubeconfig == "" {
		config, err = rest.InClusterConfig()
	} else {
		config, err = clientcmd.BuildConfigFromFlags("", c.kubeconfig)
	}
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	config.Timeout = target.KubeTimeout
	return kubernetes.NewForConfig(config)
}

// placementLabels asks the metadata service where this VM runs.
func placementLabels(ctx context.Context) (map[string]string, error) {
	metadata := outscale.NewMetadata()
	labels := map[string]string{}
	for _, level := range []string{"cluster", "server"} {
		value, err := metadata.Get(ctx, "placement/"+level)
		if err != nil {
			return nil, err
		}
		labels["topology.outscale.com/"+level] = value
	}
	return labels, nil
}
