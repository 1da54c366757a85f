package simulator

import (
	"fmt"
	"net/netip"
)

// Hop is a place where traffic can be stopped.
type Hop string

// The hops, about in the order in which a packet meets them. The comments name
// the resource that a verdict gives.
const (
	HopVM                    Hop = "VM"                       // the VM that is down or missing
	HopSourceDestCheck       Hop = "source/destination check" // the VM
	HopGroupsOut             Hop = "groups out"               // the sending VM
	HopRouteTable            Hop = "route table"              // the table
	HopNATService            Hop = "NAT service"              // the service that the route names
	HopInternetService       Hop = "internet service"         // the service that the route names
	HopPublicIP              Hop = "public IP"                // the VM that lacks one, or the unlinked address
	HopLoadBalancer          Hop = "LBU"                      // the LBU that is missing, not ready or out of reach
	HopLoadBalancerGroups    Hop = "LBU groups in"            // the LBU
	HopListener              Hop = "listener"                 // the LBU
	HopCloud                 Hop = "cloud"                    // the unresponsive LBU
	HopBackendLink           Hop = "backend link"             // the LBU with no backend
	HopLoadBalancerGroupsOut Hop = "LBU groups out"           // the LBU
	HopGroupsIn              Hop = "groups in"                // the receiving VM
	HopPort                  Hop = "port"                     // the VM that does not answer
	HopBackendHealth         Hop = "backend health"           // the VM that is not up
)

// Verdict names the first hop that stops some traffic. The zero value means
// that it gets through.
type Verdict struct {
	Hop      Hop
	Resource string
}

// OK reports whether the traffic gets through.
func (v Verdict) OK() bool { return v.Hop == "" }

func (v Verdict) String() string {
	if v.OK() {
		return "open"
	}
	return fmt.Sprintf("blocked at %s (%s)", v.Hop, v.Resource)
}

// Reach is the verdict on connections to an LBU or a public IP. It is OK when
// they reach at least one VM. If they are admitted and reach none, it is the
// verdict on the first backend.
type Reach struct {
	Verdict
	// Admitted says that the client gets past the front: routes, groups and
	// listener. It is the question to ask about source ranges.
	Admitted bool
	// VMs are the ids, sorted, of the VMs that serve the connections.
	VMs []string
	// Blocked has the verdict on each other backend, by VM id.
	Blocked map[string]Verdict
}

// Pod is an address that lives on a VM without being one of the VM's own.
type Pod struct {
	VMID string
	IP   netip.Addr
}

// ClientToLoadBalancer judges connections from the internet to an LBU.
func (c *Cloud) ClientToLoadBalancer(client netip.Addr, name string, port int) Reach {
	return look(c, func(w *world) Reach { return w.reach(origin{addr: client}, name, port) })
}

// VMToLoadBalancer judges connections from a VM to an LBU. They stay inside
// the Net for an internal LBU. For any other they leave it, from the address of
// a NAT service or from the VM's own public IP.
func (c *Cloud) VMToLoadBalancer(vmID, name string, port int) Reach {
	return look(c, func(w *world) Reach { return w.reach(origin{vmID: vmID}, name, port) })
}

// ClientToPublicIP judges connections from the internet to a VM's public IP.
func (c *Cloud) ClientToPublicIP(client, ip netip.Addr, port int) Reach {
	return look(c, func(w *world) Reach {
		return w.reachPublicIP(origin{addr: client}, netip.AddrPortFrom(ip, uint16(port)))
	})
}

// VMToPublicIP judges connections from a VM to a VM's public IP.
func (c *Cloud) VMToPublicIP(vmID string, ip netip.Addr, port int) Reach {
	return look(
		c,
		func(w *world) Reach { return w.reachPublicIP(origin{vmID: vmID}, netip.AddrPortFrom(ip, uint16(port))) },
	)
}

// LoadBalancerToVM judges the network path from an LBU to a TCP port of a VM,
// whether or not the VM is a backend and answers there.
func (c *Cloud) LoadBalancerToVM(name, vmID string, port int) Verdict {
	return look(c, func(w *world) Verdict {
		lb := w.loadBalancer(name)
		if lb == nil {
			return Verdict{HopLoadBalancer, name}
		}
		return w.backendPath(lb, port).to(vmID)
	})
}

// VMToVM judges the network path between the primary addresses of two VMs,
// whether or not the second answers on the port.
func (c *Cloud) VMToVM(fromID, toID string, protocol Protocol, port int) Verdict {
	return look(c, func(w *world) Verdict { return w.vmToVM(fromID, toID, protocol, port) })
}

// PodToPod judges the network path between two pods, with no overlay and no
// masquerading. Replies need a route too.
func (c *Cloud) PodToPod(from, to Pod, protocol Protocol, port int) Verdict {
	return look(c, func(w *world) Verdict { return w.podToPod(from, to, protocol, port) })
}
