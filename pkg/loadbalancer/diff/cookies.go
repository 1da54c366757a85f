package diff

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// diffCookies gives each port its sticky sessions, and then deletes our policies that no port uses.
func (d *differ) diffCookies(lbu *model.LBU, listeners listenerSteps) {
	name := lbu.Name()
	defined := map[string]needs{}
	wanted := sets.New[string]()
	var switched needs
	for _, want := range lbu.Listeners {
		policy := want.Cookie
		wanted.Insert(policy.Name)

		created := listeners.created[want.Port]
		have := lbu.Actual.Sticky[want.Port]
		if created != nil {
			// A new listener has no policy.
			have = ""
		} else if listener, _ := lbu.Actual.Listener(want.Port); listener.Protocol != want.Protocol {
			// The port does not have its listener yet, and keeps its policy.
			wanted.Insert(have)
			continue
		}
		if have == policy.Name {
			continue
		}

		purpose := serving(model.PortItem(model.Cookies, want.Port))
		purpose.Expected = created != nil
		why := fmt.Sprintf("the sticky sessions of port %d of LBU %s differ", want.Port, name)
		_, exists := lbu.Actual.CookiePolicy(policy.Name)
		if !exists && model.IsOurCookiePolicy(policy.Name) && defined[policy.Name] == nil {
			define := change.CreateCookiePolicy{LBU: name, Policy: policy}
			defined[policy.Name] = d.add(purpose, define, why, slices.Concat(d.lbuExists[name], created)...)
		}
		set := change.SetSticky{LBU: name, Port: want.Port, Policy: policy.Name}
		before := slices.Concat(d.lbuExists[name], created, defined[policy.Name])
		switched = append(switched, d.add(purpose, set, why, before...)...)
	}

	for port, policy := range lbu.Actual.Sticky {
		if !isWanted(lbu, port) {
			wanted.Insert(policy)
		}
	}
	for _, policy := range lbu.Actual.CookiePolicies {
		if model.IsOurCookiePolicy(policy.Name) && !wanted.Has(policy.Name) {
			d.AddOptional(change.DeleteCookiePolicy{LBU: name, Policy: policy}, "no port uses it any more", switched...)
		}
	}
}
