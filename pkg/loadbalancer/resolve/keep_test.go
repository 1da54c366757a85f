package resolve_test

import (
	"fmt"
	"testing"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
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

func TestAUsersGroupThatDefeatsTheSourceRangesIsNamed(t *testing.T) {
	const attached = "groups sg-own, sg-spare"
	Check(t, settings, UseGroups(SpareGroup), Table{
		"it admits the same clients": {When: HasRule(SpareGroup, network.FromRange(80, Office)), Want: attached},
		"it admits others": {
			When: HasRule(SpareGroup, network.FromRange(80, Branch)),
			Want: attached + "\nGroupTooOpen",
		},
		"on another port": {When: HasRule(SpareGroup, network.FromRange(22, Branch)), Want: attached},
	})
}

func TestATakeoverKeepsWhatClientsMayRelyOnUntilAnAnnotationChanges(t *testing.T) {
	const kept = "KeptAtTakeover"
	for name, c := range map[string]struct {
		difference    Edit
		before, after string
	}{
		"the protocol":     {UseHTTP, kept, "HTTP 80 to HTTP 30080"},
		"the PROXY header": {UseProxy, kept, "PROXY on 30080"},
		"the check":        {customCheck, kept, "check port 8080 every 10s"},
		"a group":          {hasSpareGroup, "groups sg-own, sg-spare\n" + kept, ""},
		"the backends":     {selectEdge, kept, "backends []\nUnAvailableLoadBalancer"},
	} {
		t.Run(name, func(t *testing.T) {
			f := InSync().Run(Inherited, c.difference).Run()
			AssertLines(t, c.before, settings(f))
			f.Desired.Annotations = "second"
			AssertLines(t, c.after, settings(f.Run()))
		})
	}
}

func TestATakeoverHoldsBackNothingElse(t *testing.T) {
	f := InSync().Run(Inherited, UseProxy, UseHTTP)
	AssertLines(t, `
		link i-c to LBU web
		KeptAtTakeover
		KeptAtTakeover`, Plan(f.Run(Join("i-c"))))

	f.Desired.Annotations = "second"
	AssertLines(t, `
		remove listener TCP 80 to TCP 30080 from LBU web
		add listener HTTP 80 to HTTP 30080 to LBU web after [1]
		turn the PROXY protocol on for node port 30080 of LBU web after [2]
		remove tag OscK8sAdoptedWith from LBU web`, Plan(f.Run(Leave("i-c"))))
}

func TestAfterATakeoverThatMatchedADifferenceIsDrift(t *testing.T) {
	f := InSync().Run(Inherited).Run(hasSpareGroup)
	AssertLines(t, "repair: detach sg-spare on LBU web", Plan(f))
}
