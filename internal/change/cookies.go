package change

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// CreateCookiePolicy defines a kind of sticky session on an LBU.
type CreateCookiePolicy struct {
	LBU    cluster.LBUName
	Policy outscale.CookiePolicy
}

func (c CreateCookiePolicy) describe() description {
	return description{
		kind:     "create-cookie-policy",
		resource: string(c.LBU),
		item:     c.Policy.Name,
		effect:   adds,
		text:     textf("define cookie policy %s on LBU %s", c.Policy, c.LBU),
	}
}

func (c CreateCookiePolicy) apply(ctx context.Context, a *Applier, _ Batch) error {
	err := a.inv.Client.CreateCookiePolicy(ctx, c.LBU, c.Policy)
	return a.changedLBU(c.LBU, err, func(l *outscale.LBU) {
		if _, ok := l.CookiePolicy(c.Policy.Name); !ok {
			l.CookiePolicies = append(slices.Clone(l.CookiePolicies), c.Policy)
		}
	})
}

// DeleteCookiePolicy removes a policy that no port uses.
type DeleteCookiePolicy struct {
	LBU    cluster.LBUName
	Policy outscale.CookiePolicy
}

func (c DeleteCookiePolicy) describe() description {
	return description{
		kind:     "delete-cookie-policy",
		resource: string(c.LBU),
		item:     c.Policy.Name,
		effect:   removes,
		text:     textf("delete cookie policy %s from LBU %s", c.Policy, c.LBU),
	}
}

func (c DeleteCookiePolicy) apply(ctx context.Context, a *Applier, _ Batch) error {
	err := ignoreNotFound(a.inv.Client.DeleteCookiePolicy(ctx, c.LBU, c.Policy.Name))
	return a.changedLBU(c.LBU, err, func(l *outscale.LBU) {
		if slices.Contains(l.CookiePolicies, c.Policy) {
			l.CookiePolicies = edited(l.CookiePolicies, nil, []outscale.CookiePolicy{c.Policy})
		}
	})
}

// SetSticky turns a cookie policy on for a port or, without one, turns sticky sessions off.
type SetSticky struct {
	LBU    cluster.LBUName
	Port   outscale.Port
	Policy string
}

func (c SetSticky) describe() description {
	return description{
		kind:     "set-sticky-sessions",
		resource: string(c.LBU),
		item:     fmt.Sprint(c.Port, " ", c.Policy),
		effect:   adds,
		text:     textf("turn sticky sessions %s for port %d of LBU %s", onOff(c.Policy != ""), c.Port, c.LBU),
	}
}

func (c SetSticky) apply(ctx context.Context, a *Applier, _ Batch) error {
	err := a.inv.Client.SetSticky(ctx, c.LBU, c.Port, c.Policy)
	return a.changedLBU(c.LBU, err, func(l *outscale.LBU) { setSticky(l, c.Port, c.Policy) })
}

func setSticky(l *outscale.LBU, port outscale.Port, policy string) {
	if l.Sticky[port] == policy {
		return
	}
	sticky := map[outscale.Port]string{}
	maps.Copy(sticky, l.Sticky)
	if policy == "" {
		delete(sticky, port)
	} else {
		sticky[port] = policy
	}
	l.Sticky = sticky
}
