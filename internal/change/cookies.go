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

func (c CreateCookiePolicy) Kind() Kind       { return "create-cookie-policy" }
func (c CreateCookiePolicy) Resource() string { return string(c.LBU) }
func (c CreateCookiePolicy) item() string     { return c.Policy.Name }
func (c CreateCookiePolicy) effect() effect   { return adds }
func (c CreateCookiePolicy) String() string {
	return fmt.Sprintf("define cookie policy %s on LBU %s", c.Policy, c.LBU)
}

func (c CreateCookiePolicy) apply(ctx context.Context, a *Applier, _ Batch) error {
	return a.changedLBU(c.LBU, a.inv.Client.CreateCookiePolicy(ctx, c.LBU, c.Policy), func(l *outscale.LBU) {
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

func (c DeleteCookiePolicy) Kind() Kind       { return "delete-cookie-policy" }
func (c DeleteCookiePolicy) Resource() string { return string(c.LBU) }
func (c DeleteCookiePolicy) item() string     { return c.Policy.Name }
func (c DeleteCookiePolicy) effect() effect   { return removes }
func (c DeleteCookiePolicy) String() string {
	return fmt.Sprintf("delete cookie policy %s from LBU %s", c.Policy, c.LBU)
}

func (c DeleteCookiePolicy) apply(ctx context.Context, a *Applier, _ Batch) error {
	return a.changedLBU(c.LBU, ignoreNotFound(a.inv.Client.DeleteCookiePolicy(ctx, c.LBU, c.Policy.Name)), func(l *outscale.LBU) {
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

func (c SetSticky) Kind() Kind       { return "set-sticky-sessions" }
func (c SetSticky) Resource() string { return string(c.LBU) }
func (c SetSticky) item() string     { return fmt.Sprint(c.Port, " ", c.Policy) }
func (c SetSticky) effect() effect   { return adds }
func (c SetSticky) String() string {
	return fmt.Sprintf("turn sticky sessions %s for port %d of LBU %s", onOff(c.Policy != ""), c.Port, c.LBU)
}

func (c SetSticky) apply(ctx context.Context, a *Applier, _ Batch) error {
	return a.changedLBU(c.LBU, a.inv.Client.SetSticky(ctx, c.LBU, c.Port, c.Policy), func(l *outscale.LBU) { setSticky(l, c.Port, c.Policy) })
}

func setSticky(l *outscale.LBU, port outscale.Port, policy string) {
	if l.Sticky[port] == policy {
		return
	}
	sticky := map[outscale.Port]string{}
	maps.Copy(sticky, l.Sticky)
	if sticky[port] = policy; policy == "" {
		delete(sticky, port)
	}
	l.Sticky = sticky
}
