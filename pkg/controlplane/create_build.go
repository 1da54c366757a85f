package controlplane

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/spf13/pflag"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// The values of --health-check.
const (
	checkTCP    = "tcp"
	checkReadyz = "readyz"
)

// NewLBU holds the flags of guard --create. Declare them with AddFlags.
type NewLBU struct {
	subnet   string
	internal bool
	clients  []string
	check    string
	// given reports whether a flag was on the command line.
	given func(name string) bool
}

// AddFlags declares the flags.
func (n *NewLBU) AddFlags(fs *pflag.FlagSet) {
	n.given = fs.Changed
	fs.StringVar(&n.subnet, "subnet", "",
		"With --create, the LBU's subnet. "+
			"The default is a public one of the cluster's Net or, with --internal, a control plane's.")
	fs.BoolVar(&n.internal, "internal", false,
		"With --create, make an internal LBU. The command fails if the LBU exists with the other type.")
	fs.StringSliceVar(&n.clients, "allow-from", []string{network.Anywhere.String()},
		"With --create, the ranges that may connect. Nodes always may. "+
			"If the LBU exists, the given ranges replace its earlier ones, and the default changes nothing.")
	fs.StringVar(&n.check, "health-check", checkTCP,
		"With --create, the LBU's health check: tcp, or readyz if the API servers answer /readyz without a token. "+
			"The command fails if the LBU exists with another check.")
}

// IsDescribed reports whether any of the flags was given.
func (n NewLBU) IsDescribed() bool {
	return slices.ContainsFunc([]string{"subnet", "internal", "allow-from", "health-check"}, n.given)
}

// Validate checks the flags, without a call.
func (n NewLBU) Validate(options Options) error {
	_, err := n.build(options)
	return err
}

// desiredLBU is the LBU that guard --create should make.
type desiredLBU struct {
	name     cluster.LBUName
	internal bool
	// subnet is empty if osc-ccm should choose one.
	subnet cluster.SubnetID
	port   outscale.Port
	check  outscale.HealthCheck
	// clients are the ranges of --allow-from.
	clients []netip.Prefix

	// A flag that was left out has its default on a new LBU, and asks nothing of one that exists.
	typeGiven    bool
	checkGiven   bool
	clientsGiven bool
}

// allows reports whether a range lies inside one of --allow-from.
func (d desiredLBU) allows(clients netip.Prefix) bool { return anyCovers(d.clients, clients) }

func anyCovers(ranges []netip.Prefix, inner netip.Prefix) bool {
	return slices.ContainsFunc(ranges, func(outer netip.Prefix) bool { return network.Covers(outer, inner) })
}

// build turns the flags into the desired LBU. It is pure.
func (n NewLBU) build(options Options) (desiredLBU, error) {
	if options.lbu == "" || options.lbu == autoLBU {
		return desiredLBU{}, errors.New("--create needs the new LBU's name in --control-plane-lb")
	}
	check, err := n.buildHealthCheck(options.apiPort())
	if err != nil {
		return desiredLBU{}, err
	}
	clients, err := n.buildClients()
	if err != nil {
		return desiredLBU{}, err
	}
	return desiredLBU{
		name:         cluster.LBUName(options.lbu),
		internal:     n.internal,
		subnet:       cluster.SubnetID(n.subnet),
		port:         options.apiPort(),
		check:        check,
		clients:      clients,
		typeGiven:    n.given("internal"),
		checkGiven:   n.given("health-check"),
		clientsGiven: n.given("allow-from"),
	}, nil
}

func (n NewLBU) buildHealthCheck(port outscale.Port) (outscale.HealthCheck, error) {
	switch n.check {
	case "", checkTCP:
		return tcpCheck(port), nil
	case checkReadyz:
		return readyzCheck(port), nil
	default:
		return outscale.HealthCheck{},
			fmt.Errorf("--health-check: %q is neither %s nor %s", n.check, checkTCP, checkReadyz)
	}
}

func (n NewLBU) buildClients() ([]netip.Prefix, error) {
	var ranges []netip.Prefix
	for _, text := range n.clients {
		clients, err := netip.ParsePrefix(text)
		if err != nil || !clients.Addr().Is4() {
			return nil, fmt.Errorf("--allow-from: %q is not an IPv4 range such as 203.0.113.0/24", text)
		}
		ranges = lists.AppendNew(ranges, clients.Masked())
	}
	return ranges, nil
}
