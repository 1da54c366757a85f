package drift

import (
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// History is what one call of Filter hands to the next. The zero value is that of a process that has just started,
// which then goes by the Services' records.
type History struct {
	// desired and backends are those of the last call.
	desired  *model.Desired
	backends *model.Backends
	// kept are the settings that were left as the cloud had them.
	kept model.Settings
	// edited has the items with an edit under way.
	edited model.Items
	// held has a digest of each repair that is held back.
	held sets.Set[string]
}

// LastDesired returns what the Services asked for at the last call. It is empty before the first.
func (h History) LastDesired() model.Desired {
	if h.desired == nil {
		return model.Desired{}
	}
	return *h.desired
}

// Editing returns the settings that have an edit under way.
func (h History) Editing() model.Settings {
	settings := h.edited.Settings()
	// A new LBU has yet to get its backends.
	if h.edited.SingleSettings().Has(model.Setup) {
		settings |= model.BackendSet
	}
	return settings
}

// editsUpTo returns the items that are edited, those that have changed since the last call included.
func (h History) editsUpTo(desired model.Desired, target model.Target) model.Items {
	edited := h.edited.Clone()
	if h.desired == nil {
		edited.AddAll(editedSinceRecords(desired.Records, target.Backends))
	} else {
		edited.Add(changedItems(*h.desired, desired)...)
		edited.Add(changedBackends(h.backends, target.Backends)...)
	}
	// A setting that was kept as it was, and no longer is, may have been edited meanwhile.
	edited.AddAll(h.kept &^ (target.Frozen | target.Kept))

	// An LBU that is being adopted, or an owner that was never served, has nothing that could have drifted.
	wasNeverServed := len(desired.Owner.Had)+len(desired.Owner.Published)+len(target.Serving) == 0
	if target.Adopt != nil || wasNeverServed {
		edited.AddAll(model.AllSettings)
	}
	return edited
}

func (h History) heldRepairs(desired model.Desired) sets.Set[string] {
	if h.desired != nil {
		return h.held
	}
	held := sets.New[string]()
	for _, record := range desired.Records {
		held.Insert(record.Held...)
	}
	return held
}

func changedBackends(before, after *model.Backends) []model.Item {
	if before.Digest == after.Digest {
		return nil
	}
	left, joined := model.CompareSorted(before.IDs, after.IDs)
	return lists.Map(slices.Concat(left, joined), model.BackendItem)
}

// changedItems returns the items in which two desired states differ.
func changedItems(before, after model.Desired) []model.Item {
	if reflect.DeepEqual(before, after) {
		return nil
	}
	was := itemsOf(before)
	is := itemsOf(after)
	var changed []model.Item
	for item := range sets.KeySet(was).Union(sets.KeySet(is)) {
		if was[item] != is[item] {
			changed = append(changed, item)
		}
	}
	return changed
}

// itemsOf returns the value of every item but the backends. The values are only ever compared with each other.
func itemsOf(d model.Desired) map[model.Item]string {
	const present = "present"
	values := map[model.Item]string{
		{Setting: model.Type}:        fmt.Sprint(d.Internal, d.TypeSet),
		model.NodeRuleSourceItem:     fmt.Sprint(d.Groups, d.Internal, d.NoNodeRules),
		{Setting: model.Tags}:        fmt.Sprint(d.Tags, d.Retain),
		{Setting: model.HealthCheck}: fmt.Sprint(d.HealthCheck, d.CheckTimingSet),
		{Setting: model.Attributes}:  fmt.Sprint(d.Attributes, d.DrainingSet),
		{Setting: model.AccessLog}:   fmt.Sprint(d.AccessLog),
	}
	for i, instance := range d.Instances {
		values[model.InstanceItem(model.Instances, i)] = fmt.Sprint(instance.Names)
		place := fmt.Sprintln(instance.Subnet, instance.Zone)
		values[model.Item{Setting: model.Place}] += place
		values[model.NodeRuleSourceItem] += place
		values[model.InstanceItem(model.PublicIPs, i)] = fmt.Sprint(instance.IP, d.IPPool)
	}
	for _, id := range d.Groups {
		values[model.GroupItem(id)] = present
	}
	values[model.PortItem(model.NodeRules, d.HealthCheck.Port)] = present + string(d.TargetRole)

	for _, port := range d.Ports {
		listener := fmt.Sprint(port.Listener, port.Certificate, port.Private)
		if port.Pair != nil {
			listener += port.Pair.Digest
		}
		values[model.PortItem(model.Listeners, port.Port)] = listener
		values[model.PortItem(model.NodeRules, port.BackendPort)] = present + string(d.TargetRole)
		// The source ranges decide whether these groups are attached, and so by which rules the nodes admit the LBU.
		for _, id := range port.AccessGroups {
			access := fmt.Sprint(port.Port, port.Sources)
			values[model.GroupItem(id)] += access
			values[model.NodeRuleSourceItem] += access
		}
		if port.Proxy {
			values[model.PortItem(model.Proxy, port.BackendPort)] = present
		}
		if port.Cookie != (model.Cookie{}) {
			values[model.PortItem(model.Cookies, port.Port)] = fmt.Sprint(port.Cookie)
		}
		if !port.Frozen.Has(model.Sources) {
			for _, source := range port.Sources {
				values[model.SourceItem(network.FromRange(port.Port, source))] = present
			}
		}
	}
	return values
}
