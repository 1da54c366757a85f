package loadbalancer

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/component-base/metrics/testutil"
)

func TestAnOldServiceNeitherOverwritesNorRemovesTheGaugesOfANewOneWithItsName(t *testing.T) {
	registerMetrics()
	const metric = "osc_ccm_service_in_sync"
	assertShown := func(text string) {
		t.Helper()
		assert.NoError(t, testutil.GatherAndCompare(legacyregistry.DefaultGatherer, strings.NewReader(text), metric))
	}
	const inSync = `
		# HELP osc_ccm_service_in_sync [ALPHA] 1 if a Service is in sync or only waits for an LBU to retire, else 0.
		# TYPE osc_ccm_service_in_sync gauge
		osc_ccm_service_in_sync{service_name="web",service_namespace="shop"} 1
	`
	web := cache.NewObjectName("shop", "web")
	var all serviceGauges
	all.set("old", gauges{service: web}, false)
	all.set("new", gauges{service: web}, false)

	all.set("old", gauges{service: web, outOfSync: true}, true)
	assertShown(inSync)
	all.remove("old")
	assertShown(inSync)
	all.remove("new")
	assertShown("")
}
