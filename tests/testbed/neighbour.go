package testbed

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// StartNeighbour starts a second cluster in the bed's Net and subnets, as when a new cluster replaces an old one.
// It has its own id, API server and security groups, which admit nothing. It closes with the bed.
func (b *Bed) StartNeighbour(ctx context.Context, name string) (*Bed, error) {
	n := &Bed{Cloud: b.Cloud, Cluster: b.Cluster}
	b.onClose(n.Close)
	id := string(uuid.NewUUID())
	n.Cluster.Name, n.Cluster.UID, n.Cluster.ID, n.Cluster.KubeAPI = name, id, id, ""

	renamed := strings.NewReplacer(b.Cluster.ID, id, b.Cluster.Name, name).Replace
	groups := &n.Cluster.Groups
	for _, groupID := range []*string{&groups.LoadBalancer, &groups.ControlPlane, &groups.Worker, &groups.Node} {
		model, _ := b.Cloud.Group(*groupID)
		tags := simulator.Tags{}
		for key, value := range model.Tags {
			tags[renamed(key)] = renamed(value)
		}
		*groupID = b.Cloud.AddGroup(simulator.Group{NetID: model.NetID, Name: renamed(model.Name), Tags: tags}).ID
	}
	b.Cloud.Edit(func(s *simulator.State) {
		for _, subnet := range s.Subnets {
			if subnet.NetID == b.Cluster.NetID {
				subnet.Tags["OscK8sClusterID/"+id] = "shared"
			}
		}
	})
	n.Host = b.Cloud.AddVM(n.Cluster.ControlPlane(0))

	if err := n.makeDir(); err != nil {
		return nil, err
	}
	return n, n.startCluster(ctx, b.proxy.sockets)
}
