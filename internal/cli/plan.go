package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cli/display"
	"github.com/osc-ccm/osc-ccm/internal/cli/target"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/manifests"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/controlplane"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
	"github.com/osc-ccm/osc-ccm/pkg/routes"
)

type planCommand struct {
	targetFlags
	files  manifests.Options
	strict bool
}

func newPlanCommand() *cobra.Command {
	c := planCommand{files: manifests.Options{AllTypes: true}}
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Print what the controller would change now, and change nothing",
		Long: "Print what the controller would change now, and change nothing. " +
			"Flags override the settings that the controller has published.\n" +
			"With -f, it plans only the Services in those files, as if they were applied.",
		Example: `  # See what osc-ccm would do to a cluster before it is installed there
  osc-ccm plan --context prod

  # See what an upgrade of a chart would do to its load balancers
  helm template web ./chart | osc-ccm plan -n shop -f -

  # Fail a job in CI if a Service could not be served as it asks
  osc-ccm plan --strict -f manifests/`,
		// A shell turns -f *.yaml into one flag and further arguments.
		Args: cobra.ArbitraryArgs,
		RunE: c.run,
	}
	fs := cmd.Flags()
	c.addFlags(cmd)
	c.files.AddFlags(fs)
	fs.BoolVar(&c.strict, "strict", false,
		"Exit with 1 if the plan has a problem. A change, a move or a warning is not a problem.")
	return cmd
}

func (c *planCommand) run(cmd *cobra.Command, args []string) error {
	defer exitOnInterrupt(cmd.Context(), exitFailure)()
	if len(c.files.Paths) == 0 && len(args) > 0 {
		return fmt.Errorf("unexpected argument %q; name a file with -f", args[0])
	}
	c.files.Paths = append(c.files.Paths, args...)
	inFiles, err := c.readFiles(cmd.InOrStdin())
	if err != nil {
		return err
	}
	ctx, t, err := c.open(cmd)
	if err != nil {
		return err
	}
	if t.KubeErr != nil {
		return t.KubeErr
	}

	request := PlanRequest{
		Cluster:       t.Cluster(),
		OnlyManifests: len(c.files.Paths) > 0,
		Manifests:     inFiles,
		LoadBalancers: c.services.Options,
		Endpoint:      c.endpoint,
		ClusterCIDR:   c.clusterCIDR,
	}
	if c.services.ClassOnly {
		request.Endpoint = c.endpoint.OnlyIfNamed()
	}
	report, err := Plan(ctx, t.Inventory, request)
	if err != nil {
		return err
	}
	report.Settings = t.SettingsSource()
	if err := c.output.write(cmd.OutOrStdout(), report); err != nil {
		return err
	}
	if count := report.CountProblems(); c.strict && count > 0 {
		return exitError{code: exitProblem, cause: fmt.Errorf("problems in the plan: %d", count)}
	}
	return nil
}

// readFiles returns the Services in the files of -f, if there are any.
func (c *planCommand) readFiles(stdin io.Reader) ([]manifests.Manifest, error) {
	if len(c.files.Paths) == 0 {
		if c.files.Namespace != "" {
			return nil, errors.New("--namespace applies to the files of -f; without -f, the whole cluster is planned")
		}
		return nil, nil
	}
	// As with kubectl, a Service that names no namespace goes to the context's.
	// A bad kubeconfig is reported later, when the cluster is read.
	kube, _ := c.Kubeconfig.Open()
	c.files.Namespace = cmp.Or(c.files.Namespace, kube.Namespace)
	found, errs := c.files.Read(stdin)
	return found, errors.Join(errs...)
}

// PlanRequest says what to plan, with the settings that the controller would have.
type PlanRequest struct {
	// Cluster is empty if it was not read.
	Cluster loadbalancer.Cluster
	// OnlyManifests plans the Manifests, as if they were applied, and nothing else.
	OnlyManifests bool
	Manifests     []manifests.Manifest

	LoadBalancers loadbalancer.Options
	Endpoint      controlplane.Options
	ClusterCIDR   netip.Prefix
}

// PlanReport is the output of plan. Its JSON form is documented, so fields are only ever added.
type PlanReport struct {
	Settings target.SettingsSource `json:"settings"`
	Subjects []PlanSubject         `json:"subjects"`
	// Retained are the LBUs that are kept without a Service.
	Retained []cluster.LBUName `json:"retained,omitempty"`
	// Warnings are about the account, such as a quota that is nearly used up.
	Warnings []string `json:"warnings,omitempty"`
	// Notes say what was left out of the plan.
	Notes []string `json:"notes,omitempty"`
}

// CountProblems returns the number of problems of all subjects.
func (r PlanReport) CountProblems() int {
	count := 0
	for _, subject := range r.Subjects {
		count += len(subject.Problems)
	}
	return count
}

