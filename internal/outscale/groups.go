package outscale

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"strings"

	osc "github.com/outscale/osc-sdk-go/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
)

// Flow is the direction of a rule.
type Flow string

// The two directions.
const (
	Inbound  Flow = "Inbound"
	Outbound Flow = "Outbound"
)

// IPProtocol is the protocol of a rule: a name below, or a protocol number.
type IPProtocol string

// The protocols that have names.
const (
	AnyProtocol IPProtocol = "-1"
	TCP         IPProtocol = "tcp"
	UDP         IPProtocol = "udp"
	ICMP        IPProtocol = "icmp"
)

// Port is a TCP or UDP port. In a rule, it is also an ICMP type or code, or AnyPort.
type Port int32

// AnyPort is the port of a rule that does not restrict ports.
const AnyPort Port = -1

// Rule allows one peer. The API merges the rules that share their ports. Here they are apart, and compare with ==.
type Rule struct {
	Flow     Flow
	Protocol IPProtocol
	From, To Port
	// Exactly one of Range and Group is the peer.
	Range netip.Prefix
	Group cluster.GroupID
}

func (r Rule) String() string {
	traffic := fmt.Sprintf("%s %d-%d", r.Protocol, r.From, r.To)
	switch {
	case r.Protocol == AnyProtocol:
		traffic = "all traffic"
	case r.Protocol == ICMP:
		traffic = fmt.Sprintf("icmp %d/%d", r.From, r.To)
	case r.From == r.To:
		traffic = fmt.Sprintf("%s %d", r.Protocol, r.From)
	}
	peer := string(r.Group)
	if peer == "" {
		peer = r.Range.String()
	}
	if r.Flow == Outbound {
		return traffic + " to " + peer
	}
	return traffic + " from " + peer
}

// Group is a security group.
type Group struct {
	ID          cluster.GroupID
	Name        string
	Description string
	Net         cluster.NetID
	Rules       []Rule
	Tags        cluster.Tags
}

// ReadGroups returns the security groups of a Net, or of the whole account if net is empty.
func (c *Client) ReadGroups(ctx context.Context, net cluster.NetID) ([]*Group, error) {
	send := func(ctx context.Context, p page) (*http.Response, error) {
		req := osc.ReadSecurityGroupsRequest{
			Filters:        inNet(net, osc.FiltersSecurityGroup{NetIds: netIDs(net)}),
			NextPageToken:  p.token,
			ResultsPerPage: p.size,
		}
		call := c.api.SecurityGroupApi.ReadSecurityGroups(ctx)
		return execute(call.ReadSecurityGroupsRequest(req))
	}
	return readList(ctx, c, ReadSecurityGroups, "SecurityGroups", newGroup, send)
}

// CreateGroup creates a group that admits nothing and lets everything out.
func (c *Client) CreateGroup(ctx context.Context, net cluster.NetID, name, description string) (*Group, error) {
	req := osc.CreateSecurityGroupRequest{NetId: optional(net), SecurityGroupName: name, Description: description}
	send := func(ctx context.Context) (*http.Response, error) {
		call := c.api.SecurityGroupApi.CreateSecurityGroup(ctx)
		return execute(call.CreateSecurityGroupRequest(req))
	}
	return create(ctx, c, CreateSecurityGroup, req, "SecurityGroup", newGroup, send)
}

// DeleteGroup deletes a group. It is a conflict while anything uses or names the group.
func (c *Client) DeleteGroup(ctx context.Context, group cluster.GroupID) error {
	req := osc.DeleteSecurityGroupRequest{SecurityGroupId: optional(group)}
	return c.write(ctx, DeleteSecurityGroup, req, func(ctx context.Context) (*http.Response, error) {
		call := c.api.SecurityGroupApi.DeleteSecurityGroup(ctx)
		return execute(call.DeleteSecurityGroupRequest(req))
	})
}

// CreateRules adds rules, all of one flow, to a group.
func (c *Client) CreateRules(ctx context.Context, group cluster.GroupID, rules []Rule) error {
	req := osc.CreateSecurityGroupRuleRequest{
		SecurityGroupId: string(group),
		Flow:            string(rules[0].Flow),
		Rules:           new(lists.Map(rules, wireRule)),
	}
	return c.write(ctx, CreateSecurityGroupRule, req, func(ctx context.Context) (*http.Response, error) {
		call := c.api.SecurityGroupRuleApi.CreateSecurityGroupRule(ctx)
		return execute(call.CreateSecurityGroupRuleRequest(req))
	})
}

// DeleteRules removes rules, all of one flow, from a group.
func (c *Client) DeleteRules(ctx context.Context, group cluster.GroupID, rules []Rule) error {
	req := osc.DeleteSecurityGroupRuleRequest{
		SecurityGroupId: string(group),
		Flow:            string(rules[0].Flow),
		Rules:           new(lists.Map(rules, wireRule)),
	}
	return c.write(ctx, DeleteSecurityGroupRule, req, func(ctx context.Context) (*http.Response, error) {
		call := c.api.SecurityGroupRuleApi.DeleteSecurityGroupRule(ctx)
		return execute(call.DeleteSecurityGroupRuleRequest(req))
	})
}

func wireRule(r Rule) osc.SecurityGroupRule {
	w := osc.SecurityGroupRule{
		IpProtocol:    optional(r.Protocol),
		FromPortRange: new(int32(r.From)),
		ToPortRange:   new(int32(r.To)),
	}
	if r.Group != "" {
		w.SecurityGroupsMembers = &[]osc.SecurityGroupsMember{{SecurityGroupId: optional(r.Group)}}
	} else {
		w.IpRanges = &[]string{r.Range.String()}
	}
	return w
}

type groupJSON struct {
	SecurityGroupID                cluster.GroupID
	SecurityGroupName, Description string
	NetID                          cluster.NetID
	InboundRules, OutboundRules    []ruleJSON
	Tags                           []tagJSON
}

type ruleJSON struct {
	IPProtocol                 string
	FromPortRange, ToPortRange Port
	IPRanges                   []string
	SecurityGroupsMembers      []groupIDJSON
}

func newGroup(w groupJSON) *Group {
	return &Group{
		ID:          w.SecurityGroupID,
		Name:        w.SecurityGroupName,
		Description: w.Description,
		Net:         w.NetID,
		Rules:       append(flatten(Inbound, w.InboundRules), flatten(Outbound, w.OutboundRules)...),
		Tags:        tagsOf(w.Tags),
	}
}

var protocolNames = map[IPProtocol]IPProtocol{"1": ICMP, "6": TCP, "17": UDP}

// flatten gives one Rule per peer. Peers that are Outscale services are left out: they are never ours.
func flatten(flow Flow, entries []ruleJSON) []Rule {
	var rules []Rule
	for _, entry := range entries {
		base := Rule{
			Flow:     flow,
			Protocol: IPProtocol(strings.ToLower(entry.IPProtocol)),
			From:     entry.FromPortRange,
			To:       entry.ToPortRange,
		}
		if name, ok := protocolNames[base.Protocol]; ok {
			base.Protocol = name
		}
		if base.Protocol == AnyProtocol {
			base.From = AnyPort
			base.To = AnyPort
		}
		for _, ipRange := range entry.IPRanges {
			rule := base
			rule.Range = parsePrefix(ipRange)
			if rule.Range.IsValid() {
				rules = append(rules, rule)
			}
		}
		for _, member := range entry.SecurityGroupsMembers {
			rule := base
			rule.Group = member.SecurityGroupID
			if rule.Group != "" {
				rules = append(rules, rule)
			}
		}
	}
	return rules
}
