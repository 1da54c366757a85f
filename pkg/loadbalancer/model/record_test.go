package model_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// Later releases read these texts, so a change to any of them needs a way to read the old one.
func TestTheRecordKeepsItsStoredText(t *testing.T) {
	const head = "Last applied spec a1-b2 on nodes c3 with tags d4"
	digests := model.Digests{Spec: "a1-b2", Nodes: "c3", Tags: "d4"}
	for text, record := range map[string]model.Record{
		head: {Digests: digests},
		head + "; applying spec nodes tags address": {
			Digests:  digests,
			Applying: []model.Part{model.SpecPart, model.NodesPart, model.TagsPart, model.AddressPart},
		},
		head + "; holding 4d73f127 8e6604bc; lbus web-a web-b; pins 192.0.2.1; type internal": {
			Digests:  digests,
			Held:     []string{"4d73f127", "8e6604bc"},
			LBUs:     []cluster.LBUName{"web-a", "web-b"},
			Pins:     []netip.Addr{netip.MustParseAddr("192.0.2.1")},
			KeptType: model.InternalType,
		},
		head + "; type public; share edge; terms e5; ports 80 443": {
			Digests:        digests,
			KeptType:       model.PublicType,
			Share:          "edge",
			SharedSettings: "e5",
			Ports:          []outscale.Port{80, 443},
		},
	} {
		const remark = "; this is osc-ccm's own record, and needs no action"
		assert.Equal(t, text+remark, record.String())
		assert.Equal(t, record, model.ParseRecord(text+remark))
		assert.Equal(t, record, model.ParseRecord(text), "format 2 has no remark")
	}
}

func TestOlderNewerAndDamagedRecordsAreRead(t *testing.T) {
	const head = "Last applied spec a1-b2 on nodes c3 with tags d4"
	digests := model.Digests{Spec: "a1-b2", Nodes: "c3", Tags: "d4"}
	for name, c := range map[string]struct {
		text string
		want model.Record
	}{
		"format 1": {
			"Last applied spec a1-b2 on nodes c3",
			model.Record{Digests: model.Digests{Spec: "a1-b2", Nodes: "c3"}},
		},
		"an unknown section": {head + "; colour red; share edge", model.Record{Digests: digests, Share: "edge"}},
		"bad values": {
			head + "; pins nowhere; ports 70000 x 80",
			model.Record{Digests: digests, Ports: []outscale.Port{80}},
		},
		"another text": {"All is well", model.Record{}},
		"no text":      {"", model.Record{}},
	} {
		assert.Equal(t, c.want, model.ParseRecord(c.text), name)
	}
}

func TestTheDigestOfTheBackendsIsTheCRCOfTheirSortedIDs(t *testing.T) {
	// cbf43926 is the check value of CRC-32, that of "123456789".
	backends := model.NewBackends(nil, map[cluster.VMID]model.Node{"789": {}, "123": {}, "456": {}, "999": {}})
	assert.Equal(t, "cbf43926", backends.Without([]cluster.VMID{"999"}).Digest)
}
