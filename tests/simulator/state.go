package simulator

import (
	"maps"
	"net/netip"
	"slices"
	"time"
)

// State is everything that one account owns. LBUs and certificates are keyed by
// name and the rest by id. Ids sort in order of creation.
type State struct {
	Nets             map[string]*Net
	Subnets          map[string]*Subnet
	RouteTables      map[string]*RouteTable
	InternetServices map[string]*InternetService
	NATServices      map[string]*NATService
	PublicIPs        map[string]*PublicIP
	Groups           map[string]*Group
	VMs              map[string]*VM
	LoadBalancers    map[string]*LoadBalancer
	Certificates     map[string]*Certificate
	// SpareNICs are the NICs that no VM has.
	SpareNICs map[string]*NIC

	// heldUntil has the groups that a deleted LBU has yet to let go of.
	heldUntil map[string]time.Time
	// deletedCertificates are keyed by ORN.
	deletedCertificates map[string]*Certificate
}

// newState relies on a clone having no nil map.
func newState() *State { return new(State).clone() }

// Tags are the tags of a resource, by key.
type Tags map[string]string

// Net is a private network.
type Net struct {
	ID    string
	Range netip.Prefix
	// MainRouteTableID serves the subnets that have no table of their own.
	MainRouteTableID string
	DefaultGroupID   string
	Tags             Tags
}

// Subnet is the part of a Net in one subregion.
type Subnet struct {
	ID        string
	NetID     string
	Subregion string
	Range     netip.Prefix
	// RouteTableID is empty when the subnet uses the main table.
	RouteTableID string
	Tags         Tags
}

// RouteTable holds the routes that were added to it. The local route is
// implied.
type RouteTable struct {
	ID     string
	NetID  string
	Routes []Route
	Tags   Tags
}

// Route sends a range to one target. A route to a VM has VMID, NICID or both.
type Route struct {
	Destination  netip.Prefix
	GatewayID    string
	NATServiceID string
	PeeringID    string
	VMID         string
	NICID        string
}

// InternetService connects a Net to the internet. NetID is empty while it is
// unlinked.
type InternetService struct {
	ID    string
	NetID string
	Tags  Tags
}

// NATService lets private subnets out, from its public IP.
type NATService struct {
	ID         string
	SubnetID   string
	PublicIPID string
	State      NATState
	Tags       Tags
}

// NATState is the state of a NAT service.
type NATState string

// Only an available NAT service carries traffic.
const (
	NATPending   NATState = "pending"
	NATAvailable NATState = "available"
	NATDeleted   NATState = "deleted"
)

// PublicIP is an address allocated to the account. The fields of its link are
// set only while a VM has it: LBUs and NAT services name the address they hold.
type PublicIP struct {
	ID      string
	Address netip.Addr
	Tags    Tags

	LinkID    string
	VMID      string
	NICID     string
	PrivateIP netip.Addr
}

func (p *PublicIP) unlink() { *p = PublicIP{ID: p.ID, Address: p.Address, Tags: p.Tags} }

// Group is a security group.
type Group struct {
	ID          string
	NetID       string
	Name        string
	Description string
	Inbound     []Rule
	Outbound    []Rule
	Tags        Tags
}

// Protocol is the IP protocol of a rule or a packet: a name or a number.
type Protocol string

// The protocols that the API knows by name.
const (
	TCP         Protocol = "tcp"
	UDP         Protocol = "udp"
	ICMP        Protocol = "icmp"
	AnyProtocol Protocol = "-1"
)

// Rule allows one peer, which is a Range, a GroupID or a ServiceID.
type Rule struct {
	Protocol  Protocol
	From, To  int
	Range     netip.Prefix
	GroupID   string
	ServiceID string
}

// Anywhere is the range of all addresses.
var Anywhere = netip.MustParsePrefix("0.0.0.0/0")

// VM is a virtual machine. One outside a Net has a single NIC with no id and
// no subnet, which reads do not list. A terminated one has none.
type VM struct {
	ID             string
	Type           string
	Subregion      string
	NetID          string
	State          VMState
	PrivateDNSName string
	// NICs are in order of device number.
	NICs            []NIC
	SourceDestCheck bool
	Tags            Tags

	// Answers is what the guest does on each port, and OtherPorts what it
	// does on the rest.
	Answers    map[int]Answer
	OtherPorts Answer

	bootedAt    time.Time
	listedUntil time.Time
}

// VMState is the state of a VM.
type VMState string

// Only a running VM sends or receives anything.
const (
	VMPending      VMState = "pending"
	VMRunning      VMState = "running"
	VMStopping     VMState = "stopping"
	VMStopped      VMState = "stopped"
	VMShuttingDown VMState = "shutting-down"
	VMTerminated   VMState = "terminated"
	VMQuarantine   VMState = "quarantine"
)

// Answer is what a guest does with a connection to a port.
type Answer int

// A port that accepts passes TCP and SSL health checks. Only one that answers
// 200 passes HTTP and HTTPS checks too.
const (
	Silent Answer = iota
	Accepts
	Answers200
)

// NIC is a network interface. Its first address is the primary one.
type NIC struct {
	ID       string
	SubnetID string
	IPs      []netip.Addr
	GroupIDs []string
}

// IP returns the primary address of the VM, which is invalid once terminated.
func (v VM) IP() netip.Addr {
	if len(v.NICs) == 0 {
		return netip.Addr{}
	}
	return v.NICs[0].IPs[0]
}

// ProviderID returns the id that a kubelet on the VM is usually given.
func (v VM) ProviderID() string { return "aws:///" + v.Subregion + "/" + v.ID }

func find[T any](list []T, match func(T) bool) (found T, ok bool) {
	if i := slices.IndexFunc(list, match); i >= 0 {
		return list[i], true
	}
	return found, false
}

// inOrder lists the values of a map by key, so that replies are repeatable.
func inOrder[T any](m map[string]T) []T {
	values := make([]T, 0, len(m))
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}
