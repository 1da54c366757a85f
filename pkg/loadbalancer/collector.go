package loadbalancer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/diff"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/resolve"
)

// collectorOwner names the collector's writes in the inventory's ledger.
const collectorOwner cluster.OwnerID = "(collector)"

// collector looks after what deleted Services have left. It reports their LBUs and closes the node ports of those.
// It deletes their groups and their copies of Secrets once nothing uses them.
type collector struct {
	*Controller
	reported       kube.Reported[cluster.LBUName]
	reportedCopies kube.Reported[string]
	retries        change.Retries
}

// collectAfterSweeps runs beside the sweeps, so that a slow deletion never delays one.
func (c *Controller) collectAfterSweeps(ctx context.Context) {
	state := collector{Controller: c}
	for {
		select {
		case <-c.collections:
			c.env.Watchdog.Watch(ctx, "the collector", state.collect)
		case <-ctx.Done():
			return
		}
	}
}

func (c *Controller) collectSoon() {
	select {
	case c.collections <- struct{}{}:
	default:
	}
}

func (c *collector) collect(ctx context.Context) {
	inv := c.env.Inventory
	before := inv.Snapshot()
	found := findLeftovers(c.services.list(), c.services.nodePortRange(), before, c.options)
	c.reportOrphans(ctx, found)
	c.reportCopies(ctx, found)

	run := c.env.Applier.Start(collectorOwner, &c.retries)
	var err error
	if run.NeedsFreshRead(collection(found, before, c.options)) {
		err = c.applyConfirmed(ctx, run, before)
	}
	if err := errors.Join(err, run.Finish().Err()); err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot yet close or collect what a Service has left")
	}
}

// applyConfirmed reads the Services and the cloud again, since no cache may justify a removal, and then collects.
func (c *collector) applyConfirmed(ctx context.Context, run *change.Run, before inventory.Snapshot) error {
	brief, cancel := context.WithTimeout(ctx, controller.FrameworkTimeout)
	defer cancel()
	live, err := c.env.Kube.CoreV1().Services("").List(brief, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("cannot confirm that a Service is gone: %w", err)
	}
	services := append(lists.Pointers(live.Items), c.services.listDeleted()...)
	if err := c.env.Inventory.Read(ctx, inventory.Core, inventory.Fresh); err != nil {
		return err
	}

	// Only what was seen before the Services were read qualifies. Anything newer may belong to a newer Service.
	lbuWasSeen := func(lbu *outscale.LBU) bool {
		return before.LBUs[lbu.Name] != nil && model.OwnerTag(before.LBUs[lbu.Name]) == model.OwnerTag(lbu)
	}
	groupWasSeen := func(group *outscale.Group) bool { return before.Groups[group.ID] != nil }
	copyWasSeen := func(uploaded model.Copy) bool { return before.Certificates[uploaded.Name] != nil }
	for range change.MaxRounds {
		cloud := c.env.Inventory.Snapshot()
		found := findLeftovers(services, c.services.nodePortRange(), cloud, c.options).Only(lbuWasSeen, groupWasSeen)
		found.Copies = lists.Select(found.Copies, copyWasSeen)
		if !run.Apply(ctx, collection(found, cloud, c.options), true).Tried() {
			break
		}
	}
	return nil
}

func (c *collector) reportOrphans(ctx context.Context, found model.Leftovers) {
	orphans.WithLabelValues("lbu").Set(float64(len(found.Orphans)))
	orphans.WithLabelValues("security_group").Set(float64(len(found.Groups)))
	news := c.reported.Update(lists.Map(found.Orphans, func(lbu *outscale.LBU) cluster.LBUName { return lbu.Name })...)
	for _, lbu := range found.Orphans {
		if !slices.Contains(news, lbu.Name) {
			continue
		}
		klog.FromContext(ctx).Error(nil, "An LBU has outlived its Service; osc-ccm cleanup deletes it",
			"lbu", lbu.Name, "service", lbu.Tags.Service())
		c.env.Events.Eventf(orphanSubject(lbu), v1.EventTypeWarning, reasonOrphan, "LBU %s has outlived its Service. "+
			"It keeps its address, and is cut off from the nodes; delete it with osc-ccm cleanup", lbu.Name)
	}
}

func (c *collector) reportCopies(ctx context.Context, found model.Leftovers) {
	orphans.WithLabelValues("certificate").Set(float64(len(found.Copies)))
	descriptions := lists.Map(found.Copies, describeCopy)
	descriptions = append(descriptions, lists.Map(found.UnknownCopies, describeUnknownCopy)...)
	for _, description := range c.reportedCopies.Update(descriptions...) {
		klog.FromContext(ctx).Info("Found a leftover copy of a Secret", "detail", description)
	}
}

// orphanSubject names the Service that an LBU was made for, so that its event shows where people would look.
func orphanSubject(lbu *outscale.LBU) *v1.ObjectReference {
	subject := &v1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: metav1.NamespaceSystem}
	subject.Name = lbu.Tags.Service()
	if namespace, name, hasNamespace := strings.Cut(subject.Name, "/"); hasNamespace {
		subject.Namespace = namespace
		subject.Name = name
	}
	return subject
}

// findLeftovers leaves out those of the other controller, if there is one.
func findLeftovers(
	services []*v1.Service, nodePorts model.PortRange, cloud inventory.Snapshot, options Options,
) model.Leftovers {
	found := resolve.FindLeftovers(build.ParseAll(services, options).Cluster(nodePorts, cloud), cloud)
	if !options.ClassOnly {
		return found
	}
	return found.Only(
		func(lbu *outscale.LBU) bool { return lbu.Tags[cluster.TagClass] == options.Class },
		func(group *outscale.Group) bool { return cloud.MarkOf(group).Owner != "" },
	)
}

// collection returns the collector's plan. While repairs are only reported, it deletes no group.
func collection(found model.Leftovers, cloud inventory.Snapshot, options Options) change.Plan {
	if options.ReportOnly {
		found.Groups = nil
	}
	return diff.Collection(found, cloud)
}
