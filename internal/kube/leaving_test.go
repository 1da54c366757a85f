package kube_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/kube"
)

func TestWhichNodesAreLeaving(t *testing.T) {
	tainted := func(key string) v1.Node { return v1.Node{Spec: v1.NodeSpec{Taints: []v1.Taint{{Key: key}}}} }
	deleted := v1.Node{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now())}}
	for name, c := range map[string]struct {
		node             v1.Node
		leaving, forGood bool
	}{
		"an ordinary node":        {},
		"a cordon":                {node: v1.Node{Spec: v1.NodeSpec{Unschedulable: true}}, leaving: true},
		"a held deletion":         {node: deleted, leaving: true, forGood: true},
		"cluster-autoscaler":      {node: tainted("ToBeDeletedByClusterAutoscaler"), leaving: true, forGood: true},
		"Karpenter":               {node: tainted("karpenter.sh/disrupted"), leaving: true, forGood: true},
		"Karpenter before 1.0":    {node: tainted("karpenter.sh/disruption"), leaving: true, forGood: true},
		"a mere candidate":        {node: tainted("DeletionCandidateOfClusterAutoscaler")},
		"a new node of Karpenter": {node: tainted("karpenter.sh/unregistered")},
		"an unreachable node":     {node: tainted(v1.TaintNodeUnreachable)},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, c.leaving, kube.IsLeaving(&c.node))
			assert.Equal(t, c.forGood, kube.IsBeingRemoved(&c.node))
		})
	}
}
