package loadbalancer

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// Report is the controller's view of some Services, for the commands.
type Report struct {
	Services []ServiceReport
	// Collection is what the controller would delete of Services that are gone.
	Collection change.Plan
	// Orphans describes the LBUs, groups and copies of Secrets whose Service is gone.
	Orphans []string
	// OrphanLBUs are those LBUs, and Retained the ones that were meant to outlive their Service.
	OrphanLBUs, Retained []*outscale.LBU
	// OrphanCopies are those copies.
	OrphanCopies []model.Copy
	// Warnings are about no one Service, such as a quota that is nearly reached.
	Warnings []string
}

// ServiceReport is what one Service has, what it should have, and the plan that leads there.
type ServiceReport struct {
	Service *v1.Service
	LBUs    []*outscale.LBU
	// Share is the key of a shared LBU.
	Share string
	// Paused is true if the Service has the annotation paused, and no other Service on its LBU keeps repairs going.
	Paused bool
	// PausedBy names what pauses the repairs of the Service's LBUs. It is empty if nothing does.
	PausedBy string
	// Listeners and HealthCheck are what the Service asks for. They are empty if they are invalid, or if the Service
	// is being deleted.
	Listeners   []outscale.Listener
	HealthCheck outscale.HealthCheck
	Backends    []cluster.VMID
	// Traffic is what should get through each of the LBUs.
	Traffic map[cluster.LBUName]network.Traffic
	// BrokenHops describes each hop that stops some of that traffic, as the condition LoadBalancerReachable does.
	BrokenHops []string
	// HasNoEndpoints is true if the Service is known to have no ready endpoint, which a check of kube-proxy hides.
	HasNoEndpoints bool
	// SharedPlan is the plan for the Service's whole balancer. It leaves out the repairs that are held back, which are
	// among the Problems. Plan is the same, but only the first Service of a shared LBU has it.
	Plan, SharedPlan change.Plan
	// Problems keep the Service from being in sync, and Warnings do not.
	Problems, Warnings []string
	// Progress are those of the Problems that end by themselves: a wait for the cloud, a move or a retirement.
	Progress []string
	// Refusal is what stops the running controller from changing the Service's LBU. A command cannot find that out by
	// itself, because only the controller has seen what the cloud answered to its writes.
	Refusal string
}

// serviceReports returns a report for each Service of a balancer.
func (r round) serviceReports(settingsErr error) []ServiceReport {
	var reports []ServiceReport
	for _, member := range r.desired.Members {
		report := r.memberReport(member)
		if settingsErr != nil {
			report.Warnings = append(report.Warnings, settingsErr.Error())
		}
		reports = append(reports, report)
	}
	for _, member := range r.desired.Finalizing {
		reports = append(reports, r.serviceReport(member, r.target.Notes))
	}
	if r.actual.err == nil {
		for i := range reports {
			reports[i].SharedPlan = r.filtered.Plan
		}
		reports[0].Plan = r.filtered.Plan
	}
	return reports
}

func (r round) memberReport(member *build.Member) ServiceReport {
	if r.actual.err != nil {
		notes := member.Problems(r.target.Serving)
		notes.Add(model.Failed, "cannot plan for the Service: %v", r.actual.err)
		return r.serviceReport(member, notes)
	}
	publication := r.publish(member, r.isAddressDue(member, movesAddress(r.filtered.Plan)), false)
	notes := append(r.notesFor(member), publication.notes...)
	if r.actual.certificatesErr != nil && member.Parsed.Secret != "" {
		notes.Add(model.Failed, "%v", r.actual.certificatesErr)
	}

	report := r.serviceReport(member, notes)
	report.Backends = r.target.Backends.IDs
	report.BrokenHops = r.walk(member).brokenHops
	report.HasNoEndpoints = r.actual.endpointsOf[member.UID].ready.AreNone()
	if !member.IsExposureUnknown() && !r.desired.Frozen.Has(model.HealthCheck) {
		report.Listeners = lists.Map(member.Ports, func(port model.Port) outscale.Listener { return port.Listener })
		report.HealthCheck = r.healthCheck()
	}
	if publication.isRepair {
		report.Warnings = append(report.Warnings, wrongStatus+"; the controller writes it")
	}
	return report
}

