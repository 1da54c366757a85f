package cli

import (
	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/osc-ccm/osc-ccm/internal/cli/target"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/manifests"
)

// selectionFlags narrow a command to some Services, together with its arguments.
type selectionFlags struct {
	namespace     string
	allNamespaces bool
}

func (f *selectionFlags) addFlags(cmd *cobra.Command, kubeconfig *target.Kubeconfig) {
	cmd.Flags().StringVarP(&f.namespace, "namespace", "n", "", "Only the Services in this namespace.")
	cmd.Flags().BoolVarP(&f.allNamespaces, "all-namespaces", "A", false,
		"The Services of all namespaces, which is the default. It wins over -n.")
	cmd.Args = cobra.ArbitraryArgs
	cmd.ValidArgsFunction = completeServices(kubeconfig, manifests.Key)
	completeNamespaces := completeServices(kubeconfig, (*v1.Service).GetNamespace)
	utilruntime.Must(cmd.RegisterFlagCompletionFunc("namespace", completeNamespaces))
}

func (f *selectionFlags) selection(args []string, t *target.Target) (target.Selection, error) {
	if f.allNamespaces {
		return target.Select(args, "", t.Kube.Namespace)
	}
	return target.Select(args, f.namespace, t.Kube.Namespace)
}

// completeServices offers a word for each LoadBalancer Service, or nothing if the cluster cannot be read.
func completeServices(kubeconfig *target.Kubeconfig, word func(*v1.Service) string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		kube, _ := kubeconfig.Open()
		services, _, _ := kube.Objects(cmd.Context())
		var words []string
		for _, service := range services {
			if service.Spec.Type == v1.ServiceTypeLoadBalancer {
				words = lists.AppendNew(words, word(service))
			}
		}
		return words, cobra.ShellCompDirectiveNoFileComp
	}
}
