package simulator

import (
	"cmp"
	"fmt"
	"net/netip"
)

// KubeAPIPort is the port of a cluster's API server, and of its LBU.
const KubeAPIPort = 6443

// Layout is a major version of the Cluster API provider for Outscale.
type Layout int

// They differ in names, tags and rules. Only v1 opens the node ports to LBUs.
const (
	ClusterAPIv1 Layout = iota
	ClusterAPIv0
)

// KubeAPI says which LBU, if any, a cluster has for its API servers.
type KubeAPI int

// The LBU starts with no backend.
const (
	NoKubeAPI KubeAPI = iota
	PublicKubeAPI
	InternalKubeAPI
)

// ClusterSpec describes the infrastructure of a cluster.
type ClusterSpec struct {
	// Name defaults to "demo", and UID to a new one.
	Name, UID string
	Layout    Layout
	// Subregions defaults to one.
	Subregions int
	KubeAPI    KubeAPI
	// NodePortsClosed leaves out every rule that covers the node ports.
	NodePortsClosed bool
	// RestrictKubeAPI, if not nil, admits to the kube-api LBU only these
	// ranges and the addresses of the NAT services.
	RestrictKubeAPI []netip.Prefix
}

// Cluster holds the ids of what [Cloud.BuildCluster] made.
type Cluster struct {
	Name, UID string
	// ID is the cluster id in tags.
	ID                string
	NetID             string
	MainRouteTableID  string
	InternetServiceID string
	Zones             []Zone
	Groups            ClusterGroups
	// KubeAPI is the name of the kube-api LBU, if there is one.
	KubeAPI string
}

// Zone is the part of a cluster in one subregion. Each subnet has a route
// table of its own. In the v0 layout all zones share one NAT service.
type Zone struct {
	Subregion                     string
	Public, Workers, ControlPlane Subnet
	NATServiceID                  string
	NATAddress                    netip.Addr
}

// ClusterGroups are the ids of a cluster's security groups. Node is the main
// group, which every node carries.
type ClusterGroups struct {
	LoadBalancer, ControlPlane, Worker, Node string
}

// Tags returns a new set of tags that holds the cluster tag and the given keys
// and values, in pairs.
func (c Cluster) Tags(pairs ...string) Tags {
	tags := Tags{"OscK8sClusterID/" + c.ID: "owned"}
	for i := 0; i < len(pairs); i += 2 {
		tags[pairs[i]] = pairs[i+1]
	}
	return tags
}

// Worker describes a worker in the zone of that index.
func (c Cluster) Worker(zone int) VMSpec {
	return c.node(c.Zones[zone].Workers, c.Groups.Worker, "md-0")
}

// ControlPlane describes a control plane in the zone of that index.
func (c Cluster) ControlPlane(zone int) VMSpec {
	return c.node(c.Zones[zone].ControlPlane, c.Groups.ControlPlane, "control-plane")
}

func (c Cluster) node(subnet Subnet, groupID, pool string) VMSpec {
	return VMSpec{
		NICSpec:     NICSpec{SubnetID: subnet.ID, GroupIDs: []string{groupID, c.Groups.Node}},
		Tags:        c.Tags("Name", c.Name+"-"+pool),
		TagNodeName: true,
	}
}

// BuildCluster creates, in a new Net, what Cluster API creates before the first
// VM. Reads see the result at once, whatever Timing.ReadLag says.
func (c *Cloud) BuildCluster(spec ClusterSpec) Cluster {
	b := clusterBuilder{spec: spec}
	c.write(func(w *world) {
		b.w = w
		b.build()
		c.past = nil
	})
	return b.Cluster
}

type clusterBuilder struct {
	Cluster
	spec ClusterSpec
	w    *world
}

func (b *clusterBuilder) v1() bool { return b.spec.Layout == ClusterAPIv1 }

