package build

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/annotations"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// Options are the settings that apply to every Service.
type Options struct {
	// Tags go on every LBU.
	Tags cluster.Tags
	// SharedGroup is ElbSecurityGroup in the cloud-config of Outscale's CCM.
	SharedGroup cluster.GroupID
	// NoNodeRules is DisableSecurityGroupIngress in that file.
	NoNodeRules bool
	// ReportOnly is --drift-repair=report. A controller takes it from its environment.
	ReportOnly bool

	// Defaults are the values of annotations, by suffix, for Services that do not set them.
	Defaults map[string]string
	// TrustedNamespaces may use the annotations that reach beyond a Service. Nil trusts all.
	TrustedNamespaces []string
	// SecretNamespaces are those in which TLS Secrets may be read.
	SecretNamespaces []string
	// KeepCordoned leaves cordoned nodes linked.
	KeepCordoned bool
	// DefaultCheck overrides what the controller finds out about kube-proxy.
	DefaultCheck model.DefaultCheck
	// Class is a loadBalancerClass to serve. With ClassOnly, Services without one are left to another controller.
	Class     string
	ClassOnly bool
	// ReservedIP is the kube-api's floating IP, by id or by value. No Service gets it.
	ReservedIP string
}

// AddFlags declares the flags of the options that have one of their own.
func (o *Options) AddFlags(fs *pflag.FlagSet) {
	fs.Var(defaultsFlag{&o.Defaults}, "default-annotations",
		"Annotations for Services that do not set them, as suffix=value pairs, such as internal=true.")
	fs.StringSliceVar(&o.TrustedNamespaces, "trusted-namespaces", nil,
		"The only namespaces whose Services may use annotations that reach beyond the Service. "+
			"Without the flag, all may.")
	fs.StringSliceVar(&o.SecretNamespaces, "tls-secret-namespaces", nil,
		"The namespaces in which the annotation ssl-secret may read Secrets.")
	addNegatedFlag(fs, &o.KeepCordoned, "unlink-cordoned",
		"Unlink a cordoned node from the LBUs of Services, once other nodes are up.")
	fs.Var(&o.DefaultCheck, "default-health-check",
		"What LBUs check under the Cluster policy if the Service does not choose: kube-proxy's /healthz, or the "+
			"first node port. With auto, it is kube-proxy if that answers on the nodes.")
	fs.StringVar(&o.Class, "load-balancer-class", "", "Also serve Services of this loadBalancerClass.")
	addNegatedFlag(fs, &o.ClassOnly, "classless-services",
		"Serve Services without a loadBalancerClass. False leaves them to another controller.")
}

func addNegatedFlag(fs *pflag.FlagSet, opposite *bool, name, usage string) {
	flag := fs.VarPF(negatedFlag{opposite}, name, "", usage)
	flag.NoOptDefVal = "true"
}

// TakesOut reports whether a Node is leaving in a way that takes it out of the LBUs of Services.
func (o Options) TakesOut(node *v1.Node) bool {
	if o.KeepCordoned {
		return kube.IsBeingRemoved(node)
	}
	return kube.IsLeaving(node)
}

// Validate checks the options together.
func (o Options) Validate() error {
	if o.ClassOnly && o.Class == "" {
		return errors.New("--classless-services=false leaves no Service to serve; set --load-balancer-class")
	}
	for _, namespace := range slices.Concat(o.TrustedNamespaces, o.SecretNamespaces) {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			return fmt.Errorf("--trusted-namespaces or --tls-secret-namespaces has %q, which is not the name of "+
				"a namespace; separate names by commas alone", namespace)
		}
	}
	return nil
}

type defaultsFlag struct{ values *map[string]string }

func (f defaultsFlag) Set(text string) error { return (*annotations.Defaults)(f.values).Set(text) }
func (f defaultsFlag) String() string {
	return strings.Join(annotations.Defaults(*f.values).Pairs(), ",")
}
func (defaultsFlag) Type() string { return "mapStringString" }

// negatedFlag is a flag that is true by default, for a field whose zero value must be that default.
type negatedFlag struct{ opposite *bool }

func (f negatedFlag) Set(text string) error {
	value, err := strconv.ParseBool(text)
	*f.opposite = !value
	return err
}

func (f negatedFlag) String() string { return strconv.FormatBool(!*f.opposite) }
func (negatedFlag) Type() string     { return "bool" }

// ParseTags checks the value of --extra-loadbalancer-tags.
func ParseTags(flag map[string]string) (cluster.Tags, error) {
	tags := cluster.Tags{}
	for key, value := range flag {
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		if err := annotations.CheckTag(key, value); err != nil {
			return nil, fmt.Errorf("--extra-loadbalancer-tags has %q, %w", key+"="+value, err)
		}
		tags[key] = value
	}
	return tags, nil
}
