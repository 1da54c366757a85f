package instances

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"text/template"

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

// templateData keeps the field names that templates written for Outscale's CCM use. Its types are plain, because a
// template would call a method such as Tags.Roles in place of reading the tag of that name.
type templateData struct {
	ID         string
	InstanceID string
	SubRegion  string
	Region     string
	VmType     string //nolint:revive // Users' templates spell it so.
	Tags       map[string]string
	NodeName   string
	NetID      string
	SubnetID   string
	Roles      []string
	ProviderID string
	ClusterID  string
}

func newTemplateData(identity cluster.Identity, vm *outscale.VM) templateData {
	return templateData{
		ID:         string(vm.ID),
		InstanceID: string(vm.ID),
		SubRegion:  string(vm.Zone),
		Region:     vm.Zone.Region(),
		VmType:     vm.Type,
		Tags:       vm.Tags,
		NodeName:   cmp.Or(vm.Tags[cluster.TagNodeName], vm.PrivateDNS),
		NetID:      string(vm.Net),
		SubnetID:   string(vm.Subnet),
		Roles:      vm.Tags.Roles(),
		ProviderID: cluster.ProviderID(vm.Zone, vm.ID),
		ClusterID:  identity.ID(),
	}
}

// ParseLabels checks the keys and parses the templates of --extra-node-labels.
func ParseLabels(extra map[string]string) (Labels, error) {
	labels := Labels{templates: map[string]*template.Template{}}
	for key, text := range extra {
		key = strings.TrimSpace(key)
		if problems := validation.IsQualifiedName(key); len(problems) > 0 {
			return Labels{}, fmt.Errorf("--extra-node-labels: %q is not a label key: %s", key, problems[0])
		}
		parsed, err := template.New(key).Option("missingkey=error").Parse(strings.TrimSpace(text))
		if err != nil {
			return Labels{}, fmt.Errorf("--extra-node-labels: %w", err)
		}
		if isReserved(key) {
			labels.reserved = append(labels.reserved, key)
			continue
		}
		labels.templates[key] = parsed
	}
	return labels, nil
}

// isReserved reports whether a key is in a domain of Kubernetes. The upstream node controller discards such labels.
func isReserved(key string) bool {
	domain, _, _ := strings.Cut(key, "/")
	for _, reserved := range []string{"kubernetes.io", "k8s.io"} {
		if domain == reserved || strings.HasSuffix(domain, "."+reserved) {
			return true
		}
	}
	return false
}

// LogIgnored names the labels that will never be set.
func (l Labels) LogIgnored(ctx context.Context) {
	if len(l.reserved) > 0 {
		klog.FromContext(ctx).
			Error(nil, "Ignoring extra node labels in a domain that Kubernetes reserves", "labels", l.reserved)
	}
}

// render returns the labels of a VM. It leaves out a label that is not valid, since the API server would refuse the
// whole update and the Node would stay uninitialised.
func (l Labels) render(ctx context.Context, identity cluster.Identity, vm *outscale.VM) map[string]string {
	logLeftOut := func(key string, err error) {
		klog.FromContext(ctx).V(2).Info("Leaving out a node label", "vm", vm.ID, "label", key, "err", err)
	}
	data := newTemplateData(identity, vm)
	labels := map[string]string{}
	for key, tmpl := range l.templates {
		var value strings.Builder
		if err := tmpl.Execute(&value, data); err != nil {
			logLeftOut(key, err)
			continue
		}
		labels[key] = value.String()
	}
	if vm.Net != "" {
		labels[labelNet] = string(vm.Net)
	}
	for _, role := range data.Roles {
		labels[labelRolePrefix+role] = ""
	}
	for key, value := range labels {
		problems := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...)
		if len(problems) > 0 {
			logLeftOut(key, errors.New(problems[0]))
			delete(labels, key)
		}
	}
	return labels
}
