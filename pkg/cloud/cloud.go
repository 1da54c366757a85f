// Package cloud is the Outscale provider for k8s.io/cloud-provider. It only wires the other packages together.
package cloud

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/leader"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/version"
	"github.com/osc-ccm/osc-ccm/pkg/controlplane"
	"github.com/osc-ccm/osc-ccm/pkg/instances"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
	"github.com/osc-ccm/osc-ccm/pkg/routes"
)

// ProviderName is the value of --cloud-provider.
const ProviderName = "osc"

// startupTimeout is how long start-up waits for the API before it goes on to serve /healthz without it.
const startupTimeout = 5 * time.Second

// Cloud implements cloudprovider.Interface.
type Cloud struct {
	lifetime   context.Context
	options    Options
	connection *outscale.Connection
	contact    *leader.Contact
	labels     instances.Labels
	balancing  loadbalancer.Options

	// Set by Configure, on every replica.
	config      *config.CompletedConfig
	clusterCIDR netip.Prefix
	// Set by Initialize, on the leader.
	once      sync.Once
	env       controller.Env
	instances *instances.Instances
	balancers *loadbalancer.Controller
	// routes is nil unless they were asked for.
	routes *routes.Routes

	// opened delivers the inventory once the cluster id is known.
	opened chan *inventory.Inventory

	mu sync.Mutex
	// finishers are what Shutdown runs, in order.
	finishers []func(context.Context)
}

var _ cloudprovider.Interface = (*Cloud)(nil)

// New checks every setting and returns a provider that works until ctx ends. It does not call the API.
// Every write to the cloud has to pass fence.
func New(ctx context.Context, options Options, cloudConfigPath string, fence outscale.WriteFence) (*Cloud, error) {
	labels, err := instances.ParseLabels(options.nodeLabels)
	if err != nil {
		return nil, err
	}
	tags, err := loadbalancer.ParseTags(options.lbuTags)
	if err != nil {
		return nil, err
	}
	options.endpoint = options.endpointToKeep()
	if err := errors.Join(options.endpoint.Validate(), options.balancing.Validate()); err != nil {
		return nil, err
	}
	options.connect.CloudConfig = cloudConfigPath
	options.connect.Fence = fence
	// The framework has yet to apply --logging-format, so warnings wait for Configure.
	connection, err := outscale.NewConnection(klog.NewContext(ctx, logr.Discard()), options.connect)
	if err != nil {
		return nil, err
	}
	balancing := options.balancing
	balancing.Tags = tags
	balancing.ReservedIP = options.endpoint.IP()
	balancing.SharedGroup = connection.CloudConfig.SharedGroup
	balancing.NoNodeRules = connection.CloudConfig.NoNodeRules
	return &Cloud{
		lifetime:   ctx,
		options:    options,
		connection: connection,
		labels:     labels,
		opened:     make(chan *inventory.Inventory, 1),
		contact:    leader.NewContact(connection.Client, inventory.Timing{Period: connection.DriftPeriod}),
		balancing:  balancing,
	}, nil
}

// Configure is the framework's InitCloudFunc. It learns the cluster id, and waits out an outage in the background.
// fatal is called for a setting that turns out to be missing or unusable.
func (c *Cloud) Configure(config *config.CompletedConfig, fatal func(error)) cloudprovider.Interface {
	c.config = config
	c.connection.CloudConfig.LogIgnored(c.lifetime)
	c.labels.LogIgnored(c.lifetime)
	clusterCIDR, err := routedRange(config.ComponentConfig)
	if err != nil {
		fatal(err)
	}
	c.clusterCIDR = clusterCIDR
	// Take the client now, because the replica replaces it while the search may still run.
	kube := config.Client
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := c.findCluster(kube); err != nil && c.lifetime.Err() == nil {
			fatal(err)
		}
	}()
	select {
	case <-done:
	case <-time.After(startupTimeout):
	}
	return c
}

// findCluster waits until the cluster id is known, and then hands the inventory to Initialize.
func (c *Cloud) findCluster(kube kubernetes.Interface) error {
	inv, err := inventory.Await(c.lifetime, c.connection, c.contact.Failed)
	if errors.Is(err, cluster.ErrUntagged) && c.config.ComponentConfig.KubeCloudShared.AllowUntaggedCloud {
		inv, err = c.openUntagged(kube)
	}
	if err != nil {
		return err
	}
	if err := c.checkRoutedRange(inv); err != nil {
		return err
	}
	klog.FromContext(c.lifetime).Info("Found the cluster", "clusterID", inv.Cluster.ID(), "version", version.String())
	c.opened <- inv
	go c.contact.Watch(c.lifetime)
	return nil
}

