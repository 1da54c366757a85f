package controlplane

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/network"
)

func TestFilter(t *testing.T) {
	link := change.Link{LBU: "api", VM: planeA}
	grant := change.Grant{Group: "sg-api", Rule: network.AllowAllOut}
	attach := change.SetLBUGroup{LBU: "api", Group: "sg-api", Attached: true}
	text := func(c change.Change) string { return change.Step{Change: c}.String() }
	var plan change.Plan
	plan.Add(link, "")
	granted := plan.Add(grant, "")
	plan.Add(attach, "", granted...)

	for _, tc := range []struct {
		name   string
		mode   controller.RepairMode
		probed bool
		want   []string
	}{
		{"before the probes", controller.Fix, false, []string{text(grant), text(attach) + ", after 1"}},
		{"after them", controller.Fix, true, []string{text(link), text(grant), text(attach) + ", after 2"}},
		{"only reporting, before the probes", controller.Report, false, nil},
		{"only reporting, after them", controller.Report, true, nil},
	} {
		t.Run(tc.name, func(t *testing.T) {
			require.Equal(t, tc.want, printPlan(filter(findings{Report: Report{Plan: plan}}, tc.mode, tc.probed)))
		})
	}
}
