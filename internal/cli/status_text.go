package cli

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/cli/display"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
)

const emptyCell = "-"

// kubeAPIName stands for the kube-api endpoint where a Service's name would be.
const kubeAPIName = "(kube-api)"

// String draws the report as tables. What is wrong comes last, so that it stays on the screen.
func (r StatusReport) String() string {
	var page display.Page
	owners := r.owners()
	var lbuRows, portRows [][]string
	for _, o := range owners {
		lbuRows = append(lbuRows, o.lbuRows()...)
		portRows = append(portRows, o.portRows()...)
	}
	if len(lbuRows) > 0 {
		header := []string{"SERVICE", "STATE", "SHARE", "LBU", "ADDRESS", "PORTS", "BACKENDS", "SUBNET", "PATHS"}
		page.Table(header, lbuRows)
	} else {
		page.Linef("No load balancer was found.")
	}
	if len(portRows) > 0 {
		page.Linef("")
		page.Table([]string{"SERVICE", "LBU", "TYPE", "PORT", "ADMITS", "BY GROUP", "TLS AT THE LBU"}, portRows)
	}
	if len(r.OrphanCertificates) > 0 {
		page.Linef("")
		page.Linef("These server certificates have outlived their Service; osc-ccm cleanup deletes them:")
		page.List("  ", r.OrphanCertificates)
	}
	if len(r.Quotas) > 0 {
		page.Linef("")
		page.Table([]string{"QUOTA", "USED", "LIMIT", "FULLEST"}, lists.Map(r.Quotas, QuotaStatus.row))
	}

	found := r.remarks()
	if len(found.problems) > 0 || len(found.warnings) > 0 {
		page.Linef("")
	}
	page.List("warning: ", found.warnings)
	page.List("problem: ", found.problems)
	return page.String()
}

// owner is whatever the LBUs of some rows are for.
type owner struct {
	name, state, share, paths string
	lbus                      []LBUStatus
}

func (r StatusReport) owners() []owner {
	var owners []owner
	if r.KubeAPI != nil {
		o := owner{name: kubeAPIName, state: "KubeAPI", paths: r.KubeAPI.paths(), lbus: r.KubeAPI.LBUs}
		owners = append(owners, o)
	}
	for _, s := range r.Services {
		o := owner{name: s.Name, state: string(s.State), share: s.Share, paths: s.paths(), lbus: s.LBUs}
		owners = append(owners, o)
	}
	addLeftovers := func(state string, lbus []LeftoverLBU) {
		for _, lbu := range lbus {
			o := owner{state: state, share: lbu.Share, lbus: []LBUStatus{lbu.LBUStatus}}
			if lbu.Service != "" {
				o.name = "(" + lbu.Service + ")"
			}
			owners = append(owners, o)
		}
	}
	addLeftovers("Retained", r.Retained)
	addLeftovers("Orphan", r.Orphans)
	addLeftovers("Other", r.Others)
	return owners
}

var pathStates = map[metav1.ConditionStatus]string{
	metav1.ConditionTrue:    "ok",
	metav1.ConditionFalse:   "BROKEN",
	metav1.ConditionUnknown: "unknown",
}

// paths sums up whether traffic gets through. It is empty if that was not looked at.
func (s ServiceStatus) paths() string {
	reachable := statusOf(s.Conditions, build.ConditionReachable)
	switch {
	case len(s.LBUs) == 0 || s.State == stateDeleting:
		return ""
	case len(s.BrokenHops) > 0 || slices.ContainsFunc(s.LBUs, hasNoBackendUp):
		return pathStates[metav1.ConditionFalse]
	case s.State == stateUnknown:
		return ""
	default:
		return pathStates[cmp.Or(reachable, metav1.ConditionTrue)]
	}
}

// paths goes by what the controller has found, since only doctor walks the paths of the endpoint.
func (k KubeAPIStatus) paths() string {
	if slices.ContainsFunc(k.LBUs, hasNoBackendUp) || statusOf(k.Conditions, "Ready") == metav1.ConditionFalse {
		return pathStates[metav1.ConditionFalse]
	}
	return pathStates[statusOf(k.Conditions, "PathsOpen")]
}

func hasNoBackendUp(lbu LBUStatus) bool { return lbu.Up != nil && *lbu.Up == 0 }

// statusOf returns "" if there is no condition of that type.
func statusOf(conditions []ConditionStatus, conditionType string) metav1.ConditionStatus {
	for _, condition := range conditions {
		if condition.Type == conditionType {
			return condition.Status
		}
	}
	return ""
}

func (o owner) lbuRows() [][]string {
	if len(o.lbus) == 0 {
		return [][]string{filled(o.name, o.state, o.share, "", "", "", "", "", "")}
	}
	return lists.Map(o.lbus, func(lbu LBUStatus) []string {
		address := cmp.Or(lbu.IP, lbu.DNSName, emptyCell)
		if lbu.Internal {
			address += " (internal)"
		}
		backends := fmt.Sprintf("%d linked", lbu.Backends)
		if lbu.Up != nil {
			backends = fmt.Sprintf("%d/%d up", *lbu.Up, lbu.Backends)
		}
		ports := strings.Join(lists.Map(lbu.Ports, func(port outscale.Port) string { return fmt.Sprint(port) }), ",")
		return filled(o.name, o.state, o.share, string(lbu.Name), address, ports, backends, string(lbu.Subnet), o.paths)
	})
}

