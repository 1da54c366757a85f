package health

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

const (
	// sampleSize is how many nodes decide for the cluster.
	sampleSize = 8
	// mostAtOnce is how many nodes are asked at a time.
	mostAtOnce = 64
)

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
	// asked has the nodes that were asked before. Only Ask uses it.
	asked sets.Set[cluster.VMID]

	mu       sync.Mutex
	decision model.DefaultCheck
	// refusing is replaced, and never changed.
	refusing sets.Set[cluster.VMID]
}

// Result returns the last decision, and the nodes that have refused.
func (s *KubeProxySurvey) Result() (model.DefaultCheck, sets.Set[cluster.VMID]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.decision, s.refusing
}

// Ask makes one survey, and reports whether it has changed the result.
func (s *KubeProxySurvey) Ask(ctx context.Context, transport http.RoundTripper, nodes *model.Nodes) (changed bool) {
	lastDecision, lastRefusing := s.Result()
	all := nodesToAsk(nodes)
	// The sample is the same each time, so that nodes that differ do not make the decision swing.
	asked := all[:min(len(all), sampleSize)]
	answers := askAll(ctx, transport, nodes, asked)
	decision := cmp.Or(decide(answers), lastDecision)

	// A pool may differ from the sample. So every other node is asked once, and again for as long as it refuses.
	if decision == model.KubeProxyCheck {
		others := lists.Select(all[len(asked):], func(id cluster.VMID) bool {
			return !s.asked.Has(id) || lastRefusing.Has(id)
		})
		answers = append(answers, askAll(ctx, transport, nodes, others)...)
		asked = slices.Concat(asked, others)
		s.asked = sets.New(all...)
	}
	refusing := sets.New[cluster.VMID]()
	for i, id := range asked {
		if answers[i] == refused {
			refusing.Insert(id)
		}
	}

	if decision != lastDecision {
		klog.FromContext(ctx).Info("Chose the default health check", "check", decision, "nodesAsked", len(asked))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.decision = decision
	s.refusing = refusing
	return decision != lastDecision || !refusing.Equal(lastRefusing)
}

// nodesToAsk returns the nodes whose kube-proxy should be healthy, sorted.
func nodesToAsk(nodes *model.Nodes) []cluster.VMID {
	var ids []cluster.VMID
	for id, node := range nodes.ByVM {
		if vm := nodes.VMs[id]; vm != nil && vm.PrivateIP.IsValid() && node.IsReady() && !node.IsBeingRemoved {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// askAll uses the addresses that the cloud gives, since a Node can claim any.
func askAll(ctx context.Context, transport http.RoundTripper, nodes *model.Nodes, ids []cluster.VMID) []answer {
	answers := make([]answer, len(ids))
	workqueue.ParallelizeUntil(ctx, mostAtOnce, len(ids), func(i int) {
		answers[i] = ask(ctx, transport, nodes.VMs[ids[i]].PrivateIP)
	})
	return answers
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
