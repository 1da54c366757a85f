package leader

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	coordination "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

// reportRenewals returns a configuration for an elector, whose requests tell the fence what becomes of the Lease.
// It works on the requests because the framework makes its own locks for a leader migration, and shows them to nobody.
func (f *fence) reportRenewals(kubeconfig *rest.Config, validFor time.Duration) *rest.Config {
	reporting := rest.CopyConfig(kubeconfig)
	reporting.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return renewalTransport{next: next, fence: f, validFor: validFor}
	})
	return reporting
}

// renewalTransport takes every write to a Lease that succeeds for a renewal. An elector makes no other.
type renewalTransport struct {
	next     http.RoundTripper
	fence    *fence
	validFor time.Duration
}

func (t renewalTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if !strings.Contains(req.URL.Path, "/apis/"+coordination.GroupName+"/v1/namespaces/") {
		return t.next.RoundTrip(req)
	}
	sentAt := now()
	resp, err := t.next.RoundTrip(req)
	if err != nil || resp.StatusCode >= http.StatusMultipleChoices {
		return resp, err
	}
	lease, err := peekLease(resp)
	if err != nil {
		return nil, fmt.Errorf("cannot read the Lease in the reply: %w", err)
	}
	if err := t.fence.checkHolder(lease.Name, holderOf(lease)); err != nil {
		return nil, err
	}
	if req.Method != http.MethodGet {
		t.fence.recordRenewal(lease.Name, renewal{holder: holderOf(lease), sentAt: sentAt, validFor: t.validFor})
	}
	return resp, nil
}

// WrappedRoundTripper lets client-go reach the connection, to cancel a request.
func (t renewalTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

// peekLease decodes the body of a reply, and leaves it there for the next reader.
func peekLease(resp *http.Response) (*coordination.Lease, error) {
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, err
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	lease := &coordination.Lease{}
	return lease, runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), body, lease)
}
