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

func (w *world) requireWarned(name, reason, pattern string) {
	w.T.Helper()
	messages := w.events(name, reason)
	require.Len(w.T, messages, 1, name)
	require.Regexp(w.T, pattern, messages[0])
}

func TestServicesWrittenForOtherCloudsAreServed(t *testing.T) {
	s := realistic(2)
	s.cluster.Subregions = 2
	run(t, s, func(w *world) {
		w.create("plain")
		w.create("eks", keyed("aws-load-balancer-scheme", "internal"))
		w.create("traffic-port", keyed("aws-load-balancer-healthcheck-port", "traffic-port"))
		w.create("affinity", func(s *v1.Service) { s.Spec.SessionAffinity = v1.ServiceAffinityClientIP })
		w.create("mesh", ports(15021, 443), annotated("healthcheck-port", "p15021"))
		w.create("mesh-by-number", ports(15021, 443), annotated("healthcheck-port", "15021"))
		w.create("zones", annotated("instances", "2"), annotated("subregions", "eu-west-2-b,eu-west-2-a"))
		w.create("near", annotated("public-ip-id", "eipalloc-0a1b2c3d"), annotated("deletion-protection", "true"), annotated("connection-idle-timeout", "0300"))
		w.start()
		w.awaitServing("plain", "traffic-port", "affinity", "mesh", "zones", "near")
		w.Within(ample, func() error { return w.isInSync("eks") })

		require.True(w.T, w.lbu("eks").Internal)
		require.False(w.T, w.Cloud.ClientToLoadBalancer(w.Cloud.Ranges().Client(0), w.lbu("eks").Name, 80).Admitted)
		for _, name := range []string{"traffic-port", "mesh"} {
			require.EqualValues(w.T, w.service(name).Spec.Ports[0].NodePort, w.lbu(name).Check.Port, name)
		}
		lbus, err := w.lbus("zones")
		require.NoError(w.T, err)
		subnets := w.Cloud.Snapshot().Subnets
		require.Equal(w.T, []string{"eu-west-2b", "eu-west-2a"}, []string{subnets[lbus[0].SubnetID].Subregion, subnets[lbus[1].SubnetID].Subregion})
		w.requireWarned("affinity", "SettingIgnored", "cannot keep a client on one node")
		w.requireWarned("mesh-by-number", "SettingIgnored", `15021 is a port of the Service; its name, "p15021"`)
		w.requireWarned("near", "SettingIgnored", "read as 192.*osc-load-balancer-deletion-policy.*osc-load-balancer-ip-id")
		require.Len(w.T, w.warnings(), 3)
	})
}

func TestAMisspeltInternalGivesNoLBUUntilItIsFixed(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.create("web", keyed("osc-loadbalancer-internal", "true"))
		w.start()
		w.Pass(2 * period)
		require.Empty(w.T, w.Cloud.Calls().Writes().Actions())
		w.requireWarned("web", "InvalidService", "use "+annotationPrefix+"internal")
		w.edit("web", func(s *v1.Service) { s.Annotations = nil }, annotated("internal", "true"))
		w.Within(ample, func() error { return w.isInSync("web") })
		require.True(w.T, w.lbu("web").Internal)
	})
}

func TestIPv6RangesAreSkippedAndAloneAdmitNobody(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		allowed := w.rangesOf(3, 3)
		sources := func(ranges ...string) serviceEdit {
			return func(s *v1.Service) { s.Spec.LoadBalancerSourceRanges = ranges }
		}
		w.create("both", sources(allowed[0].String(), "2001:db8::/32"))
		w.create("only", sources("2001:db8::/32"))
		w.start()
		w.awaitServing("both")
		w.Within(ample, func() error { return w.isInSync("only") })
		require.Equal(w.T, allowed, w.admitted("both", 80))
		require.Empty(w.T, w.admitted("only", 80))
		w.requireWarned("both", "SettingIgnored", "2001:db8::/32")
		w.requireWarned("only", "SettingIgnored", "nobody gets in")
	})
}

func TestControlCharactersStayTextInPlansAndEvents(t *testing.T) {
	const text = "logs\x1b[2J\nsecond line"
	run(t, realistic(1), func(w *world) {
		web := w.create("web", annotated("access-log-enabled", "true"), annotated("access-log-oos-bucket-name", text),
			annotated("additional-resource-tags", "note=\x1b[2J"))
		pool := w.create("pool", annotated("ip-pool", text))
		report, err := loadbalancer.Survey(w.Life, w.Inventory(), w.options, []*v1.Service{w.service(web.Name), w.service(pool.Name)}, nil)
		require.NoError(w.T, err)
		shown := report.Services[1].Problems
		for _, entry := range report.Services[0].Plan.Entries() {
			shown = append(shown, entry.Change, entry.Reason)
		}
		w.Cloud.Inject(simulator.Fault{Kind: simulator.Forbidden, Action: "UpdateLoadBalancer", BodyContains: "second line"})
		w.start()
		w.Pass(ample)
		w.requireWarned("web", "SyncLoadBalancerFailed", "second line")
		all := strings.Join(append(shown, w.warnings()...), " ")
		require.GreaterOrEqual(w.T, strings.Count(all, "second line"), 4)
		require.False(w.T, strings.ContainsFunc(all, unicode.IsControl), "%q", all)
	})
}

func TestAServiceWithTooManyPortsIsRefusedWithoutAWrite(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		numbers := make([]int32, 2000)
		for i := range int32(2000) {
			numbers[i] = 1000 + i
		}
		w.create("web", ports(numbers...))
		w.start()
		w.Pass(period)
		require.Empty(w.T, w.Cloud.Calls().Writes().Actions())
		w.requireWarned("web", "InvalidService", "2000 TCP ports, use at most 200")
	})
}