func (b *clusterBuilder) build() {
	b.Name = cmp.Or(b.spec.Name, "demo")
	b.UID = cmp.Or(b.spec.UID, fmt.Sprintf("5c1e7d20-43aa-4f0b-9d61-%012x", b.w.alloc.next()))
	b.ID = b.UID
	if !b.v1() {
		b.ID = b.Name + "-" + b.UID
	}

	n := b.w.addNet(b.tags("net"))
	b.NetID, b.MainRouteTableID = n.ID, n.MainRouteTableID
	b.InternetServiceID = b.w.addInternetService(n.ID, b.edgeTags("internetservice")).ID
	for i := range max(b.spec.Subregions, 1) {
		b.addZone(b.w.subregion(i))
	}
	b.addGroups()
	if b.spec.KubeAPI != NoKubeAPI {
		b.addKubeAPI()
	}
}

func (b *clusterBuilder) tags(kind string, roles ...string) Tags {
	return b.withRoles(b.Tags("Name", b.Name+"-"+kind+"-"+b.UID), roles...)
}

func (b *clusterBuilder) withRoles(tags Tags, roles ...string) Tags {
	if b.v1() {
		for _, role := range roles {
			tags["OscK8sRole/"+role] = ""
		}
	}
	return tags
}

// edgeTags are for what v0 does not give the cluster tag.
func (b *clusterBuilder) edgeTags(kind string) Tags {
	if b.v1() {
		return b.tags(kind)
	}
	return Tags{"Name": b.tags(kind)["Name"]}
}

func (b *clusterBuilder) addZone(subregion string) {
	subnet := func(kind string, bits int, roles ...string) *Subnet {
		return b.w.addSubnet(Subnet{
			NetID: b.NetID, Subregion: subregion, Range: b.w.alloc.subnet(bits),
			Tags: b.tags("subnet-"+kind+"-"+subregion, roles...),
		})
	}
	// Wider than Cluster API's /24, to hold the VMs and LBUs of a benchmark.
	workers := subnet("kw", 21, "worker")
	public := subnet("public", 22, "loadbalancer", "bastion", "nat")
	controlPlane := subnet("kcp", 24, "controlplane")

	zone := Zone{Subregion: subregion}
	if b.v1() || len(b.Zones) == 0 {
		nat := b.w.addNATService(public.ID, b.tags("natservice"))
		ip := b.w.PublicIPs[nat.PublicIPID]
		ip.Tags = b.edgeTags("publicip-nat")
		zone.NATServiceID, zone.NATAddress = nat.ID, ip.Address
	} else {
		zone.NATServiceID, zone.NATAddress = b.Zones[0].NATServiceID, b.Zones[0].NATAddress
	}

	routed := func(s *Subnet, out Route) Subnet {
		out.Destination = Anywhere
		b.w.addRouteTable(RouteTable{NetID: b.NetID, Routes: []Route{out}, Tags: b.tags("routetable")}, s.ID)
		return s.clone()
	}
	zone.Public = routed(public, Route{GatewayID: b.InternetServiceID})
	zone.Workers = routed(workers, Route{NATServiceID: zone.NATServiceID})
	zone.ControlPlane = routed(controlPlane, Route{NATServiceID: zone.NATServiceID})
	b.Zones = append(b.Zones, zone)
}

func (b *clusterBuilder) addKubeAPI() {
	check := HealthCheck{
		Protocol:           "TCP",
		Port:               KubeAPIPort,
		Interval:           10,
		Timeout:            10,
		HealthyThreshold:   2,
		UnhealthyThreshold: 3,
	}
	if !b.v1() {
		check.Interval, check.Timeout, check.HealthyThreshold, check.UnhealthyThreshold = 5, 5, 5, 2
	}
	b.KubeAPI = b.Name + "-k8s"
	b.w.addLoadBalancer(LoadBalancer{
		Name:      b.KubeAPI,
		Internal:  b.spec.KubeAPI == InternalKubeAPI,
		SubnetID:  b.Zones[0].Public.ID,
		GroupIDs:  []string{b.Groups.LoadBalancer},
		Listeners: []Listener{TCPListener(KubeAPIPort, KubeAPIPort)},
		Check:     check,
		Tags:      Tags{"Name": b.KubeAPI + "-" + b.UID},
	})
}
