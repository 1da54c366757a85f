package build

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// sharedSetting is one setting of a whole LBU. The values go into a stored digest, so their form must stay. A new
// setting may join the list only when its value is not the default.
type sharedSetting struct{ name, value string }

// sharedCheck returns the health check that the Service asks for on a shared LBU. No member's node port can speak for
// the others, so the default is kube-proxy's own check.
func (s *Service) sharedCheck() outscale.HealthCheck {
	check := s.Unshared.HealthCheck
	if !s.Unshared.CustomCheck {
		check.Protocol = outscale.ProtocolHTTP
		check.Port = network.KubeProxyPort
		check.Path = "/healthz"
	}
	return check
}

func (s *Service) sharedSettings() []sharedSetting {
	d := s.Unshared
	var names, places, addresses []string
	for _, instance := range d.Instances {
		if d.Named {
			names = append(names, fmt.Sprint(instance.Names))
		}
		places = append(places, string(instance.Zone)+string(instance.Subnet))
		addresses = append(addresses, instance.IP.String())
	}
	check := s.sharedCheck()
	attributes := d.Attributes
	return []sharedSetting{
		{"type", strconv.FormatBool(d.Internal)},
		{"number of instances", strconv.Itoa(len(d.Instances))},
		{"name", strings.Join(names, ",")},
		{"subnet", strings.Join(places, ",")},
		{"address", d.IPPool + strings.Join(addresses, ",")},
		{"security groups", fmt.Sprint(slices.Sorted(slices.Values(d.Groups)))},
		{"tags", fmt.Sprint(d.Tags)},
		{"choice of nodes", fmt.Sprint(s.Parsed.TargetLabels, d.TargetRole)},
		{"health check", fmt.Sprint(check.Protocol, check.Port, check.Path,
			check.Interval, check.Timeout, check.HealthyThreshold, check.UnhealthyThreshold)},
		{
			"time-outs",
			fmt.Sprint(attributes.IdleTimeout, attributes.Draining, attributes.DrainingTimeout, d.DrainingSet),
		},
		{"access log", fmt.Sprint(d.AccessLog.Enabled, d.AccessLog.Bucket, d.AccessLog.Prefix, d.AccessLog.Interval)},
		{"deletion policy", strconv.FormatBool(d.Retain)},
	}
}

func (s *Service) sharedSettingsDigest() string {
	return cluster.Digest(lists.Map(s.sharedSettings(), func(setting sharedSetting) string { return setting.value }))
}

// differences names the settings on which two Services disagree.
func (s *Service) differences(other *Service) []string {
	var names []string
	theirs := other.sharedSettings()
	for i, setting := range s.sharedSettings() {
		if setting != theirs[i] {
			names = append(names, setting.name)
		}
	}
	return names
}
