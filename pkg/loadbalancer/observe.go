package loadbalancer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/osc-ccm/osc-ccm/internal/certs"
	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/health"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/resolve"
)

// observer makes every read that a decision depends on. The controller and the commands share it.
type observer struct {
	inv     *inventory.Inventory
	options Options
	cluster clusterReader
	monitor *health.Monitor
	// kubeProxy stays undecided in a command, which may run far from the nodes.
	kubeProxy health.KubeProxySurvey
}

// clusterReader is what is known of Kubernetes. The controller has it from watches, and a command from lists.
type clusterReader interface {
	// nodes returns nil if they are unknown.
	nodes(cloud inventory.Snapshot) *model.Nodes
	endpoints(ctx context.Context, service *v1.Service) observedEndpoints
	// secret returns nil and no error if Secrets are unknown.
	secret(ctx context.Context, namespace, name string) (*certs.Pair, error)
	services() []*v1.Service
	// recordedLBUs returns the LBUs that Services have, or have lost and still want.
	recordedLBUs() []cluster.LBUName
	nodePorts() model.PortRange
}

// question says what an observation is for.
type question struct {
	freshness inventory.Freshness
	// since is when the reconcile began. A read that began later counts as fresh.
	since time.Time
	// waitsOnLBU is true if an LBU is expected to change its state.
	waitsOnLBU bool
	// afterEdit is true if a Service has changed, so that even what is seldom read must be fresh.
	afterEdit bool
	// resumed is true if an earlier process may have worked on the balancer.
	resumed  bool
	failures change.Failures
}

// seldom returns the freshness for a kind that hardly changes, which is the usual one unless a Service was edited.
func (q question) seldom(usual inventory.Freshness) inventory.Freshness {
	if q.afterEdit {
		return inventory.Fresh
	}
	return usual
}

// observation is what was read. If a read failed, it has what the cache had.
type observation struct {
	model.Actual
	// endpointsOf has the endpoints of each Service that stays.
	endpointsOf map[types.UID]observedEndpoints
	err         error
	// certificatesErr is apart from err, since only the ports that use a Secret need that read.
	certificatesErr error
	// readAgainAt is set if a read may have come too early to show a new Node's VM.
	readAgainAt time.Time
	// hasCurrentRoutes is false if the routes in the snapshot say nothing about the present.
	hasCurrentRoutes bool
	// hasNewRead is true if the observation succeeded, and has read the LBUs again.
	hasNewRead bool
}

type observedEndpoints struct {
	ready model.Endpoints
	// changedAt is zero if this process has seen no change.
	changedAt time.Time
}

// isBlind reports whether the cloud has never been read.
func (o observation) isBlind() bool {
	return o.Cloud.VMs == nil || o.Cloud.LBUs == nil || o.Cloud.Groups == nil
}

// observe returns all that the later stages need to know for a balancer. After a sweep, it makes no call.
func (o *observer) observe(ctx context.Context, desired build.Balancer, q question) observation {
	var seen observation
	lbusReadAt := o.inv.ReadAt(inventory.LBUs)
	seen.err = o.readCloud(ctx, desired, q, &seen)
	seen.hasNewRead = seen.err == nil && !o.inv.ReadAt(inventory.LBUs).Equal(lbusReadAt)

	seen.Now = time.Now()
	seen.Cloud = o.inv.Snapshot()
	seen.hasCurrentRoutes = hasCurrentRoutes(o.inv)
	seen.Timing = o.inv.Timing
	seen.Failures = q.failures
	seen.MayLackWrites = q.resumed && o.inv.ReadAt(inventory.Groups).Before(o.inv.TakeoverEndsAt())
	if desired.Deleting {
		o.monitor.Forget(desired.Owner.ID)
		return seen
	}
	if seen.isBlind() {
		return seen
	}

	seen.Nodes = o.cluster.nodes(seen.Cloud)
	o.readEndpoints(ctx, desired, &seen)
	seen.Health = o.monitor.Review(health.Subject{
		Owner:     desired.Owner.ID,
		LBUs:      resolve.OwnedLBUs(desired.Desired, seen.Cloud),
		Nodes:     seen.Nodes,
		Endpoints: seen.Endpoints,
		Local:     desired.Local,
	}, seen.Cloud)
	decision, withoutKubeProxy := o.kubeProxy.Result()
	seen.DefaultCheck = cmp.Or(o.options.DefaultCheck, decision)
	seen.WithoutKubeProxy = withoutKubeProxy
	seen.Others = o.others(desired, seen.Cloud)
	return seen
}

