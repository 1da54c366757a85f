package outscale

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

// ErrNoClusterID means that no setting and no tag gives the cluster id. Waiting does not help.
var ErrNoClusterID = errors.New("missing settings: OSC_CLUSTER_ID")

// Connection is a client, and what is known of the cluster before the first call to the API.
type Connection struct {
	Client      *Client
	Region      string
	CloudConfig CloudConfig
	DriftPeriod time.Duration
	// ClusterIDs are the configured id and its aliases. Without any, Identify reads the tags of Self.
	ClusterIDs []string
	// Self is the VM that the process runs on. It is looked up only if the cluster id is not configured.
	Self cluster.VMID

	// selfNet is the Net of Self, once Identify has read that VM.
	selfNet cluster.NetID
}

// NewConnection reads and checks all settings. It asks the metadata service for those that are not set, and never
// calls the API.
func NewConnection(ctx context.Context, options Options) (*Connection, error) {
	if err := options.validate(); err != nil {
		return nil, err
	}
	cloudConfig, err := readCloudConfig(options.CloudConfig)
	if err != nil {
		return nil, err
	}
	cloudConfig.LogIgnored(ctx)
	clusterIDs, err := splitClusterIDs(cmp.Or(env("OSC_CLUSTER_ID"), cloudConfig.ClusterID))
	if err != nil {
		return nil, err
	}

	host := options.Host
	if host == nil {
		host = NewMetadata()
	}
	config, configErr := LoadConfig(ctx, options.CredentialsDir, func(ctx context.Context) (cluster.Zone, error) {
		if cloudConfig.Zone != "" {
			return cloudConfig.Zone, nil
		}
		return host.Zone(ctx)
	})
	var self cluster.VMID
	var selfErr error
	if len(clusterIDs) == 0 {
		self, selfErr = host.VM(ctx)
	}
	// One error names every missing setting, so that the operator can add them all at once.
	switch {
	case configErr != nil && selfErr != nil:
		return nil, fmt.Errorf("%w; OSC_CLUSTER_ID is missing too (%w)", configErr, selfErr)
	case configErr != nil:
		return nil, configErr
	case selfErr != nil:
		return nil, fmt.Errorf("%w (%w)", ErrNoClusterID, selfErr)
	}

	config.Fence = options.Fence
	config.Limits = options.Limits
	config.Limits.WaitMax = min(options.Limits.WaitMax, options.DriftPeriod/2)
	return &Connection{
		Client:      NewClient(config),
		Region:      config.Region,
		CloudConfig: cloudConfig,
		DriftPeriod: options.DriftPeriod,
		ClusterIDs:  clusterIDs,
		Self:        self,
	}, nil
}

// splitClusterIDs refuses quotes and invisible characters. With one in its id, the cluster would not recognise its
// own resources.
func splitClusterIDs(text string) ([]string, error) {
	isSeparator := func(r rune) bool { return r == ',' || unicode.IsSpace(r) }
	isStray := func(r rune) bool { return !unicode.IsPrint(r) || unicode.Is(unicode.Quotation_Mark, r) }
	ids := strings.FieldsFunc(text, isSeparator)
	for _, id := range ids {
		if strings.ContainsFunc(id, isStray) {
			return nil, fmt.Errorf("the cluster id %+q has a quote or an invisible character; "+
				"remove it from OSC_CLUSTER_ID or the cloud-config", id)
		}
	}
	return ids, nil
}

// Identify returns the cluster that the settings name, or else the one that the tags of this VM name. It makes at
// most one call, without retries. Any error but ErrNoClusterID is worth another attempt.
func (c *Connection) Identify(ctx context.Context) (cluster.Identity, error) {
	if len(c.ClusterIDs) > 0 {
		return cluster.NewIdentity(c.ClusterIDs[0], c.ClusterIDs[1:]...), nil
	}
	vms, err := c.Client.ReadVMsByID(WithoutRetries(ctx), []cluster.VMID{c.Self})
	if err != nil {
		return cluster.Identity{}, fmt.Errorf("cannot read this VM to learn the cluster id: %w", err)
	}
	if len(vms) == 0 {
		return cluster.Identity{}, fmt.Errorf("the credentials do not see this VM, %s; "+
			"check that they belong to the cluster's account and region", c.Self)
	}
	c.selfNet = vms[0].Net
	identity, err := cluster.IdentityOf(vms[0].Tags, cmp.Or(os.Getenv("TAG_NAME_KUBERNETES_CLUSTER"), "project"))
	if err != nil {
		return cluster.Identity{}, fmt.Errorf("%w (this VM, %s, has %w)", ErrNoClusterID, c.Self, err)
	}
	return identity, nil
}

// Net returns the Net that the cloud-config names, or else that of this VM if Identify has read it. It may be empty.
func (c *Connection) Net() cluster.NetID { return cmp.Or(c.CloudConfig.Net, c.selfNet) }
