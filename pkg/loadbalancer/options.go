// Package loadbalancer gives each LoadBalancer Service its LBUs, and keeps them right.
//
// It watches Services and Nodes, turns them into a desired balancer, and has package planner say what that needs.
// The controller applies those plans and reports on them. DryRun and Leftovers show the same plans to the subcommands.
package loadbalancer

import (
	"fmt"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/spec"
)

// Options are the settings that apply to every Service.
type Options struct {
	// Tags go on every LBU.
	Tags cluster.Tags
	// SharedGroup is v0's ElbSecurityGroup.
	SharedGroup cluster.GroupID
	// NoNodeRules is v0's DisableSecurityGroupIngress.
	NoNodeRules bool
	// ReportOnly is --drift-repair=report. A controller takes it from its environment.
	ReportOnly bool
}

// ParseTags checks the value of --extra-loadbalancer-tags.
func ParseTags(flag map[string]string) (cluster.Tags, error) {
	tags := cluster.Tags{}
	for key, value := range flag {
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		if err := spec.CheckTag(key, value); err != nil {
			return nil, fmt.Errorf("--extra-loadbalancer-tags has %q, %w", key+"="+value, err)
		}
		tags[key] = value
	}
	return tags, nil
}
