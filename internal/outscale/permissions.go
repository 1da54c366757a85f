package outscale

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	osc "github.com/outscale/osc-sdk-go/v2"
)

// Denied reports whether the action was refused lately and is being held back.
func (c *Client) Denied(action Action) bool {
	return ClassOf(c.gate.check(c.credentials(), scope{action: action})) == Denied
}

// ErrInconclusive means that the API rejected a dry run as malformed, perhaps before it looked at the policy.
var ErrInconclusive = errors.New("the API's answer does not show whether the action is allowed")

// CheckPermission asks whether the credentials may call an action of the native API, and changes nothing.
func (c *Client) CheckPermission(ctx context.Context, action Action) (bool, error) {
	err := c.call(ctx, scope{action: action}, c.dryRun(action))
	switch ClassOf(err) {
	case Denied:
		return false, nil
	case NotFound:
		// The API looks for the resource only after the policy has allowed the action.
		return true, nil
	case Invalid:
		return false, fmt.Errorf("%w: %w", ErrInconclusive, err)
	default:
		return err == nil, err
	}
}

// The parameters of dry runs are well formed, and name no real resource.
const (
	noLBU     = `"LoadBalancerName":"osc-ccm-dry-run"`
	noLBUs    = `"LoadBalancerNames":["osc-ccm-dry-run"]`
	noNet     = `"NetId":"vpc-00000000"`
	noGroup   = `"SecurityGroupId":"sg-00000000"`
	noRoute   = `"RouteTableId":"rtb-00000000","DestinationIpRange":"192.0.2.0/24"`
	noBackend = noLBU + `,"BackendVmIds":["i-00000000"]`
	aListener = `"Listeners":[{"LoadBalancerPort":80,"LoadBalancerProtocol":"TCP","BackendPort":80}]`
	aRule     = `"Flow":"Inbound","IpProtocol":"tcp","FromPortRange":80,"ToPortRange":80,"IpRange":"192.0.2.0/24"`
	aTag      = `"Tags":[{"Key":"osc-ccm-dry-run","Value":"true"}]`
)

// dryRunParameters has the actions that require any.
var dryRunParameters = map[Action]string{
	CreateCookiePolicy:                noLBU + `,"PolicyName":"dry-run","PolicyType":"load_balancer"`,
	CreateLoadBalancer:                noLBU + `,"Subnets":["subnet-00000000"],` + aListener,
	CreateLoadBalancerListeners:       noLBU + "," + aListener,
	CreateLoadBalancerTags:            noLBUs + "," + aTag,
	CreateRoute:                       noRoute + `,"NicId":"eni-00000000"`,
	CreateSecurityGroup:               noNet + `,"SecurityGroupName":"osc-ccm-dry-run","Description":"none"`,
	CreateSecurityGroupRule:           noGroup + "," + aRule,
	CreateServerCertificate:           `"Name":"osc-ccm-dry-run","Body":"none","PrivateKey":"none"`,
	CreateTags:                        `"ResourceIds":["sg-00000000"],` + aTag,
	DeleteCookiePolicy:                noLBU + `,"PolicyName":"dry-run"`,
	DeleteLoadBalancer:                noLBU,
	DeleteLoadBalancerListeners:       noLBU + `,"LoadBalancerPorts":[80]`,
	DeleteLoadBalancerTags:            noLBUs + `,"Tags":[{"Key":"osc-ccm-dry-run"}]`,
	DeleteRoute:                       noRoute,
	DeleteSecurityGroup:               noGroup,
	DeleteSecurityGroupRule:           noGroup + "," + aRule,
	DeleteServerCertificate:           `"Name":"osc-ccm-dry-run"`,
	DeleteTags:                        `"ResourceIds":["sg-00000000"],` + aTag,
	DeregisterVmsInLoadBalancer:       noBackend,
	LinkLoadBalancerBackendMachines:   noBackend,
	LinkPublicIp:                      `"PublicIpId":"eipalloc-00000000","VmId":"i-00000000"`,
	ReadVmsHealth:                     noLBU,
	RegisterVmsInLoadBalancer:         noBackend,
	UnlinkLoadBalancerBackendMachines: noBackend,
	UpdateLoadBalancer:                noLBU + `,"SecuredCookies":false`,
	UpdateRoute:                       noRoute + `,"NicId":"eni-00000000"`,
	UpdateVm:                          `"VmId":"i-00000000","IsSourceDestChecked":false`,
}

// dryRun builds the request itself, because the SDK has no way to call an action by name.
func (c *Client) dryRun(action Action) Request {
	body := `{"DryRun":true}`
	if parameters, ok := dryRunParameters[action]; ok {
		body = `{"DryRun":true,` + parameters + `}`
	}
	return func(ctx context.Context) (*http.Response, error) {
		req, err := http.NewRequestWithContext(
			ctx,
			http.MethodPost,
			c.endpoint+"/"+action.Name(),
			strings.NewReader(body),
		)
		if err != nil {
			return nil, err
		}
		req.Header.Set("Content-Type", "application/json")
		if err := sign(ctx, req, body); err != nil {
			return nil, err
		}
		resp, err := c.http.Do(req)
		if err != nil {
			return nil, err
		}
		defer resp.Body.Close()
		reply, err := io.ReadAll(resp.Body)
		switch {
		case err != nil:
			return resp, err
		case resp.StatusCode != http.StatusOK:
			return resp, errorBody(reply)
		case !json.Valid(reply):
			return resp, errNoResult
		default:
			return resp, nil
		}
	}
}

// sign signs a request as the SDK does, which is for eu-west-2 whichever region it calls.
func sign(ctx context.Context, req *http.Request, body string) error {
	keys, _ := ctx.Value(osc.ContextAWSv4).(osc.AWSv4)
	credentials := aws.Credentials{AccessKeyID: keys.AccessKey, SecretAccessKey: keys.SecretKey}
	sum := sha256.Sum256([]byte(body))
	return v4.NewSigner().SignHTTP(ctx, credentials, req, hex.EncodeToString(sum[:]), "oapi", "eu-west-2", time.Now())
}

// errorBody is an error reply, in the shape that the SDK's own errors have.
type errorBody []byte

func (b errorBody) Error() string { return "the API returned an error" }
func (b errorBody) Body() []byte  { return b }
