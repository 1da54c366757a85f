package model_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

func TestItems(t *testing.T) {
	nodeA := model.BackendItem("i-a")
	nodeB := model.BackendItem("i-b")
	office := model.Item{Setting: model.Sources, ID: "office"}
	single := func(items ...model.Item) model.Items {
		var set model.Items
		set.Add(items...)
		return set
	}
	var allNodes model.Items
	allNodes.AddAll(model.BackendSet)

	for name, c := range map[string]struct {
		set  model.Items
		want []model.Item
	}{
		"the zero value":         {model.Items{}, nil},
		"one item":               {single(nodeA), []model.Item{nodeA}},
		"a whole setting":        {allNodes, []model.Item{nodeA, nodeB}},
		"a source is any source": {single(office), []model.Item{office, model.AnySourceItem}},
		"a union": {
			single(office).Union(allNodes),
			[]model.Item{nodeA, nodeB, office, model.AnySourceItem},
		},
		"items that both have":        {single(nodeA, nodeB).Intersection(single(nodeB, office)), []model.Item{nodeB}},
		"items of a whole setting":    {single(nodeA, office).Intersection(allNodes), []model.Item{nodeA}},
		"a whole setting, with items": {allNodes.Intersection(single(nodeA, office)), []model.Item{nodeA}},
		"a whole setting twice":       {allNodes.Intersection(allNodes), []model.Item{nodeA, nodeB}},
	} {
		got := lists.Select([]model.Item{nodeA, nodeB, office, model.AnySourceItem}, c.set.Has)
		assert.ElementsMatch(t, c.want, got, name)
	}

	original := single(nodeA)
	original.Union(single(nodeB))
	assert.False(t, original.Has(nodeB), "a union leaves its operands alone")
	assert.False(t, allNodes.HasSingle(nodeA))
}
