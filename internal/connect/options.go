// Package connect turns flags, variables and files into an inventory of one cluster. The controller and every subcommand start here.
package connect

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/pflag"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Options are the flags that everything that calls the cloud shares.
type Options struct {
	CredentialsDir string
	// CloudConfig is the path of v0's INI file. The controller takes it from the upstream flag.
	CloudConfig string
	DriftPeriod time.Duration
	Limits      outscale.Limits
	// Host replaces the metadata service, for a command that runs outside the cluster.
	Host Host
}

// Host is a VM of the cluster. It gives the region and the cluster id when no setting does.
type Host interface {
	Zone(context.Context) (cluster.Zone, error)
	VM(context.Context) (cluster.VMID, error)
}

// AddFlags declares the flags, except --cloud-config.
func (o *Options) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.CredentialsDir, "credentials-dir", "",
		"Folder of a mounted Secret: access_key and secret_key, or key_id and access_key, or config.json. It is read again when it changes.")
	fs.DurationVar(&o.DriftPeriod, "drift-period", 30*time.Second, "Time between two comparisons of the cloud with the cluster.")
	fs.IntVar(&o.Limits.Rate, "oapi-rate-limit", outscale.DefaultLimits.Rate, "Most calls per second, over both Outscale APIs. 0 means the default.")
	fs.IntVar(&o.Limits.Retries, "oapi-retry-count", outscale.DefaultLimits.Retries,
		"Retries of a throttled call or a failed read. 0 turns them off. Other failed writes are planned again instead.")
	fs.DurationVar(&o.Limits.WaitMin, "oapi-retry-wait-min", outscale.DefaultLimits.WaitMin, "Wait before the first retry.")
	fs.DurationVar(&o.Limits.WaitMax, "oapi-retry-wait-max", outscale.DefaultLimits.WaitMax,
		"Longest wait between retries. Half of --drift-period caps it, so that work resumes soon after an outage.")
}

func (o *Options) validate() error {
	switch {
	case o.DriftPeriod <= 0:
		return errors.New("--drift-period must be positive")
	case o.Limits.Rate < 0 || o.Limits.Retries < 0 || o.Limits.WaitMin < 0 || o.Limits.WaitMax < 0:
		return errors.New("the --oapi-* flags cannot be negative")
	default:
		return nil
	}
}
