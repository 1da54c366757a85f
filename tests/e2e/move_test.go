package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

func TestAMoveLosesNoRequestOfAClientThatFollowsTheStatusOrKeepsTheOldAddress(t *testing.T) {
	t.Parallel()
	const retirement = 5 * time.Second
	options := slowCloud()
	options.Cluster.Subregions = 2
	s := newScene(t, options)
	nodes := s.joinWorkers(2)
	before := s.Cloud.Snapshot()
	s.start(testbed.Command{})
	s.createService("web")
	s.awaitPages(testbed.Request{Host: s.awaitLBU("web").DNSName, Port: 80}, nodes...)

	// Only a client inside the Net can follow a Service that turns internal.
	requestTo := func(host string) testbed.Request {
		request := testbed.Request{Host: host, Port: 80}
		if lbu, _ := s.Cloud.LoadBalancerAt(host); lbu.Internal {
			request.From = nodes[0].VM.IP()
		}
		return request
	}
	published := func() string {
		ingress := s.service("web").Status.LoadBalancer.Ingress
		require.Len(t, ingress, 1)
		return ingress[0].Hostname
	}

	for _, edit := range []keys{{"subregions": "eu-west-2b"}, {"internal": "true"}, {"internal": "false"}} {
		old := published()
		keeping := s.StartTraffic(s.ctx, requestTo(old))
		lastSeenOld := time.Now()
		followed := 0
		edit["retire-after-seconds"] = fmt.Sprint(retirement.Seconds())
		s.editService("web", edit.set)
		s.await(func() error {
			lookedAt := time.Now()
			host := published()
			if host == old {
				lastSeenOld = lookedAt
			}
			_, err := s.Fetch(s.ctx, requestTo(host))
			require.NoError(t, err, "the client that follows the status, after %v", edit)
			followed++
			if lbu, exists := s.Cloud.LoadBalancerAt(old); exists && lbu.State != simulator.Deleted {
				return fmt.Errorf("the old LBU is %s: %v", lbu.State, s.service("web").Status.Conditions)
			}
			return nil
		})

		report := keeping.Stop()
		for _, failure := range report.Failures {
			require.True(t, failure.Time.After(lastSeenOld.Add(retirement)), "after %v: %v", edit, failure.Err)
		}
		t.Logf("%v: %d requests followed the status, and the old address served %d", edit, followed, report.Served)
		s.awaitCondition("web", "LoadBalancerInSync", "InSync")
	}
	require.Len(t, s.awaitEvent("web", "RetiringLoadBalancer"), 3)
	s.deleteService("web")
	s.requireCloudAsBefore(before)
}
