package simulator_test

import (
	"testing"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sim "github.com/osc-ccm/osc-ccm/tests/simulator"
)

func (f *fixture) createProxyPolicy() error {
	_, err := f.elb.CreateLoadBalancerPolicy(f.ctx, &elb.CreateLoadBalancerPolicyInput{
		LoadBalancerName: new("web"), PolicyName: new("proxy"), PolicyTypeName: new("ProxyProtocolPolicyType"),
		PolicyAttributes: []types.PolicyAttribute{{AttributeName: new("ProxyProtocol"), AttributeValue: new("true")}},
	})
	return err
}

func (f *fixture) setPolicies(port int32, names ...string) error {
	_, err := f.elb.SetLoadBalancerPoliciesForBackendServer(f.ctx, &elb.SetLoadBalancerPoliciesForBackendServerInput{
		LoadBalancerName: new("web"), InstancePort: &port, PolicyNames: append([]string{}, names...),
	})
	return err
}

func TestTheProxyPolicyIsSetReportedAndCleared(t *testing.T) {
	f := newFixture(t, sim.Options{Behavior: sim.Behavior{PolicyNeedsListener: true}})
	describe := func() types.LoadBalancerDescription {
		out, err := f.elb.DescribeLoadBalancers(
			f.ctx,
			&elb.DescribeLoadBalancersInput{LoadBalancerNames: []string{"web"}},
		)
		require.NoError(t, err)
		require.Len(t, out.LoadBalancerDescriptions, 1)
		return out.LoadBalancerDescriptions[0]
	}
	assert.Equal(t, "LoadBalancerNotFound", elbCode(f.createProxyPolicy()))
	f.plantWeb()
	assert.Equal(t, "PolicyNotFound", elbCode(f.setPolicies(nodePort, "proxy")))
	require.NoError(t, f.createProxyPolicy())
	assert.Equal(t, "DuplicatePolicyName", elbCode(f.createProxyPolicy()))
	assert.Equal(t, "InvalidConfigurationRequest", elbCode(f.setPolicies(nodePort+1, "proxy")))
	require.NoError(t, f.setPolicies(nodePort, "proxy"))

	assert.Equal(t, []string{"proxy"}, describe().BackendServerDescriptions[0].PolicyNames)
	assert.Empty(t, describe().ListenerDescriptions[0].PolicyNames)
	f.Configure(func(o *sim.Options) { o.Behavior.ProxyPolicyOnListeners = true })
	assert.Empty(t, describe().BackendServerDescriptions)
	assert.Equal(t, []string{"proxy"}, describe().ListenerDescriptions[0].PolicyNames)

	require.NoError(t, f.setPolicies(nodePort))
	assert.False(t, f.web().ProxyProtocol(nodePort))
}

func TestModifiedAttributesLeaveTheOthersAlone(t *testing.T) {
	f := newFixture(t, sim.Options{})
	f.plantWeb()
	for _, attributes := range []*types.LoadBalancerAttributes{
		{ConnectionDraining: &types.ConnectionDraining{Enabled: true, Timeout: new(int32(30))}},
		{AccessLog: &types.AccessLog{Enabled: true, S3BucketName: new("logs"), EmitInterval: new(int32(5))}},
	} {
		_, err := f.elb.ModifyLoadBalancerAttributes(
			f.ctx,
			&elb.ModifyLoadBalancerAttributesInput{LoadBalancerName: new("web"), LoadBalancerAttributes: attributes},
		)
		require.NoError(t, err)
	}

	out, err := f.elb.DescribeLoadBalancerAttributes(
		f.ctx,
		&elb.DescribeLoadBalancerAttributesInput{LoadBalancerName: new("web")},
	)
	require.NoError(t, err)
	assert.EqualValues(t, 60, *out.LoadBalancerAttributes.ConnectionSettings.IdleTimeout)
	assert.Equal(
		t,
		&types.ConnectionDraining{Enabled: true, Timeout: new(int32(30))},
		out.LoadBalancerAttributes.ConnectionDraining,
	)
	assert.Equal(t, sim.AccessLog{Enabled: true, Bucket: "logs", Interval: 5}, f.web().AccessLog)
}

func TestDescriptionsComeInPages(t *testing.T) {
	f := newFixture(t, sim.Options{Behavior: sim.Behavior{PageSize: 1}})
	f.plantWeb()
	var names []string
	for pages := elb.NewDescribeLoadBalancersPaginator(f.elb, &elb.DescribeLoadBalancersInput{}); pages.HasMorePages(); {
		page, err := pages.NextPage(f.ctx)
		require.NoError(t, err)
		names = append(names, *page.LoadBalancerDescriptions[0].LoadBalancerName)
	}
	assert.Equal(t, []string{f.cluster.KubeAPI, "web"}, names)
}

func TestTheELBAPIHasItsOwnErrors(t *testing.T) {
	f := newFixture(t, sim.Options{})
	f.Inject(sim.Fault{Kind: sim.Throttle, Times: 1})
	assert.Equal(t, "Throttling", elbCode(f.createProxyPolicy()))
	f.AllowOnly()
	assert.Equal(t, "AccessDenied", elbCode(f.createProxyPolicy()))
	f.RevokeKey(f.Credentials().AccessKey)
	assert.Equal(t, "InvalidClientTokenId", elbCode(f.createProxyPolicy()))
}
