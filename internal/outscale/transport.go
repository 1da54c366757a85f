package outscale

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
)

const (
	// maxReplyBytes is five times the list of 500 LBUs that have 1,000 backends each.
	maxReplyBytes = 32 << 20
	// maxErrorBytes is far more than an error of the API or the page of a gateway needs.
	maxErrorBytes = 1 << 20
)

var (
	errNoResult = errors.New("the reply lacks its result")
	errTooLarge = fmt.Errorf("the reply is too large: the limit is %d MiB", maxReplyBytes>>20)
)

type bodyKey struct{}

// captureBody makes replyTransport store a successful reply in body, and give the SDK an empty one.
func captureBody(ctx context.Context, body *[]byte) context.Context {
	return context.WithValue(ctx, bodyKey{}, body)
}

// replyTransport stands between the network and both SDKs, and limits the size of every reply.
type replyTransport struct{ next http.RoundTripper }

func (t replyTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode >= http.StatusMultipleChoices {
		resp.Body = http.MaxBytesReader(nil, resp.Body, maxErrorBytes)
		return resp, nil
	}

	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes+1))
	switch {
	case err != nil:
		return nil, err
	case len(body) > maxReplyBytes:
		return nil, errTooLarge
	case len(body) == 0:
		// The ELB client would take an empty reply for a success.
		return nil, errNoResult
	}
	if captured, ok := req.Context().Value(bodyKey{}).(*[]byte); ok {
		*captured = body
		body = nil
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	resp.ContentLength = int64(len(body))
	return resp, nil
}