// portRows has a whole row for each source of each port, so that grep finds all that is open to a range.
func (o owner) portRows() [][]string {
	var rows [][]string
	for _, lbu := range o.lbus {
		add := func(port, admits, group, tls string) {
			rows = append(rows, filled(o.name, string(lbu.Name), string(lbu.Type), port, admits, group, tls))
		}
		if len(lbu.Listeners) == 0 {
			add("", "nobody", "", "")
		}
		for _, listener := range lbu.Listeners {
			port := fmt.Sprintf("%d/%s", listener.Port, listener.Protocol)
			tls := listener.describeTLS()
			if len(listener.Admitted) == 0 {
				add(port, "nobody", "", tls)
			}
			for _, admission := range listener.Admitted {
				add(port, describeSource(admission, lbu.Type), describeGroup(admission, lbu.Name), tls)
			}
		}
	}
	return rows
}

func filled(cells ...string) []string {
	return lists.Map(cells, func(cell string) string { return cmp.Or(cell, emptyCell) })
}

func describeSource(a network.Admission, lbuType LBUType) string {
	switch {
	case a.IsUnknown():
		return "unknown"
	case a.SourceGroup != "":
		return "members of " + string(a.SourceGroup)
	case a.Range == network.Anywhere && lbuType == typeInternal:
		return a.Range.String() + " (any private route)"
	case a.Range == network.Anywhere:
		return a.Range.String() + " (everyone)"
	default:
		return a.Range.String()
	}
}

func describeGroup(a network.Admission, lbu cluster.LBUName) string {
	switch a.GroupName {
	case "":
		return string(a.Group)
	case cluster.ServiceGroupName(lbu):
		return string(a.Group) + " (its own)"
	default:
		return fmt.Sprintf("%s (%s)", a.Group, a.GroupName)
	}
}

func (l ListenerStatus) describeTLS() string {
	if !l.TLS {
		return "none"
	}
	name := path.Base(l.Certificate)
	switch {
	case l.CertificateExpires.IsZero():
		return name
	case l.CertificateExpires.Before(time.Now()):
		return name + ", EXPIRED on " + l.CertificateExpires.Format(time.DateOnly)
	default:
		return name + ", until " + l.CertificateExpires.Format(time.DateOnly)
	}
}

func (q QuotaStatus) row() []string {
	return filled(q.Name.String(), strconv.Itoa(q.Used), strconv.Itoa(q.Limit), q.Resource)
}

// remarks are the lines below the tables.
type remarks struct{ problems, warnings []string }

func (r StatusReport) remarks() remarks {
	found := remarks{warnings: slices.Clone(r.Warnings)}
	if r.KubeAPI != nil {
		found.addConditions(kubeAPIName, r.KubeAPI.Conditions, nil)
	}
	for _, s := range r.Services {
		for _, hop := range s.BrokenHops {
			found.problems = append(found.problems, s.Name+": a path is broken: "+hop)
		}
		for _, problem := range s.Problems {
			found.problems = append(found.problems, s.Name+": "+problem)
		}
		for _, warning := range s.Warnings {
			found.warnings = append(found.warnings, s.Name+": "+warning)
		}
		if s.PausedBy != "" && statusOf(s.Conditions, build.ConditionPaused) == "" {
			found.warnings = append(found.warnings, s.Name+": drift is not repaired, because of "+s.PausedBy)
		}
		// The condition of a Service with no LBU only points to its problems.
		conditions := lists.Select(s.Conditions, func(c ConditionStatus) bool {
			return len(s.LBUs) > 0 || c.Type != build.ConditionReachable
		})
		found.addConditions(s.Name, conditions, slices.Concat(s.BrokenHops, s.Problems, s.Warnings))
	}
	return found
}

// addConditions adds the conditions that need attention, unless they say nothing more than the lines that are shown.
func (r *remarks) addConditions(name string, conditions []ConditionStatus, shown []string) {
	for _, c := range conditions {
		rest := c.Message
		for _, text := range shown {
			rest = strings.ReplaceAll(rest, text, "")
		}
		// What is left may be punctuation, or the words that introduce those lines.
		added := strings.Trim(rest, ";. \n")
		isShown := rest != c.Message && (added == "" || strings.HasSuffix(added, ":"))
		if !c.needsAttention() || isShown {
			continue
		}
		line := fmt.Sprintf("%s: %s is %s since %s: %s", name, c.Type, c.Status, formatTime(c.Since), c.Message)
		if c.isProblem() {
			r.problems = append(r.problems, line)
		} else {
			r.warnings = append(r.warnings, line)
		}
	}
}

func (c ConditionStatus) needsAttention() bool {
	return c.Status != metav1.ConditionTrue || c.Type == build.ConditionPaused || c.Reason == "ExpiresSoon"
}

func (c ConditionStatus) isProblem() bool {
	isMild := c.Type == build.ConditionPaused || strings.HasSuffix(c.Type, "NoWarnings")
	return c.Status == metav1.ConditionFalse && !isMild
}
