package annotations

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

const maxName = 32

var nameForm = regexp.MustCompile(`^[a-zA-Z0-9-]+$`)

func (p *parser) buildInstances() {
	count := int(p.instances)
	p.Named = len(p.names) > 0
	if p.Share != "" && len(p.Adopt) > 0 {
		p.fail(
			keyAdopt,
			"cannot be combined with "+oscPrefix+keyShare+"; remove it, since the same share key takes a retained "+
				"LBU back by itself",
		)
	}
	p.readLoadBalancerIP()
	p.checkCount(keyZones, len(p.zones))
	p.checkCount(keySubnets, len(p.subnets))
	if p.has(keyIPs) {
		p.checkCount(keyIPs, len(p.ips))
	}
	if len(p.names) > 0 && len(p.names) < count {
		p.fail(keyName, fmt.Sprintf("names too few LBUs, give %d names", count))
	}
	if p.Internal && p.has(keyIPs) {
		p.fail(keyIPs, "is a public IP, which an internal LBU cannot have; remove one of the two")
	}
	if p.Internal && p.IPPool != "" {
		p.warn(keyPool, "is ignored, as an internal LBU has no public IP")
		p.IPPool = ""
	}
	for i := range count {
		instance := model.Instance{
			Names:  p.namesOf(i),
			Zone:   at(p.zones, i),
			Subnet: at(p.subnets, i),
			IP:     at(p.ips, i),
		}
		for _, earlier := range p.Instances {
			if len(instance.Names) > 0 && slices.Contains(earlier.Names, instance.Names[0]) {
				p.fail(
					keyName,
					fmt.Sprintf(
						"gives two LBUs the name %s, make the names differ within their first %d characters",
						instance.Names[0],
						p.nameLength,
					),
				)
			}
			if instance.IP.IsSet() && instance.IP == earlier.IP {
				p.fail(keyIPs, "gives two LBUs the same IP, use one each")
			}
		}
		p.Instances = append(p.Instances, instance)
	}
}

// at returns an item of a list, or the zero value if the list is too short.
func at[T any](items []T, i int) (item T) {
	if i < len(items) {
		item = items[i]
	}
	return item
}

// checkCount holds a list to one value per LBU. A single LBU takes the first of any number.
func (p *parser) checkCount(suffix string, length int) {
	if p.instances > 1 && length > 0 && length != int(p.instances) {
		p.fail(suffix, fmt.Sprintf("does not match %s, give %d values or none", oscPrefix+keyInstances, p.instances))
	}
}

func (p *parser) readLoadBalancerIP() {
	text := clean(p.service.Spec.LoadBalancerIP)
	if text == "" {
		return
	}
	ip, err := publicIP.parse(text)
	text = clip(text)
	switch {
	case !p.isTrusted():
		p.failField(model.PublicIPs, "spec.loadBalancerIP: %q %v", text, errUntrusted)
	case err != nil:
		p.failField(model.PublicIPs, "spec.loadBalancerIP: %q %v", text, err)
	case p.Internal:
		p.failField(model.PublicIPs, "spec.loadBalancerIP: %q cannot be chosen for an internal LBU, remove it", text)
	case p.instances > 1:
		p.failField(
			model.PublicIPs,
			"spec.loadBalancerIP: %q can serve only one LBU, list one IP each in %s",
			text,
			oscPrefix+keyIPs,
		)
	case len(p.ips) > 0 && p.ips[0] != ip:
		p.failField(model.PublicIPs, "spec.loadBalancerIP: %q differs from %s, keep one", text, oscPrefix+keyIPs)
	default:
		p.ips = []model.PublicIP{ip}
	}
}

// namesOf returns the name of the LBU at a position, followed by the names that Outscale's CCM may have given it.
func (p *parser) namesOf(i int) []cluster.LBUName {
	digits := cluster.OwnerID(p.service.UID).Digits()
	length := int(p.nameLength)
	if name := at(p.names, i); name != "" {
		if !nameForm.MatchString(name) || strings.Trim(cut(name, length), "-") == "" {
			p.NameErrors = append(
				p.NameErrors,
				p.given[keyName].message("is not an LBU name, use letters, digits and dashes"),
			)
			return nil
		}
		return toNames(strings.Trim(cut(name, length), "-"), strings.Trim(cut(name, maxName), "-"))
	}
	// The first LBU keeps its name when the number of instances crosses one.
	letter := "-" + string(rune('a'+i))
	lettered := cut(digits, maxName-len(letter)) + letter
	plain := cut(digits, maxName)
	switch {
	case i > 0:
		return toNames(lettered)
	case p.instances > 1:
		return toNames(lettered, plain, cut(digits, length))
	default:
		return toNames(cut(digits, length), plain, lettered)
	}
}

func cut(text string, length int) string { return text[:min(len(text), length)] }

func toNames(texts ...string) []cluster.LBUName {
	return slices.Compact(lists.Map(texts, func(text string) cluster.LBUName { return cluster.LBUName(text) }))
}
