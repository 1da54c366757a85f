package outscale

import (
	"bufio"
	"errors"
	"io"
	"net/http"
)

// replyTransport stands between the network and both SDKs. It hands a successful reply to the call's replyReader.
// Without one, it refuses a reply that is empty, which the ELB client would take for a success, or that has no end.
type replyTransport struct{ next http.RoundTripper }

func (t replyTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	succeeded := resp.StatusCode < http.StatusMultipleChoices
	if reply, ok := req.Context().Value(replyKey{}).(*replyReader); ok && succeeded {
		defer resp.Body.Close()
		reply.err = reply.read(resp.Body)
		// The SDK decodes nothing from an empty body.
		resp.Body, resp.ContentLength = http.NoBody, 0
		return resp, nil
	}
	reader := bufio.NewReader(resp.Body)
	if _, err := reader.Peek(1); err != nil && succeeded {
		return nil, errors.Join(errNoResult, resp.Body.Close())
	}
	resp.Body = http.MaxBytesReader(nil, body{reader, resp.Body}, maxItemBytes)
	return resp, nil
}

type body struct {
	io.Reader
	io.Closer
}
