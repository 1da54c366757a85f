package routes

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/inventory"
)

// ErrUnroutable means that the cluster CIDR cannot be routed in this cluster's network. Waiting does not help.
var ErrUnroutable = errors.New("pod routes are impossible")

// ParseClusterCIDR returns the IPv4 range in a value of --cluster-cidr. For an empty value it returns the zero range,
// which means no routes.
func ParseClusterCIDR(value string) (netip.Prefix, error) {
	value = strings.TrimSpace(value)
	if value == "" {
		return netip.Prefix{}, nil
	}
	var ipv4 []netip.Prefix
	parts := strings.Split(value, ",")
	for _, part := range parts {
		prefix, err := netip.ParsePrefix(part)
		if err != nil {
			return netip.Prefix{}, fmt.Errorf("--cluster-cidr: %q is not a range such as 10.244.0.0/16", part)
		}
		if prefix.Addr().Is4() {
			ipv4 = append(ipv4, prefix.Masked())
		}
	}
	switch {
	case len(ipv4) == 0:
		return netip.Prefix{}, fmt.Errorf("--cluster-cidr: %s has no IPv4 range, and Outscale routes only IPv4; "+
			"add one, or set --configure-cloud-routes=false", value)
	case len(ipv4) > 1 || len(parts) > 2:
		return netip.Prefix{}, fmt.Errorf(
			"--cluster-cidr: %s has too many ranges; give one IPv4 range and at most one IPv6 range", value)
	default:
		return ipv4[0], nil
	}
}

// CheckClusterCIDR compares the cluster CIDR with the cluster's Net. Only ErrUnroutable is sure to last.
func CheckClusterCIDR(ctx context.Context, inv *inventory.Inventory, clusterCIDR netip.Prefix) error {
	if err := inv.Read(ctx, inventory.RouteTables, inventory.Cached); err != nil {
		return err
	}
	return checkRoutable(inv.Snapshot(), clusterCIDR)
}

func checkRoutable(cloud inventory.Snapshot, clusterCIDR netip.Prefix) error {
	if cloud.PublicCloud {
		return fmt.Errorf("%w: the cluster's VMs are in no Net; use an overlay and set --configure-cloud-routes=false",
			ErrUnroutable)
	}
	if cloud.Net == "" {
		return fmt.Errorf("no VM of cluster %s shows which Net it is in; check the cluster id", cloud.Cluster.ID())
	}
	// Each table of a Net has a local route, whose destination is the Net's range.
	for _, table := range cloud.RouteTables {
		for _, route := range table.Routes {
			if table.Net == cloud.Net && route.Local() && route.Destination.Overlaps(clusterCIDR) {
				return fmt.Errorf(
					"%w: --cluster-cidr %s overlaps %s, the range of Net %s, which Outscale always routes locally; "+
						"use a range outside it, or set --configure-cloud-routes=false",
					ErrUnroutable, clusterCIDR, route.Destination, cloud.Net)
			}
		}
	}
	return nil
}
