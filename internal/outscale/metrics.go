package outscale

import (
	"sync"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

var (
	apiCalls = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "osc_ccm_api_calls_total",
		Help: "Requests to the Outscale APIs, retries included. The outcome is success, throttled, " +
			"transient, busy, conflict, not_found, quota, invalid, denied or bad_credentials.",
	}, []string{"action", "outcome"})
	apiLatency = metrics.NewHistogramVec(&metrics.HistogramOpts{
		Name:    "osc_ccm_api_call_duration_seconds",
		Help:    "Duration of requests to the Outscale APIs, without the wait for the rate limit.",
		Buckets: metrics.ExponentialBuckets(0.025, 2, 10),
	}, []string{"action"})
	apiRate = metrics.NewGauge(&metrics.GaugeOpts{
		Name: "osc_ccm_api_rate_limit",
		Help: "Calls per second that the client allows itself now. " +
			"It is below --oapi-rate-limit while the cloud throttles.",
	})

	registerMetrics = sync.OnceFunc(func() { legacyregistry.MustRegister(apiCalls, apiLatency, apiRate) })
)
