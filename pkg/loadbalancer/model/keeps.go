package model

import (
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/lists"
)

// Keep allows one setting to stay as the cloud has it, although the Service asks for something else. A takeover from
// Outscale's CCM and an upgrade of osc-ccm both give these, so that neither cuts off a Service that works.
//
// A keep ends when the setting's own annotations change, or once the cloud is seen to match them.
type Keep struct {
	Setting Settings
	// Annotations names those that ask for the setting.
	Annotations string
	// Digest covers their values. It stands for the keep in the record and in TagKept.
	Digest string
}

// Keeps are those of one Service, or of all the Services of a balancer.
type Keeps []Keep

// Settings returns the settings that may be kept.
func (k Keeps) Settings() Settings {
	var settings Settings
	for _, keep := range k {
		settings |= keep.Setting
	}
	return settings
}

// Of returns the keeps of some settings.
func (k Keeps) Of(settings Settings) Keeps {
	return lists.Select(k, func(keep Keep) bool { return settings.Has(keep.Setting) })
}

// Among returns the keeps that have one of some digests.
func (k Keeps) Among(digests []string) Keeps {
	return lists.Select(k, func(keep Keep) bool { return slices.Contains(digests, keep.Digest) })
}

// Digests returns the keeps in the form in which they are stored.
func (k Keeps) Digests() []string {
	return lists.Without(lists.Map(k, func(keep Keep) string { return keep.Digest }), nil)
}