// openUntagged takes the UID of kube-system for the cluster id: it is unique, and lasts as long as the cluster.
func (c *Cloud) openUntagged(kube kubernetes.Interface) (*inventory.Inventory, error) {
	namespace, err := kube.CoreV1().Namespaces().Get(c.lifetime, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("%w (--allow-untagged-cloud takes the UID of kube-system instead: %w)",
			outscale.ErrNoClusterID, err)
	}
	c.connection.ClusterIDs = []string{string(namespace.UID)}
	return inventory.Open(c.lifetime, c.connection)
}

// Initialize runs on the leader, before any controller. In a leader migration, the framework calls it once for each of
// its two Leases. The builder is not needed, because our own writes use the pod's identity even with
// --use-service-account-credentials.
func (c *Cloud) Initialize(cloudprovider.ControllerClientBuilder, <-chan struct{}) {
	c.once.Do(c.wire)
}

func (c *Cloud) wire() {
	trimInformers(c.config.SharedInformers)
	events := controller.NewRecorder(c.lifetime, c.config.Client)
	c.env = controller.NewEnv(<-c.opened, c.options.repair, c.config.Client, c.config.SharedInformers, events)
	go c.publishSettings()
	// It uses no proxy, and a new connection each time, as an LBU does.
	c.env.NodeTransport = &http.Transport{DisableKeepAlives: true}
	c.onShutdown(c.env.Applier.Shutdown)
	c.instances = instances.New(c.env.Inventory, c.labels, func(ctx context.Context) (netip.Addr, error) {
		return c.options.endpoint.FloatingIP(ctx, c.env.Inventory)
	})
	c.balancers = loadbalancer.New(c.env, c.balancing)
	if c.clusterCIDR.IsValid() {
		c.routes = routes.New(c.env, c.clusterCIDR)
	}
}

// Contact tells whether the cloud answers this process.
func (c *Cloud) Contact() *leader.Contact { return c.contact }

// VM returns the VM that this process runs on. It is known only if the cluster id is not configured.
func (c *Cloud) VM() cluster.VMID { return c.connection.Self }

// Resign sets to Unknown the conditions that this process would keep if it led. It needs no answer from the cloud.
func (c *Cloud) Resign(ctx context.Context, cause error) (err error) {
	const reason = "CloudUnreachable"
	message := "No replica of osc-ccm leads, so nothing is checked or repaired. That alone stops no traffic. " +
		"The cause is: " + cause.Error()
	if runs(c.config.ComponentConfig, names.ServiceLBController) {
		err = loadbalancer.Resign(ctx, c.config.Client, c.balancing, reason, message)
	}
	if runs(c.config.ComponentConfig, controlplane.ControllerName) && c.options.endpoint.Enabled() {
		err = errors.Join(err, controlplane.Resign(ctx, c.config.Client, reason, message))
	}
	return err
}

func (c *Cloud) onShutdown(finish func(context.Context)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.finishers = append(c.finishers, finish)
}

// Shutdown lets the leader finish the writes that must not be cut short, and begins no others.
// Call it while the controllers still run. It returns well within a pod's default grace period.
func (c *Cloud) Shutdown(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, controller.ShutdownTimeout)
	defer cancel()
	klog.FromContext(ctx).Info("Stopping, once the writes under way are done")
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, finish := range c.finishers {
		finish(ctx)
	}
}

// InstancesV2 returns the Nodes' provider.
func (c *Cloud) InstancesV2() (cloudprovider.InstancesV2, bool) { return c.instances, true }

// LoadBalancer returns the Services' provider.
func (c *Cloud) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return c.balancers, true }

// Instances is superseded by InstancesV2.
func (c *Cloud) Instances() (cloudprovider.Instances, bool) { return nil, false }

// Zones is superseded by InstancesV2.
func (c *Cloud) Zones() (cloudprovider.Zones, bool) { return nil, false }

// Clusters is used by no controller.
func (c *Cloud) Clusters() (cloudprovider.Clusters, bool) { return nil, false }

// ProviderName returns "osc".
func (c *Cloud) ProviderName() string { return ProviderName }

// HasClusterID is true because nothing starts without one.
func (c *Cloud) HasClusterID() bool { return true }
