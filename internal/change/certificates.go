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

func (c UploadCertificate) Kind() Kind       { return "upload-certificate" }
func (c UploadCertificate) Resource() string { return c.Name }
func (c UploadCertificate) item() string     { return "" }
func (c UploadCertificate) effect() effect   { return creates }
func (c UploadCertificate) String() string {
	return "upload server certificate " + c.Name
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

func (c DeleteCertificate) Kind() Kind       { return "delete-certificate" }
func (c DeleteCertificate) Resource() string { return c.Name }
func (c DeleteCertificate) item() string     { return "" }
func (c DeleteCertificate) effect() effect   { return removes }
func (c DeleteCertificate) String() string {
	return "delete server certificate " + c.Name
}

func (c DeleteCertificate) apply(ctx context.Context, a *Applier, _ Batch) error {
	err := ignoreNotFound(a.inv.Client.DeleteCertificate(ctx, c.Name))
	if err == nil {
		a.inv.Certificates.Removed(c.Name)
	}
	return err
}
