package outscale

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
	"slices"

	osc "github.com/outscale/osc-sdk-go/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
)

// VMState is the life-cycle state of a VM.
type VMState string

// The states that osc-ccm acts on. A VM in any other state exists and is not running.
const (
	VMRunning    VMState = "running"
	VMStopped    VMState = "stopped"
	VMTerminated VMState = "terminated"
)

// VM is a virtual machine. A terminated one keeps only its id, type, zone and tags.
type VM struct {
	ID         cluster.VMID
	State      VMState
	Type       string
	Zone       cluster.Zone
	Net        cluster.NetID
	Subnet     cluster.SubnetID
	PrivateIP  netip.Addr
	PublicIP   netip.Addr
	PrivateDNS string
	PublicDNS  string
	// Groups are those of the primary NIC, sorted.
	Groups []cluster.GroupID
	// NICs are those in use, by device number.
	NICs              []NIC
	SourceDestChecked bool
	Tags              cluster.Tags
}

// NIC is a network interface of a VM.
type NIC struct {
	ID     cluster.NICID
	Device int32
	Subnet cluster.SubnetID
	Groups []cluster.GroupID
	// Addresses start with the primary one.
	Addresses []NICAddress
}

// NICAddress is a private address, and the public one linked to it if there is one.
type NICAddress struct {
	Private netip.Addr
	Public  netip.Addr
}

// ReadVMs returns the VMs of a Net, or of the whole account if net is empty.
func (c *Client) ReadVMs(ctx context.Context, net cluster.NetID) ([]*VM, error) {
	return c.readVMs(ctx, inNet(net, osc.FiltersVm{NetIds: netIDs(net)}))
}

// ReadVMsByID returns those of the VMs that the cloud knows, terminated ones included.
func (c *Client) ReadVMsByID(ctx context.Context, ids []cluster.VMID) ([]*VM, error) {
	var vms []*VM
	for batch := range slices.Chunk(ids, maxFilterValues) {
		found, err := c.readVMs(ctx, &osc.FiltersVm{VmIds: new(cluster.Strings(batch))})
		if err != nil {
			return nil, err
		}
		vms = append(vms, found...)
	}
	return vms, nil
}

func (c *Client) readVMs(ctx context.Context, filters *osc.FiltersVm) ([]*VM, error) {
	send := func(ctx context.Context, p page) (*http.Response, error) {
		req := osc.ReadVmsRequest{
			Filters:        filters,
			NextPageToken:  p.token,
			ResultsPerPage: p.size,
		}
		call := c.api.VmApi.ReadVms(ctx)
		return execute(call.ReadVmsRequest(req))
	}
	return readList(ctx, c, ReadVms, "Vms", newVM, send)
}

// ReadNICIDs returns the ids of a Net's NICs, whether or not a VM has them.
func (c *Client) ReadNICIDs(ctx context.Context, net cluster.NetID) ([]cluster.NICID, error) {
	idOf := func(w struct{ NICID cluster.NICID }) cluster.NICID { return w.NICID }
	send := func(ctx context.Context, p page) (*http.Response, error) {
		req := osc.ReadNicsRequest{
			Filters:        inNet(net, osc.FiltersNic{NetIds: netIDs(net)}),
			NextPageToken:  p.token,
			ResultsPerPage: p.size,
		}
		call := c.api.NicApi.ReadNics(ctx)
		return execute(call.ReadNicsRequest(req))
	}
	return readList(ctx, c, ReadNics, "Nics", idOf, send)
}

// DisableSourceDestCheck lets a VM send and receive packets for addresses that are not its own.
func (c *Client) DisableSourceDestCheck(ctx context.Context, vm cluster.VMID) error {
	return c.updateVM(ctx, osc.UpdateVmRequest{VmId: string(vm), IsSourceDestChecked: new(false)})
}

// SetVMGroups replaces the groups of a VM's primary NIC.
func (c *Client) SetVMGroups(ctx context.Context, vm cluster.VMID, groups []cluster.GroupID) error {
	return c.updateVM(ctx, osc.UpdateVmRequest{VmId: string(vm), SecurityGroupIds: new(cluster.Strings(groups))})
}

func (c *Client) updateVM(ctx context.Context, req osc.UpdateVmRequest) error {
	return c.write(ctx, UpdateVm, req, func(ctx context.Context) (*http.Response, error) {
		call := c.api.VmApi.UpdateVm(ctx)
		return execute(call.UpdateVmRequest(req))
	})
}

type vmJSON struct {
	VMID                          cluster.VMID
	State                         VMState
	VMType                        string
	Placement                     struct{ SubregionName cluster.Zone }
	NetID                         cluster.NetID
	SubnetID                      cluster.SubnetID
	PrivateIP, PublicIP           string
	PrivateDNSName, PublicDNSName string
	SecurityGroups                []groupIDJSON
	IsSourceDestChecked           *bool
	NICs                          []nicJSON
	Tags                          []tagJSON
}

type nicJSON struct {
	NICID          cluster.NICID
	State          string
	LinkNIC        struct{ DeviceNumber int32 }
	SubnetID       cluster.SubnetID
	SecurityGroups []groupIDJSON
	PrivateIPs     []struct {
		PrivateIP    string
		IsPrimary    bool
		LinkPublicIP struct{ PublicIP string }
	}
}

type groupIDJSON struct{ SecurityGroupID cluster.GroupID }

func newVM(w vmJSON) *VM {
	vm := &VM{
		ID:                w.VMID,
		State:             w.State,
		Type:              w.VMType,
		Zone:              w.Placement.SubregionName,
		Net:               w.NetID,
		Subnet:            w.SubnetID,
		PrivateIP:         parseAddr(w.PrivateIP),
		PublicIP:          parseAddr(w.PublicIP),
		PrivateDNS:        w.PrivateDNSName,
		PublicDNS:         w.PublicDNSName,
		Groups:            groupIDs(w.SecurityGroups),
		SourceDestChecked: w.IsSourceDestChecked == nil || *w.IsSourceDestChecked,
		Tags:              tagsOf(w.Tags),
	}
	for _, nic := range w.NICs {
		if nic.State == "in-use" {
			vm.NICs = append(vm.NICs, newNIC(nic))
		}
	}
	slices.SortFunc(vm.NICs, func(a, b NIC) int { return cmp.Compare(a.Device, b.Device) })
	hasPrimaryNIC := len(vm.NICs) > 0 && vm.NICs[0].Device == 0
	if hasPrimaryNIC && len(vm.NICs[0].Groups) > 0 {
		vm.Groups = vm.NICs[0].Groups
	}
	return vm
}

func newNIC(w nicJSON) NIC {
	nic := NIC{ID: w.NICID, Device: w.LinkNIC.DeviceNumber, Subnet: w.SubnetID, Groups: groupIDs(w.SecurityGroups)}
	for _, ip := range w.PrivateIPs {
		address := NICAddress{Private: parseAddr(ip.PrivateIP), Public: parseAddr(ip.LinkPublicIP.PublicIP)}
		if ip.IsPrimary {
			nic.Addresses = slices.Insert(nic.Addresses, 0, address)
		} else {
			nic.Addresses = append(nic.Addresses, address)
		}
	}
	return nic
}

func groupIDs(groups []groupIDJSON) []cluster.GroupID {
	ids := lists.Map(groups, func(g groupIDJSON) cluster.GroupID { return g.SecurityGroupID })
	slices.Sort(ids)
	return ids
}
