package model

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// loadFormat1 plants what the release that wrote stored format 1 left behind, under
// --extra-loadbalancer-tags=site=paris: plain, TLS, inherited, invalid and two-instance Services, and a paused one that
// has lost a backend, a listener and a rule. The file was written by that release's own code, in a cluster like this
// one, and must never be changed.
func (tc *testCluster) loadFormat1() (names []string) {
	data, err := os.ReadFile("testdata/format1.json")
	require.NoError(tc.T, err)
	var stored struct {
		simulator.State
		Services []*v1.Service
	}
	require.NoError(tc.T, json.Unmarshal(data, &stored))
	tc.Cloud.Edit(func(s *simulator.State) {
		s.LoadBalancers, s.Groups, s.PublicIPs = stored.LoadBalancers, stored.Groups, stored.PublicIPs
	})
	for _, service := range stored.Services {
		tc.Kube.CreateService(service)
		names = append(names, service.Namespace+"/"+service.Name)
	}
	return names
}

func inFormat1(t *testing.T, test func(tc *testCluster, names []string)) {
	t.Helper()
	s := realistic(3)
	s.cluster.Subregions = 2
	run(t, s, func(tc *testCluster) {
		tc.options.Tags = cluster.Tags{"site": "paris"}
		test(tc, tc.loadFormat1())
	})
}

func TestAnUpgradeFromFormat1WritesNothingButTagsAndTheQuickerCheck(t *testing.T) {
	for _, site := range []string{"paris", "lyon"} {
		inFormat1(t, func(tc *testCluster, names []string) {
			tc.options.Tags["site"] = site
			states := func() []string {
				return lists.Map(names, func(name string) string {
					return fmt.Sprint(
						name,
						tc.condition(name, inSync).Reason,
						tc.service(name).Status.LoadBalancer.String(),
						tc.service(name).Finalizers,
					)
				})
			}
			before := states()
			for range 2 {
				tc.start()
				tc.Pass(10 * time.Minute)
			}
			quickensCheck := func(call simulator.Call) bool {
				return strings.Contains(call.Body, `"CheckInterval":5,"HealthyThreshold":2,"Path":"/healthz"`)
			}
			require.Len(tc.T, tc.Cloud.Calls().Writes().Where(quickensCheck), 1, "one Service has the Local policy")
			writes := tc.Cloud.Calls().Writes().Where(func(call simulator.Call) bool { return !quickensCheck(call) })
			require.Equal(tc.T, writes.Of("CreateLoadBalancerTags").Actions(), writes.Actions())
			recordsKeep := func(call simulator.Call) bool { return strings.Contains(call.Body, "OscK8sKept") }
			require.Len(tc.T, writes.Where(recordsKeep), 1, "the inherited LBU has a setting that is kept")
			require.Equal(tc.T, site == "paris", len(writes) == 1)
			require.Equal(tc.T, site, tc.lbu("paused").Tags["site"])
			require.Equal(tc.T, "RepairHeld", tc.condition("paused", inSync).Reason)
			require.Equal(tc.T, before, states())
		})
	}
}

func TestAnEditMadeDuringAnUpgradeFromFormat1IsApplied(t *testing.T) {
	inFormat1(t, func(tc *testCluster, _ []string) {
		tc.edit("paused", from(tc.Cloud.Ranges().ClientRange(1)))
		tc.start()
		tc.Pass(period)
		require.Equal(tc.T, []bool{false, true}, []bool{tc.admits("paused", 0), tc.admits("paused", 1)})
	})
}

// Later releases read this message, so a change to any value here needs a way to read the old one.
func TestTheRecordInTheConditionKeepsItsFormat(t *testing.T) {
	inFormat1(t, func(tc *testCluster, _ []string) {
		tc.start()
		tc.Pass(period)
		require.Equal(
			tc.T,
			"Last applied spec 60ecb6a39096-d7a39bccf706 on nodes 839a4f3f with tags 76615da5c58b; holding 4d73f127 "+
				"8e6604bc e2993885; lbus "+tc.lbu(
				"paused",
			).Name+"; kept none; this is osc-ccm's own record, and needs no action",
			tc.condition("paused", "LoadBalancerApplied").Message,
		)
	})
}
