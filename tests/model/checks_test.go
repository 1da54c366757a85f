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
func (w *world) lbus(name string) ([]simulator.LoadBalancer, error) {
	var lbus []simulator.LoadBalancer
	for _, entry := range w.service(name).Status.LoadBalancer.Ingress {
		lbu, ok := w.Cloud.LoadBalancerAt(cmp.Or(entry.Hostname, entry.IP))
		if !ok {
			return nil, fmt.Errorf("no LBU is at the address of %s, %s%s", name, entry.Hostname, entry.IP)
		}
		lbus = append(lbus, lbu)
	}
	if len(lbus) == 0 {
		return nil, fmt.Errorf("%s has no address: %s", name, w.condition(name, inSync).Message)
	}
	return lbus, nil
}

// lbu returns a Service's first LBU.
func (w *world) lbu(name string) simulator.LoadBalancer {
	w.T.Helper()
	lbus, err := w.lbus(name)
	require.NoError(w.T, err)
	return lbus[0]
}

// reaches checks, by the simulator's verdict, that an allowed client reaches exactly these VMs on every port of every LBU of a Service.
func (w *world) reaches(name string, vms ...string) error {
	lbus, err := w.lbus(name)
	service, client := w.service(name), w.Cloud.Ranges().Client(0)
	if ranges := service.Spec.LoadBalancerSourceRanges; len(ranges) > 0 {
		client = netip.MustParsePrefix(ranges[0]).Addr().Next()
	}
	for _, lbu := range lbus {
		for _, port := range service.Spec.Ports {
			reach := w.Cloud.ClientToLoadBalancer(client, lbu.Name, int(port.Port))
			if listener, _ := lbu.Listener(int(port.Port)); listener.BackendPort != int(port.NodePort) {
				return fmt.Errorf("%s port %d goes to %d, not %d", name, port.Port, listener.BackendPort, port.NodePort)
			}
			if !reach.Admitted || !slices.Equal(reach.VMs, slices.Sorted(slices.Values(vms))) {
				return fmt.Errorf("%s port %d reaches %v, not %v: %v, blocked %v", name, port.Port, reach.VMs, vms, reach.Verdict, reach.Blocked)
			}
		}
	}
	return err
}

func (w *world) isInSync(name string) error {
	if c := w.condition(name, inSync); c.Status != metav1.ConditionTrue {
		return fmt.Errorf("%s is not in sync: %s: %s", name, c.Reason, c.Message)
	}
	return nil
}

// awaitServing waits until each Service is in sync and reaches all nodes.
func (w *world) awaitServing(names ...string) {
	w.T.Helper()
	w.Within(ample, func() error {
		var errs []error
		for _, name := range names {
			errs = append(errs, w.reaches(name, w.nodes...), w.isInSync(name))
		}
		return errors.Join(errs...)
	})
}

// awaitGone waits until a Service's deletion has finished.
func (w *world) awaitGone(name string) {
	w.T.Helper()
	w.Within(ample, func() error {
		if w.service(name) != nil {
			return fmt.Errorf("%s still exists: %s", name, w.condition(name, inSync).Message)
		}
		return nil
	})
}

// footprint lists the LBUs, groups and rules in the cloud. Two equal footprints mean that nothing was leaked or lost in between.
func (w *world) footprint() []string {
	var lines []string
	state := w.Cloud.Snapshot()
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
				lines = append(lines, fmt.Sprintf("rule of %s: %s %s %d-%d %s", group.Name, flow, rule.Protocol, rule.From, rule.To, peer))
			}
		}
	}
	slices.Sort(lines)
	return lines
}

// ownGroup returns the group that osc-ccm made for a Service.
func (w *world) ownGroup(name string) simulator.Group {
	w.T.Helper()
	for _, id := range w.lbu(name).GroupIDs {
		if group, _ := w.Cloud.Group(id); strings.HasPrefix(group.Name, "k8s-elb-") {
			return group
		}
	}
	require.Fail(w.T, "the LBU has no group of its own")
	return simulator.Group{}
}

// requireQuiet lets time pass, and fails on any write to the cloud and any event.
func (w *world) requireQuiet(d time.Duration) {
	w.T.Helper()
	writes, events := len(w.Cloud.Calls().Writes()), len(w.Kube.Events())
	w.Pass(d)
	require.Empty(w.T, w.Cloud.Calls().Writes()[writes:].Actions())
	require.Empty(w.T, w.Kube.Events()[events:])
}
