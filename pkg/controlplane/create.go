package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// The values of --health-check.
const (
	checkTCP    = "tcp"
	checkReadyz = "readyz"
)

// NewLBU describes the LBU that Guard.Create makes. Declare its flags with AddFlags.
type NewLBU struct {
	subnet   string
	internal bool
	clients  []string
	check    string
}

// AddFlags declares the flags.
func (n *NewLBU) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&n.subnet, "subnet", "", "With --create, the LBU's subnet. The default is a public one of the cluster's Net or, with --internal, a control plane's.")
	fs.BoolVar(&n.internal, "internal", false, "With --create, make an internal LBU.")
	fs.StringSliceVar(&n.clients, "allow-from", []string{network.Anywhere.String()}, "With --create, the ranges that may connect. Nodes always may.")
	fs.StringVar(&n.check, "health-check", checkTCP,
		"With --create, the LBU's health check: tcp, or readyz if the API servers answer /readyz without a token. An existing check is never changed.")
}

// Validate checks the flags, without a call.
func (n NewLBU) Validate(options Options) error {
	if options.lbu == "" || options.lbu == autoLBU {
		return errors.New("--create needs the new LBU's name in --control-plane-lb")
	}
	if n.check != "" && n.check != checkTCP && n.check != checkReadyz {
		return fmt.Errorf("--health-check: %q is neither %s nor %s", n.check, checkTCP, checkReadyz)
	}
	_, err := n.rules(options)
	return err
}

func (n NewLBU) healthCheck(port outscale.Port) outscale.HealthCheck {
	check := outscale.HealthCheck{Protocol: outscale.ProtocolTCP, Port: port, Interval: 5, Timeout: 5, HealthyThreshold: 2, UnhealthyThreshold: 2}
	if n.check == checkReadyz {
		check.Protocol, check.Path = outscale.ProtocolHTTPS, "/readyz"
	}
	return check
}

// isUnfinished reports whether an LBU of ours still has the check that the cloud starts it with,
// which takes minutes to bring a backend up. Any other check was chosen, and one that is in use is left alone too.
func isUnfinished(s inventory.Snapshot, lbu *outscale.LBU) bool {
	return s.Cluster.Owns(lbu.Tags) && len(lbu.Backends) == 0 &&
		lbu.HealthCheck.Protocol == outscale.ProtocolTCP && lbu.HealthCheck.TimeToHealthy() > time.Minute
}

func (n NewLBU) rules(options Options) ([]outscale.Rule, error) {
	var rules []outscale.Rule
	for _, text := range n.clients {
		clients, err := netip.ParsePrefix(text)
		if err != nil || !clients.Addr().Is4() {
			return nil, fmt.Errorf("--allow-from: %q is not an IPv4 range such as 203.0.113.0/24", text)
		}
		rules = lists.AppendNew(rules, network.FromRange(options.apiPort(), clients.Masked()))
	}
	return rules, nil
}

// Create makes the named LBU unless it exists, opens its paths, and returns it once it has an address.
// It can be cut short anywhere and run again.
func (g *Guard) Create(ctx context.Context, want NewLBU) (Endpoint, error) {
	r := g.reconciler
	if err := want.Validate(r.options); err != nil {
		return Endpoint{}, err
	}
	if err := controller.Until(ctx, r.inv.Timing, func(ctx context.Context) (bool, error) { return g.tryCreate(ctx, want) }); wait.Interrupted(err) {
		return Endpoint{}, fmt.Errorf("LBU %s does not serve yet; run this again: %w", r.options.lbu, err)
	} else if err != nil {
		return Endpoint{}, err
	}
	err := controller.Until(ctx, r.inv.Timing, func(ctx context.Context) (bool, error) {
		r.pass(ctx)
		err := r.failures(r.assess().Plan)
		return err == nil, err
	})
	return r.assess().Endpoint, err
}

func (g *Guard) tryCreate(ctx context.Context, want NewLBU) (done bool, err error) {
	r := g.reconciler
	if err := r.inv.Read(ctx, network.PathKinds, inventory.Fresh); err != nil {
		return false, err
	}
	run := r.applier.Start(owner, &change.Retries{})
	for range change.MaxRounds {
		var plan change.Plan
		plan, err = planCreation(r.inv.Snapshot(), r.options, want)
		if !run.Apply(ctx, plan, true).Tried() {
			break
		}
	}
	outcome := run.Finish()
	if err != nil {
		return true, err
	}
	if err := outcome.Err(); err != nil {
		klog.FromContext(ctx).Info("Waiting for the cloud", "err", err)
		return false, err
	}
	lbu, _ := r.options.findLBU(r.inv.Snapshot())
	return lbu != nil && !lbu.Starting() && lbu.Address().IsValid() && lbu.DNSName != "", nil
}

