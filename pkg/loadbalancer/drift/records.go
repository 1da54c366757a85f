package drift

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file carries a History over a restart, through the record in each Service's condition. A record knows only
// whether a whole part was being edited. So after a restart in the middle of an edit, drift may count as part of it.

// The settings that follow from each part of a record.
const (
	specSettings  = model.AllSettings &^ model.BackendSet
	nodesSettings = model.BackendSet
	tagsSettings  = model.Tags
)

// maxHeld keeps a record within the size of a condition.
const maxHeld = 700

// editedSinceRecords returns the settings that have changed since the records were written, or were being edited then.
func editedSinceRecords(records []model.ServiceRecord, backends *model.Backends) model.Settings {
	var edited model.Settings
	anyWasServed := false
	for _, record := range records {
		edited |= record.Reinterpreted
		if record.Spec != record.Now.Spec || record.IsApplying(model.SpecPart) {
			edited |= specSettings
		}
		if record.Nodes != backends.Digest || record.IsApplying(model.NodesPart) {
			edited |= nodesSettings
		}
		if record.Tags != record.Now.Tags || record.IsApplying(model.TagsPart) {
			edited |= tagsSettings
		}
		// A port of a shared LBU can come free without any edit of the Service that waits for it.
		if record.Share != "" && !slices.Equal(record.Ports, record.PortsNow) {
			edited |= model.PortSettings | model.NodeRules
		}
		anyWasServed = anyWasServed || record.Share == "" || record.HasSharedPorts()
	}
	// Services that only ever waited for a port have a record too, and nothing that could have drifted.
	if !anyWasServed {
		return model.AllSettings
	}
	return edited
}

// Record returns a Service's record with the state of the edits and of the held repairs. A part counts as applied
// once none of its settings is being edited.
func (h History) Record(service model.ServiceRecord) model.Record {
	record := service.Record
	record.Applying = nil
	editing := h.Editing()
	advance := func(part model.Part, settings model.Settings, applied, now string) string {
		if !editing.Has(settings) {
			return now
		}
		record.Applying = append(record.Applying, part)
		return cmp.Or(applied, now)
	}
	record.Spec = advance(model.SpecPart, specSettings, service.Spec, service.Now.Spec)
	record.Nodes = advance(model.NodesPart, nodesSettings, service.Nodes, h.backends.Digest)
	record.Tags = advance(model.TagsPart, tagsSettings, service.Tags, service.Now.Tags)
	record.First = !service.WasApplied() && record.IsApplying(model.SpecPart)

	held := sets.List(h.held)
	record.Held = held[:min(len(held), maxHeld)]
	return record
}
