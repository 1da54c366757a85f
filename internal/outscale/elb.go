package outscale

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	osc "github.com/outscale/osc-sdk-go/v2"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

// proxyPolicy is the name that Outscale's CCM uses, so that each recognises the other's work.
const proxyPolicy = "k8s-proxyprotocol-enabled"

// Attributes are the settings of an LBU that only the ELB-compatible API has. Times are in seconds.
type Attributes struct {
	IdleTimeout     int32
	Draining        bool
	DrainingTimeout int32
}

// DefaultAttributes are those of a new LBU.
var DefaultAttributes = Attributes{IdleTimeout: 60, DrainingTimeout: 300}

func newELB(cfg Config, client *http.Client) *elb.Client {
	return elb.New(elb.Options{
		Region:       cfg.Region,
		BaseEndpoint: &cfg.LBUEndpoint,
		HTTPClient:   client,
		Retryer:      aws.NopRetryer{},
		// Sign with the keys that this attempt began with, so that a refusal is not blamed on keys rotated since.
		Credentials: aws.CredentialsProviderFunc(func(ctx context.Context) (aws.Credentials, error) {
			keys, _ := ctx.Value(osc.ContextAWSv4).(osc.AWSv4)
			return aws.Credentials{AccessKeyID: keys.AccessKey, SecretAccessKey: keys.SecretKey}, nil
		}),
	})
}

// callELB calls a method of the ELB client, with the rate limit and the retries of every call.
func callELB[In, Out any](
	ctx context.Context, c *Client, action Action, in *In,
	method func(context.Context, *In, ...func(*elb.Options)) (*Out, error),
) (*Out, error) {
	var out *Out
	err := c.call(ctx, scope{action: action}, func(ctx context.Context) (*http.Response, error) {
		var err error
		out, err = method(ctx, in)
		// The ELB client puts the response inside its error.
		return nil, err
	})
	return out, err
}

// ReadAttributes returns an LBU's idle timeout and connection draining.
func (c *Client) ReadAttributes(ctx context.Context, name cluster.LBUName) (Attributes, error) {
	input := &elb.DescribeLoadBalancerAttributesInput{LoadBalancerName: optional(name)}
	out, err := callELB(ctx, c, DescribeLoadBalancerAttributes, input, c.elb.DescribeLoadBalancerAttributes)
	if err != nil {
		return Attributes{}, err
	}
	if out.LoadBalancerAttributes == nil {
		return Attributes{}, badReply(DescribeLoadBalancerAttributes, errNoResult)
	}
	attributes := DefaultAttributes
	if s := out.LoadBalancerAttributes.ConnectionSettings; s != nil && s.IdleTimeout != nil {
		attributes.IdleTimeout = *s.IdleTimeout
	}
	if d := out.LoadBalancerAttributes.ConnectionDraining; d != nil {
		attributes.Draining = d.Enabled
		if d.Timeout != nil {
			attributes.DrainingTimeout = *d.Timeout
		}
	}
	return attributes, nil
}

// SetAttributes sets an LBU's idle timeout and connection draining.
func (c *Client) SetAttributes(ctx context.Context, name cluster.LBUName, a Attributes) error {
	draining := &elbtypes.ConnectionDraining{Enabled: a.Draining}
	if a.Draining {
		draining.Timeout = &a.DrainingTimeout
	}
	input := &elb.ModifyLoadBalancerAttributesInput{
		LoadBalancerName: optional(name),
		LoadBalancerAttributes: &elbtypes.LoadBalancerAttributes{
			ConnectionSettings: &elbtypes.ConnectionSettings{IdleTimeout: &a.IdleTimeout},
			ConnectionDraining: draining,
		},
	}
	_, err := callELB(ctx, c, ModifyLoadBalancerAttributes, input, c.elb.ModifyLoadBalancerAttributes)
	return err
}

// ReadProxyPorts returns the backend ports on which an LBU sends the PROXY header.
// Whether Outscale reports the policy with the backend port or with the listener is unknown, so both count.
func (c *Client) ReadProxyPorts(ctx context.Context, name cluster.LBUName) (sets.Set[Port], error) {
	input := &elb.DescribeLoadBalancersInput{LoadBalancerNames: []string{string(name)}}
	out, err := callELB(ctx, c, DescribeLoadBalancers, input, c.elb.DescribeLoadBalancers)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(out.LoadBalancerDescriptions, func(d elbtypes.LoadBalancerDescription) bool {
		return aws.ToString(d.LoadBalancerName) == string(name)
	})
	if i < 0 {
		return nil, badReply(DescribeLoadBalancers, errNoResult)
	}
	ports := sets.New[Port]()
	for _, backend := range out.LoadBalancerDescriptions[i].BackendServerDescriptions {
		if slices.Contains(backend.PolicyNames, proxyPolicy) {
			ports.Insert(Port(aws.ToInt32(backend.InstancePort)))
		}
	}
	for _, listener := range out.LoadBalancerDescriptions[i].ListenerDescriptions {
		if listener.Listener != nil && slices.Contains(listener.PolicyNames, proxyPolicy) {
			ports.Insert(Port(aws.ToInt32(listener.Listener.InstancePort)))
		}
	}
	return ports, nil
}

// CreateProxyPolicy defines the PROXY policy on an LBU, unless it is there already.
func (c *Client) CreateProxyPolicy(ctx context.Context, name cluster.LBUName) error {
	input := &elb.CreateLoadBalancerPolicyInput{
		LoadBalancerName: optional(name),
		PolicyName:       new(proxyPolicy),
		PolicyTypeName:   new("ProxyProtocolPolicyType"),
		PolicyAttributes: []elbtypes.PolicyAttribute{
			{AttributeName: new("ProxyProtocol"), AttributeValue: new("true")},
		},
	}
	_, err := callELB(ctx, c, CreateLoadBalancerPolicy, input, c.elb.CreateLoadBalancerPolicy)
	if e, ok := errors.AsType[*Error](err); ok && e.Code == codeDuplicatePolicy {
		return nil
	}
	return err
}

// SetProxy turns the PROXY header on or off for a backend port. The policy and the port's listener must exist.
func (c *Client) SetProxy(ctx context.Context, name cluster.LBUName, backendPort Port, on bool) error {
	policies := []string{}
	if on {
		policies = append(policies, proxyPolicy)
	}
	input := &elb.SetLoadBalancerPoliciesForBackendServerInput{
		LoadBalancerName: optional(name),
		InstancePort:     new(int32(backendPort)),
		PolicyNames:      policies,
	}
	_, err := callELB(
		ctx,
		c,
		SetLoadBalancerPoliciesForBackendServer,
		input,
		c.elb.SetLoadBalancerPoliciesForBackendServer,
	)
	return err
}
