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
	// implicitTimeout bounds the first call to a cluster that nobody named, which may be long gone.
	implicitTimeout = 5 * time.Second
)

// Kubeconfig chooses a context as kubectl does: from a file, else $KUBECONFIG, else ~/.kube/config.
type Kubeconfig struct{ Path, Context string }

// Named reports whether a flag made the choice. Any other context is implicit: it is whichever was used last.
func (k Kubeconfig) Named() bool { return k != Kubeconfig{} }

// Kube is one context of a kubeconfig.
type Kube struct {
	Client             kubernetes.Interface
	Context, Namespace string
}

func (k Kubeconfig) load() (*clientcmdapi.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	// A migration would write to the home folder.
	rules.ExplicitPath, rules.MigrationRules, rules.WarnIfAllMissing = k.Path, nil, false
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
	kube := Kube{Context: cmp.Or(k.Context, file.CurrentContext)}
	chosen := file.Contexts[kube.Context]
	switch {
	case kube.Context == "" && !k.Named():
		return Kube{}, nil
	case kube.Context == "":
		return kube, errors.New("the kubeconfig has no current context; pass --context")
	case chosen == nil:
		return kube, fmt.Errorf("the kubeconfig has no context %q, only %q", kube.Context, slices.Sorted(maps.Keys(file.Contexts)))
	}
	kube.Namespace = chosen.Namespace
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, kube.Context, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err == nil {
		config.Timeout, config.WarningHandler = KubeTimeout, rest.NoWarnings{}
		kube.Client, err = kubernetes.NewForConfig(config)
	}
	if err != nil {
		return Kube{Context: kube.Context}, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	return kube, nil
}

// probe finds out quickly whether the cluster answers.
func (k Kube) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, implicitTimeout)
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