// planCreation gives the LBU a group for its clients, which is the operator's from then on. Nodes are admitted by repairs, as on any other.
func planCreation(s inventory.Snapshot, options Options, want NewLBU) (change.Plan, error) {
	const why = "--create was given"
	var p change.Plan
	name, port := cluster.LBUName(options.lbu), options.apiPort()

	if existing := s.LBUs[name]; existing != nil {
		lbu, unfit := options.findLBU(s)
		if lbu == nil {
			return p, errors.New(unfit.String())
		}
		if isUnfinished(s, lbu) {
			p.Add(change.SetHealthCheck{LBU: name, Check: want.healthCheck(port)}, why)
		}
		return p, nil
	}

	subnet, err := want.findSubnet(s)
	if err != nil {
		return p, err
	}
	rules, err := want.rules(options)
	if err != nil {
		return p, err
	}
	create := change.CreateGroup{Net: subnet.Net, Name: options.lbu + "-clients", Description: cluster.ClientsGroupDescription + options.lbu}
	var existing *outscale.Group
	for _, existing = range s.Groups.Where(func(g *outscale.Group) bool { return g.Net == create.Net && g.Name == create.Name }) {
		if existing.Description != create.Description {
			return p, fmt.Errorf("security group %s already has the name %s; choose another name for the LBU", existing.ID, create.Name)
		}
		// An attempt with wider ranges may have left the rule, or the operator may have added it.
		for _, have := range existing.Rules {
			if have.Flow == outscale.Inbound && have.Range.IsValid() && network.CoversPort(have, port) &&
				!slices.ContainsFunc(rules, func(wanted outscale.Rule) bool { return network.Covers(wanted.Range, have.Range) }) {
				return p, fmt.Errorf("security group %s admits %s, which --allow-from lacks; add the range there, or remove the rule", existing.ID, have.Range)
			}
		}
	}
	group, created := p.AddGroup(existing, create, why)
	granted := slices.Concat(created, p.AddGrants(group, rules, why, created...))
	p.Add(change.CreateLBU{LBU: outscale.LBU{
		Name: name, Internal: want.internal, Subnet: subnet.ID, Groups: []cluster.GroupID{group.ID}, Tags: s.Cluster.Tags(),
		Listeners: []outscale.Listener{{Port: port, Protocol: outscale.ProtocolTCP, BackendPort: port, BackendProtocol: outscale.ProtocolTCP}},
	}}, why, granted...)
	return p, nil
}

func (n NewLBU) findSubnet(s inventory.Snapshot) (*outscale.Subnet, error) {
	fits := func(subnet *outscale.Subnet) bool {
		return n.internal || network.IsPublic(s, subnet.ID)
	}
	if n.subnet != "" {
		switch subnet := s.Subnets[cluster.SubnetID(n.subnet)]; {
		case subnet == nil:
			return nil, fmt.Errorf("--subnet: the cluster's Net has no subnet %s", n.subnet)
		case !fits(subnet):
			return nil, fmt.Errorf("--subnet: %s does not route to an internet service; choose another, or add --internal", n.subnet)
		default:
			return subnet, nil
		}
	}
	if s.Net == "" {
		return nil, fmt.Errorf("no VM in a Net has the tag %s%s; tag the first control plane, or set --subnet", cluster.TagClusterPrefix, s.Cluster.ID())
	}
	subnets := s.Subnets.Where(func(subnet *outscale.Subnet) bool {
		return subnet.Net == s.Net && !s.Cluster.IsForeign(subnet.Tags) && fits(subnet)
	})
	if len(subnets) == 0 {
		return nil, fmt.Errorf("no subnet of Net %s routes to an internet service; add --internal, or set --subnet", s.Net)
	}
	members := findMembers(s, evidence{})
	preferred := func(subnet *outscale.Subnet) bool {
		if n.internal {
			return slices.ContainsFunc(members, func(m member) bool { return m.controlPlane && m.Subnet == subnet.ID })
		}
		return subnet.Tags.HasRole("loadbalancer")
	}
	return slices.MinFunc(subnets, func(x, y *outscale.Subnet) int { return lists.TrueFirst(preferred(x), preferred(y)) }), nil
}