// PlanSubject is the plan for one Service, a shared LBU, the kube-api endpoint, the pod routes or the leftovers.
type PlanSubject struct {
	Name string `json:"name"`
	// Share is set for a Service whose changes are in the subject of its shared LBU.
	Share    string         `json:"share,omitempty"`
	Changes  []change.Entry `json:"changes"`
	Problems []string       `json:"problems,omitempty"`
	Warnings []string       `json:"warnings,omitempty"`
	// Progress tells of what ends by itself, such as a move.
	Progress []string `json:"progress,omitempty"`
}

// Plan lists what the controllers would change now. It changes nothing.
func Plan(ctx context.Context, inv *inventory.Inventory, req PlanRequest) (PlanReport, error) {
	b := planBuilder{PlanRequest: req, inv: inv, report: PlanReport{Subjects: []PlanSubject{}}}
	if req.Cluster.Nodes == nil {
		b.note("Without --kubeconfig, the cluster's Services and Nodes are unknown, " +
			"so what follows from them is not planned.")
	}
	steps := []func(context.Context) error{b.planServices, b.planEndpoint, b.planPodRoutes}
	if req.OnlyManifests {
		steps = []func(context.Context) error{b.planManifests}
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return PlanReport{}, err
		}
	}
	return b.report, nil
}

type planBuilder struct {
	PlanRequest
	inv    *inventory.Inventory
	report PlanReport
}

func (b *planBuilder) add(subject PlanSubject) {
	b.report.Subjects = append(b.report.Subjects, subject)
}

func (b *planBuilder) note(format string, args ...any) {
	b.report.Notes = lists.AppendNew(b.report.Notes, fmt.Sprintf(format, args...))
}

func (b *planBuilder) planServices(ctx context.Context) error {
	dryRun, err := loadbalancer.DryRun(ctx, b.inv, b.LoadBalancers, b.Cluster)
	if err != nil {
		return err
	}
	b.addServices(dryRun, dryRun.Services)
	for _, lbu := range dryRun.Retained {
		b.report.Retained = append(b.report.Retained, lbu.Name)
		b.note("%s.", target.DescribeRetained(lbu))
	}
	if len(dryRun.Orphans) > 0 || !dryRun.Collection.Empty() {
		b.add(PlanSubject{Name: "leftovers", Changes: dryRun.Collection.Entries(), Warnings: dryRun.Orphans})
	}
	return nil
}

// addServices gives a shared LBU a subject of its own, since its plan is for all of its Services.
func (b *planBuilder) addServices(dryRun loadbalancer.Report, services []loadbalancer.ServiceReport) {
	b.report.Warnings = dryRun.Warnings
	listedShares := sets.New[string]()
	for _, s := range services {
		subject := PlanSubject{
			Name:     "Service " + manifests.Key(s.Service),
			Share:    s.Share,
			Changes:  []change.Entry{},
			Problems: lists.Without(s.Problems, s.Progress),
			Progress: s.Progress,
			Warnings: s.Warnings,
		}
		changes := s.SharedPlan.Entries()
		switch {
		case s.Share == "":
			subject.Changes = changes
		case !listedShares.Has(s.Share):
			listedShares.Insert(s.Share)
			b.add(PlanSubject{Name: "shared LBU " + s.Share, Changes: changes})
		}
		b.add(subject)
	}
}

func (b *planBuilder) planEndpoint(ctx context.Context) error {
	if !b.Endpoint.Enabled() {
		return nil
	}
	if err := b.inv.Read(ctx, inventory.LBUs, inventory.Swept); err != nil {
		return err
	}
	if b.Endpoint.HasNothingToKeep(b.inv.Snapshot()) {
		return nil
	}
	endpoint, err := controlplane.Survey(ctx, b.inv, b.Endpoint, b.Cluster.Nodes)
	if err != nil {
		return err
	}
	subject := PlanSubject{Name: "kube-api endpoint", Problems: endpoint.Problems, Warnings: endpoint.Warnings}
	b.addWithPlan(subject, endpoint.Plan)
	return nil
}

func (b *planBuilder) planPodRoutes(ctx context.Context) error {
	if !b.ClusterCIDR.IsValid() || b.Cluster.Nodes == nil {
		return nil
	}
	pods, err := routes.Survey(ctx, b.inv, b.ClusterCIDR, b.Cluster.Nodes)
	if err != nil {
		return err
	}
	b.addWithPlan(PlanSubject{Name: "pod routes", Problems: pods.Problems}, pods.Plan)
	return nil
}

