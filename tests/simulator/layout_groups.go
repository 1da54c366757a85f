package simulator

import (
	"net/netip"
	"slices"
)

const firstNodePort, lastNodePort = 30000, 32767

// Allow returns the rules that open some ports to each of some ranges.
func Allow(protocol Protocol, from, to int, ranges ...netip.Prefix) []Rule {
	rules := make([]Rule, len(ranges))
	for i, r := range ranges {
		rules[i] = Rule{Protocol: protocol, From: from, To: to, Range: r}
	}
	return rules
}

// AllowGroup returns the rule that opens a TCP port to the members of a group.
func AllowGroup(port int, groupID string) Rule {
	return Rule{Protocol: TCP, From: port, To: port, GroupID: groupID}
}

func allowEach(protocol Protocol, ports []int, ranges ...netip.Prefix) (rules []Rule) {
	for _, port := range ports {
		rules = append(rules, Allow(protocol, port, port, ranges...)...)
	}
	return rules
}

func (b *clusterBuilder) addGroups() {
	group := func(v1Name, v0Name string, roles ...string) *Group {
		name := v1Name
		if !b.v1() {
			name = "securitygroup-" + v0Name
		}
		return b.w.addGroup(
			Group{NetID: b.NetID, Name: b.Name + "-" + name + "-" + b.UID, Tags: b.withRoles(b.Tags(), roles...)},
		)
	}
	lb := group("lb", "lb", "loadbalancer")
	controlPlane := group("controlplane", "kcp", "controlplane")
	worker := group("worker", "kw", "worker")
	node := group("node", "node", "controlplane", "worker")
	node.Tags["OscK8sMainSG/"+b.ID] = "True"
	b.Groups = ClusterGroups{LoadBalancer: lb.ID, ControlPlane: controlPlane.ID, Worker: worker.ID, Node: node.ID}

	var cp, workers []netip.Prefix
	for _, zone := range b.Zones {
		cp, workers = append(cp, zone.ControlPlane.Range), append(workers, zone.Workers.Range)
	}
	wholeNet, nodes := b.w.Nets[b.NetID].Range, slices.Concat(cp, workers)

	lb.Inbound = Allow(TCP, KubeAPIPort, KubeAPIPort, b.kubeAPIClients()...)
	if b.v1() {
		lb.Outbound = Allow(TCP, KubeAPIPort, KubeAPIPort, cp...)
		controlPlane.Inbound = slices.Concat(
			Allow(TCP, KubeAPIPort, KubeAPIPort, wholeNet),
			Allow(TCP, 2378, 2380, cp...),
			Allow(TCP, 10250, 10252, cp...))
		worker.Inbound = slices.Concat(
			Allow(TCP, 443, 443, cp...),
			Allow(TCP, 1024, 65535, cp...),
			Allow(TCP, 10250, 10250, nodes...))
		node.Inbound = slices.Concat(
			allowEach(TCP, []int{179, 4240, 4244}, wholeNet),
			Allow(TCP, firstNodePort, lastNodePort, wholeNet),
			allowEach(UDP, []int{4789, 5473, 8285, 8472, 51871}, wholeNet),
			Allow(UDP, 51820, 51821, wholeNet),
			Allow("4", -1, -1, wholeNet),
			Allow(ICMP, 8, 8, wholeNet))
		node.Outbound = Allow(AnyProtocol, -1, -1, wholeNet, Anywhere)
	} else {
		lb.Outbound = []Rule{AllowGroup(KubeAPIPort, controlPlane.ID)}
		controlPlane.Inbound = slices.Concat(
			Allow(TCP, 179, 179, wholeNet),
			Allow(TCP, KubeAPIPort, KubeAPIPort, nodes...),
			Allow(TCP, firstNodePort, lastNodePort, nodes...),
			Allow(TCP, 2378, 2379, cp...),
			Allow(TCP, 10250, 10252, cp...),
			[]Rule{AllowGroup(KubeAPIPort, lb.ID)})
		worker.Inbound = slices.Concat(
			Allow(TCP, 179, 179, wholeNet),
			Allow(TCP, 10250, 10250, nodes...),
			Allow(TCP, firstNodePort, lastNodePort, nodes...))
		node.Inbound = allowEach(UDP, []int{4789, 5473, 8285, 8472, 51820, 51821}, wholeNet)
	}

	if b.spec.NodePortsClosed {
		for _, g := range []*Group{controlPlane, worker, node} {
			g.Inbound = slices.DeleteFunc(g.Inbound, func(r Rule) bool { return r.covers(TCP, firstNodePort) })
		}
	}
}

func (b *clusterBuilder) kubeAPIClients() []netip.Prefix {
	if b.spec.RestrictKubeAPI == nil {
		return []netip.Prefix{Anywhere}
	}
	clients := slices.Clone(b.spec.RestrictKubeAPI)
	for _, zone := range b.Zones {
		if nat := netip.PrefixFrom(zone.NATAddress, 32); !slices.Contains(clients, nat) {
			clients = append(clients, nat)
		}
	}
	return clients
}
