package loadbalancer

import (
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

var (
	servicesOutOfSync = metrics.NewGauge(&metrics.GaugeOpts{
		Name: "osc_ccm_services_out_of_sync",
		Help: "Services whose LoadBalancerInSync condition is not true.",
	})
	backendsByHealth = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "osc_ccm_backends",
		Help: "Backends of all Services' LBUs, by their health when last read: up, down or unknown.",
	}, []string{"health"})
	orphans = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "osc_ccm_orphans",
		Help: "Resources whose Service is gone, by kind: lbu or security_group.",
	}, []string{"kind"})
	// lastSweep is a vector so that it has no value on a replica that does not lead.
	lastSweep = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "osc_ccm_last_sweep_timestamp_seconds",
		Help: "When the leader last read the whole cloud or, before that, when it took the lead. Subtract it from time() for the age.",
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
		Help: "1 if a Service's LoadBalancerInSync condition is true, and otherwise 0.",
	}, []string{"service_namespace", "service_name"})
	serviceDown = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "osc_ccm_service_down",
		Help: "1 while a Service has no backend up or no ready endpoint, once its checks have had their time.",
	}, []string{"service_namespace", "service_name"})
	certificateExpiry = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "osc_ccm_certificate_expiry_timestamp_seconds",
		Help: "When the certificate expires that a Service's LBU serves from its Secret.",
	}, []string{"service_namespace", "service_name"})

	registerMetrics = sync.OnceFunc(func() {
		legacyregistry.MustRegister(servicesOutOfSync, backendsByHealth, orphans, lastSweep, quotaUsed, quotaLimit,
			serviceBackends, serviceInSync, serviceDown, certificateExpiry)
	})
)

// gauges is one Service's share of the gauges.
type gauges struct {
	outOfSync, isDown bool
	up, down, unknown int
	expiry            time.Time
}

func (g gauges) byHealth() map[string]int {
	return map[string]int{"up": g.up, "down": g.down, "unknown": g.unknown}
}

func (g *gauges) set(service *v1.Service, to gauges) {
	g.setTotals(to)
	namespace, name, asNumber := service.Namespace, service.Name, map[bool]float64{true: 1}
	for health, count := range to.byHealth() {
		serviceBackends.WithLabelValues(namespace, name, health).Set(float64(count))
	}
	serviceInSync.WithLabelValues(namespace, name).Set(asNumber[!to.outOfSync])
	serviceDown.WithLabelValues(namespace, name).Set(asNumber[to.isDown])
	if to.expiry.IsZero() {
		certificateExpiry.DeleteLabelValues(namespace, name)
	} else {
		certificateExpiry.WithLabelValues(namespace, name).Set(float64(to.expiry.Unix()))
	}
}

func (g *gauges) remove(service *v1.Service) {
	g.setTotals(gauges{})
	for health := range g.byHealth() {
		serviceBackends.DeleteLabelValues(service.Namespace, service.Name, health)
	}
	for _, gauge := range []*metrics.GaugeVec{serviceInSync, serviceDown, certificateExpiry} {
		gauge.DeleteLabelValues(service.Namespace, service.Name)
	}
}

func (g *gauges) setTotals(to gauges) {
	switch {
	case to.outOfSync && !g.outOfSync:
		servicesOutOfSync.Inc()
	case !to.outOfSync && g.outOfSync:
		servicesOutOfSync.Dec()
	}
	backendsByHealth.WithLabelValues("up").Add(float64(to.up - g.up))
	backendsByHealth.WithLabelValues("down").Add(float64(to.down - g.down))
	backendsByHealth.WithLabelValues("unknown").Add(float64(to.unknown - g.unknown))
	*g = to
}
