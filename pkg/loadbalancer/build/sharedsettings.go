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
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/annotations"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// sharedSetting is one setting of a whole LBU. Its value is only ever compared.
type sharedSetting struct {
	settings model.Settings
	name     string
	value    string
}

// sharedCheck returns the health check that the Service asks for on a shared LBU. No member's node port can speak for
// the others, so the default is kube-proxy's own check.
func (s *Service) sharedCheck() outscale.HealthCheck {
	check := s.Unshared.HealthCheck
	if !s.Unshared.CustomCheck {
		check.Protocol = outscale.ProtocolHTTP
		check.Port = network.KubeProxyPort
		check.Path = model.KubeProxyPath
	}
	return check
}

// sharedSettings returns the settings on which the Services of a shared LBU must agree.
func (s *Service) sharedSettings() []sharedSetting {
	d := s.Unshared
	names, places, addresses := s.instanceTexts()
	check := s.sharedCheck()
	timing := []int32{check.Interval, check.Timeout, check.HealthyThreshold, check.UnhealthyThreshold}
	return []sharedSetting{
		{model.Instances | model.Type, "type", fmt.Sprint(d.Internal)},
		{model.Instances, "number of instances", fmt.Sprint(len(d.Instances))},
		{model.Instances, "name", names},
		{model.Instances, "subnet", places},
		{model.PublicIPs, "address", fmt.Sprintf("%q %q", d.IPPool, addresses)},
		{model.Groups, "security groups", fmt.Sprint(slices.Sorted(slices.Values(d.Groups)))},
		{model.Tags, "tags", fmt.Sprintf("%q", d.Tags)},
		{model.BackendSet, "choice of nodes", fmt.Sprintf("%q %q", s.Parsed.TargetLabels, s.Parsed.TargetKeys)},
		{model.NodeRules, "choice of nodes", string(d.TargetRole)},
		{model.HealthCheck, "health check", fmt.Sprintf("%s %d %s", check.Protocol, check.Port, check.Path)},
		{model.CheckTiming, "health check", fmt.Sprint(timing)},
		{model.Attributes, "time-outs", fmt.Sprint(d.Attributes, d.DrainingSet)},
		{model.AccessLog, "access log", fmt.Sprintf("%#v", d.AccessLog)},
		{model.Retirement, "time to retire", d.RetireAfter.String()},
		{model.DeletionPolicy, "deletion policy", fmt.Sprint(d.Retain)},
	}
}

func (s *Service) instanceTexts() (names, places, addresses string) {
	var eachName, eachPlace, eachAddress []string
	for _, instance := range s.Unshared.Instances {
		if s.Unshared.Named {
			eachName = append(eachName, fmt.Sprint(instance.Names))
		}
		eachPlace = append(eachPlace, string(instance.Zone)+string(instance.Subnet))
		eachAddress = append(eachAddress, instance.IP.String())
	}
	return strings.Join(eachName, ","), strings.Join(eachPlace, ","), strings.Join(eachAddress, ",")
}

// sharedSettingsDigest is stored in the record, so these texts must stay as they are. Append a new setting only if its
// value is not the default, so that the digest of a Service that does not use it stays the same.
func (s *Service) sharedSettingsDigest() string {
	d := s.Unshared
	names, places, addresses := s.instanceTexts()
	check := s.sharedCheck()
	texts := []string{
		strconv.FormatBool(d.Internal),
		strconv.Itoa(len(d.Instances)),
		names,
		places,
		d.IPPool + addresses,
		fmt.Sprint(slices.Sorted(slices.Values(d.Groups))),
		fmt.Sprint(d.Tags),
		fmt.Sprint(s.Parsed.TargetLabels, d.TargetRole),
		fmt.Sprint(check.Protocol, check.Port, check.Path,
			check.Interval, check.Timeout, check.HealthyThreshold, check.UnhealthyThreshold),
		fmt.Sprint(d.Attributes.IdleTimeout, d.Attributes.Draining, d.Attributes.DrainingTimeout, d.DrainingSet),
		fmt.Sprint(d.AccessLog.Enabled, d.AccessLog.Bucket, d.AccessLog.Prefix, d.AccessLog.Interval),
		strconv.FormatBool(d.Retain),
	}
	if d.RetireAfter != annotations.DefaultRetirement {
		texts = append(texts, d.RetireAfter.String())
	}
	return cluster.Digest(append(texts, s.Parsed.TargetKeys...))
}

// differences returns the settings on which two Services disagree.
func (s *Service) differences(other *Service) []sharedSetting {
	return lists.Without(s.sharedSettings(), other.sharedSettings())
}
