package planner

import (
	"fmt"
	"path"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// FromSecret stands for the certificate of a listener until the copy of its Secret has an ORN.
const FromSecret = "(from a Secret)"

// certificatePath marks an owner's uploads, which take no tags. It is a stored format.
func certificatePath(cloud inventory.Snapshot, owner cluster.OwnerID) string {
	return "/osc-ccm/" + cluster.Digest([]string{string(cloud.Net), string(owner)}) + "/"
}

// certificateName is unique in the account, and says what the upload holds.
func (p *planner) certificateName(port Port) string {
	return "osc-ccm-" + path.Base(certificatePath(p.cloud, p.want.Owner.ID)) + "-" + port.Pair.Digest[:16]
}

// planUploads gives each port that uses a Secret the ORN of its copy. Until there is one, the port stays as it is,
// so the old certificate keeps serving and no port falls back to plain text.
func (p *planner) planUploads() {
	if !slices.ContainsFunc(p.want.Ports, func(port Port) bool { return port.Certificate == FromSecret }) {
		return
	}
	p.want.Ports = slices.Clone(p.want.Ports)
	planned := map[string]bool{}
	for i, port := range p.want.Ports {
		if port.Certificate != FromSecret {
			continue
		}
		if port.Pair != nil && p.cloud.Certificates != nil && !port.Frozen.Has(Listeners) {
			name := p.certificateName(port)
			if upload := p.cloud.Certificates[name]; upload != nil {
				p.want.Ports[i].Certificate = upload.ORN
				continue
			}
			if !planned[name] {
				planned[name] = true
				p.addStep(false, change.UploadCertificate{Name: name, Path: certificatePath(p.cloud, p.want.Owner.ID), Pair: *port.Pair},
					"the Service's Secret has a certificate that the cloud lacks")
			}
		}
		p.want.Ports[i].Frozen |= Listeners
		for it := range (Desired{Ports: []Port{port}}).portItems() {
			p.postpone(it)
		}
		// Without its TLS ports, a Service of its own would be published half made.
		if p.want.Owner.Share == "" {
			p.want.Frozen |= Listeners
		}
	}
}

// planCertificate switches a listener's certificate. No record covers a Secret, but a listener that serves an earlier
// copy of it shows a renewal. That is an edit, which no pause holds back.
func (p *planner) planCertificate(t *target, want Port, old outscale.Listener) {
	it, ours := portItem(Listeners, want.Port), certificatePath(p.cloud, p.want.Owner.ID)
	if want.Pair != nil && p.cloud.Certificates.Any(func(c *outscale.Certificate) bool { return c.ORN == old.Certificate && c.Path == ours }) {
		p.History.edits[it] = true
	}
	p.add(it, change.SetCertificate{LBU: t.lbu.Name, Port: want.Port, Certificate: want.Certificate},
		fmt.Sprintf("port %d of LBU %s serves %s", want.Port, t.lbu.Name, old.Certificate))
}

// planUnusedCertificates deletes the owner's uploads that no listener names, once the last change of one has settled.
func (p *planner) planUnusedCertificates() {
	if slices.ContainsFunc(p.Plan.Steps, func(step change.Step) bool {
		switch step.Change.(type) {
		case change.SetCertificate, change.CreateListener, change.DeleteListener, change.CreateLBU:
			return true
		default:
			return false
		}
	}) {
		p.History.listenersChangedAt = p.observed.Now
	} else if p.observed.Now.Sub(p.History.listenersChangedAt) >= p.observed.Settle {
		p.planCertificateRemoval()
	}
}

func (p *planner) planCertificateRemoval() {
	if len(p.cloud.Certificates) == 0 {
		return
	}
	// The Service that had one of the owner's LBUs before may have left some too.
	owners := []cluster.OwnerID{p.want.Owner.ID}
	for _, lbu := range p.owned.LBUs {
		owners = append(owners, cluster.OwnerID(lbu.Tags[tagTakenFrom]))
	}
	removeUnusedUploads(&p.Plan, p.cloud, owners, listenersOf(p.want.Ports))
}

// removeUnusedUploads deletes those uploads of some owners that no listener names, in the cloud or among the wanted.
func removeUnusedUploads(p *change.Plan, cloud inventory.Snapshot, owners []cluster.OwnerID, wanted []outscale.Listener) {
	paths := lists.Set(lists.Map(owners, func(owner cluster.OwnerID) string { return certificatePath(cloud, owner) }))
	for _, upload := range cloud.Certificates.Where(func(c *outscale.Certificate) bool { return paths[c.Path] }) {
		names := func(l outscale.Listener) bool { return l.Certificate == upload.ORN }
		if !slices.ContainsFunc(wanted, names) && !cloud.LBUs.Any(func(l *outscale.LBU) bool { return slices.ContainsFunc(l.Listeners, names) }) {
			p.AddOptional(change.DeleteCertificate{Name: upload.Name}, "no listener uses it any more")
		}
	}
}
