// Package status is the status command: the cluster's load balancers at a glance.
package status

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cli/target"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/manifests"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
)

// Request says what to list, with the settings that the controller has.
type Request struct {
	// Cluster is empty if there is no kubeconfig.
	loadbalancer.Cluster
	LoadBalancers loadbalancer.Options
	Only          target.Selection
}

// Report is the output of the command. Its JSON form is documented, so fields are only ever added.
type Report struct {
	Cluster  string     `json:"cluster"`
	Region   string     `json:"region"`
	Services []Service  `json:"services"`
	Retained []Leftover `json:"retained"`
	Orphans  []Leftover `json:"orphans"`
	Quotas   []Quota    `json:"quotas"`
	Warnings []string   `json:"warnings"`
}

// State says how a Service's LBUs compare with what it asks for.
type State string

// The states.
const (
	InSync State = "InSync"
	// Pending means that the Service has no LBU.
	Pending State = "Pending"
	// OutOfSync means that the controller has changes to make, or a problem that it cannot solve.
	OutOfSync State = "OutOfSync"
	Paused    State = "Paused"
	Deleting  State = "Deleting"
	// Unknown means that only the cloud was read.
	Unknown State = "Unknown"
)

// Service is one Service and its LBUs.
type Service struct {
	// Name is namespace/name. It is empty for a shared LBU if only the cloud was read.
	Name     string   `json:"name"`
	State    State    `json:"state"`
	Share    string   `json:"share,omitempty"`
	LBUs     []LBU    `json:"lbus"`
	Problems []string `json:"problems,omitempty"`
}

// LBU is a load balancer as clients see it.
type LBU struct {
	Name     cluster.LBUName `json:"name"`
	Internal bool            `json:"internal"`
	DNSName  string          `json:"dnsName,omitempty"`
	IP       string          `json:"ip,omitempty"`
	// Ports are those of one Service, if the LBU is shared.
	Ports    []outscale.Port `json:"ports"`
	Backends int             `json:"backends"`
	// Up is absent if the health was not read.
	Up *int `json:"up,omitempty"`
}

// Leftover is an LBU that has no Service.
type Leftover struct {
	LBU
	// Service or Share is what it last served.
	Service string `json:"service,omitempty"`
	Share   string `json:"share,omitempty"`
}

// Quota is the use of one limit. For a limit that applies to each resource, it is the fullest resource's.
type Quota struct {
	Name     outscale.QuotaName `json:"name"`
	Resource string             `json:"resource,omitempty"`
	Used     int                `json:"used"`
	Limit    int                `json:"limit"`
}

type reader struct {
	inv    *inventory.Inventory
	report Report
}

// Read reads the cloud and changes nothing.
func Read(ctx context.Context, inv *inventory.Inventory, req Request) (Report, error) {
	survey, err := target.Survey(ctx, inv, req.LoadBalancers, req.Cluster)
	if err != nil {
		return Report{}, err
	}
	r := reader{inv: inv, report: Report{Cluster: inv.Cluster.ID(), Services: []Service{}, Warnings: append([]string{}, survey.Warnings...)}}
	// A table that lacks a figure is better than a long wait for it.
	ctx = outscale.WithoutRetries(ctx)
	for _, s := range survey.Services {
		if req.Only.Has(manifests.Key(s.Service)) {
			s.Plan = target.PlanOf(survey, s)
			r.addService(ctx, s)
		}
	}
	selected := func(lbus []*outscale.LBU) []*outscale.LBU {
		return lists.Select(lbus, func(l *outscale.LBU) bool { return req.Only.Has(l.Tags.Service()) })
	}
	r.report.Retained, r.report.Orphans = lists.Map(selected(survey.Retained), r.leftover), lists.Map(selected(survey.OrphanLBUs), r.leftover)
	if req.Nodes == nil {
		r.addTaggedLBUs(ctx, selected(target.ServingLBUs(inv.Snapshot())))
	}
	slices.SortStableFunc(r.report.Services, func(a, b Service) int { return strings.Compare(a.Name, b.Name) })
	r.readQuotas(ctx)
	return r.report, ctx.Err()
}

