package outscale

import (
	"slices"
	"strings"
)

// Action is an API action, as an EIM policy names it.
type Action string

// Actions lists every action that the client can call.
var Actions []Action

func action(name string) Action {
	Actions = append(Actions, Action(name))
	return Action(name)
}

// The actions keep the API's spelling.
//
//nolint:revive // So not IP and VM.
var (
	CreateLoadBalancer                = action("api:CreateLoadBalancer")
	CreateLoadBalancerListeners       = action("api:CreateLoadBalancerListeners")
	CreateLoadBalancerTags            = action("api:CreateLoadBalancerTags")
	CreateRoute                       = action("api:CreateRoute")
	CreateSecurityGroup               = action("api:CreateSecurityGroup")
	CreateSecurityGroupRule           = action("api:CreateSecurityGroupRule")
	CreateServerCertificate           = action("api:CreateServerCertificate")
	CreateTags                        = action("api:CreateTags")
	DeleteLoadBalancer                = action("api:DeleteLoadBalancer")
	DeleteLoadBalancerListeners       = action("api:DeleteLoadBalancerListeners")
	DeleteLoadBalancerTags            = action("api:DeleteLoadBalancerTags")
	DeleteRoute                       = action("api:DeleteRoute")
	DeleteSecurityGroup               = action("api:DeleteSecurityGroup")
	DeleteSecurityGroupRule           = action("api:DeleteSecurityGroupRule")
	DeleteServerCertificate           = action("api:DeleteServerCertificate")
	DeleteTags                        = action("api:DeleteTags")
	DeregisterVmsInLoadBalancer       = action("api:DeregisterVmsInLoadBalancer")
	LinkLoadBalancerBackendMachines   = action("api:LinkLoadBalancerBackendMachines")
	LinkPublicIp                      = action("api:LinkPublicIp")
	ReadInternetServices              = action("api:ReadInternetServices")
	ReadLoadBalancers                 = action("api:ReadLoadBalancers")
	ReadNatServices                   = action("api:ReadNatServices")
	ReadNics                          = action("api:ReadNics")
	ReadPublicIps                     = action("api:ReadPublicIps")
	ReadQuotas                        = action("api:ReadQuotas")
	ReadRouteTables                   = action("api:ReadRouteTables")
	ReadSecurityGroups                = action("api:ReadSecurityGroups")
	ReadServerCertificates            = action("api:ReadServerCertificates")
	ReadSubnets                       = action("api:ReadSubnets")
	ReadVms                           = action("api:ReadVms")
	ReadVmsHealth                     = action("api:ReadVmsHealth")
	RegisterVmsInLoadBalancer         = action("api:RegisterVmsInLoadBalancer")
	UnlinkLoadBalancerBackendMachines = action("api:UnlinkLoadBalancerBackendMachines")
	UpdateLoadBalancer                = action("api:UpdateLoadBalancer")
	UpdateRoute                       = action("api:UpdateRoute")
	UpdateVm                          = action("api:UpdateVm")

	// These two are named for their use, since the ELB API has an action of the same name for the PROXY protocol.
	CreateCookiePolicy = action("api:CreateLoadBalancerPolicy")
	DeleteCookiePolicy = action("api:DeleteLoadBalancerPolicy")

	CreateLoadBalancerPolicy                = action("elasticloadbalancing:CreateLoadBalancerPolicy")
	DescribeLoadBalancerAttributes          = action("elasticloadbalancing:DescribeLoadBalancerAttributes")
	DescribeLoadBalancers                   = action("elasticloadbalancing:DescribeLoadBalancers")
	ModifyLoadBalancerAttributes            = action("elasticloadbalancing:ModifyLoadBalancerAttributes")
	SetLoadBalancerPoliciesForBackendServer = action("elasticloadbalancing:SetLoadBalancerPoliciesForBackendServer")
)

// Name returns the action without the prefix of its API.
func (a Action) Name() string {
	_, name, _ := strings.Cut(string(a), ":")
	return name
}

// IsRead reports whether the action changes nothing.
func (a Action) IsRead() bool {
	return strings.HasPrefix(a.Name(), "Read") || strings.HasPrefix(a.Name(), "Describe")
}

// Optional reports whether a policy may lack the action at the cost of one feature only:
// the view of quotas, certificates from Secrets, or sticky sessions.
func (a Action) Optional() bool {
	return slices.Contains([]Action{
		ReadQuotas, ReadServerCertificates, CreateServerCertificate, DeleteServerCertificate,
		CreateCookiePolicy, DeleteCookiePolicy,
	}, a)
}

func (a Action) isELB() bool { return strings.HasPrefix(string(a), "elasticloadbalancing:") }
