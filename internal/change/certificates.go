package change

import (
	"context"

	"github.com/osc-ccm/osc-ccm/internal/certs"
)

// UploadCertificate creates a server certificate.
type UploadCertificate struct {
	Name, Path string
	Pair       certs.Pair
}

func (c UploadCertificate) describe() description {
	return description{
		kind:     "upload-certificate",
		resource: c.Name,
		effect:   creates,
		text:     textf("upload server certificate %s", c.Name),
	}
}

func (c UploadCertificate) apply(ctx context.Context, a *Applier, _ Batch) error {
	certificate, err := a.inv.Client.CreateCertificate(ctx, c.Name, c.Path, c.Pair)
	if err == nil {
		certificate.Expires = c.Pair.NotAfter
		a.inv.Certificates.Added(c.Name, certificate)
	}
	return err
}

// DeleteCertificate deletes a server certificate that osc-ccm uploaded.
type DeleteCertificate struct {
	Name string
}

func (c DeleteCertificate) describe() description {
	return description{
		kind:     "delete-certificate",
		resource: c.Name,
		effect:   removes,
		text:     textf("delete server certificate %s", c.Name),
	}
}

func (c DeleteCertificate) apply(ctx context.Context, a *Applier, _ Batch) error {
	err := ignoreNotFound(a.inv.Client.DeleteCertificate(ctx, c.Name))
	if err == nil {
		a.inv.Certificates.Removed(c.Name)
	}
	return err
}