func (r round) serviceReport(member *build.Member, notes model.Notes) ServiceReport {
	report := ServiceReport{
		Service:  member.Service.Service,
		LBUs:     r.lbusOf(member),
		Share:    r.desired.Owner.Share,
		Paused:   member.Parsed.Paused && r.desired.PausedBy != "",
		PausedBy: r.desired.PausedBy,
		Traffic:  map[cluster.LBUName]network.Traffic{},
	}
	for _, lbu := range report.LBUs {
		report.Traffic[lbu.Name] = r.traffic(member, lbu)
	}
	for _, note := range notes {
		if note.Reason.BreaksSync() {
			report.Problems = append(report.Problems, note.Message)
		} else {
			report.Warnings = append(report.Warnings, note.Message)
		}
		if note.Reason == model.Waiting || note.Reason.IsProgress() {
			report.Progress = append(report.Progress, note.Message)
		}
	}
	inSync := meta.FindStatusCondition(member.Status.Conditions, build.ConditionInSync)
	refusals := []model.Reason{model.Failed, model.Blocked, model.Held}
	if inSync != nil && inSync.Status == metav1.ConditionFalse &&
		slices.Contains(refusals, model.Reason(inSync.Reason)) {
		report.Refusal = inSync.Message
	}
	return report
}

// inOrderOf sorts reports as their Services are.
func inOrderOf(services []*v1.Service, reports []ServiceReport) {
	position := map[*v1.Service]int{}
	for i, service := range services {
		position[service] = i
	}
	slices.SortFunc(reports, func(a, b ServiceReport) int { return position[a.Service] - position[b.Service] })
}

func (r *Report) addLeftovers(cloud inventory.Snapshot, options Options, listed *listedCluster) {
	serviceLBUs := cloud.LBUs.Where(func(lbu *outscale.LBU) bool {
		return cloud.Cluster.Owns(lbu.Tags) && lbu.Tags.Service() != "" && !cloud.InOtherNet(lbu.Net) && !lbu.IsLost()
	})
	r.Warnings = append(r.Warnings, classesLeftOut(serviceLBUs, options, listed.Services)...)
	if listed.Nodes == nil {
		// Without the Services, an LBU is taken to be retained if it has that policy and is closed.
		r.Retained = lists.Select(serviceLBUs, func(lbu *outscale.LBU) bool {
			return lbu.Tags.Retains() && len(lbu.Listeners) == 0
		})
		return
	}

	found := findLeftovers(listed.Services, listed.nodePorts(), cloud, options)
	r.Collection = collection(found, cloud, options)
	r.OrphanLBUs = found.Orphans
	r.Retained = found.Retained
	for _, lbu := range found.Orphans {
		r.Orphans = append(r.Orphans, fmt.Sprintf("LBU %s has outlived its Service %s", lbu.Name, lbu.Tags.Service()))
	}
	for _, group := range found.Groups {
		r.Orphans = append(
			r.Orphans,
			fmt.Sprintf("security group %s (%s) has outlived its Service", group.ID, group.Name),
		)
	}
	r.OrphanCopies = found.Copies
	r.Orphans = append(r.Orphans, lists.Map(found.Copies, describeCopy)...)
	r.Warnings = append(r.Warnings, lists.Map(found.UnknownCopies, describeUnknownCopy)...)
}

func describeCopy(uploaded model.Copy) string {
	return fmt.Sprintf("server certificate %s, with its private key, has outlived its Service", uploaded.Name)
}

func describeUnknownCopy(uploaded model.Copy) string {
	return fmt.Sprintf("no LBU uses server certificate %s, which holds a private key. An earlier release of osc-ccm "+
		"uploaded it, and nothing shows for which cluster; if no other cluster of the account needs it, "+
		"delete it with DeleteServerCertificate", uploaded.Name)
}

// classesLeftOut names each class that osc-ccm has made an LBU for, as a canary does, and that the options do not have.
// A report would otherwise pass over those Services in silence.
func classesLeftOut(lbus []*outscale.LBU, options Options, services []*v1.Service) []string {
	made := sets.New(lists.Map(lbus, func(lbu *outscale.LBU) string { return lbu.Tags[cluster.TagClass] })...)
	var warnings []string
	for _, service := range services {
		if class := service.Spec.LoadBalancerClass; class != nil && made.Has(*class) && !options.Serves(service) {
			warnings = lists.AppendNew(warnings, fmt.Sprintf(
				"the Services of class %s are left out; pass --load-balancer-class=%[1]s, as their controller has, "+
					"or name its Lease with --leader-elect-resource-name",
				*class,
			))
		}
	}
	return warnings
}
