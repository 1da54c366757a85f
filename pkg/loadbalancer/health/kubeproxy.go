package health

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// sampleSize is how many nodes one survey asks.
const sampleSize = 8

// answer is what a node says when it is asked for kube-proxy's health.
type answer int

const (
	// noAnswer proves nothing, since the node may be dead, or a security group may keep the controller out.
	noAnswer answer = iota
	healthy
	// refused is a closed port, or a status other than 200.
	refused
)

// KubeProxySurvey decides the cluster's default check, by asking nodes for kube-proxy's health as an LBU would.
// The zero value is undecided.
type KubeProxySurvey struct {
	mu       sync.Mutex
	decision model.DefaultCheck
}

// Decision returns the result of the last survey that had one.
func (s *KubeProxySurvey) Decision() model.DefaultCheck {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.decision
}

// Ask makes one survey, and reports whether it has changed the decision.
func (s *KubeProxySurvey) Ask(ctx context.Context, transport http.RoundTripper, nodes *model.Nodes) (changed bool) {
	addresses := sample(nodes)
	answers := make([]answer, len(addresses))
	var all sync.WaitGroup
	for i, address := range addresses {
		all.Go(func() { answers[i] = ask(ctx, transport, address) })
	}
	all.Wait()

	decision := decide(answers)
	s.mu.Lock()
	defer s.mu.Unlock()
	if decision == model.UndecidedCheck || decision == s.decision {
		return false
	}
	s.decision = decision
	klog.FromContext(ctx).Info("Chose the default health check", "check", decision, "nodesAsked", len(answers))
	return true
}

// sample returns the addresses of some nodes whose kube-proxy should be healthy. They are the same each time, so that
// nodes that differ do not make the decision swing. The addresses are the cloud's, since a Node can claim any.
func sample(nodes *model.Nodes) []netip.Addr {
	var ids []cluster.VMID
	for id, node := range nodes.ByVM {
		if vm := nodes.VMs[id]; vm != nil && vm.PrivateIP.IsValid() && node.IsReady() && !node.IsBeingRemoved {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	var addresses []netip.Addr
	for _, id := range ids[:min(len(ids), sampleSize)] {
		addresses = append(addresses, nodes.VMs[id].PrivateIP)
	}
	return addresses
}

// ask uses the transport itself, which follows no redirect.
func ask(ctx context.Context, transport http.RoundTripper, node netip.Addr) answer {
	ctx, cancel := context.WithTimeout(ctx, controller.ProbeTimeout)
	defer cancel()
	url := "http://" + netip.AddrPortFrom(node, uint16(network.KubeProxyPort)).String() + model.KubeProxyPath
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return noAnswer
	}
	response, err := transport.RoundTrip(request)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return refused
	}
	if err != nil {
		return noAnswer
	}
	_ = response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return refused
	}
	return healthy
}

// decide needs every node for kube-proxy's check, and a majority of those that answer against it. So one broken node
// changes nothing.
func decide(answers []answer) model.DefaultCheck {
	counts := map[answer]int{}
	for _, a := range answers {
		counts[a]++
	}
	switch {
	case counts[refused] > counts[healthy]:
		return model.NodePortCheck
	case len(answers) > 0 && counts[healthy] == len(answers):
		return model.KubeProxyCheck
	default:
		return model.UndecidedCheck
	}
}
