package outscale

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	osc "github.com/outscale/osc-sdk-go/v2"
)

// QuotaName is the API's name of a quota. Convert it with string() for a label: String is for sentences.
type QuotaName string

// The quotas that osc-ccm can run into.
const (
	QuotaLBUs             QuotaName = "lb_limit"
	QuotaListeners        QuotaName = "lb_listeners_limit"
	QuotaListenerRules    QuotaName = "lb_rules_limit"
	QuotaRulesPerGroup    QuotaName = "vpc_sg_rule_limit"
	QuotaRulesPerAnyGroup QuotaName = "sg_rule_limit"
	QuotaGroupsPerVM      QuotaName = "vm_sg_limit"
	QuotaGroupsPerNet     QuotaName = "vpc_sg_limit"
	QuotaGroups           QuotaName = "sg_limit"
	QuotaRoutesPerTable   QuotaName = "rtb_rule_limit"
	QuotaRouteTables      QuotaName = "rtb_limit"
	QuotaPublicIPs        QuotaName = "ip_limit"
)

var quotaMeanings = map[QuotaName]string{
	QuotaLBUs:             "LBUs per region",
	QuotaListeners:        "listeners per LBU",
	QuotaListenerRules:    "listener rules",
	QuotaRulesPerGroup:    "rules per security group",
	QuotaRulesPerAnyGroup: "security group rules",
	QuotaGroupsPerVM:      "security groups per VM",
	QuotaGroupsPerNet:     "security groups per Net",
	QuotaGroups:           "security groups",
	QuotaRoutesPerTable:   "routes per route table",
	QuotaRouteTables:      "route tables per Net",
	QuotaPublicIPs:        "public IPs",
}

func (n QuotaName) String() string {
	if meaning, ok := quotaMeanings[n]; ok {
		return meaning + " (" + string(n) + ")"
	}
	return string(n)
}

// quotaOfAction lacks the creation of an LBU, which can meet several quotas.
var quotaOfAction = map[Action]QuotaName{
	CreateLoadBalancerListeners: QuotaListeners,
	CreateRoute:                 QuotaRoutesPerTable,
	CreateSecurityGroup:         QuotaGroupsPerNet,
	CreateSecurityGroupRule:     QuotaRulesPerGroup,
	UpdateVm:                    QuotaGroupsPerVM,
}

// Quota returns the quota that a refusal of the action is about, or "" if none is known.
func (a Action) Quota() QuotaName { return quotaOfAction[a] }

// QuotaUsage is a limit of the account, and how much of it is used.
type QuotaUsage struct {
	Name QuotaName
	// Resource is the id or the name of what the quota applies to. It is empty for the whole account.
	Resource string
	// Max is zero if there is no limit.
	Max, Used int
}

// ReadQuotas returns those of the account's quotas that have a constant here, sorted by name and resource.
func (c *Client) ReadQuotas(ctx context.Context) ([]QuotaUsage, error) {
	send := func(ctx context.Context, p page) (*http.Response, error) {
		req := osc.ReadQuotasRequest{
			NextPageToken:  p.token,
			ResultsPerPage: p.size,
		}
		call := c.api.QuotaApi.ReadQuotas(ctx)
		return execute(call.ReadQuotasRequest(req))
	}
	byResource, err := readList(ctx, c, ReadQuotas, "QuotaTypes", newQuotas, send)
	if err != nil {
		return nil, err
	}
	quotas := slices.Concat(byResource...)
	slices.SortFunc(quotas, func(a, b QuotaUsage) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Resource, b.Resource))
	})
	isSame := func(a, b QuotaUsage) bool { return a.Name == b.Name && a.Resource == b.Resource }
	return slices.CompactFunc(quotas, isSame), nil
}

type quotaTypeJSON struct {
	QuotaType string
	Quotas    []struct {
		Name                QuotaName
		MaxValue, UsedValue int
	}
}

func newQuotas(w quotaTypeJSON) []QuotaUsage {
	resource := w.QuotaType
	if resource == "global" {
		resource = ""
	}
	var quotas []QuotaUsage
	for _, q := range w.Quotas {
		if quotaMeanings[q.Name] != "" {
			quotas = append(quotas, QuotaUsage{Name: q.Name, Resource: resource, Max: q.MaxValue, Used: q.UsedValue})
		}
	}
	return quotas
}
