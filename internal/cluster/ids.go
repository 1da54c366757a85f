// Package cluster holds the names, tags and ids by which a cluster recognises its cloud resources.
package cluster

import (
	"fmt"
	"strings"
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

// ParseProviderID returns the VM that a provider id names, and false for an id of another provider. It takes a bare id,
// or one after aws:// or osc:// and at most a zone.
func ParseProviderID(providerID string) (VMID, bool) {
	last := strings.LastIndexByte(providerID, '/') + 1
	scheme, path, _ := strings.Cut(providerID[:last], "://")
	zone := strings.TrimPrefix(strings.TrimSuffix(path, "/"), "/")
	isOurs := last == 0 || (scheme == "aws" || scheme == "osc") && strings.Trim(zone, "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
	// One malformed id fails a whole ReadVms call, so the API's exact form is required.
	digits, isVM := strings.CutPrefix(providerID[last:], "i-")
	if !isOurs || !isVM || len(digits) != 8 || strings.Trim(digits, "0123456789abcdef") != "" {
		return "", false
	}
	return VMID(providerID[last:]), true
}
