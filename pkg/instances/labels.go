package instances

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	template "github.com/DataDog/datadog-agent/pkg/template/text"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

const (
	labelNet        = "topology.outscale.com/net"
	labelRolePrefix = "role.outscale.com/"
)

// Labels are the templates of --extra-node-labels. The zero value gives the built-in labels alone.
type Labels struct {
	templates map[string]*template.Template
	reserved  []string
}

// templateData keeps the field names that templates written for Outscale's CCM use.
type templateData struct {
	ID, InstanceID cluster.VMID
	SubRegion      cluster.Zone
	Region         string
	VmType         string //nolint:revive // Users' templates spell it so.
	Tags           cluster.Tags
	NodeName       string
	NetID          cluster.NetID
	SubnetID       cluster.SubnetID
	Roles          []string
	ProviderID     string
	ClusterID      string
}

// ParseLabels checks the keys and parses the templates of --extra-node-labels.
func ParseLabels(extra map[string]string) (Labels, error) {
	labels := Labels{templates: map[string]*template.Template{}}
	for key, text := range extra {
		key = strings.TrimSpace(key)
		if problems := validation.IsQualifiedName(key); len(problems) > 0 {
			return Labels{}, fmt.Errorf("--extra-node-labels: %q is not a label key: %s", key, problems[0])
		}
		parsed, err := parseTemplate(key, text)
		if err != nil {
			return Labels{}, fmt.Errorf("--extra-node-labels: %w", err)
		}
		// The upstream controller discards these keys, so no Node ever had them.
		if domain, _, _ := strings.Cut("."+key, "/"); strings.HasSuffix(domain, ".kubernetes.io") || strings.HasSuffix(domain, ".k8s.io") {
			labels.reserved = append(labels.reserved, key)
			continue
		}
		labels.templates[key] = parsed
	}
	return labels, nil
}

// LogIgnored names the labels that will never be set.
func (l Labels) LogIgnored(ctx context.Context) {
	if len(l.reserved) > 0 {
		klog.FromContext(ctx).Error(nil, "Ignoring extra node labels in a domain that Kubernetes reserves", "labels", l.reserved)
	}
}

// render leaves out a label that is not valid, since one such label would keep the Node uninitialised.
func (l Labels) render(ctx context.Context, identity cluster.Identity, vm *outscale.VM) map[string]string {
	data := templateData{
		ID: vm.ID, InstanceID: vm.ID, SubRegion: vm.Zone, Region: vm.Zone.Region(), VmType: vm.Type, Tags: vm.Tags,
		NodeName: cmp.Or(vm.Tags[cluster.TagNodeName], vm.PrivateDNS), NetID: vm.Net, SubnetID: vm.Subnet,
		Roles: vm.Tags.Roles(), ProviderID: cluster.ProviderID(vm.Zone, vm.ID), ClusterID: identity.ID(),
	}
	labels := map[string]string{}
	set := func(key, value string, err error) {
		if problems := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...); err == nil && len(problems) > 0 {
			err = errors.New(problems[0])
		}
		if err != nil {
			klog.FromContext(ctx).V(2).Info("Leaving out a node label", "vm", vm.ID, "label", key, "err", err)
			return
		}
		labels[key] = value
	}
	for key, tmpl := range l.templates {
		var value strings.Builder
		err := tmpl.Execute(&value, data)
		set(key, value.String(), err)
	}
	if vm.Net != "" {
		set(labelNet, string(vm.Net), nil)
	}
	for _, role := range data.Roles {
		set(labelRolePrefix+role, "", nil)
	}
	return labels
}
