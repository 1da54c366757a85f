package outscale

import (
	"context"
	"net/http"
	"slices"
	"time"

	osc "github.com/outscale/osc-sdk-go/v2"

	"github.com/osc-ccm/osc-ccm/internal/certs"
)

// Certificate is a server certificate of the account. It has no tags, and no read gives its contents.
type Certificate struct {
	// Name is unique in the account, whatever the path.
	Name string
	Path string
	// ORN is what a listener names.
	ORN string
	// Uploaded and Expires are zero if the reply lacks them, as that of a creation may.
	Uploaded, Expires time.Time
}

// ReadCertificates returns the certificates that have exactly this path, or all of the account's if it is empty.
func (c *Client) ReadCertificates(ctx context.Context, path string) ([]*Certificate, error) {
	var req osc.ReadServerCertificatesRequest
	if path != "" {
		req.Filters = &osc.FiltersServerCertificate{Paths: &[]string{path}}
	}
	found, err := readPages(ctx, c, ReadServerCertificates, newCertificate, func(ctx context.Context, _ *string) (page[osc.ServerCertificate], *http.Response, error) {
		r, resp, err := c.api.ServerCertificateApi.ReadServerCertificates(ctx).ReadServerCertificatesRequest(req).Execute()
		return page[osc.ServerCertificate]{items: r.ServerCertificates}, resp, err
	})
	// The filter may match by prefix, as that of the API which it imitates does.
	return slices.DeleteFunc(found, func(c *Certificate) bool { return path != "" && c.Path != path }), err
}

// CreateCertificate uploads a pair. The path has a slash at each end. A name that is taken is a conflict.
func (c *Client) CreateCertificate(ctx context.Context, name, path string, pair certs.Pair) (*Certificate, error) {
	r, err := call(ctx, c, CreateServerCertificate, func(ctx context.Context) (osc.CreateServerCertificateResponse, *http.Response, error) {
		r, resp, err := c.api.ServerCertificateApi.CreateServerCertificate(ctx).CreateServerCertificateRequest(osc.CreateServerCertificateRequest{
			Name: name, Path: optional(path), Body: pair.Body, Chain: optional(pair.Chain), PrivateKey: pair.Key.Reveal(),
		}).Execute()
		return r, resp, required(optional(r.ServerCertificate.GetOrn()), err)
	})
	if err != nil {
		return nil, err
	}
	return newCertificate(*r.ServerCertificate), nil
}

// DeleteCertificate deletes a certificate. The cloud may allow that while a listener uses it, and break the listener.
func (c *Client) DeleteCertificate(ctx context.Context, name string) error {
	_, err := call(ctx, c, DeleteServerCertificate, func(ctx context.Context) (osc.DeleteServerCertificateResponse, *http.Response, error) {
		return c.api.ServerCertificateApi.DeleteServerCertificate(ctx).DeleteServerCertificateRequest(osc.DeleteServerCertificateRequest{
			Name: name,
		}).Execute()
	})
	return err
}

func newCertificate(w osc.ServerCertificate) *Certificate {
	return &Certificate{
		Name: w.GetName(), Path: w.GetPath(), ORN: w.GetOrn(),
		Uploaded: timestamp(w.GetUploadDate()), Expires: timestamp(w.GetExpirationDate()),
	}
}

// timestamp returns the zero time for an absent field. The API writes an offset with or without its colon.
func timestamp(s string) time.Time {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700"} {
		if t, err := time.Parse(layout, s); err == nil {
			return t.UTC()
		}
	}
	return time.Time{}
}
