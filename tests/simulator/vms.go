package simulator

import (
	"cmp"
	"net/netip"
	"strings"
	"time"
)

const (
	tagNodeName   = "OscK8sNodeName"
	tagAutoAttach = "osc.fcu.eip.auto-attach"
)

// VMSpec describes a VM to create.
type VMSpec struct {
	// NICSpec is the primary NIC. With no SubnetID the VM is outside any Net.
	NICSpec
	ExtraNICs []NICSpec
	Type      string
	Tags      Tags
	// TagNodeName adds the OscK8sNodeName tag with the private DNS name,
	// unless Tags has one.
	TagNodeName bool
	// PublicIP allocates a public IP for the VM and links it.
	PublicIP   bool
	Answers    map[int]Answer
	OtherPorts Answer
}

// NICSpec describes a NIC to create. Without groups it gets the Net's default.
type NICSpec struct {
	SubnetID     string
	GroupIDs     []string
	SecondaryIPs int
}

// AddVM creates a running VM.
func (c *Cloud) AddVM(spec VMSpec) VM {
	return add(c, func(w *world) *VM { return w.addVM(spec) })
}

func (w *world) addVM(spec VMSpec) *VM {
	vm := &VM{
		ID:              w.alloc.id("i"),
		Type:            cmp.Or(spec.Type, "tinav6.c4r8p1"),
		Subregion:       w.subregion(0),
		State:           VMRunning,
		SourceDestCheck: true,
		Tags:            cloneMap(spec.Tags),
		Answers:         cloneMap(spec.Answers),
		OtherPorts:      spec.OtherPorts,
		NICs:            []NIC{w.newNIC(spec.NICSpec)},
	}
	if subnet := w.Subnets[spec.SubnetID]; subnet != nil {
		vm.NetID, vm.Subregion = subnet.NetID, subnet.Subregion
	}
	for _, nic := range spec.ExtraNICs {
		vm.NICs = append(vm.NICs, w.newNIC(nic))
	}
	vm.PrivateDNSName = w.privateDNSName(vm.IP())
	if spec.TagNodeName {
		vm.Tags[tagNodeName] = cmp.Or(vm.Tags[tagNodeName], vm.PrivateDNSName)
	}
	if spec.PublicIP {
		w.linkToVM(w.addPublicIP(nil), vm)
	}
	w.VMs[vm.ID] = vm
	return vm
}

// AddNIC creates a NIC that no VM has.
func (c *Cloud) AddNIC(spec NICSpec) NIC {
	return add(c, func(w *world) *NIC {
		nic := new(w.newNIC(spec))
		w.SpareNICs[nic.ID] = nic
		return nic
	})
}

func (w *world) newNIC(spec NICSpec) NIC {
	nic := NIC{SubnetID: spec.SubnetID, GroupIDs: w.groupsOrDefault(spec.SubnetID, spec.GroupIDs)}
	if spec.SubnetID != "" {
		nic.ID = w.alloc.id("eni")
	}
	for range 1 + spec.SecondaryIPs {
		nic.IPs = append(nic.IPs, w.privateAddress(spec.SubnetID))
	}
	return nic
}

func dashed(addr netip.Addr) string { return strings.ReplaceAll(addr.String(), ".", "-") }

func (w *world) privateDNSName(addr netip.Addr) string {
	return "ip-" + dashed(addr) + "." + w.Region + ".compute.internal"
}

func (w *world) publicDNSName(addr netip.Addr) string {
	return "ows-" + dashed(addr) + "." + w.Region + ".compute.outscale.invalid"
}

// SetAnswer declares what a VM does on a port. No socket is needed.
func (c *Cloud) SetAnswer(vmID string, port int, answer Answer) {
	c.EditVM(vmID, func(vm *VM) { vm.Answers[port] = answer })
}

func (v *VM) answer(port int) Answer {
	if answer, ok := v.Answers[port]; ok {
		return answer
	}
	return v.OtherPorts
}

// StopVM stops a VM. It loses its public IPs, and its backends meet the fate
// in Behavior.StoppedBackend.
func (c *Cloud) StopVM(id string) { c.write(func(w *world) { w.stopVM(id) }) }

func (w *world) stopVM(id string) {
	must(w.VMs, id).State = VMStopped
	w.unlinkPublicIPs(id)
	w.interruptBackends(id)
}

// StartVM starts a stopped VM, which takes the address in its auto-attach tag.
func (c *Cloud) StartVM(id string) { c.write(func(w *world) { w.startVM(id) }) }

func (w *world) startVM(id string) {
	vm := must(w.VMs, id)
	vm.State = VMRunning
	addr, _ := netip.ParseAddr(vm.Tags[tagAutoAttach])
	if ip := w.publicIPAt(addr); ip != nil && (ip.VMID == "" || w.Behavior.AutoAttachSteals) {
		w.linkToVM(ip, vm)
	}
}

// RebootVM reboots a guest, and returns at once. The API goes on showing the VM
// as running and it keeps its public IPs, but it answers nothing during the
// downtime. Its backends meet the fate in Behavior.StoppedBackend.
func (c *Cloud) RebootVM(id string, downtime time.Duration) {
	c.write(func(w *world) {
		must(w.VMs, id).bootedAt = w.now.Add(downtime)
		w.interruptBackends(id)
	})
}

// TerminateVM terminates a VM. Routes to it stay where they are.
func (c *Cloud) TerminateVM(id string) { c.write(func(w *world) { w.terminateVM(id) }) }

func (w *world) terminateVM(id string) {
	vm := must(w.VMs, id)
	vm.State, vm.NetID, vm.NICs, vm.PrivateDNSName = VMTerminated, "", nil, ""
	vm.listedUntil = w.now.Add(time.Hour)
	if w.Behavior.TerminatedVanishes {
		vm.listedUntil = w.now
	}
	if w.Behavior.TerminatedLosesTags {
		clear(vm.Tags)
	}
	w.unlinkPublicIPs(id)
	if w.Behavior.TerminatedBackend == BackendRemoved {
		w.unlinkEverywhere(id)
	}
}

func (w *world) unlinkPublicIPs(vmID string) {
	for _, ip := range w.PublicIPs {
		if ip.VMID == vmID {
			ip.unlink()
		}
	}
}

func (w *world) unlinkEverywhere(vmID string) {
	for _, lb := range w.LoadBalancers {
		lb.Unlink(vmID)
	}
}

func (w *world) interruptBackends(vmID string) {
	switch w.Behavior.StoppedBackend {
	case BackendKept:
	case BackendDropped:
		w.unlinkEverywhere(vmID)
	case BackendStuck:
		for _, lb := range w.LoadBalancers {
			for i := range lb.Backends {
				if lb.Backends[i].VMID == vmID {
					lb.Backends[i].Stuck = true
				}
			}
		}
	}
}
