package build

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/annotations"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// sharedSetting is one setting of a whole LBU.
type sharedSetting struct {
	settings model.Settings
	// name is for the message that tells a Service what it disagrees on.
	name string
	// value is only ever compared.
	value string
	// stored is what the setting adds to the digest in the record, so these texts and their order must stay as they
	// are. A new setting goes last, and adds nothing while it has its default.
	stored []string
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
	probe := fmt.Sprintf("%s %d %s", check.Protocol, check.Port, check.Path)
	timing := []int32{check.Interval, check.Timeout, check.HealthyThreshold, check.UnhealthyThreshold}
	storedCheck := fmt.Sprint(check.Protocol, check.Port, check.Path, timing[0], timing[1], timing[2], timing[3])
	groups := fmt.Sprint(slices.Sorted(slices.Values(d.Groups)))
	nodes := fmt.Sprintf("%q", s.Parsed.TargetLabels)
	storedNodes := fmt.Sprint(s.Parsed.TargetLabels, d.TargetRole)
	timeouts := fmt.Sprint(d.Attributes.IdleTimeout, d.Attributes.Draining, d.Attributes.DrainingTimeout, d.DrainingSet)
	storedLog := fmt.Sprint(d.AccessLog.Enabled, d.AccessLog.Bucket, d.AccessLog.Prefix, d.AccessLog.Interval)
	var storedRetirement []string
	if d.RetireAfter != annotations.DefaultRetirement {
		storedRetirement = []string{d.RetireAfter.String()}
	}

	// plain is a setting whose value is stored as it is.
	plain := func(settings model.Settings, name, value string) sharedSetting {
		return sharedSetting{settings, name, value, []string{value}}
	}
	return []sharedSetting{
		plain(model.Instances|model.Type, "type", strconv.FormatBool(d.Internal)),
		plain(model.Instances, "number of instances", strconv.Itoa(len(d.Instances))),
		plain(model.Instances, "name", names),
		plain(model.Instances, "subnet", places),
		{model.PublicIPs, "address", fmt.Sprintf("%q %q", d.IPPool, addresses), []string{d.IPPool + addresses}},
		plain(model.Groups, "security groups", groups),
		{model.Tags, "tags", fmt.Sprintf("%q", d.Tags), []string{fmt.Sprint(d.Tags)}},
		// One stored text covers these two settings, and another the next two.
		{model.BackendSet, "choice of nodes", nodes, []string{storedNodes}},
		{model.NodeRules, "choice of nodes", string(d.TargetRole), nil},
		{model.HealthCheck, "health check", probe, []string{storedCheck}},
		{model.CheckTiming, "health check", fmt.Sprint(timing), nil},
		plain(model.Attributes, "time-outs", timeouts),
		{model.AccessLog, "access log", fmt.Sprintf("%#v", d.AccessLog), []string{storedLog}},
		plain(model.DeletionPolicy, "deletion policy", strconv.FormatBool(d.Retain)),
		{model.Retirement, "time to retire", d.RetireAfter.String(), storedRetirement},
		{model.BackendSet, "choice of nodes", fmt.Sprintf("%q", s.Parsed.TargetKeys), s.Parsed.TargetKeys},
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

// sharedSettingsDigest is stored in the record.
func (s *Service) sharedSettingsDigest() string {
	var texts []string
	for _, setting := range s.sharedSettings() {
		texts = append(texts, setting.stored...)
	}
	return cluster.Digest(texts)
}

// differences returns the settings on which two Services disagree.
func (s *Service) differences(other *Service) []sharedSetting {
	var different []sharedSetting
	others := other.sharedSettings()
	for i, setting := range s.sharedSettings() {
		if setting.value != others[i].value {
			different = append(different, setting)
		}
	}
	return different
}
