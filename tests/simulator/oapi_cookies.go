package simulator

import (
	"maps"
	"regexp"
	"slices"
)

// CookiePolicy makes sessions stick to a VM: by the application's cookie if
// CookieName is set, and else by the LBU's own, which lasts Seconds. One second
// means the browser session.
type CookiePolicy struct {
	CookieName string
	Seconds    int
}

var cookiePolicyName = regexp.MustCompile(`^[a-zA-Z0-9-]{1,32}$`)

type createCookiePolicyRequest struct {
	common
	LoadBalancerName, PolicyName, PolicyType string
	CookieName                               *string
	CookieExpirationPeriod                   *int
}

func (req createCookiePolicyRequest) policy() (_ CookiePolicy, valid bool) {
	switch {
	case req.PolicyType == "app" && req.CookieName != nil && req.CookieExpirationPeriod == nil:
		return CookiePolicy{CookieName: *req.CookieName}, between(len(*req.CookieName), 1, 255)
	case req.PolicyType != "load_balancer" || req.CookieName != nil:
		return CookiePolicy{}, false
	case req.CookieExpirationPeriod == nil:
		return CookiePolicy{Seconds: 1}, true
	default:
		return CookiePolicy{Seconds: *req.CookieExpirationPeriod}, *req.CookieExpirationPeriod >= 1
	}
}

func (w *world) createCookiePolicy(req createCookiePolicyRequest) (object, *apiError) {
	return w.change(req.LoadBalancerName, func(lb *LoadBalancer) *apiError {
		policy, valid := req.policy()
		existing, taken := lb.CookiePolicies[req.PolicyName]
		_, takenByProxy := lb.Policies[req.PolicyName]
		switch {
		case !cookiePolicyName.MatchString(req.PolicyName):
			return invalid("%q is not a valid name", req.PolicyName)
		case !valid:
			return invalid("give the type app with a cookie's name, or load_balancer with a lifetime")
		case takenByProxy, taken && (existing != policy || w.Behavior.refuses(RepeatCreateCookiePolicy)):
			return conflict(codeAssumedConflict)
		}
		lb.CookiePolicies[req.PolicyName] = policy
		return nil
	})
}

type deleteCookiePolicyRequest struct {
	common
	LoadBalancerName, PolicyName string
}

func (w *world) deleteCookiePolicy(req deleteCookiePolicyRequest) (object, *apiError) {
	return w.change(req.LoadBalancerName, func(lb *LoadBalancer) *apiError {
		if _, ok := lb.CookiePolicies[req.PolicyName]; !ok && w.Behavior.refuses(RepeatDeleteCookiePolicy) {
			return notFound(codeAssumedNotFound)
		}
		if slices.Contains(slices.Collect(maps.Values(lb.Sticky)), req.PolicyName) {
			return conflict(codeAssumedConflict)
		}
		delete(lb.CookiePolicies, req.PolicyName)
		return nil
	})
}

func (lb *LoadBalancer) setSticky(port int, names []string) *apiError {
	listener, listens := lb.Listener(port)
	switch {
	case !listens:
		return notFound(codeAssumedNotFound)
	case len(names) == 0:
		delete(lb.Sticky, port)
		return nil
	case len(names) > 1:
		return misuse("several policies on one listener are not known to work")
	case !speaksHTTP(listener.Protocol):
		return invalid("a %s listener has no cookies", listener.Protocol)
	}
	if _, ok := lb.CookiePolicies[names[0]]; !ok {
		return notFound(codeAssumedNotFound)
	}
	lb.Sticky[port] = names[0]
	return nil
}

func (lb *LoadBalancer) renderCookiePolicies() (application, own []object) {
	application, own = []object{}, []object{}
	for _, name := range slices.Sorted(maps.Keys(lb.CookiePolicies)) {
		if p := lb.CookiePolicies[name]; p.CookieName != "" {
			application = append(application, object{"PolicyName": name, "CookieName": p.CookieName})
		} else {
			own = append(own, object{"PolicyName": name, "CookieExpirationPeriod": p.Seconds})
		}
	}
	return application, own
}

type listedListener struct {
	wireListener
	PolicyNames []string `json:",omitempty"`
}

func (w *world) renderListener(lb *LoadBalancer, l Listener) listedListener {
	listed := listedListener{wireListener: wireListener(l)}
	if w.Behavior.ProxyPolicyOnListeners {
		listed.PolicyNames = slices.Clone(lb.BackendPolicies[l.BackendPort])
	}
	if name := lb.Sticky[l.Port]; name != "" {
		listed.PolicyNames = append(listed.PolicyNames, name)
	}
	return listed
}