// addWithPlan adds a subject with the changes of a plan. With --drift-repair=report, a repair is listed as a problem.
func (b *planBuilder) addWithPlan(subject PlanSubject, plan change.Plan) {
	subject.Changes = []change.Entry{}
	for _, batch := range plan.Batches() {
		if b.LoadBalancers.ReportOnly && batch[0].Repair {
			held := model.DescribeHeld(batch.Why(), "--drift-repair=report", batch.String())
			subject.Problems = append(subject.Problems, held)
		} else {
			subject.Changes = append(subject.Changes, batch.Entry())
		}
	}
	b.add(subject)
}

// planManifests plans the Services in files. The cluster's other Services take part in the dry run, since they may
// clash or share an LBU with those.
func (b *planBuilder) planManifests(ctx context.Context) error {
	relevant := b.relevantManifests()
	if len(relevant) == 0 {
		b.report.Notes = []string{"The files hold no Service of type LoadBalancer."}
		return nil
	}
	if b.Cluster.Services == nil {
		if err := b.takeUIDsFromTags(ctx, relevant); err != nil {
			return err
		}
	}
	applied := b.apply(relevant)
	appliedKeys := sets.New(lists.Map(applied, manifests.Key)...)
	isApplied := func(service *v1.Service) bool { return appliedKeys.Has(manifests.Key(service)) }

	after := b.Cluster
	after.Services = lists.Select(after.Services, func(s *v1.Service) bool { return !isApplied(s) })
	after.Services = append(after.Services, applied...)
	dryRun, err := loadbalancer.DryRun(ctx, b.inv, b.LoadBalancers, after)
	if err != nil {
		return err
	}
	reports := lists.Select(dryRun.Services, func(s loadbalancer.ServiceReport) bool { return isApplied(s.Service) })
	b.addServices(dryRun, reports)
	return nil
}

// relevantManifests leaves out a Service of another type than LoadBalancer, unless it replaces one that has an LBU.
func (b *planBuilder) relevantManifests() []manifests.Manifest {
	served := lists.Select(b.Cluster.Services, b.LoadBalancers.Serves)
	servedKeys := sets.New(lists.Map(served, manifests.Key)...)
	return lists.Select(b.Manifests, func(m manifests.Manifest) bool {
		return m.Spec.Type == v1.ServiceTypeLoadBalancer || servedKeys.Has(manifests.Key(m.Service))
	})
}

// takeUIDsFromTags finds the UID of each Service on its LBU, for when the cluster cannot be asked.
func (b *planBuilder) takeUIDsFromTags(ctx context.Context, inFiles []manifests.Manifest) error {
	if err := b.inv.Read(ctx, inventory.LBUs, inventory.Cached); err != nil {
		return err
	}
	cloud := b.inv.Snapshot()
	for _, manifest := range inFiles {
		lbus := cloud.LBUs.Where(func(lbu *outscale.LBU) bool {
			return cloud.Cluster.Owns(lbu.Tags) &&
				lbu.Tags[cluster.TagNamespace] == manifest.Namespace &&
				lbu.Tags[cluster.TagService] == manifest.Name
		})
		if manifest.UID == "" && len(lbus) > 0 {
			manifest.UID = types.UID(lbus[0].Tags[cluster.TagServiceUID])
		}
	}
	return nil
}

// apply returns the Services as the API server would store them, and notes those that will not be planned.
func (b *planBuilder) apply(inFiles []manifests.Manifest) []*v1.Service {
	var services []*v1.Service
	for _, a := range manifests.Apply(inFiles, b.Cluster.Services) {
		key := manifests.Key(a.Service)
		if a.ReplacedBy != "" {
			b.note("Service %s in %s is not planned: the later one in %s replaces it.", key, a.File, a.ReplacedBy)
			continue
		}
		services = append(services, a.Service)
		switch {
		case a.Spec.Type != v1.ServiceTypeLoadBalancer:
			// It is planned as a deletion, which needs neither a class nor stand-ins.
		case !b.LoadBalancers.Serves(a.Service):
			b.note("Service %s is not planned: its loadBalancerClass leaves it to another controller.", key)
		case a.StandIns:
			b.note("The API server has yet to assign some UIDs or node ports, " +
				"so those, and LBU names made from them, are stand-ins.")
		}
	}
	return services
}

// String lists the changes of each subject.
func (r PlanReport) String() string {
	var page display.Page
	total := 0
	for _, subject := range r.Subjects {
		total += len(subject.Changes)
		switch {
		case subject.Share != "":
			page.Linef("%s: see shared LBU %s", subject.Name, subject.Share)
		case len(subject.Changes) == 0:
			page.Linef("%s: no change", subject.Name)
		default:
			page.Linef("%s:", subject.Name)
		}
		printChanges(&page, subject.Changes)
		page.List("  progress: ", subject.Progress)
		page.List("  problem: ", subject.Problems)
		page.List("  warning: ", subject.Warnings)
	}
	page.List("warning: ", r.Warnings)
	page.List("", r.Notes)
	page.Linef("Changes planned: %d. Nothing was changed.", total)
	return page.String()
}