func (o *observer) readEndpoints(ctx context.Context, desired build.Balancer, seen *observation) {
	seen.endpointsOf = map[types.UID]observedEndpoints{}
	for _, member := range desired.Members {
		endpoints := o.cluster.endpoints(ctx, member.Service.Service)
		seen.endpointsOf[member.UID] = endpoints
		seen.EndpointsAt = inventory.Later(seen.EndpointsAt, endpoints.changedAt)
		// A shared LBU has the same backends for all its Services, so no Service's endpoints decide on them.
		if !desired.Owner.IsShared() {
			seen.Endpoints = endpoints.ready
		}
	}
}

// readCloud makes the snapshot as fresh as was asked for.
func (o *observer) readCloud(ctx context.Context, desired build.Balancer, q question, seen *observation) error {
	if q.freshness == inventory.Cached {
		return o.inv.Read(ctx, inventory.Core, inventory.Cached)
	}
	if err := o.readCore(ctx, desired, q); err != nil {
		return err
	}
	if !desired.Deleting {
		if err := o.readNewVMs(ctx, seen); err != nil {
			return err
		}
	}
	if err := o.confirmLosses(ctx, desired.Desired); err != nil {
		return err
	}

	kinds := resolve.Reads(desired.Desired, o.inv.Snapshot())
	if err := o.read(ctx, kinds, q.seldom(inventory.Periodic), q); err != nil {
		return err
	}
	if err := o.read(ctx, kinds&inventory.PublicIPs, q.freshness, q); err != nil {
		return err
	}
	seen.certificatesErr = o.readCertificates(ctx, desired, q)
	return nil
}

// read is Inventory.Read, with one fresh read for a whole reconcile.
func (o *observer) read(ctx context.Context, kinds inventory.Kinds, freshness inventory.Freshness, q question) error {
	for kind := inventory.VMs; kind <= inventory.Certificates; kind <<= 1 {
		if !o.inv.ReadAt(kind).Before(q.since) {
			kinds &^= kind
		}
	}
	return o.inv.Read(ctx, kinds, freshness)
}

func (o *observer) readCore(ctx context.Context, desired build.Balancer, q question) error {
	switch {
	case desired.Deleting && q.freshness < inventory.Fresh:
		// Nothing of ours adds to the groups any more, so any read of them since the deletion began will do.
		return cmp.Or(o.read(ctx, inventory.LBUs, q.freshness, q), o.read(ctx, inventory.Groups, inventory.Periodic, q))
	case desired.Deleting:
		// The VMs are not needed, since the cloud itself refuses to delete a group that a VM has.
		return o.read(ctx, inventory.LBUs|inventory.Groups, q.freshness, q)
	case q.freshness == inventory.Fresh:
		return o.read(ctx, inventory.Core, inventory.Fresh, q)
	}
	if err := o.read(ctx, inventory.Core, inventory.Swept, q); err != nil {
		return err
	}
	if err := o.read(ctx, inventory.LBUs|inventory.Groups, q.freshness, q); err != nil || !q.waitsOnLBU {
		return err
	}
	return o.read(ctx, inventory.LBUs, inventory.Fresh, q)
}

