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

// CloudConfig is the part of v0's --cloud-config file that has an effect.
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

var (
	keysWithoutEffect = []string{"disablestrictzonecheck", "subnetid", "rolearn", "routetableid"}
	valueForms        = map[string]struct {
		*regexp.Regexp
		key, meaning string
	}{
		"zone":             {regexp.MustCompile(`^([a-z][a-z0-9-]*[0-9][a-z])?$`), "Zone", "a subregion, such as eu-west-2a"},
		"vpc":              {regexp.MustCompile(`^(vpc-[0-9a-f]{8})?$`), "VPC", "the id of a Net, such as vpc-0a1b2c3d"},
		"elbsecuritygroup": {regexp.MustCompile(`^(sg-[0-9a-f]{8})?$`), "ElbSecurityGroup", "the id of a security group, such as sg-0a1b2c3d"},
	}
	// A line that is no key at all, as in a file given by mistake, may hold a secret and is not repeated.
	printableKey = regexp.MustCompile(`^[a-z_-]{1,32}$`)
)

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

func parseCloudConfig(data []byte) (CloudConfig, error) {
	// The library ends a line only at LF, and drops whatever follows a section's name on its line.
	data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	file, err := ini.LoadSources(ini.LoadOptions{Insensitive: true, AllowBooleanKeys: true}, data)
	if err != nil {
		return CloudConfig{}, errors.New("it is not an INI file")
	}
	var config CloudConfig
	var tag string
	var keys []*ini.Key
	// v0 had one other section, which had no effect. So a key anywhere else was meant for [Global], and is not dropped.
	for _, section := range file.Sections() {
		if !strings.HasPrefix(strings.TrimSpace(section.Name()), "serviceoverride") {
			keys = append(keys, section.Keys()...)
		}
	}
	for _, key := range keys {
		value := strings.TrimSpace(key.Value())
		if form, ok := valueForms[key.Name()]; ok {
			if value = strings.ToLower(value); !form.MatchString(value) {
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
			if config.NoNodeRules, err = key.Bool(); err != nil {
				return config, fmt.Errorf("DisableSecurityGroupIngress: %q is neither true nor false", value)
			}
		default:
			if !slices.Contains(keysWithoutEffect, key.Name()) {
				config.ignore(key.Name())
			}
		}
	}
	if tag != "" && config.ClusterID != "" && tag != config.ClusterID {
		return config, fmt.Errorf("KubernetesClusterID %q and KubernetesClusterTag %q disagree; keep one", config.ClusterID, tag)
	}
	// A key with no value reads as true.
	if config.ClusterID = cmp.Or(config.ClusterID, tag); config.ClusterID == "true" {
		return config, errors.New("KubernetesClusterID and KubernetesClusterTag need a value")
	}
	return config, nil
}
