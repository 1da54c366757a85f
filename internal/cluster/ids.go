// Package cluster holds the names, tags and ids by which a cluster recognises its cloud resources.
package cluster

import (
	"fmt"
	"regexp"
)

// The ids of cloud resources.
//
//nolint:revive // One comment says all there is to say of each.
type (
	VMID         string
	NICID        string
	NetID        string
	SubnetID     string
	GroupID      string
	RouteTableID string
	NATID        string
	GatewayID    string
	PublicIPID   string
	// LBUName is both the name and the id of a load balancer.
	LBUName string
)

// Zone is a subregion, such as eu-west-2a.
type Zone string

// Region returns the zone without its letter.
func (z Zone) Region() string {
	return string(z[:max(len(z)-1, 0)])
}

// ProviderID returns the provider id of a VM. The scheme is aws because Cluster API
// pairs a Machine with its Node by comparing this string.
func ProviderID(zone Zone, vm VMID) string {
	return fmt.Sprintf("aws:///%s/%s", zone, vm)
}

// providerIDForm takes a VM's id alone, or after aws:// or osc:// and at most a zone. It requires the exact form of
// the id, because one malformed id fails a whole ReadVms call.
var providerIDForm = regexp.MustCompile(`^(?:(?:aws|osc)://(?:/?[a-z0-9-]*/)?)?(i-[0-9a-f]{8})$`)

// ParseProviderID returns the VM that a provider id names, and false for an id of another provider.
func ParseProviderID(providerID string) (VMID, bool) {
	match := providerIDForm.FindStringSubmatch(providerID)
	if match == nil {
		return "", false
	}
	return VMID(match[1]), true
}
