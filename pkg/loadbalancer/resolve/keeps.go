package resolve

import (
	"fmt"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file keeps the settings that differ at a takeover or an upgrade. Outscale's CCM ignored some edits, and earlier
// releases of osc-ccm read some values in another way. So an LBU can differ from its annotations while clients rely on
// it as it is. Package build says which settings may be kept.

// keep reports a setting that stays as the cloud has it. port is zero if the setting belongs to the whole LBU.
func (r *resolver) keep(setting model.Settings, port outscale.Port, format string, args ...any) {
	r.Kept |= setting
	r.Notes.AddFor(port, model.Kept, "%s. osc-ccm leaves that, because it was so before the takeover or the "+
		"upgrade, and clients may rely on it. To apply what the Service asks for, edit the annotation %s, or set "+
		"osc-load-balancer-apply-kept-settings to true",
		fmt.Sprintf(format, args...), r.desired.Keeps.Of(setting)[0].Annotations)
}

// mayHaveClients is false for an LBU that is still being set up, whose settings are the cloud's defaults.
func (r *resolver) mayHaveClients(lbu *model.LBU) bool {
	source := sourceOfKeptSettings(lbu)
	return len(source.Backends) > 0 || r.Owner.Published.Has(source)
}

// endMatchedKeeps ends the keep of each setting that was compared and does not differ. A later difference is drift.
func (r *resolver) endMatchedKeeps() {
	if len(r.Serving) == 0 || r.WaitsFor != "" {
		return
	}
	unmatched := r.Kept | r.Pending.Settings()
	for _, port := range r.ports {
		unmatched |= port.Frozen
	}
	for _, lbu := range r.LBUs {
		if lbu.Details.ProxyPorts == nil {
			unmatched |= model.Proxy
		}
		if r.zoneOf(lbu.Actual) == "" {
			unmatched |= model.Place
		}
	}
	if r.desired.Selector == nil {
		unmatched |= model.BackendSet
	}
	if r.keepsDefaultCheck() {
		unmatched |= model.HealthCheck
	}
	r.MayKeep &= unmatched
}

// tagKeeps writes down the keeps that hold a setting back, so that they outlast the Service's conditions.
func (r *resolver) tagKeeps() {
	for _, lbu := range r.LBUs {
		tagged := r.desired.Keeps.Among(strings.Fields(lbu.Actual.Tags[model.TagKept])).Settings()
		if keeps := r.desired.Keeps.Of(r.MayKeep & (r.Kept | tagged)); len(keeps) > 0 {
			lbu.Tags[model.TagKept] = model.JoinForTag(keeps.Digests())
		}
	}
}

// isUneditedSinceTakeover reports whether Outscale's CCM made an LBU, and no annotation has changed since. Until then
// osc-ccm does not insist on its own tags, and leaves the old rules on the nodes alone. Clients notice neither.
func (r *resolver) isUneditedSinceTakeover(lbu *model.LBU) bool {
	if lbu.IsNew || !model.IsInherited(lbu.Actual) {
		return false
	}
	if digest, isTagged := lbu.Actual.Tags[model.TagAdoptedWith]; isTagged {
		return digest == r.desired.Annotations
	}
	return !slices.ContainsFunc(r.desired.Records, func(record model.ServiceRecord) bool {
		return record.Exists() && !strings.HasPrefix(record.Spec, r.desired.Annotations)
	})
}
