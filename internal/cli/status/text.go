package status

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/cli/display"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

const none = "-"

// String draws the report as tables.
func (r Report) String() string {
	var page display.Page
	if rows := r.rows(); len(rows) > 0 {
		page.Table(append([][]string{{"SERVICE", "STATE", "SHARE", "LBU", "ADDRESS", "PORTS", "BACKENDS"}}, rows...))
	} else {
		page.Linef("No load balancer was found.")
	}
	if len(r.Quotas) > 0 {
		page.Linef("")
		page.Table(append([][]string{{"QUOTA", "USED", "LIMIT", "FULLEST"}}, lists.Map(r.Quotas, func(q Quota) []string {
			return []string{q.Name.String(), strconv.Itoa(q.Used), strconv.Itoa(q.Limit), cmp.Or(q.Resource, none)}
		})...))
	}
	var problems []string
	for _, s := range r.Services {
		for _, problem := range s.Problems {
			problems = append(problems, s.Name+": "+problem)
		}
	}
	if len(problems)+len(r.Warnings) > 0 {
		page.Linef("")
	}
	page.List("problem: ", problems)
	page.List("warning: ", r.Warnings)
	return page.String()
}

func (r Report) rows() (rows [][]string) {
	for _, s := range r.Services {
		first := []string{cmp.Or(s.Name, none), string(s.State), cmp.Or(s.Share, none)}
		if len(s.LBUs) == 0 {
			rows = append(rows, append(first, none, none, none, none))
		}
		for _, lbu := range s.LBUs {
			rows = append(rows, slices.Concat(first, lbu.cells()))
		}
	}
	for _, l := range r.Retained {
		rows = append(rows, l.row("Retained"))
	}
	for _, l := range r.Orphans {
		rows = append(rows, l.row("Orphan"))
	}
	return rows
}

func (l Leftover) row(state string) []string {
	former := none
	if l.Service != "" {
		former = "(" + l.Service + ")"
	}
	return append([]string{former, state, cmp.Or(l.Share, none)}, l.cells()...)
}

func (l LBU) cells() []string {
	address, backends := cmp.Or(l.IP, l.DNSName, none), fmt.Sprintf("%d linked", l.Backends)
	if l.Internal {
		address += " (internal)"
	}
	if l.Up != nil {
		backends = fmt.Sprintf("%d/%d up", *l.Up, l.Backends)
	}
	ports := lists.Map(l.Ports, func(port outscale.Port) string { return fmt.Sprint(port) })
	return []string{string(l.Name), address, cmp.Or(strings.Join(ports, ","), none), backends}
}
