package controlplane

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"regexp"

	"github.com/spf13/pflag"

	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// autoLBU is the value of --control-plane-lb that asks for the LBU that Cluster API made.
const autoLBU = "auto"

var (
	lbuNameForm    = regexp.MustCompile(`^[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,30}[a-zA-Z0-9])?$`)
	publicIPIDForm = regexp.MustCompile(`^eipalloc-[0-9a-f]{8}$`)
)

// Options are the --control-plane-* flags. Declare them with AddFlags, which also sets their defaults.
type Options struct {
	lbu          string
	ip           string
	port         int32
	caFile       string
	repairRoutes bool
	healthCheck  string
	// lbuFlag tells whether --control-plane-lb was on the command line.
	lbuFlag *pflag.Flag
}

// AddFlags declares the flags.
func (o *Options) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.lbu, "control-plane-lb", autoLBU,
		"Name of the LBU in front of the API servers, or auto for the one that Cluster API made. "+
			"An empty value turns this off, and so do --control-plane-ip "+
			"and --classless-services=false if this flag is not given.")
	o.lbuFlag = fs.Lookup("control-plane-lb")
	fs.StringVar(&o.ip, "control-plane-ip", "",
		"Floating public IP of the API servers, by address or id, for a cluster without such an LBU.")
	fs.Int32Var(&o.port, "control-plane-port", 6443,
		"Port that the API servers listen on.")
	fs.StringVar(&o.caFile, "control-plane-ca-file", "",
		"CA that verifies the API servers, for the name "+serverName+". "+
			"The default is the pod's, else "+kubeadmCAFile+".")
	fs.StringVar(&o.healthCheck, "control-plane-health-check", "",
		"With readyz, keep a quick HTTPS check of /readyz and short connection draining on the kube-api LBU. "+
			"The default leaves the check unchanged.")
	fs.BoolVar(&o.repairRoutes, "control-plane-repair-routes", false,
		"With an internet-facing LBU, restore the default route of a node's subnet "+
			"if it is absent or names a deleted NAT service.")
}

// Enabled reports whether an endpoint is to be kept, if there is one.
func (o Options) Enabled() bool { return o.lbu != "" || o.ip != "" }

// IsNamed reports whether a flag on the command line names an endpoint.
func (o Options) IsNamed() bool { return o.namesLBU() || o.usesFloatingIP() }

func (o Options) namesLBU() bool { return o.lbu != "" && o.lbuFlag != nil && o.lbuFlag.Changed }

func (o Options) usesLBU() bool { return o.lbu != "" && !o.usesFloatingIP() }

// OrAuto returns the options, with --control-plane-lb=auto if they turn the endpoint off.
func (o Options) OrAuto() Options {
	if !o.Enabled() {
		o.lbu = autoLBU
	}
	return o
}

// OnlyIfNamed returns the options without the default of --control-plane-lb.
func (o Options) OnlyIfNamed() Options {
	if !o.namesLBU() {
		o.lbu = ""
	}
	return o
}

// IP returns the value of --control-plane-ip: an address, the id of a public IP, or nothing.
func (o Options) IP() string { return o.ip }

// RepairsRoutes reports whether --control-plane-repair-routes is set.
func (o Options) RepairsRoutes() bool { return o.repairRoutes }

func (o Options) usesFloatingIP() bool { return o.ip != "" }

func (o Options) keepsReadyzCheck() bool { return o.healthCheck == checkReadyz }

func (o Options) apiPort() outscale.Port { return outscale.Port(o.port) }

// Validate checks the flags, without a call.
func (o Options) Validate() error {
	address, _ := netip.ParseAddr(o.ip)
	switch {
	case o.namesLBU() && o.usesFloatingIP():
		return errors.New("--control-plane-lb and --control-plane-ip exclude each other; a cluster has one endpoint")
	case o.lbu != "" && !lbuNameForm.MatchString(o.lbu):
		return fmt.Errorf(
			"--control-plane-lb: %q is not an LBU's name; use auto, or up to 32 letters, digits and inner hyphens",
			o.lbu)
	case o.ip != "" && !address.Is4() && !publicIPIDForm.MatchString(o.ip):
		return fmt.Errorf("--control-plane-ip: %q is neither an IPv4 address nor an id such as eipalloc-0a1b2c3d", o.ip)
	case o.port < 1 || o.port > math.MaxUint16:
		return fmt.Errorf("--control-plane-port: %d is out of range, use 1 to 65535", o.port)
	case o.repairRoutes && !o.usesLBU():
		return errors.New("--control-plane-repair-routes needs --control-plane-lb")
	case o.healthCheck != "" && !o.keepsReadyzCheck():
		return fmt.Errorf("--control-plane-health-check: %q is not known; use readyz, or leave the flag out",
			o.healthCheck)
	case o.healthCheck != "" && !o.usesLBU():
		return errors.New("--control-plane-health-check needs --control-plane-lb")
	}
	if o.caFile != "" {
		if _, err := loadCA([]string{o.caFile}); err != nil {
			return fmt.Errorf("--control-plane-ca-file: %w", err)
		}
	}
	return nil
}
