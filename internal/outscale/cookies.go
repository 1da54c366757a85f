package outscale

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"

	osc "github.com/outscale/osc-sdk-go/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

// BrowserSession is the lifetime of a cookie that lasts until the browser closes.
const BrowserSession = 1

// CookiePolicy makes the sessions of an HTTP or HTTPS listener stick to a VM. The API cannot change one.
type CookiePolicy struct {
	// Name has at most 32 letters, digits or dashes.
	Name string
	// Exactly one of these is set. Cookie names the application's cookie, and Seconds is the lifetime of the LBU's.
	Cookie  string
	Seconds int32
}

func (p CookiePolicy) String() string {
	switch {
	case p.Cookie != "":
		return fmt.Sprintf("the application's cookie %q", p.Cookie)
	case p.Seconds == BrowserSession:
		return "the LBU's cookie, for the browser session"
	default:
		return fmt.Sprintf("the LBU's cookie, for %ds", p.Seconds)
	}
}

// CookiePolicy returns the policy with a name.
func (l *LBU) CookiePolicy(name string) (CookiePolicy, bool) {
	i := slices.IndexFunc(l.CookiePolicies, func(p CookiePolicy) bool { return p.Name == name })
	if i < 0 {
		return CookiePolicy{}, false
	}
	return l.CookiePolicies[i], true
}

// CreateCookiePolicy defines a policy on an LBU. It has no effect until SetSticky turns it on.
func (c *Client) CreateCookiePolicy(ctx context.Context, name cluster.LBUName, policy CookiePolicy) error {
	req := osc.CreateLoadBalancerPolicyRequest{LoadBalancerName: string(name), PolicyName: policy.Name}
	if policy.Cookie != "" {
		req.PolicyType = "app"
		req.CookieName = &policy.Cookie
	} else {
		req.PolicyType = "load_balancer"
		req.CookieExpirationPeriod = &policy.Seconds
	}
	return c.write(ctx, CreateCookiePolicy, req, func(ctx context.Context) (*http.Response, error) {
		call := c.api.LoadBalancerPolicyApi.CreateLoadBalancerPolicy(ctx)
		return execute(call.CreateLoadBalancerPolicyRequest(req))
	})
}

// SetSticky turns a policy on for the listener on a port, in place of any other. An empty name turns it off.
func (c *Client) SetSticky(ctx context.Context, name cluster.LBUName, port Port, policy string) error {
	policies := []string{}
	if policy != "" {
		policies = append(policies, policy)
	}
	return c.updateLBU(
		ctx,
		name,
		osc.UpdateLoadBalancerRequest{LoadBalancerPort: new(int32(port)), PolicyNames: &policies},
	)
}

// DeleteCookiePolicy deletes a policy. It is refused while the policy is on for a listener.
func (c *Client) DeleteCookiePolicy(ctx context.Context, name cluster.LBUName, policy string) error {
	req := osc.DeleteLoadBalancerPolicyRequest{LoadBalancerName: string(name), PolicyName: policy}
	return c.write(ctx, DeleteCookiePolicy, req, func(ctx context.Context) (*http.Response, error) {
		call := c.api.LoadBalancerPolicyApi.DeleteLoadBalancerPolicy(ctx)
		return execute(call.DeleteLoadBalancerPolicyRequest(req))
	})
}

func (l *LBU) readCookiePolicies(w lbuJSON) {
	for _, p := range w.ApplicationStickyCookiePolicies {
		l.CookiePolicies = append(l.CookiePolicies, CookiePolicy{Name: p.PolicyName, Cookie: p.CookieName})
	}
	for _, p := range w.LoadBalancerStickyCookiePolicies {
		seconds := cmp.Or(p.CookieExpirationPeriod, BrowserSession)
		l.CookiePolicies = append(l.CookiePolicies, CookiePolicy{Name: p.PolicyName, Seconds: seconds})
	}
	slices.SortFunc(l.CookiePolicies, func(a, b CookiePolicy) int { return cmp.Compare(a.Name, b.Name) })
	for _, listener := range w.Listeners {
		// A listener may list other kinds of policy too.
		for _, name := range listener.PolicyNames {
			if _, ok := l.CookiePolicy(name); !ok {
				continue
			}
			if l.Sticky == nil {
				l.Sticky = map[Port]string{}
			}
			l.Sticky[listener.LoadBalancerPort] = name
		}
	}
}
