// Command osc-ccm is a Kubernetes cloud-controller-manager for the Outscale cloud.
package main

import (
	// These register the JSON log format, and the metrics of client-go and of the version.
	_ "k8s.io/component-base/logs/json/register"
	_ "k8s.io/component-base/metrics/prometheus/clientgo"
	_ "k8s.io/component-base/metrics/prometheus/version"

	"github.com/osc-ccm/osc-ccm/internal/cli"
)

func main() {
	cli.Main()
}
