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
	send := func(ctx context.Context, _ page) (*http.Response, error) {
		call := c.api.ServerCertificateApi.ReadServerCertificates(ctx)
		return execute(call.ReadServerCertificatesRequest(req))
	}
	found, err := readList(ctx, c, ReadServerCertificates, "ServerCertificates", newCertificate, send)
	if err != nil || path == "" {
		return found, err
	}
	// The filter may match by prefix, as it does in AWS IAM.
	return slices.DeleteFunc(found, func(c *Certificate) bool { return c.Path != path }), nil
}

// CreateCertificate uploads a pair. The path has a slash at each end. A name that is taken is a conflict.
func (c *Client) CreateCertificate(ctx context.Context, name, path string, pair certs.Pair) (*Certificate, error) {
	req := osc.CreateServerCertificateRequest{
		Name:       name,
		Path:       optional(path),
		Body:       pair.Body,
		Chain:      optional(pair.Chain),
		PrivateKey: pair.Key.Reveal(),
	}
	send := func(ctx context.Context) (*http.Response, error) {
		call := c.api.ServerCertificateApi.CreateServerCertificate(ctx)
		return execute(call.CreateServerCertificateRequest(req))
	}
	created, err := create(ctx, c, CreateServerCertificate, req, "ServerCertificate", newCertificate, send)
	if err == nil && created.ORN == "" {
		return nil, badReply(CreateServerCertificate, errNoResult)
	}
	return created, err
}

// DeleteCertificate deletes a certificate. The cloud may allow that while a listener uses it, and break the listener.
func (c *Client) DeleteCertificate(ctx context.Context, name string) error {
	req := osc.DeleteServerCertificateRequest{Name: name}
	return c.write(ctx, DeleteServerCertificate, req, func(ctx context.Context) (*http.Response, error) {
		call := c.api.ServerCertificateApi.DeleteServerCertificate(ctx)
		return execute(call.DeleteServerCertificateRequest(req))
	})
}

type certificateJSON struct{ Name, Path, ORN, UploadDate, ExpirationDate string }

func newCertificate(w certificateJSON) *Certificate {
	return &Certificate{
		Name:     w.Name,
		Path:     w.Path,
		ORN:      w.ORN,
		Uploaded: timestamp(w.UploadDate),
		Expires:  timestamp(w.ExpirationDate),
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
