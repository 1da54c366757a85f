package target

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestTheOldestReadyNodeAnswersForTheMetadataService(t *testing.T) {
	const vm = "aws:///eu-west-2a/i-00000001"
	node := func(name string, age time.Duration, ready v1.ConditionStatus, providerID string) *v1.Node {
		return &v1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.NewTime(time.Now().Add(-age))},
			Spec:       v1.NodeSpec{ProviderID: providerID},
			Status:     v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: ready}}},
		}
	}
	young := node("young", time.Minute, v1.ConditionTrue, vm)
	old := node("old", time.Hour, v1.ConditionTrue, vm)
	down := node("down", 2*time.Hour, v1.ConditionFalse, vm)
	laptop := node("laptop", 3*time.Hour, v1.ConditionTrue, "kind://docker/kind/laptop")

	for name, c := range map[string]struct {
		nodes []*v1.Node
		want  *v1.Node
	}{
		"the older of two":        {[]*v1.Node{old, young}, old},
		"a ready one, if younger": {[]*v1.Node{down, young}, young},
		"any VM, if none is up":   {[]*v1.Node{laptop, down}, down},
		"none, if none is a VM":   {[]*v1.Node{laptop}, nil},
	} {
		host, found := chooseNodeHost(c.nodes)
		assert.Equal(t, c.want, host.node, name)
		assert.Equal(t, c.want != nil, found, name)
	}
}
