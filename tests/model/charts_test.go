package model

import (
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// keyed sets an annotation by all that follows the domain.
func keyed(key, value string) serviceEdit {
	return func(service *v1.Service) {
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, "service.beta.kubernetes.io/"+key, value)
	}
}

func (tc *testCluster) requireWarned(name, reason, pattern string) {
	tc.T.Helper()
	messages := tc.events(name, reason)
	require.Len(tc.T, messages, 1, name)
	require.Regexp(tc.T, pattern, messages[0])
}

func TestServicesWrittenForOtherCloudsAreServed(t *testing.T) {
	s := realistic(2)
	s.cluster.Subregions = 2
	run(t, s, func(tc *testCluster) {
		tc.create("plain")
		tc.create("eks", keyed("aws-load-balancer-scheme", "internal"))
		tc.create("traffic-port", keyed("aws-load-balancer-healthcheck-port", "traffic-port"))
		tc.create("affinity", func(s *v1.Service) { s.Spec.SessionAffinity = v1.ServiceAffinityClientIP })
		tc.create("mesh", ports(15021, 443), annotated("healthcheck-port", "p15021"))
		tc.create("mesh-by-number", ports(15021, 443), annotated("healthcheck-port", "15021"))
		tc.create("zones", annotated("instances", "2"), annotated("subregions", "eu-west-2-b,eu-west-2-a"))
		tc.create(
			"near",
			annotated("public-ip-id", "eipalloc-0a1b2c3d"),
			annotated("deletion-protection", "true"),
			annotated("connection-idle-timeout", "0300"),
		)
		tc.start()
		tc.awaitServing("plain", "traffic-port", "affinity", "mesh", "mesh-by-number", "zones", "near")
		tc.Within(ample, func() error { return tc.isInSync("eks") })

		require.True(tc.T, tc.lbu("eks").Internal)
		require.False(tc.T, tc.Cloud.ClientToLoadBalancer(tc.Cloud.Ranges().Client(0), tc.lbu("eks").Name, 80).Admitted)
		for _, name := range []string{"traffic-port", "mesh", "mesh-by-number"} {
			require.EqualValues(tc.T, tc.service(name).Spec.Ports[0].NodePort, tc.lbu(name).Check.Port, name)
		}
		lbus, err := tc.lbus("zones")
		require.NoError(tc.T, err)
		subnets := tc.Cloud.Snapshot().Subnets
		require.Equal(
			tc.T,
			[]string{"eu-west-2b", "eu-west-2a"},
			[]string{subnets[lbus[0].SubnetID].Subregion, subnets[lbus[1].SubnetID].Subregion},
		)
		tc.requireWarned("affinity", "SettingIgnored", "cannot keep a client on one node")
		require.Equal(tc.T, 300, tc.lbu("near").IdleTimeout)
		tc.requireWarned(
			"near",
			"SettingIgnored",
			"osc-load-balancer-deletion-policy.*osc-load-balancer-ip-id",
		)
		require.Len(tc.T, tc.warnings(), 2)
	})
}

func TestAMisspeltInternalGivesNoLBUUntilItIsFixed(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.create("web", keyed("osc-loadbalancer-internal", "true"))
		tc.start()
		tc.Pass(2 * period)
		require.Empty(tc.T, tc.Cloud.Calls().Writes().Actions())
		tc.requireWarned("web", "InvalidService", "use "+annotationPrefix+"internal")
		tc.edit("web", func(s *v1.Service) { s.Annotations = nil }, annotated("internal", "true"))
		tc.Within(ample, func() error { return tc.isInSync("web") })
		require.True(tc.T, tc.lbu("web").Internal)
	})
}

func TestIPv6RangesAreSkippedAndAloneAdmitNobody(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		allowed := tc.rangesOf(3, 3)
		sources := func(ranges ...string) serviceEdit {
			return func(s *v1.Service) { s.Spec.LoadBalancerSourceRanges = ranges }
		}
		tc.create("both", sources(allowed[0].String(), "2001:db8::/32"))
		tc.create("only", sources("2001:db8::/32"))
		tc.start()
		tc.awaitServing("both")
		tc.awaitRefusal("only", "NobodyAdmitted", "an IPv4 range")
		require.Equal(tc.T, allowed, tc.admitted("both", 80))
		require.Empty(tc.T, tc.admitted("only", 80))
		tc.requireWarned("both", "SettingIgnored", "2001:db8::/32")
		tc.requireWarned("only", "SettingIgnored", "nobody gets in")
	})
}

func TestControlCharactersStayTextInPlansAndEvents(t *testing.T) {
	const text = "logs\x1b[2J\nsecond line"
	run(t, realistic(1), func(tc *testCluster) {
		web := tc.create("web", annotated("access-log-enabled", "true"), annotated("access-log-oos-bucket-name", text),
			annotated("additional-resource-tags", "note=\x1b[2J"))
		pool := tc.create("pool", annotated("ip-pool", text))
		services := []*v1.Service{tc.service(web.Name), tc.service(pool.Name)}
		report, err := loadbalancer.DryRun(
			tc.Life,
			tc.Inventory(),
			tc.options,
			loadbalancer.Cluster{Services: services},
		)
		require.NoError(tc.T, err)
		shown := report.Services[1].Problems
		for _, entry := range report.Services[0].Plan.Entries() {
			shown = append(shown, entry.Change, entry.Reason)
		}
		tc.Cloud.Inject(
			simulator.Fault{Kind: simulator.Forbidden, Action: "UpdateLoadBalancer", BodyContains: "second line"},
		)
		tc.start()
		tc.Pass(ample)
		tc.requireWarned("web", "SyncLoadBalancerFailed", "second line")
		all := strings.Join(append(shown, tc.warnings()...), " ")
		require.GreaterOrEqual(tc.T, strings.Count(all, "second line"), 4)
		require.False(tc.T, strings.ContainsFunc(all, unicode.IsControl), "%q", all)
	})
}

func TestAServiceWithTooManyPortsIsRefusedWithoutAWrite(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		numbers := make([]int32, 2000)
		for i := range int32(2000) {
			numbers[i] = 1000 + i
		}
		tc.create("web", ports(numbers...))
		tc.start()
		tc.Pass(period)
		require.Empty(tc.T, tc.Cloud.Calls().Writes().Actions())
		tc.requireWarned("web", "InvalidService", "2000 TCP ports, use at most 200")
	})
}