func (r *reader) warn(format string, args ...any) {
	r.report.Warnings = lists.AppendNew(r.report.Warnings, fmt.Sprintf(format, args...))
}

func (r *reader) addService(ctx context.Context, s loadbalancer.ServiceReport) {
	service := Service{Name: manifests.Key(s.Service), State: stateOf(s), Share: s.Share, Problems: s.Problems, LBUs: []LBU{}}
	if refusal := target.Refusal(s.Service); refusal != "" && service.State != InSync && len(s.Problems) == 0 {
		service.Problems = []string{refusal}
	}
	for _, lbu := range s.LBUs {
		r.readHealth(ctx, lbu)
		service.LBUs = append(service.LBUs, r.describe(lbu, target.ListenersOf(s, lbu)))
	}
	r.report.Services = append(r.report.Services, service)
}

func stateOf(s loadbalancer.ServiceReport) State {
	switch {
	case s.Service.DeletionTimestamp != nil || s.Service.Spec.Type != v1.ServiceTypeLoadBalancer:
		return Deleting
	case s.Paused:
		return Paused
	case len(s.LBUs) == 0:
		return Pending
	case len(s.Problems) > 0 || !s.Plan.Empty():
		return OutOfSync
	default:
		return InSync
	}
}

// addTaggedLBUs lists Services as the tags of their LBUs name them.
func (r *reader) addTaggedLBUs(ctx context.Context, lbus []*outscale.LBU) {
	r.warn("without a kubeconfig, Services that have no LBU are missing, and an orphan looks like any other LBU")
	for _, lbu := range lbus {
		name, share := ownerOf(lbu)
		i := slices.IndexFunc(r.report.Services, func(s Service) bool { return s.Name == name && s.Share == share })
		if i < 0 {
			i, r.report.Services = len(r.report.Services), append(r.report.Services, Service{Name: name, Share: share, State: Unknown})
		}
		r.readHealth(ctx, lbu)
		r.report.Services[i].LBUs = append(r.report.Services[i].LBUs, r.describe(lbu, lbu.Listeners))
	}
}

func (r *reader) readHealth(ctx context.Context, lbu *outscale.LBU) {
	if err := target.ReadHealth(ctx, r.inv, lbu); err != nil {
		r.warn("the health of some backends is unknown: %v", err)
	}
}

func (r *reader) describe(lbu *outscale.LBU, listeners []outscale.Listener) LBU {
	described := LBU{
		Name: lbu.Name, Internal: lbu.Internal, DNSName: lbu.DNSName, Backends: len(lbu.Backends),
		Ports: lists.Map(listeners, func(l outscale.Listener) outscale.Port { return l.Port }),
	}
	if address := lbu.Address(); address.IsValid() {
		described.IP = address.String()
	}
	if details := r.inv.Details(lbu.Name); !details.HealthAt.IsZero() {
		described.Up = new(len(lists.Select(lbu.Backends, func(id cluster.VMID) bool { return details.Health[id] == outscale.HealthUp })))
	}
	return described
}

func (r *reader) leftover(lbu *outscale.LBU) Leftover {
	service, share := ownerOf(lbu)
	return Leftover{LBU: r.describe(lbu, lbu.Listeners), Service: service, Share: share}
}

// ownerOf returns the Service or the share that an LBU's tags name. They do not name the Services of a share.
func ownerOf(lbu *outscale.LBU) (service, share string) {
	if share = lbu.Tags[cluster.TagShare]; share != "" {
		return "", share
	}
	return lbu.Tags.Service(), ""
}

func (r *reader) readQuotas(ctx context.Context) {
	// The survey has read them, or failed to in silence.
	if r.inv.Snapshot().Quotas.Usage == nil {
		if err := r.inv.ReadQuotas(ctx); err != nil {
			r.warn("the use of quotas is unknown, as this optional read failed: %v", err)
		}
	}
	r.report.Quotas = lists.Map(r.inv.Snapshot().Quotas.Fullest(), func(u outscale.QuotaUsage) Quota {
		return Quota{Name: u.Name, Resource: u.Resource, Used: u.Used, Limit: u.Max}
	})
}
