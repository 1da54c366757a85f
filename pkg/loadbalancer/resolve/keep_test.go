package resolve_test

import (
	"fmt"
	"math/bits"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	. "github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/stagetest" //nolint:revive // For short tables.
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// settings prints the settings of the LBU's target that are not those of the fixture in sync.
func settings(f *Fixture) []string {
	return append(lists.Without(allSettings(f), allSettings(InSync().Run())), Reasons(f.Target.Notes)...)
}

func allSettings(f *Fixture) []string {
	lbu := f.Target.LBUs[0]
	lines := []string{
		"groups " + cluster.Join(lbu.Groups),
		fmt.Sprint("backends ", f.Target.Backends.IDs),
		fmt.Sprintf("check port %d every %ds", lbu.HealthCheck.Port, lbu.HealthCheck.Interval),
	}
	for _, listener := range lbu.Listeners {
		lines = append(lines, listener.String())
		if listener.Proxy {
			lines = append(lines, fmt.Sprint("PROXY on ", listener.BackendPort))
		}
	}
	for _, port := range f.Target.Clients.Ports {
		lines = append(lines, fmt.Sprintf("port %d admits %v", port.Port, port.Sources))
	}
	return lines
}

func checkPort(port outscale.Port) Edit {
	return func(f *Fixture) { f.Desired.HealthCheck.Port = port }
}

func customCheck(f *Fixture) {
	f.Desired.HealthCheck.Port = 8080
	f.Desired.CustomCheck = true
}

func hasSpareGroup(f *Fixture) { f.LBU.Groups = append(f.LBU.Groups, SpareGroup) }

func TestAFrozenSettingHasTheValueOfTheCloud(t *testing.T) {
	Check(t, settings, nil, Table{
		"sources": {When: All(Admit(Branch), Freeze(model.Sources))},
		"a new port admits nobody": {
			When: All(Add443, Freeze(model.Sources)),
			Want: "TCP 443 to TCP 30443\nport 443 admits []",
		},
		"listeners": {When: All(UseHTTP, Add443, Freeze(model.Listeners))},
		"but not their node port": {
			When: All(UseHTTP, MoveNodePort, Freeze(model.Listeners)),
			Want: "TCP 80 to TCP 30081",
		},
		"the PROXY header": {When: All(UseProxy, Freeze(model.Proxy))},
		"groups":           {When: All(hasSpareGroup, Freeze(model.Groups)), Want: "groups sg-own, sg-spare"},
		"the check":        {When: All(customCheck, Freeze(model.HealthCheck))},
		"but not on a lost node port": {When: All(MoveNodePort, checkPort(30081), Freeze(model.HealthCheck)), Want: `
			check port 30081 every 10s
			TCP 80 to TCP 30081`},
	})
}

func TestATakeoverKeepsWhatClientsMayRelyOnUntilItsKeepEnds(t *testing.T) {
	const kept = "KeptAtTakeover"
	for name, c := range map[string]struct {
		difference    Edit
		before, after string
	}{
		"the protocol":     {UseHTTP, kept + " for port 80", "HTTP 80 to HTTP 30080"},
		"the PROXY header": {UseProxy, kept + " for port 80", "PROXY on 30080"},
		"the check":        {customCheck, kept, "check port 8080 every 10s"},
		"a group":          {hasSpareGroup, "groups sg-own, sg-spare\n" + kept, ""},
		"the backends":     {selectEdge, kept, "backends []\nUnAvailableLoadBalancer"},
	} {
		t.Run(name, func(t *testing.T) {
			f := InSync().Run(Inherited, c.difference).Run()
			AssertLines(t, c.before, settings(f))
			mayKeep := f.Target.MayKeep
			if !f.Desired.CustomCheck {
				assert.True(t, mayKeep.Has(model.HealthCheck), "the default check is always kept")
				mayKeep &^= model.HealthCheck
			}
			assert.Equal(t, 1, bits.OnesCount(uint(mayKeep)), "the other keeps end, since they match")
			AssertLines(t, c.after, settings(f.Run(MayKeep())))
		})
	}
}

func TestATakeoverHoldsBackNothingElse(t *testing.T) {
	f := InSync().Run(Inherited, UseProxy, UseHTTP)
	AssertLines(t, `
		link i-c to LBU web
		tag LBU web with OscK8sKept=digest
		KeptAtTakeover for port 80
		KeptAtTakeover for port 80`, Plan(f.Run(Join("i-c"))))

	f.Desired.Annotations = "second"
	AssertLines(t, `
		remove listener TCP 80 to TCP 30080 from LBU web
		add listener HTTP 80 to HTTP 30080 to LBU web after [1]
		turn the PROXY protocol on for node port 30080 of LBU web after [2]
		remove tag OscK8sAdoptedWith from LBU web`, Plan(f.Run(Leave("i-c"), MayKeep())))
}

func TestAKeepLastsUntilItsSettingHasBeenCompared(t *testing.T) {
	unreadProxy := EditDetails(func(details *inventory.Details) { details.ProxyPorts = nil })
	const always = model.HealthCheck
	assert.Equal(t, always, InSync().Run(Inherited).Target.MayKeep)
	assert.Equal(t, always|model.Proxy, InSync().Run(Inherited, unreadProxy).Target.MayKeep)
	assert.Equal(t, always|model.Groups, InSync().Run(Inherited, Freeze(model.Groups)).Target.MayKeep)
}
