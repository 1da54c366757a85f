package planner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// cookiePolicyPrefix marks our policies. The rest of the name is a digest, since a policy cannot be changed.
const cookiePolicyPrefix = "osc-ccm-"

func (c Cookie) policy() outscale.CookiePolicy {
	return outscale.CookiePolicy{Name: cookiePolicyPrefix + cluster.Digest(fmt.Sprint(c.Seconds, " ", c.Name)), Cookie: c.Name, Seconds: c.Seconds}
}

// planCookies gives each HTTP port its sticky sessions. Someone else's policy is replaced if need be, and never deleted.
func (p *planner) planCookies(t *target, made map[outscale.Port][]change.StepID) {
	name, isOurs := t.lbu.Name, func(policy string) bool { return strings.HasPrefix(policy, cookiePolicyPrefix) }
	created, used := map[string][]change.StepID{}, map[string]bool{}
	var switched []change.StepID
	for _, port := range t.ports {
		it, have := portItem(Cookies, port.Port), t.lbu.Sticky[port.Port]
		listener, exists := t.lbu.Listener(port.Port)
		if made[port.BackendPort] != nil {
			have, listener, exists = "", port.Listener, true
		}
		var want outscale.CookiePolicy
		if port.Cookie != (Cookie{}) && (listener.Protocol == outscale.ProtocolHTTP || listener.Protocol == outscale.ProtocolHTTPS) {
			want = port.Cookie.policy()
		}
		if port.Frozen.Has(Cookies) || !exists || have == want.Name || want.Name == "" && !isOurs(have) {
			used[have] = true
			continue
		}
		if made[port.BackendPort] != nil {
			p.History.edits[it] = true
		}
		why := fmt.Sprintf("the sticky sessions of port %d of LBU %s differ", port.Port, name)
		if _, defined := t.lbu.CookiePolicy(want.Name); !defined && want.Name != "" && !used[want.Name] {
			created[want.Name] = p.add(it, change.CreateCookiePolicy{LBU: name, Policy: want}, why, t.exists...)
		}
		step := p.add(it, change.SetSticky{LBU: name, Port: port.Port, Policy: want.Name}, why, slices.Concat(t.exists, made[port.BackendPort], created[want.Name])...)
		switched, used[want.Name], used[have] = append(switched, step...), true, used[have] || step == nil
	}
	wanted := byPort(listenersOf(t.ports))
	for port, policy := range t.lbu.Sticky {
		used[policy] = used[policy] || wanted[port].Port == 0
	}
	for _, policy := range t.lbu.CookiePolicies {
		if isOurs(policy.Name) && !used[policy.Name] {
			p.Plan.AddOptional(change.DeleteCookiePolicy{LBU: name, Policy: policy}, "no port uses it any more", switched...)
		}
	}
}
