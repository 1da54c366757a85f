// Package outscaleccm plants in a simulated cloud what Outscale's own CCM leaves there, for tests of a takeover.
package outscaleccm

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// Version is a major version of Outscale's CCM.
type Version string

// V0 is v0.2.8, and V1 is any release from v1.0.0 to v1.36.7.
const (
	V0 Version = "v0"
	V1 Version = "v1"
)

// Finalizer is the upstream controller's, which both versions run.
const Finalizer = "service.kubernetes.io/load-balancer-cleanup"

// V1Policy is every action that the EIM policy published for v1 allows.
var V1Policy = []string{
	"ReadVms",
	"ReadSubnets",
	"ReadRouteTables",
	"ReadPublicIps",
	"CreateTags",
	"ReadSecurityGroups",
	"CreateSecurityGroup",
	"DeleteSecurityGroup",
	"CreateSecurityGroupRule",
	"DeleteSecurityGroupRule",
	"ReadLoadBalancers",
	"CreateLoadBalancer",
	"UpdateLoadBalancer",
	"DeleteLoadBalancer",
	"CreateLoadBalancerListeners",
	"DeleteLoadBalancerListeners",
	"RegisterVmsInLoadBalancer",
	"DeregisterVmsInLoadBalancer",
	"DescribeLoadBalancers",
	"CreateLoadBalancerPolicy",
	"SetLoadBalancerPoliciesForBackendServer",
	"DescribeLoadBalancerAttributes",
	"ModifyLoadBalancerAttributes",
}

// Deployment is one LBU of a Service, with a plain TCP listener for each port. Annotations are not read.
type Deployment struct {
	Version Version
	Service *corev1.Service
	// Backends are the ids of the VMs.
	Backends []string
	// ClusterID defaults to the cluster's, and Name to the Service's UID.
	ClusterID, Name string
	// Group, if set, is used in place of a new k8s-elb group: it is the user's, or that of an earlier instance.
	Group string
	// Edit changes the LBU before it is planted.
	Edit func(*simulator.LoadBalancer)
}

// Plant creates the LBU, its group and the rules on the nodes' main group.
func Plant(cloud *simulator.Cloud, cluster simulator.Cluster, d Deployment) simulator.LoadBalancer {
	service, clusterTag := d.Service, "OscK8sClusterID/"+cmp.Or(d.ClusterID, cluster.ID)
	lb := simulator.LoadBalancer{
		Name:     cmp.Or(d.Name, strings.ReplaceAll(string(service.UID), "-", "")),
		SubnetID: cluster.Zones[0].Public.ID,
		Backends: simulator.UpBackends(d.Backends...),
		Tags:     simulator.Tags{clusterTag: "owned"},
		Check: simulator.HealthCheck{
			Protocol:           "TCP",
			Port:               int(service.Spec.Ports[0].NodePort),
			Interval:           10,
			Timeout:            5,
			HealthyThreshold:   2,
			UnhealthyThreshold: 3,
		},
	}
	if port := service.Spec.HealthCheckNodePort; port != 0 {
		lb.Check.Protocol, lb.Check.Port, lb.Check.Path = "HTTP", int(port), "/healthz"
	}
	if d.Group == "" {
		d.Group = cloud.AddGroup(simulator.Group{
			NetID:       cluster.NetID,
			Name:        "k8s-elb-" + lb.Name,
			Description: "For Service " + service.Name,
			Tags:        simulator.Tags{clusterTag: "owned"},
		}).ID
	}
	lb.GroupIDs = []string{d.Group}

	var front, back []simulator.Rule
	for _, port := range service.Spec.Ports {
		lb.Listeners = append(lb.Listeners, simulator.TCPListener(int(port.Port), int(port.NodePort)))
		front = append(front, simulator.Allow(simulator.TCP, int(port.Port), int(port.Port), simulator.Anywhere)...)
		back = append(back, simulator.AllowGroup(int(port.NodePort), d.Group))
	}
	if d.Version == V0 {
		lb.Tags["kubernetes.io/service-name"], lb.Check.UnhealthyThreshold = service.Namespace+"/"+service.Name, 6
		front = append(front, simulator.Allow(simulator.ICMP, 3, 4, simulator.Anywhere)...)
		back = []simulator.Rule{{Protocol: simulator.AnyProtocol, From: -1, To: -1, GroupID: d.Group}}
	} else {
		lb.Tags["OscK8sService"] = service.Name
	}
	admit(cloud, d.Group, front)
	admit(cloud, cluster.Groups.Node, back)
	if d.Edit != nil {
		d.Edit(&lb)
	}
	return cloud.AddLoadBalancer(lb)
}

func admit(cloud *simulator.Cloud, groupID string, rules []simulator.Rule) {
	cloud.EditGroup(groupID, func(g *simulator.Group) {
		g.Inbound = append(
			g.Inbound,
			slices.DeleteFunc(rules, func(r simulator.Rule) bool { return slices.Contains(g.Inbound, r) })...)
	})
}

// TurnProxyOn binds both versions' PROXY policy to every backend port.
func TurnProxyOn(lb *simulator.LoadBalancer) {
	const policy = "k8s-proxyprotocol-enabled"
	lb.Policies, lb.BackendPolicies = map[string]bool{policy: true}, map[int][]string{}
	for _, listener := range lb.Listeners {
		lb.BackendPolicies[listener.BackendPort] = []string{policy}
	}
}

// Publish adds an LBU to the status of a Service.
func Publish(service *corev1.Service, lb simulator.LoadBalancer) {
	service.Status.LoadBalancer.Ingress = append(
		service.Status.LoadBalancer.Ingress,
		corev1.LoadBalancerIngress{Hostname: lb.DNSName},
	)
}
