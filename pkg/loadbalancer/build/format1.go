package build

import (
	"encoding/json"
	"net/netip"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/annotations"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// format1Spec is the value whose JSON form went into the record of stored format 1. It must never change.
type format1Spec struct {
	Instances     []format1Instance
	Internal      bool
	IPPool        string
	Groups        []cluster.GroupID
	Tags          cluster.Tags
	Listeners     []format1Listener
	ProxyPorts    []outscale.Port
	HealthCheck   format1Check
	CustomCheck   bool
	AccessLog     format1Log
	Attributes    format1Attributes
	SourceRanges  []netip.Prefix
	DefaultRanges bool
	TargetRole    string
	TargetLabels  map[string]string
	Address       annotations.AddressKind
	IPMode        v1.LoadBalancerIPMode
}

type (
	format1Instance struct {
		Names  []cluster.LBUName
		Zone   cluster.Zone
		Subnet cluster.SubnetID
		IP     struct {
			ID      cluster.PublicIPID
			Address netip.Addr
		}
	}
	format1Listener struct {
		Port            outscale.Port
		Protocol        outscale.LBUProtocol
		BackendPort     outscale.Port
		BackendProtocol outscale.LBUProtocol
		Certificate     string
	}
	format1Check struct {
		Protocol                                                outscale.LBUProtocol
		Port                                                    outscale.Port
		Path                                                    string
		Interval, Timeout, HealthyThreshold, UnhealthyThreshold int32
	}
	format1Log struct {
		Enabled        bool
		Bucket, Prefix string
		Interval       int32
	}
	format1Attributes struct {
		IdleTimeout     int32
		Draining        bool
		DrainingTimeout int32
	}
)

// fromFormat1 translates a record whose one digest covered the Service and --extra-loadbalancer-tags together.
// If the flag has changed since, the LBU still has the tags that went into it.
func (s *Service) fromFormat1(lbus []*outscale.LBU) model.Digests {
	digests := s.Record.Digests
	// The way through JSON leaves out the fields that were added since.
	var old format1Spec
	data, err := json.Marshal(s.Parsed.Spec)
	if err != nil || json.Unmarshal(data, &old) != nil {
		return digests
	}
	matches := func(tags cluster.Tags) bool {
		old.Tags = tags
		digest := cluster.Digest([]string{cluster.Digest(old), cluster.Digest(s.Parsed.Errors)})
		return s.Record.Spec == s.Unshared.Annotations+"-"+digest
	}
	if matches(s.Parsed.Tags) {
		digests.Spec = s.Digests.Spec
		digests.Tags = s.Digests.Tags
	} else if len(lbus) > 0 && matches(model.ManagedTags(lbus[0])) {
		digests.Spec = s.Digests.Spec
	}
	return digests
}
