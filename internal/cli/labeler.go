package cli

import (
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

func newLabelerCommand() *cobra.Command {
	var kubeconfig string
	var wait bool
	logOptions := logs.NewOptions()
	cmd := &cobra.Command{
		Use:     "labeler",
		Short:   "Label the Node named by NODE_NAME with the physical cluster and server of this VM",
		Example: "  NODE_NAME=worker-1 osc-ccm labeler --kubeconfig /etc/kubernetes/admin.conf",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := logsapi.ValidateAndApply(logOptions, nil); err != nil {
				return err
			}
			ctx, name := cmd.Context(), os.Getenv("NODE_NAME")
			if name == "" {
				return errors.New("missing settings: NODE_NAME")
			}
			client, err := newKubeClient(kubeconfig)
			if err != nil {
				return err
			}
			labels := map[string]string{}
			for _, level := range []string{"cluster", "server"} {
				if labels["topology.outscale.com/"+level], err = outscale.NewMetadata().Get(ctx, "placement/"+level); err != nil {
					return err
				}
			}
			if err := kube.Label(ctx, client, name, labels); err != nil {
				return fmt.Errorf("cannot label node %s: %w", name, err)
			}
			klog.FromContext(ctx).Info("Labelled the node", "node", name, "labels", labels)
			if wait {
				<-ctx.Done()
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&kubeconfig, "kubeconfig", "", "Path of a kubeconfig. Without it, the pod's credentials are used.")
	cmd.Flags().BoolVar(&wait, "wait", false, "Stay alive until SIGTERM or SIGINT, as a DaemonSet needs.")
	logsapi.AddFlags(logOptions, cmd.Flags())
	return cmd
}

// newKubeClient uses the pod's credentials if kubeconfig is empty.
func newKubeClient(kubeconfig string) (kubernetes.Interface, error) {
	config, err := rest.InClusterConfig()
	if kubeconfig != "" {
		config, err = clientcmd.BuildConfigFromFlags("", kubeconfig)
	}
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	config.Timeout = target.KubeTimeout
	return kubernetes.NewForConfig(config)
}
