package model

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// ample is enough for any creation, edit or deletion in a cloud without faults.
const ample = 3 * time.Minute

// lbus returns the LBUs at the addresses in a Service's status.
func (tc *testCluster) lbus(name string) ([]simulator.LoadBalancer, error) {
	var lbus []simulator.LoadBalancer
	for _, entry := range tc.service(name).Status.LoadBalancer.Ingress {
		lbu, ok := tc.Cloud.LoadBalancerAt(cmp.Or(entry.Hostname, entry.IP))
		if !ok {
			return nil, fmt.Errorf("no LBU is at the address of %s, %s%s", name, entry.Hostname, entry.IP)
		}
		lbus = append(lbus, lbu)
	}
	if len(lbus) == 0 {
		return nil, fmt.Errorf("%s has no address: %s", name, tc.condition(name, inSync).Message)
	}
	return lbus, nil
}

// lbu returns a Service's first LBU.
func (tc *testCluster) lbu(name string) simulator.LoadBalancer {
	tc.T.Helper()
	lbus, err := tc.lbus(name)
	require.NoError(tc.T, err)
	return lbus[0]
}

// reaches checks, by the simulator's verdict, that an allowed client reaches exactly these VMs on every port of every
// LBU of a Service.
func (tc *testCluster) reaches(name string, vms ...string) error {
	lbus, err := tc.lbus(name)
	service, client := tc.service(name), tc.Cloud.Ranges().Client(0)
	if ranges := service.Spec.LoadBalancerSourceRanges; len(ranges) > 0 {
		client = netip.MustParsePrefix(ranges[0]).Addr().Next()
	}
	for _, lbu := range lbus {
		for _, port := range service.Spec.Ports {
			reach := tc.Cloud.ClientToLoadBalancer(client, lbu.Name, int(port.Port))
			if listener, _ := lbu.Listener(int(port.Port)); listener.BackendPort != int(port.NodePort) {
				return fmt.Errorf("%s port %d goes to %d, not %d", name, port.Port, listener.BackendPort, port.NodePort)
			}
			if !reach.Admitted || !slices.Equal(reach.VMs, slices.Sorted(slices.Values(vms))) {
				return fmt.Errorf(
					"%s port %d reaches %v, not %v: %v, blocked %v",
					name,
					port.Port,
					reach.VMs,
					vms,
					reach.Verdict,
					reach.Blocked,
				)
			}
		}
	}
	return err
}

func (tc *testCluster) isInSync(name string) error {
	if c := tc.condition(name, inSync); c.Status != metav1.ConditionTrue {
		return fmt.Errorf("%s is not in sync: %s: %s", name, c.Reason, c.Message)
	}
	return nil
}

// awaitServing waits until each Service is in sync and reaches all nodes.
func (tc *testCluster) awaitServing(names ...string) {
	tc.T.Helper()
	tc.Within(ample, func() error {
		var errs []error
		for _, name := range names {
			errs = append(errs, tc.reaches(name, tc.nodes...), tc.isInSync(name))
		}
		return errors.Join(errs...)
	})
}

// awaitGone waits until a Service's deletion has finished.
func (tc *testCluster) awaitGone(name string) {
	tc.T.Helper()
	tc.Within(ample, func() error {
		if tc.service(name) != nil {
			return fmt.Errorf("%s still exists: %s", name, tc.condition(name, inSync).Message)
		}
		return nil
	})
}

// footprint lists the LBUs, groups and rules in the cloud. Two equal footprints mean that nothing was leaked or lost in
// between.
func (tc *testCluster) footprint() []string {
	var lines []string
	state := tc.Cloud.Snapshot()
	for _, lbu := range state.LoadBalancers {
		if lbu.State != simulator.Deleted {
			lines = append(lines, "LBU "+lbu.Name)
		}
	}
	for _, group := range state.Groups {
		lines = append(lines, "group "+group.Name)
		for flow, rules := range map[string][]simulator.Rule{"in": group.Inbound, "out": group.Outbound} {
			for _, rule := range rules {
				peer := rule.Range.String()
				if source := state.Groups[rule.GroupID]; source != nil {
					peer = source.Name
				}
				lines = append(
					lines,
					fmt.Sprintf(
						"rule of %s: %s %s %d-%d %s",
						group.Name,
						flow,
						rule.Protocol,
						rule.From,
						rule.To,
						peer,
					),
				)
			}
		}
	}
	slices.Sort(lines)
	return lines
}

// ownGroup returns the group that osc-ccm made for a Service.
func (tc *testCluster) ownGroup(name string) simulator.Group {
	tc.T.Helper()
	for _, id := range tc.lbu(name).GroupIDs {
		if group, _ := tc.Cloud.Group(id); strings.HasPrefix(group.Name, "k8s-elb-") {
			return group
		}
	}
	require.Fail(tc.T, "the LBU has no group of its own")
	return simulator.Group{}
}

// requireQuiet lets time pass, and fails on any write to the cloud and any event.
func (tc *testCluster) requireQuiet(d time.Duration) {
	tc.T.Helper()
	writes, events := len(tc.Cloud.Calls().Writes()), len(tc.Kube.Events())
	tc.Pass(d)
	require.Empty(tc.T, tc.Cloud.Calls().Writes()[writes:].Actions())
	require.Empty(tc.T, tc.Kube.Events()[events:])
}
