package outscale

import (
	"bufio"
	"errors"
	"io"
	"net/http"
)

// boundedTransport refuses a reply that is empty, which the ELB client would take for a success, or that has no end.
type boundedTransport struct{ next http.RoundTripper }

func (t boundedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	reader := bufio.NewReader(resp.Body)
	if _, err := reader.Peek(1); err != nil && resp.StatusCode < http.StatusMultipleChoices {
		return nil, errors.Join(errNoResult, resp.Body.Close())
	}
	resp.Body = http.MaxBytesReader(nil, body{reader, resp.Body}, maxReplyBytes)
	return resp, nil
}

type body struct {
	io.Reader
	io.Closer
}
