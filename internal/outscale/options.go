package outscale

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/pflag"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

// Options are the flags that the controller and every command that calls the cloud share.
type Options struct {
	CredentialsDir string
	// CloudConfig is the path of the INI file of Outscale's CCM v0. The controller takes it from the upstream flag.
	CloudConfig string
	DriftPeriod time.Duration
	Limits      Limits
	// Host replaces the metadata service, for a command that runs outside the cluster.
	Host Host
	// Fence is set by the controller, whose writes depend on its Lease.
	Fence WriteFence
}

// Host is a VM of the cluster. It gives the region and the cluster id when no setting does.
type Host interface {
	Zone(context.Context) (cluster.Zone, error)
	VM(context.Context) (cluster.VMID, error)
}

// AddFlags declares the flags, except --cloud-config.
func (o *Options) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.CredentialsDir, "credentials-dir", "",
		"Folder of a mounted Secret: access_key and secret_key, or key_id and access_key, or config.json. "+
			"It is read again when it changes.")
	fs.DurationVar(&o.DriftPeriod, "drift-period", 30*time.Second,
		"Time between two comparisons of the cloud with the cluster.")
	fs.IntVar(&o.Limits.Rate, "oapi-rate-limit", DefaultLimits.Rate,
		"Most calls per second, over both Outscale APIs. 0 means the default.")
	fs.IntVar(&o.Limits.Retries, "oapi-retry-count", DefaultLimits.Retries,
		"Retries of a throttled call or a failed read. 0 turns them off. "+
			"After any other failed write, osc-ccm first checks whether it is still needed.")
	fs.DurationVar(&o.Limits.WaitMin, "oapi-retry-wait-min", DefaultLimits.WaitMin, "Wait before the first retry.")
	fs.DurationVar(&o.Limits.WaitMax, "oapi-retry-wait-max", DefaultLimits.WaitMax,
		"Longest wait between retries. Half of --drift-period caps it, so that work resumes soon after an outage.")
}

func (o *Options) validate() error {
	if o.DriftPeriod <= 0 {
		return errors.New("--drift-period must be positive")
	}
	if o.Limits.Rate < 0 || o.Limits.Retries < 0 || o.Limits.WaitMin < 0 || o.Limits.WaitMax < 0 {
		return errors.New("the --oapi-* flags cannot be negative")
	}
	return nil
}