// readNewVMs reads the VMs again if the Nodes show that they have changed. The first read after the change may lag,
// so one more follows it.
func (o *observer) readNewVMs(ctx context.Context, seen *observation) error {
	nodes := o.cluster.nodes(o.inv.Snapshot())
	if nodes != nil && nodes.AheadOfCloud {
		mustFollow := nodes.ChangedAt.Add(o.inv.Timing.Lag())
		if time.Now().Before(mustFollow) {
			seen.readAgainAt = mustFollow
			mustFollow = nodes.ChangedAt
		}
		if o.inv.ReadAt(inventory.VMs).Before(mustFollow) {
			if err := o.inv.Read(ctx, inventory.VMs, inventory.Fresh); err != nil {
				return err
			}
		}
	}
	// The Nodes' VMs may just have shown that the cluster is in another Net, which voids the other reads.
	return o.inv.Read(ctx, inventory.Core, inventory.Cached)
}

// confirmLosses asks by name for each LBU that the balancer had and the list lacks, since a list can be wrong.
func (o *observer) confirmLosses(ctx context.Context, desired model.Desired) error {
	had := desired.Owner.Had
	// A record of format 1 has no names, so the names that the LBUs would have stand in.
	if len(had) == 0 && len(desired.Owner.Published) > 0 && len(resolve.OwnedLBUs(desired, o.inv.Snapshot())) == 0 {
		for _, instance := range desired.Instances {
			had = append(had, instance.Names[:min(1, len(instance.Names))]...)
		}
	}
	for _, name := range had {
		if err := o.inv.ConfirmLost(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// readCertificates is for balancers that use a Secret. The others find their old copies through readAccount.
func (o *observer) readCertificates(ctx context.Context, desired build.Balancer, q question) error {
	usesSecret := func(member *build.Member) bool { return member.Parsed.Secret != "" }
	if !slices.ContainsFunc(desired.Members, usesSecret) && !slices.ContainsFunc(desired.Finalizing, usesSecret) {
		return nil
	}
	err := o.read(ctx, inventory.Certificates, q.seldom(inventory.Slow), q)
	// An EIM policy that does not allow this read has allowed no upload either, so a deletion has nothing to find.
	if err == nil || desired.Deleting && !outscale.IsRetryable(err) {
		return nil
	}
	return fmt.Errorf("cannot read the server certificates: %w", err)
}

// others returns what the balancer must know of the other Services. Few need more than the range of node ports.
func (o *observer) others(desired build.Balancer, cloud inventory.Snapshot) model.Others {
	others := model.Others{NodePorts: o.cluster.nodePorts()}
	mayAdopt := resolve.MayNeedOwners(desired.Desired, cloud)
	if !mayAdopt && !desired.PinsPublicIP() {
		return others
	}
	all := build.ParseAll(o.cluster.services(), o.options)
	others.Owners = all.Owners()
	others.Claims = all.Claims(desired, o.options)
	return others
}

// readSecret gives a Service the certificate of its Secret, if it names one.
func (o *observer) readSecret(ctx context.Context, service *build.Service) {
	if name := service.Parsed.Secret; name != "" {
		service.UseSecret(o.cluster.secret(ctx, service.Namespace, name))
	}
}

// watchedCluster is the controller's clusterReader.
type watchedCluster struct {
	serviceCache  *serviceCache
	nodeWatch     *nodeWatch
	endpointWatch *endpointWatch
	secretWatch   *secretWatch
	memory        *memory
}

func (w watchedCluster) nodes(cloud inventory.Snapshot) *model.Nodes {
	return w.nodeWatch.current(cloud)
}
func (w watchedCluster) services() []*v1.Service         { return w.serviceCache.list() }
func (w watchedCluster) recordedLBUs() []cluster.LBUName { return w.serviceCache.recordedLBUs() }
func (w watchedCluster) nodePorts() model.PortRange      { return w.serviceCache.nodePortRange() }

func (w watchedCluster) endpoints(_ context.Context, service *v1.Service) observedEndpoints {
	// The time is read last. New endpoints with the time of an older change would get no grace.
	ready := w.endpointWatch.of(service)
	return observedEndpoints{ready: ready, changedAt: w.memory.endpointsAt(service.UID)}
}

func (w watchedCluster) secret(_ context.Context, namespace, name string) (*certs.Pair, error) {
	return w.secretWatch.get(namespace, name)
}
