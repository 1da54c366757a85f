package diff

import (
	"fmt"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

func (d *differ) diffUploads() {
	for _, upload := range d.target.Certificates.Upload {
		d.Add(upload, "the Service's Secret has a certificate that the cloud lacks")
	}
}

// diffCertificate switches the certificate of a listener in place.
func (d *differ) diffCertificate(lbu *model.LBU, have outscale.Listener, want model.Listener) {
	purpose := listenerPurpose(want.Port)
	// A listener that serves an earlier copy of the Secret shows a renewal, even one that no process saw.
	ours := model.CopiesOf(d.cloud, d.target.Certificates.Net, d.target.Owner.ID)
	isServed := func(c model.Copy) bool { return c.ORN == have.Certificate }
	purpose.Expected = want.FromSecret && slices.ContainsFunc(ours, isServed)
	set := change.SetCertificate{LBU: lbu.Name(), Port: want.Port, Certificate: want.Certificate}
	d.add(purpose, set, fmt.Sprintf("port %d of LBU %s serves %s", want.Port, lbu.Name(), have.Certificate))
}

// diffUnusedCertificates deletes the owner's copies that no listener names. An LBU may go on using its old
// certificate for a while, so this waits for one period after the last change to a listener.
func (d *differ) diffUnusedCertificates() {
	if len(d.cloud.Certificates) == 0 {
		return
	}
	for _, lbu := range d.target.LBUs {
		if d.actual.Now.Sub(lbu.Details.ListenersChangedAt) < d.actual.Timing.Period {
			return
		}
	}
	if len(d.target.LBUs) > 0 && slices.ContainsFunc(d.Plan.Steps, changesListeners) {
		return
	}
	target := d.target.Certificates
	for _, uploaded := range model.CopiesOf(d.cloud, target.Net, target.Owners...) {
		if !target.Wanted.Has(uploaded.ORN) && len(uploaded.Users(d.cloud)) == 0 {
			d.AddOptional(change.DeleteCertificate{Name: uploaded.Name}, "no listener uses it any more")
		}
	}
}

func changesListeners(step change.Step) bool {
	switch step.Change.(type) {
	case change.SetCertificate, change.CreateListener, change.DeleteListener, change.CreateLBU:
		return true
	default:
		return false
	}
}
