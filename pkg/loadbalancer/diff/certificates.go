package diff

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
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
	ours := model.CertificatePath(d.target.Certificates.Net, d.target.Owner.ID)
	purpose.Expected = want.FromSecret && d.cloud.Certificates.Any(func(c *outscale.Certificate) bool {
		return c.ORN == have.Certificate && c.Path == ours
	})
	set := change.SetCertificate{LBU: lbu.Name(), Port: want.Port, Certificate: want.Certificate}
	d.add(purpose, set, fmt.Sprintf("port %d of LBU %s serves %s", want.Port, lbu.Name(), have.Certificate))
}

// diffUnusedCertificates deletes the owner's copies that no listener names. An LBU may go on using its old
// certificate for a while, so this waits for one period after the last change to a listener.
func (d *differ) diffUnusedCertificates() {
	for _, lbu := range d.target.LBUs {
		if d.actual.Now.Sub(lbu.Details.ListenersChangedAt) < d.actual.Timing.Period {
			return
		}
	}
	if len(d.target.LBUs) > 0 && slices.ContainsFunc(d.Plan.Steps, changesListeners) {
		return
	}
	deleteUnusedCertificates(&d.Plan, d.cloud, d.target.Certificates)
}

func changesListeners(step change.Step) bool {
	switch step.Change.(type) {
	case change.SetCertificate, change.CreateListener, change.DeleteListener, change.CreateLBU:
		return true
	default:
		return false
	}
}

func deleteUnusedCertificates(plan *change.Plan, cloud inventory.Snapshot, target model.CertificateTarget) {
	if len(cloud.Certificates) == 0 {
		return
	}
	paths := sets.New[string]()
	for _, owner := range target.Owners {
		paths.Insert(model.CertificatePath(target.Net, owner))
	}
	isOurs := func(certificate *outscale.Certificate) bool { return paths.Has(certificate.Path) }
	for _, certificate := range cloud.Certificates.Where(isOurs) {
		isServed := cloud.LBUs.Any(func(lbu *outscale.LBU) bool {
			return slices.ContainsFunc(
				lbu.Listeners,
				func(l outscale.Listener) bool { return l.Certificate == certificate.ORN },
			)
		})
		if !isServed && !target.Wanted.Has(certificate.ORN) {
			plan.AddOptional(change.DeleteCertificate{Name: certificate.Name}, "no listener uses it any more")
		}
	}
}
