package outscale

import (
	"context"
	"io"
	"net/http"
)

// A WriteFence returns an error while this process must not change the cloud.
type WriteFence func() error

type fenceKey struct{}

// withFence makes fenceTransport ask the fence about the requests of an action that is a write.
func withFence(ctx context.Context, action Action, fence WriteFence) context.Context {
	if fence == nil || action.IsRead() {
		return ctx
	}
	return context.WithValue(ctx, fenceKey{}, fence)
}

// fenceTransport stops a write that the fence forbids. It is the last step before the network, so it comes after every
// wait for the rate limit or for a retry.
type fenceTransport struct{ next http.RoundTripper }

func (t fenceTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	fence, isFenced := req.Context().Value(fenceKey{}).(WriteFence)
	if !isFenced {
		return t.next.RoundTrip(req)
	}
	if err := fence(); err != nil {
		_ = req.Body.Close()
		return nil, err
	}
	// To connect can take seconds, so the body asks again when it is sent. Without its body, a request changes nothing.
	fenced := req.Clone(req.Context())
	fenced.Body = fencedBody{ReadCloser: req.Body, fence: fence}
	if req.GetBody != nil {
		fenced.GetBody = func() (io.ReadCloser, error) {
			body, err := req.GetBody()
			return fencedBody{ReadCloser: body, fence: fence}, err
		}
	}
	return t.next.RoundTrip(fenced)
}

type fencedBody struct {
	io.ReadCloser
	fence WriteFence
}

func (b fencedBody) Read(p []byte) (int, error) {
	if err := b.fence(); err != nil {
		return 0, err
	}
	return b.ReadCloser.Read(p)
}
