package e2e

import (
	"io"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// hangingAPI is a way to the API server on which, once hang is set, no new request is ever answered.
type hangingAPI struct {
	hang atomic.Bool
	// hung counts those requests.
	hung atomic.Int32
}

func (a *hangingAPI) handle(w http.ResponseWriter, r *http.Request, apiServer http.Handler) {
	if !a.hang.Load() {
		apiServer.ServeHTTP(w, r)
		return
	}
	a.hung.Add(1)
	// The server notices that a client has gone only once it has read the body.
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

func TestEveryLoopGoesOnRepairingWhileEachCallToKubernetesHangs(t *testing.T) {
	t.Parallel()
	s := newEndpointScene(t, testbed.Options{Cluster: simulator.ClusterSpec{KubeAPI: simulator.PublicKubeAPI}})
	s.joinPlanes(1)
	api := &hangingAPI{}
	pods := &podNetwork{scene: s.scene, clusterCIDR: s.Cloud.Ranges().Pods, nodes: map[netip.Prefix]testbed.Node{}}
	s.start(testbed.Command{Args: s.flags("--control-plane-lb=auto", pods.flag(), s.proxyAPI(api.handle))})
	worker := pods.nodes[pods.add(testbed.NodeSpec{})]
	s.createService("web")
	lbu := s.awaitLBU("web")
	s.awaitCondition("web", "LoadBalancerBackendsHealthy", "Healthy")
	s.awaitBackends(s.planes...)
	routes := pods.countRoutes(pods.clusterCIDR)

	api.hang.Store(true)
	// The watches that are open still deliver. A new Node and a new Service each ask for writes that never end.
	s.join(
		testbed.NodeSpec{
			Edit: func(node *corev1.Node) { node.Labels = map[string]string{corev1.LabelNodeExcludeBalancers: ""} },
		},
	)
	s.createService("late")
	// From the second round on, each loop also has the event and the status of its last repair to write.
	for round := range 3 {
		start := time.Now()
		for _, name := range []string{lbu.Name, s.Cluster.KubeAPI} {
			s.Cloud.EditLoadBalancer(name, func(lb *simulator.LoadBalancer) { lb.Backends = nil })
		}
		s.Cloud.Edit(func(state *simulator.State) {
			for _, table := range state.RouteTables {
				table.Routes = slices.DeleteFunc(
					table.Routes,
					func(r simulator.Route) bool { return pods.clusterCIDR.Contains(r.Destination.Addr()) },
				)
			}
		})
		s.awaitPage(
			testbed.Request{Host: lbu.DNSName, Port: 80},
			func(page testbed.Page) bool { return page.Node == worker.Name },
		)
		s.awaitBackends(s.planes...)
		s.until("the routes are back", func() bool { return pods.countRoutes(pods.clusterCIDR) == routes })
		t.Logf("round %d was repaired in %s", round, time.Since(start).Round(100*time.Millisecond))
	}
	require.NotZero(t, api.hung.Load())
	require.Len(t, s.Cloud.Snapshot().LoadBalancers, 2, "a Service without its finalizer gets no LBU")
}
