package e2e

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// slowCloud takes time over LBUs, refuses whatever it might, and has the node ports closed.
func slowCloud() testbed.Options {
	return testbed.Options{
		Cluster: simulator.ClusterSpec{NodePortsClosed: true},
		Cloud: simulator.Options{Behavior: simulator.HarshBehavior(), Timing: simulator.Timing{
			Creation: 500 * time.Millisecond, Reload: 30 * time.Millisecond, Deletion: 300 * time.Millisecond,
			GroupHold: 300 * time.Millisecond, HealthSecond: 10 * time.Millisecond,
		}},
	}
}

func fromRanges(ranges ...netip.Prefix) func(*corev1.Service) {
	return func(service *corev1.Service) {
		service.Spec.LoadBalancerSourceRanges = nil
		for _, r := range ranges {
			service.Spec.LoadBalancerSourceRanges = append(service.Spec.LoadBalancerSourceRanges, r.String())
		}
	}
}

// awaitRefused waits until a request gets no page.
func (s *scene) awaitRefused(request testbed.Request) {
	s.t.Helper()
	s.await(func() error {
		if page, err := s.Fetch(s.ctx, request); err == nil {
			return fmt.Errorf("%s still gets a page on port %d, from %s", request.From, request.Port, page.Node)
		}
		return nil
	})
}

// requireCloudAsBefore fails if any LBU, group or rule was added or lost.
func (s *scene) requireCloudAsBefore(before *simulator.State) {
	s.t.Helper()
	after := s.Cloud.Snapshot()
	require.ElementsMatch(
		s.t,
		slices.Collect(maps.Keys(before.LoadBalancers)),
		slices.Collect(maps.Keys(after.LoadBalancers)),
	)
	require.Len(s.t, after.Groups, len(before.Groups))
	for id, group := range before.Groups {
		require.ElementsMatch(s.t, group.Inbound, after.Groups[id].Inbound, group.Name)
	}
}

func TestServiceIsCreatedEditedAndDeleted(t *testing.T) {
	t.Parallel()
	s := newScene(t, slowCloud())
	nodes := s.joinWorkers(3)
	before, clients := s.Cloud.Snapshot(), s.Cloud.Ranges()
	s.start(testbed.Command{})

	t.Log("A new Service reaches every node, from anywhere.")
	s.createService("web")
	lbu := s.awaitLBU("web")
	request := func(client, port int) testbed.Request {
		return testbed.Request{Host: lbu.DNSName, Port: port, From: clients.Client(client)}
	}
	s.awaitPages(request(2, 80), nodes...)
	s.awaitCondition("web", "LoadBalancerInSync", "InSync")

	t.Log("The same port from two ranges and the same range on two ports make four rules.")
	s.editService("web", onPorts(80, 443), fromRanges(clients.ClientRange(0), clients.ClientRange(1)))
	var wanted []simulator.Rule
	for _, client := range []int{0, 1} {
		for _, port := range []int{80, 443} {
			s.awaitPages(request(client, port), nodes...)
			wanted = append(wanted, simulator.Allow(simulator.TCP, port, port, clients.ClientRange(client))...)
		}
		wanted = append(wanted, simulator.Allow(simulator.ICMP, 3, 4, clients.ClientRange(client))...)
	}
	s.awaitRefused(request(2, 80))
	s.awaitRefused(request(2, 443))
	group, _ := s.Cloud.Group(lbu.GroupIDs[0])
	require.ElementsMatch(t, wanted, group.Inbound)

	t.Log("A port and a range are replaced.")
	s.editService("web", onPorts(8080, 443), fromRanges(clients.ClientRange(1)))
	s.awaitPages(request(1, 8080), nodes...)
	s.awaitRefused(request(1, 80))
	s.awaitRefused(request(0, 443))

	t.Log("Under the Local policy, only the node with an endpoint gets traffic.")
	s.editService("web", func(service *corev1.Service) {
		service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	})
	s.must(s.SetEndpoints(s.ctx, s.service("web"), nodes[1]))
	s.awaitPages(request(1, 443), nodes[1])
	s.must(s.SetEndpoints(s.ctx, s.service("web"), nodes[0], nodes[2]))
	s.awaitPages(request(1, 443), nodes[0], nodes[2])
	require.Equal(t, lbu.DNSName, s.awaitLBU("web").DNSName)

	t.Log("Deletion leaves nothing, and the wait for the cloud is no failure.")
	s.deleteService("web")
	s.requireCloudAsBefore(before)
	s.awaitEvent("web", "DeletingLoadBalancer")
	s.awaitEvent("web", "DeletedLoadBalancer")
	failures, err := s.Events(s.ctx, "web", "SyncLoadBalancerFailed")
	s.must(err)
	require.Empty(t, failures)
}

func TestPoolsWithDifferentGroupsAllServeAndCanBeReplacedOneByOne(t *testing.T) {
	t.Parallel()
	s := newScene(t, slowCloud())
	inOwnPool := func(name string) testbed.NodeSpec {
		vm := s.Cluster.Worker(0)
		vm.GroupIDs = []string{s.Cloud.AddGroup(simulator.Group{NetID: s.Cluster.NetID, Name: name}).ID}
		return testbed.NodeSpec{VM: &vm}
	}
	gpu, next := inOwnPool("gpu"), inOwnPool("next")
	nodes := append(s.joinWorkers(2), s.join(gpu))
	s.join(testbed.NodeSpec{ControlPlane: true})
	before := s.Cloud.Snapshot()
	s.start(testbed.Command{})

	s.createService("web")
	request := testbed.Request{Host: s.awaitLBU("web").DNSName, Port: 80}
	s.awaitPages(request, nodes...)

	for range nodes {
		nodes = append(nodes, s.join(next))
		s.awaitPages(request, nodes...)
		s.must(s.Remove(s.ctx, nodes[0]))
		nodes = nodes[1:]
		s.awaitPages(request, nodes...)
	}

	t.Log("The groups of the pools that are gone lose their rules.")
	s.await(func() error {
		for _, id := range []string{gpu.VM.GroupIDs[0], s.Cluster.Groups.Worker} {
			if group, _ := s.Cloud.Group(id); len(group.Inbound) != len(before.Groups[id].Inbound) {
				return fmt.Errorf("group %s has the rules %v", group.Name, group.Inbound)
			}
		}
		return nil
	})

	t.Log("A change of type removes everything, the finalizer and the conditions too.")
	s.editService("web", func(service *corev1.Service) { service.Spec.Type = corev1.ServiceTypeClusterIP })
	s.await(func() error {
		if service := s.service("web"); len(service.Finalizers)+len(service.Status.Conditions) > 0 {
			return fmt.Errorf("the Service still has %v and %v", service.Finalizers, service.Status.Conditions)
		}
		return nil
	})
	s.requireCloudAsBefore(before)
}
