// Package cluster holds the names, tags and ids by which a cluster recognises its cloud resources.
package cluster

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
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

// One malformed id fails a whole ReadVms call, so the API's exact form is required.
var providerIDForm = regexp.MustCompile(`^(?:(?:aws|osc)://(?:/?[a-z0-9-]*/)?)?(i-[0-9a-f]{8})$`)

// ProviderID returns the provider id of a VM. The scheme is aws because Cluster API
// pairs a Machine with its Node by comparing this string.
func ProviderID(zone Zone, vm VMID) string {
	return fmt.Sprintf("aws:///%s/%s", zone, vm)
}

// ParseProviderID returns the VM that a provider id names, and false for an id of another provider.
func ParseProviderID(providerID string) (VMID, bool) {
	match := providerIDForm.FindStringSubmatch(providerID)
	if match == nil {
		return "", false
	}
	return VMID(match[1]), true
}

// Strings converts typed ids to plain strings.
func Strings[T ~string](ids []T) []string {
	out := make([]string, len(ids))
	for i, id := range ids {
		out[i] = string(id)
	}
	return out
}

// Join lists ids for a message, and shortens a long list.
func Join[T ~string](ids []T) string {
	const most = 8
	if len(ids) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(Strings(ids[:most]), ", "), len(ids)-most)
	}
	return strings.Join(Strings(ids), ", ")
}

// Printable escapes the characters that do not print, so that text from an annotation cannot move a cursor or forge a line.
func Printable(text string) string {
	hidden := func(r rune) bool { return !unicode.IsPrint(r) }
	if !strings.ContainsFunc(text, hidden) {
		return text
	}
	var out strings.Builder
	for _, r := range text {
		if hidden(r) {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}
