package loadbalancer

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/health"
)

var (
	servicesOutOfSync = metrics.NewGauge(&metrics.GaugeOpts{
		Name: "osc_ccm_services_out_of_sync",
		Help: "Services that are not in sync. One that only waits for an LBU to retire does not count.",
	})
	backendsByHealth = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "osc_ccm_backends",
		Help: "Backends of all Services' LBUs, by their health when last read: up, down or unknown.",
	}, []string{"health"})
	orphans = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "osc_ccm_orphans",
		Help: "Resources whose Service is gone, by kind: lbu, security_group or certificate.",
	}, []string{"kind"})
	// lastSweep is a vector so that it has no value on a replica that does not lead.
	lastSweep = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "osc_ccm_last_sweep_timestamp_seconds",
		Help: "When the leader last read the whole cloud or, before that, when it took the lead.",
	}, nil)

	quotaUsed = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "osc_ccm_quota_used",
		Help: "Use of each of the account's quotas, by the resource that is nearest to it. It needs ReadQuotas.",
	}, []string{"quota"})
	quotaLimit = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "osc_ccm_quota_limit",
		Help: "Limit of each of the account's quotas that has one.",
	}, []string{"quota"})

	serviceBackends = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "osc_ccm_service_backends",
		Help: "Backends of one Service, by their health when last read: up, down or unknown.",
	}, []string{"service_namespace", "service_name", "health"})
	serviceInSync = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "osc_ccm_service_in_sync",
		Help: "1 if a Service is in sync or only waits for an LBU to retire, else 0.",
	}, []string{"service_namespace", "service_name"})
	serviceDown = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "osc_ccm_service_down",
		Help: "1 while a broken hop keeps all traffic from a port of a Service, " +
			"or while the Service has no backend up or no ready endpoint, once its checks have had their time.",
	}, []string{"service_namespace", "service_name"})
	servicePaused = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "osc_ccm_service_paused",
		Help: "1 while the annotation paused or --drift-repair=report holds back a Service's repairs, and otherwise 0.",
	}, []string{"service_namespace", "service_name"})
	certificateExpiry = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "osc_ccm_certificate_expiry_timestamp_seconds",
		Help: "When the first of the certificates that a Service's ports serve expires.",
	}, []string{"service_namespace", "service_name"})

	registerMetrics = sync.OnceFunc(func() {
		legacyregistry.MustRegister(servicesOutOfSync, backendsByHealth, orphans, lastSweep, quotaUsed, quotaLimit,
			serviceBackends, serviceInSync, serviceDown, servicePaused, certificateExpiry)
	})
)

// gauges are one Service's values.
type gauges struct {
	service   cache.ObjectName
	outOfSync bool
	isDown    bool
	isPaused  bool
	backends  health.Counts
	// expiry is that of its certificate.
	expiry time.Time
}

// serviceGauges keeps the gauges of each Service, and their totals. The zero value is ready to use.
type serviceGauges struct {
	mu    sync.Mutex
	byUID map[types.UID]gauges
	// shown has the Service whose values stand under each name. A deleted Service may still be cleaned up while a new
	// one has its name.
	shown map[cache.ObjectName]types.UID
}

// set records the values of a Service. One that is gone counts only in the totals.
func (g *serviceGauges) set(uid types.UID, values gauges, isGone bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.byUID == nil {
		g.byUID = map[types.UID]gauges{}
		g.shown = map[cache.ObjectName]types.UID{}
	}
	g.byUID[uid].addToTotals(-1)
	values.addToTotals(1)
	g.byUID[uid] = values
	if !isGone {
		g.shown[values.service] = uid
		values.show()
	}
}

// get returns the last values of a Service.
func (g *serviceGauges) get(uid types.UID) gauges {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.byUID[uid]
}

func (g *serviceGauges) remove(uid types.UID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	values, exists := g.byUID[uid]
	if !exists {
		return
	}
	delete(g.byUID, uid)
	values.addToTotals(-1)
	if g.shown[values.service] == uid {
		delete(g.shown, values.service)
		values.hide()
	}
}

func (g gauges) backendsByHealth() map[string]int {
	return map[string]int{"up": g.backends.Up, "down": g.backends.Down, "unknown": g.backends.Unknown}
}

func (g gauges) addToTotals(sign float64) {
	servicesOutOfSync.Add(sign * asNumber(g.outOfSync))
	for label, count := range g.backendsByHealth() {
		backendsByHealth.WithLabelValues(label).Add(sign * float64(count))
	}
}

func (g gauges) show() {
	namespace, name := g.service.Parts()
	for label, count := range g.backendsByHealth() {
		serviceBackends.WithLabelValues(namespace, name, label).Set(float64(count))
	}
	serviceInSync.WithLabelValues(namespace, name).Set(asNumber(!g.outOfSync))
	serviceDown.WithLabelValues(namespace, name).Set(asNumber(g.isDown))
	servicePaused.WithLabelValues(namespace, name).Set(asNumber(g.isPaused))
	if g.expiry.IsZero() {
		certificateExpiry.DeleteLabelValues(namespace, name)
	} else {
		certificateExpiry.WithLabelValues(namespace, name).Set(float64(g.expiry.Unix()))
	}
}

func (g gauges) hide() {
	namespace, name := g.service.Parts()
	for label := range g.backendsByHealth() {
		serviceBackends.DeleteLabelValues(namespace, name, label)
	}
	serviceInSync.DeleteLabelValues(namespace, name)
	serviceDown.DeleteLabelValues(namespace, name)
	servicePaused.DeleteLabelValues(namespace, name)
	certificateExpiry.DeleteLabelValues(namespace, name)
}

func asNumber(isTrue bool) float64 {
	if isTrue {
		return 1
	}
	return 0
}
