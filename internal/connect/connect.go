package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// ErrNoClusterID means that no setting and no tag gives the cluster id. Waiting does not help.
var ErrNoClusterID = errors.New("missing settings: OSC_CLUSTER_ID")

// Connection is the settings that are known before the first call to the API.
type Connection struct {
	Client      *outscale.Client
	Region      string
	CloudConfig CloudConfig
	Timing      inventory.Timing
	// ClusterIDs are the configured id and its aliases. Without any, Open reads the tags of Self.
	ClusterIDs []string
	// Self is the VM that the process runs on. It is looked up only if the cluster id is not configured.
	Self cluster.VMID

	// selfNet is the Net of Self, once Open has read it.
	selfNet cluster.NetID
}

// Load reads and checks all settings. It asks the metadata service for those that are not set, and never calls the API.
func Load(ctx context.Context, o Options) (*Connection, error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	cloudConfig, err := readCloudConfig(o.CloudConfig)
	if err != nil {
		return nil, err
	}
	cloudConfig.LogIgnored(ctx)
	c := &Connection{CloudConfig: cloudConfig, Timing: inventory.Timing{Period: o.DriftPeriod}}
	if c.ClusterIDs, err = splitClusterIDs(cmp.Or(strings.TrimSpace(os.Getenv("OSC_CLUSTER_ID")), cloudConfig.ClusterID)); err != nil {
		return nil, err
	}

	metadata := cmp.Or[Host](o.Host, outscale.NewMetadata())
	config, err := outscale.LoadConfig(ctx, o.CredentialsDir, func(ctx context.Context) (cluster.Zone, error) {
		if cloudConfig.Zone != "" {
			return cloudConfig.Zone, nil
		}
		return metadata.Zone(ctx)
	})
	if len(c.ClusterIDs) == 0 {
		var selfErr error
		if c.Self, selfErr = metadata.VM(ctx); selfErr != nil && err != nil {
			err = fmt.Errorf("%w; OSC_CLUSTER_ID is missing too (%w)", err, selfErr)
		} else if selfErr != nil {
			err = fmt.Errorf("%w (%w)", ErrNoClusterID, selfErr)
		}
	}
	if err != nil {
		return nil, err
	}
	config.Limits = o.Limits
	config.Limits.WaitMax = min(o.Limits.WaitMax, o.DriftPeriod/2)
	c.Client, c.Region = outscale.NewClient(config), config.Region
	return c, nil
}

// splitClusterIDs refuses stray quotes and invisible characters: with them, the cluster would not recognise its own resources.
func splitClusterIDs(text string) ([]string, error) {
	ids := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	for _, id := range ids {
		if strings.ContainsFunc(id, func(r rune) bool { return !unicode.IsPrint(r) || unicode.Is(unicode.Quotation_Mark, r) }) {
			return nil, fmt.Errorf("the cluster id %+q has a quote or an invisible character; remove it from OSC_CLUSTER_ID or the cloud-config", id)
		}
	}
	return ids, nil
}

// Open returns the cluster's inventory, which reads until ctx ends. It makes at most one call, without
// retries. Any error but ErrNoClusterID is worth another attempt.
func (c *Connection) Open(ctx context.Context) (*inventory.Inventory, error) {
	if len(c.ClusterIDs) > 0 {
		return inventory.New(ctx, c.Client, cluster.NewIdentity(c.ClusterIDs[0], c.ClusterIDs[1:]...), cmp.Or(c.CloudConfig.Net, c.selfNet), c.Timing), nil
	}
	vms, err := c.Client.ReadVMsByID(outscale.WithoutRetries(ctx), []cluster.VMID{c.Self})
	if err != nil {
		return nil, fmt.Errorf("cannot read this VM to learn the cluster id: %w", err)
	}
	if len(vms) == 0 {
		return nil, fmt.Errorf("the credentials do not see this VM, %s; check that they belong to the cluster's account and region", c.Self)
	}
	c.selfNet = vms[0].Net
	identity, err := cluster.IdentityOf(vms[0].Tags, cmp.Or(os.Getenv("TAG_NAME_KUBERNETES_CLUSTER"), "project"))
	if err != nil {
		return nil, fmt.Errorf("%w (this VM, %s, has %w)", ErrNoClusterID, c.Self, err)
	}
	return inventory.New(ctx, c.Client, identity, cmp.Or(c.CloudConfig.Net, c.selfNet), c.Timing), nil
}

// Await is Open for a daemon: it waits out an outage or bad credentials, and tells failed of each attempt that fails.
func (c *Connection) Await(ctx context.Context, failed func(error)) (inv *inventory.Inventory, err error) {
	// The inventory lives as long as ctx, not as long as the poll.
	err = wait.PollUntilContextCancel(ctx, c.Timing.Recent()/2, true, func(context.Context) (bool, error) {
		if inv, err = c.Open(ctx); err == nil || errors.Is(err, ErrNoClusterID) {
			return true, err
		}
		klog.FromContext(ctx).Error(err, "Waiting for the Outscale API")
		failed(err)
		return false, nil
	})
	return inv, err
}
