package outscale

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/ini.v1"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/textfile"
)

// CloudConfig is the part of the --cloud-config file of Outscale's CCM v0 that has an effect.
type CloudConfig struct {
	Zone      cluster.Zone
	ClusterID string
	Net       cluster.NetID
	// SharedGroup is attached to every Service's LBU, and never changed.
	SharedGroup cluster.GroupID
	// NoNodeRules leaves the nodes' groups to the operator.
	NoNodeRules bool

	// unknown holds keys that v0 did not have either.
	unknown []string
}

// valueForm is what the value of a key must look like.
type valueForm struct {
	key     string
	pattern *regexp.Regexp
	meaning string
}

// valueForms are listed by the lower-case name of their key.
var valueForms = map[string]valueForm{
	"zone": {key: "Zone", pattern: zoneForm, meaning: "a subregion, such as eu-west-2a"},
	"vpc": {
		key:     "VPC",
		pattern: regexp.MustCompile(`^vpc-[0-9a-f]{8}$`),
		meaning: "the id of a Net, such as vpc-0a1b2c3d",
	},
	"elbsecuritygroup": {
		key:     "ElbSecurityGroup",
		pattern: regexp.MustCompile(`^sg-[0-9a-f]{8}$`),
		meaning: "the id of a security group, such as sg-0a1b2c3d",
	},
}

var keysWithoutEffect = []string{"disablestrictzonecheck", "subnetid", "rolearn", "routetableid"}

// printableKey matches what is safe to log. Any other line, as in a file given by mistake, may hold a secret.
var printableKey = regexp.MustCompile(`^[a-z_-]{1,32}$`)

// Ignored returns the keys that were not understood.
func (c CloudConfig) Ignored() []string { return c.unknown }

// LogIgnored names the keys that were not understood.
func (c CloudConfig) LogIgnored(ctx context.Context) {
	if len(c.unknown) > 0 {
		klog.FromContext(ctx).Error(nil, "Ignoring unknown keys of the cloud-config", "keys", c.unknown)
	}
}

func (c *CloudConfig) ignore(key string) {
	if !printableKey.MatchString(key) {
		key = "(a line that is not key = value)"
	}
	c.unknown = append(c.unknown, key)
}

func readCloudConfig(path string) (CloudConfig, error) {
	if path == "" {
		return CloudConfig{}, nil
	}
	data, err := textfile.Read(path)
	if err != nil {
		return CloudConfig{}, fmt.Errorf("--cloud-config: %w", err)
	}
	config, err := parseCloudConfig(data)
	if err != nil {
		return CloudConfig{}, fmt.Errorf("--cloud-config %s: %w", path, err)
	}
	return config, nil
}

// globalKeys returns the keys of every section but [ServiceOverride], which has no effect. The format has no third
// section, so a key under any other name was meant for [Global].
func globalKeys(data []byte) ([]*ini.Key, error) {
	// The library ends a line only at LF, and drops whatever follows a section's name on its line.
	data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	file, err := ini.LoadSources(ini.LoadOptions{Insensitive: true, AllowBooleanKeys: true}, data)
	if err != nil {
		return nil, errors.New("it is not an INI file")
	}
	var keys []*ini.Key
	for _, section := range file.Sections() {
		if !strings.HasPrefix(strings.TrimSpace(section.Name()), "serviceoverride") {
			keys = append(keys, section.Keys()...)
		}
	}
	return keys, nil
}

func parseCloudConfig(data []byte) (CloudConfig, error) {
	keys, err := globalKeys(data)
	if err != nil {
		return CloudConfig{}, err
	}
	var config CloudConfig
	var tag string
	for _, key := range keys {
		value := strings.TrimSpace(key.Value())
		if form, ok := valueForms[key.Name()]; ok && value != "" {
			value = strings.ToLower(value)
			if !form.pattern.MatchString(value) {
				return config, fmt.Errorf("%s: %q is not %s", form.key, value, form.meaning)
			}
		}
		switch key.Name() {
		case "zone":
			config.Zone = cluster.Zone(value)
		case "kubernetesclusterid":
			config.ClusterID = value
		case "kubernetesclustertag":
			tag = value
		case "vpc":
			config.Net = cluster.NetID(value)
		case "elbsecuritygroup":
			config.SharedGroup = cluster.GroupID(value)
		case "disablesecuritygroupingress":
			key.SetValue(strings.ToLower(cmp.Or(value, "false")))
			config.NoNodeRules, err = key.Bool()
			if err != nil {
				return config, fmt.Errorf("DisableSecurityGroupIngress: %q is neither true nor false", value)
			}
		default:
			if !slices.Contains(keysWithoutEffect, key.Name()) {
				config.ignore(key.Name())
			}
		}
	}
	if tag != "" && config.ClusterID != "" && tag != config.ClusterID {
		return config, fmt.Errorf(
			"KubernetesClusterID %q and KubernetesClusterTag %q disagree; keep one",
			config.ClusterID,
			tag,
		)
	}
	config.ClusterID = cmp.Or(config.ClusterID, tag)
	// A key with no value reads as true.
	if config.ClusterID == "true" {
		return config, errors.New("KubernetesClusterID and KubernetesClusterTag need a value")
	}
	return config, nil
}
