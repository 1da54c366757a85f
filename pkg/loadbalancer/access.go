package loadbalancer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
)

// This file says what an edit has opened or closed. It compares who gets in before and after the calls, so it does
// not matter whether a listener, a rule or a list of groups has changed.

// opening is a way in: a port of an LBU, and a range or a group that it admits.
type opening struct {
	lbu    cluster.LBUName
	port   outscale.Port
	source string
}

// announceAccess raises an event on each Service whose clients this reconcile's edit has changed.
func (r *reconciliation) announceAccess(last round) {
	if r.openBeforeEdit == nil {
		return
	}
	// The last round has not seen the calls of a withdrawal that went ahead of a failing read, but the snapshot has.
	openAfterEdit := last.openings(r.env.Inventory.Snapshot())
	for _, member := range last.desired.Members {
		if len(member.Status.LoadBalancer.Ingress) == 0 {
			// A Service that has no address is being created, not edited.
			continue
		}
		if message := describeAccess(r.openBeforeEdit[member.UID], openAfterEdit[member.UID]); message != "" {
			r.event(member.Service, reasonAccess, message)
		}
	}
}

func (r round) openings(cloud inventory.Snapshot) map[types.UID][]opening {
	openings := map[types.UID][]opening{}
	for _, member := range r.desired.Members {
		openings[member.UID] = r.openingsOf(member, cloud)
	}
	return openings
}

// openingsOf returns the ways into a Service's ports, and into those that it has just given up.
func (r round) openingsOf(member *build.Member, cloud inventory.Snapshot) []opening {
	var openings []opening
	for _, serving := range r.target.Serving {
		lbu := cloud.LBUs[serving.Name]
		if lbu.IsLost() {
			continue
		}
		for _, listener := range lbu.Listeners {
			port := listener.Port
			isOwn := slices.Contains(member.FrontPorts(), port) || slices.Contains(member.Record.Ports, port)
			if !isOwn && r.desired.Owner.IsShared() {
				continue
			}
			for _, admission := range network.Admitted(cloud, lbu, port) {
				if admission.IsUnknown() {
					continue
				}
				source := cmp.Or(string(admission.SourceGroup), admission.Range.String())
				openings = append(openings, opening{lbu: lbu.Name, port: port, source: source})
			}
		}
	}
	return openings
}

// describeAccess returns "" if nothing was opened or closed.
func describeAccess(before, after []opening) string {
	var sentences []string
	if opened := lists.Without(after, before); len(opened) > 0 {
		sentences = append(sentences, "The edit opened "+describeOpenings(opened))
	}
	if closed := lists.Without(before, after); len(closed) > 0 {
		sentences = append(sentences, "The edit closed "+describeOpenings(closed))
	}
	return kube.Shorten(strings.Join(sentences, ". "))
}

// describeOpenings names each port once, with all its sources.
func describeOpenings(openings []opening) string {
	var ports []string
	sources := map[string][]string{}
	for _, o := range openings {
		port := fmt.Sprintf("port %d of LBU %s", o.port, o.lbu)
		if sources[port] == nil {
			ports = append(ports, port)
		}
		sources[port] = append(sources[port], o.source)
	}
	describe := func(port string) string { return port + " to " + strings.Join(sources[port], ", ") }
	return strings.Join(lists.Map(ports, describe), "; ")
}
