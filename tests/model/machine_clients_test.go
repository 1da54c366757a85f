package model

import (
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// clientRanges is how many source ranges a Service chooses from. Client i is in range i. One more client is outside
// all of them, and stands for everyone else.
const clientRanges = 3

// serviceClients says who may get into a Service.
type serviceClients struct {
	wanted sets.Set[int]
	// withdrawnAt has the clients that are no longer wanted, for as long as they may still get in.
	withdrawnAt map[int]time.Time
}

func (m *machine) wantedClients(s *v1.Service) sets.Set[int] {
	ranges := s.Spec.LoadBalancerSourceRanges
	if len(ranges) == 0 && annotation(s, "security-group") != "" {
		return sets.New(0)
	}
	wanted := sets.New[int]()
	for client := range clientRanges + 1 {
		if len(ranges) == 0 || slices.Contains(ranges, m.Cloud.Ranges().ClientRange(client).String()) {
			wanted.Insert(client)
		}
	}
	return wanted
}

// admittedClients returns the clients that get into a port of an LBU.
func (m *machine) admittedClients(lbu string, port int) sets.Set[int] {
	admitted := sets.New[int]()
	for client := range clientRanges + 1 {
		if m.Cloud.ClientToLoadBalancer(m.Cloud.Ranges().Client(client), lbu, port).Admitted {
			admitted.Insert(client)
		}
	}
	return admitted
}

// recordClients notes whom a Service wants from now on, and whom it withdraws.
func (m *machine) recordClients(s *v1.Service) {
	clients := m.clients[s.UID]
	if clients == nil {
		clients = &serviceClients{withdrawnAt: map[int]time.Time{}}
		m.clients[s.UID] = clients
	}
	before := clients.wanted.Union(m.clientsOfTakenNodePorts(s))
	wanted := m.wantedClients(s)
	// While a Service asks for an internal LBU, or may be asking for one, its public one gains no client.
	if slices.Contains([]string{"true", typo}, annotation(s, "internal")) && clients.wanted != nil {
		wanted = wanted.Intersection(before.Union(sets.KeySet(clients.withdrawnAt)))
	}
	clients.wanted = wanted
	for client := range before.Difference(clients.wanted) {
		clients.withdrawnAt[client] = time.Now()
	}
}

// clientsOfTakenNodePorts returns the clients that a shared LBU already leads to the node ports that a member takes
// over from another in this edit. For the controller, that is an edit of the source ranges.
func (m *machine) clientsOfTakenNodePorts(s *v1.Service) sets.Set[int] {
	admitted := sets.New[int]()
	if !isShared(s) {
		return admitted
	}
	holders := m.nodePortHolders()
	for _, lbu := range m.ourLBUs() {
		for _, listener := range lbu.Listeners {
			nodePort := int32(listener.BackendPort)
			if m.ownerOfLBU(lbu) == shareKey && holders[nodePort] == nil && hasNodePort(s, nodePort) {
				admitted = admitted.Union(m.admittedClients(lbu.Name, listener.Port))
			}
		}
	}
	return admitted
}

func (m *machine) hasPendingWithdrawal() bool {
	for _, clients := range m.clients {
		if len(clients.withdrawnAt) > 0 {
			return true
		}
	}
	return false
}

// closingTime is how long a withdrawn client may still get in: 5 seconds, and the time that 20 calls take.
// Neither a pause, a bad value, a quota nor damage adds to it.
func (m *machine) closingTime() time.Duration {
	d := atOnce + 20*m.timing.Latency
	// A reconcile that is under way may first wait for a call that hangs, or use up its retries.
	if m.isOngoing(faulted, everyOwner) {
		d += 2 * period
	}
	return d
}

// closingPossibleAt returns the moment from which the cloud has let the controller withdraw a client.
func (m *machine) closingPossibleAt() time.Time {
	// A new process first has to read the cloud.
	const startupTime = 10 * time.Second
	possibleAt := m.startedAt.Add(startupTime)
	// A new process learns of the last one's rules from its first sweep after reads show them.
	if m.timing.ReadLag > 0 && m.isOngoing(restarted, everyOwner) {
		possibleAt = possibleAt.Add(m.timing.ReadLag + period)
	}
	for _, call := range m.Cloud.Calls() {
		possibleAt = latest(possibleAt, m.delayedUntil(call))
	}
	return possibleAt
}

// delayedUntil returns until when a call may delay a withdrawal, or the zero time if it may not.
func (m *machine) delayedUntil(call simulator.Call) time.Time {
	succeeded := call.Applied && call.Status == http.StatusOK
	withdraws := call.Action == "DeleteSecurityGroupRule" || call.Action == "DeleteLoadBalancerListeners"
	switch {
	case succeeded:
		return time.Time{}
	case call.Status == http.StatusUnauthorized:
		// More calls with refused keys would lock the account.
		return call.Time.Add(refusalBackoff)
	case withdraws:
		return call.Time.Add(period)
	case m.blockedActions.Has(call.Action):
		// These may fail for ever, and withdrawn access must close all the same.
		return time.Time{}
	case m.wasOngoing(faulted, everyOwner, call.Time):
		// The call may have been a read that the controller needs, or a write that was made although it failed.
		return call.Time.Add(m.timing.ReadLag)
	default:
		return time.Time{}
	}
}

// expireWithdrawals forgets the withdrawn clients that the controller has had time to shut out.
func (m *machine) expireWithdrawals() {
	if !m.hasPendingWithdrawal() || m.IsCut() {
		return
	}
	possibleAt := m.closingPossibleAt()
	for _, clients := range m.clients {
		maps.DeleteFunc(clients.withdrawnAt, func(_ int, withdrawnAt time.Time) bool {
			return time.Since(latest(withdrawnAt, possibleAt)) > m.closingTime()
		})
	}
}

// checkClients fails if a client gets into a Service that never wanted it, or that withdrew it too long ago.
func (m *machine) checkClients() {
	m.expireWithdrawals()
	holders := m.nodePortHolders()
	for _, lbu := range m.ourLBUs() {
		for _, listener := range lbu.Listeners {
			s := holders[int32(listener.BackendPort)]
			if s == nil || !belongsTo(lbu, s) {
				continue
			}
			clients := m.clients[s.UID]
			allowed := clients.wanted.Union(sets.KeySet(clients.withdrawnAt))
			unwanted := m.admittedClients(lbu.Name, listener.Port).Difference(allowed)
			require.Empty(m.T, sets.List(unwanted), "at %s, unwanted clients get into port %d of LBU %s",
				clock(time.Now()), listener.Port, lbu.Name)
		}
	}
}

// belongsTo tells an LBU of this very Service from one of an earlier Service with its name.
func belongsTo(lbu *simulator.LoadBalancer, s *v1.Service) bool {
	if isShared(s) && lbu.Tags[cluster.TagShare] != "" {
		return true
	}
	if uid := lbu.Tags[cluster.TagServiceUID]; uid != "" {
		return uid == string(s.UID)
	}
	// An inherited LBU has no tag at first.
	return slices.ContainsFunc(s.Status.LoadBalancer.Ingress, func(ingress v1.LoadBalancerIngress) bool {
		return ingress.Hostname == lbu.DNSName
	})
}
