// Package target finds the cluster that a command is about, in the cloud and in Kubernetes, and makes sure that
// the two are the same cluster.
package target

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
)

// metadataPatience is how long a command waits to learn whether it runs on a VM, when the Nodes can say the same.
const metadataPatience = 2 * time.Second

// Options say where to look.
type Options struct {
	Connect    outscale.Options
	Kubeconfig Kubeconfig
	// Destructive keeps an implicit context from deciding anything.
	Destructive bool
}

// Target is one cluster, as a command sees it.
type Target struct {
	Inventory   *inventory.Inventory
	CloudConfig outscale.CloudConfig
	Region      string

	// Kube, Services and Nodes are zero if only the cloud is read.
	Kube     Kube
	Services []*v1.Service
	Nodes    []*v1.Node
	// KubeErr says why a kubeconfig that was named is not used. Each command decides whether it can do without.
	KubeErr error

	// implicitErr says why the current context is not used.
	implicitErr error
	// unseen is true if there is no sign of the cluster. With a mistyped id, an empty report would pass for a clean one.
	unseen bool
}

// Open connects to the cloud and, if there is a kubeconfig, reads the cluster. The Notes are valid even with an error.
func Open(ctx context.Context, o Options) (*Target, error) {
	t := &Target{}
	client, err := o.Kubeconfig.Open()
	if err != nil && o.Kubeconfig.Named() {
		return t, err
	}
	if t.Kube = client; err == nil && client.Client != nil {
		err = t.readCluster(ctx, o)
	}
	if err != nil {
		t.setAside(o, err)
	}
	if err := t.readCloud(ctx, o.Connect); err != nil {
		return t, errors.Join(t.KubeErr, err)
	}
	if t.Kube.Client == nil {
		return t, nil
	}
	err = CheckSameCluster(t.Inventory.Snapshot(), t.Services, t.Nodes)
	if err == nil && !o.Kubeconfig.Named() {
		err = checkVisible(t.Inventory.Snapshot(), t.Nodes)
	}
	if err != nil {
		t.setAside(o, err)
		// The other cluster's Nodes may have led the inventory to their Net.
		return t, t.readCloud(ctx, o.Connect)
	}
	return t, nil
}

func (t *Target) readCluster(ctx context.Context, o Options) (err error) {
	if !o.Kubeconfig.Named() {
		if o.Destructive {
			return errors.New("--yes acts only on a context that is named with --context or --kubeconfig")
		}
		if err := t.Kube.probe(ctx); err != nil {
			return err
		}
	}
	t.Services, t.Nodes, err = t.Kube.Objects(ctx)
	return err
}

func (t *Target) readCloud(ctx context.Context, o outscale.Options) error {
	if err := t.connect(ctx, o); err != nil {
		return err
	}
	t.Inventory.Track(kube.ProviderVMs(t.Nodes)...)
	if err := t.Inventory.Refresh(ctx, inventory.Core, time.Time{}); err != nil {
		return err
	}
	cloud := t.Inventory.Snapshot()
	groups := cloud.Groups.Where(func(g *outscale.Group) bool { return cloud.Cluster.Owns(g.Tags) })
	t.unseen = len(t.Nodes)+len(VMs(cloud))+len(taggedLBUs(cloud))+len(groups) == 0
	return nil
}

func (t *Target) setAside(o Options, why error) {
	if o.Kubeconfig.Named() {
		t.KubeErr = why
	} else {
		if other, ok := errors.AsType[mismatch](why); ok {
			why = fmt.Errorf("it is not that of cluster %s: %s", other.cluster, other.evidence)
		}
		what := strings.TrimSpace("the kubeconfig's current context " + t.Kube.Context)
		t.implicitErr = fmt.Errorf("%s is set aside, and only the cloud is read: %w", what, why)
	}
	t.Kube, t.Services, t.Nodes = Kube{}, nil, nil
}

// connect takes the region and the cluster id from the settings, else from the VM that it runs on, else from a Node.
func (t *Target) connect(ctx context.Context, o outscale.Options) error {
	node, ok := oldestMember(t.Nodes)
	if !ok {
		return t.dial(ctx, ctx, o)
	}
	brief, cancel := context.WithTimeout(ctx, metadataPatience)
	defer cancel()
	// A Node cannot make up for a call that the API itself failed.
	first := t.dial(ctx, brief, o)
	if first == nil || outscale.ClassOf(first) != "" {
		return first
	}
	o.Host = node
	err := t.dial(ctx, ctx, o)
	// A fault that both attempts met, such as a bad profile, has nothing to do with the Node.
	if err == nil || strings.HasPrefix(first.Error(), err.Error()) {
		return err
	}
	return fmt.Errorf("going by node %s of context %s: %w", node.name, t.Kube.Context, err)
}

// dial opens an inventory that lives as long as ctx. loading bounds the calls to the metadata service.
func (t *Target) dial(ctx, loading context.Context, o outscale.Options) error {
	connection, err := outscale.NewConnection(loading, o)
	if err != nil {
		return err
	}
	t.CloudConfig, t.Region = connection.CloudConfig, connection.Region
	t.Inventory, err = inventory.Open(ctx, connection)
	return err
}

// Notes say which of the settings that were found are not used, or are in doubt.
func (t *Target) Notes() (notes []string) {
	if t.implicitErr != nil {
		notes = append(notes, t.implicitErr.Error())
	}
	if t.unseen {
		notes = append(notes, fmt.Sprintf("no VM, LBU or security group in %s has the tag %s%s; check the cluster id, the keys and the region",
			t.Region, cluster.TagClusterPrefix, t.Inventory.Cluster.ID()))
	}
	if keys := t.CloudConfig.Ignored(); len(keys) > 0 {
		notes = append(notes, "these keys of the cloud-config are unknown, and ignored: "+strings.Join(keys, ", "))
	}
	return notes
}

// Cluster returns what was read of Kubernetes.
func (t *Target) Cluster() loadbalancer.Cluster {
	return loadbalancer.Cluster{Services: t.Services, Nodes: t.Nodes, Client: t.Kube.Client}
}

// String says what the command looks at.
func (t *Target) String() string {
	through := "read from the cloud alone"
	if t.Kube.Client != nil {
		through = "context " + t.Kube.Context
	}
	return fmt.Sprintf("Cluster %s in %s, %s", t.Inventory.Cluster.ID(), t.Region, through)
}
