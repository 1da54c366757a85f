package kube

import (
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

func TestANodeIsMatchedWithOneVMOrNone(t *testing.T) {
	snapshot := inventory.Snapshot{
		Cluster: cluster.NewIdentity("prod"),
		VMs:     inventory.Set[cluster.VMID, outscale.VM]{},
	}
	for id, vm := range map[cluster.VMID]struct{ cluster, dns, tag string }{
		"i-00000001": {"prod", "ip-1.internal", "one"},
		"i-00000002": {"prod", "ip-2.internal", "ip-1.internal"},
		"i-00000003": {"prod", "ip-3.internal", "twin"},
		"i-00000004": {"prod", "ip-4.internal", "twin"},
		"i-00000005": {"test", "ip-1.internal", "theirs"},
	} {
		snapshot.VMs[id] = &outscale.VM{
			ID:         id,
			PrivateDNS: vm.dns,
			Tags:       cluster.Tags{cluster.TagClusterPrefix + vm.cluster: "", cluster.TagNodeName: vm.tag},
		}
	}
	for _, tt := range []struct {
		name, providerID string
		want             cluster.VMID
		wantErr          string
	}{
		{name: "one", want: "i-00000001"},
		{name: "ip-1.internal", want: "i-00000001"},
		{name: "one", providerID: "aws:///eu-west-2a/i-0000ffff", want: "i-0000ffff"},
		{name: "one", providerID: "gce://p/z/one", wantErr: "does not name an Outscale VM"},
		{name: "twin", wantErr: "VMs i-00000003 and i-00000004 both have its name"},
		{name: "theirs", wantErr: "no VM of the cluster has its name"},
		{name: "ip-2", want: "i-00000002"},
		{name: "ip", wantErr: "no VM of the cluster has its name"},
		{name: "ip-1", wantErr: "VMs i-00000001 and i-00000002 both have its name"},
		{name: "ip-3", providerID: "rke2://ip-3", want: "i-00000003"},
		{name: "one", providerID: "k3s://one", want: "i-00000001"},
		{name: "twin", providerID: "rke2://twin", wantErr: "both have its name"},
		{
			name: "theirs", providerID: "rke2://theirs",
			wantErr: `"rke2://theirs", and no VM of the cluster has its name`,
		},
	} {
		got, err := VMID(
			snapshot,
			&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: tt.name}, Spec: v1.NodeSpec{ProviderID: tt.providerID}},
		)
		assert.Equal(t, tt.want, got, "%+v", tt)
		if tt.wantErr == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, tt.wantErr)
		}
	}
}
