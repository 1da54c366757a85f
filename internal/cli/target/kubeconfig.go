package target

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/osc-ccm/osc-ccm/internal/lists"
)

const (
	// KubeTimeout bounds a call to Kubernetes.
	KubeTimeout = 20 * time.Second
	// probeTimeout bounds the first call to the current context, whose cluster may be long gone.
	probeTimeout = 5 * time.Second
)

// Kubeconfig chooses a context as kubectl does: from a file, else $KUBECONFIG, else ~/.kube/config.
type Kubeconfig struct {
	Path    string
	Context string
}

// Named reports whether a flag made the choice. Otherwise the context is whichever was used last.
func (k Kubeconfig) Named() bool { return k != Kubeconfig{} }

// Kube is one context of a kubeconfig.
type Kube struct {
	Client    kubernetes.Interface
	Context   string
	Namespace string
}

func (k Kubeconfig) load() (*clientcmdapi.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = k.Path
	rules.WarnIfAllMissing = false
	// A migration would write to the home folder.
	rules.MigrationRules = nil
	return rules.Load()
}

// Contexts returns the names that --context can take.
func (k Kubeconfig) Contexts() ([]string, error) {
	file, err := k.load()
	if err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(file.Contexts)), nil
}

// Open makes no call. The result has no client if nothing was named and there is no current context.
func (k Kubeconfig) Open() (Kube, error) {
	file, err := k.load()
	if err != nil {
		return Kube{}, fmt.Errorf("cannot load the kubeconfig: %w", err)
	}
	name := cmp.Or(k.Context, file.CurrentContext)
	kube := Kube{Context: name}
	switch {
	case name == "" && !k.Named():
		return kube, nil
	case name == "":
		return kube, errors.New("the kubeconfig has no current context; pass --context")
	case file.Contexts[name] == nil:
		names := slices.Sorted(maps.Keys(file.Contexts))
		return kube, fmt.Errorf("the kubeconfig has no context %q, only %q", name, names)
	}
	client, err := newClient(file, name)
	if err != nil {
		return kube, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	return Kube{Client: client, Context: name, Namespace: file.Contexts[name].Namespace}, nil
}

func newClient(file *clientcmdapi.Config, contextName string) (kubernetes.Interface, error) {
	loader := clientcmd.NewNonInteractiveClientConfig(*file, contextName, &clientcmd.ConfigOverrides{}, nil)
	config, err := loader.ClientConfig()
	if err != nil {
		return nil, err
	}
	config.Timeout = KubeTimeout
	config.WarningHandler = rest.NoWarnings{}
	return kubernetes.NewForConfig(config)
}

// probe finds out quickly whether the cluster answers.
func (k Kube) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if _, err := k.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 1}); err != nil {
		return fmt.Errorf("it does not answer: %w", err)
	}
	return nil
}

// Objects lists all Services and Nodes. Both are nil without a client.
func (k Kube) Objects(ctx context.Context) ([]*v1.Service, []*v1.Node, error) {
	if k.Client == nil {
		return nil, nil, nil
	}
	services, err := k.Client.CoreV1().Services("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read the cluster's Services: %w", err)
	}
	nodes, err := k.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read the cluster's Nodes: %w", err)
	}
	return lists.Pointers(services.Items), lists.Pointers(nodes.Items), nil
}
