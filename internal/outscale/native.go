package outscale

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/lists"
)

// The SDK encodes and signs the requests to the native API, but this file decodes the replies. The SDK decodes every
// field, so it fails on a new value of an enumeration that osc-ccm never looks at.

const (
	maxFilterValues = 100
	pageSize        = int32(1000)
	// smallPageSize is for VMs whose user data, up to 500 KiB each, makes a full page too large.
	smallPageSize = int32(50)
	// maxItems bounds a list over all its pages, in case the API never stops paging.
	maxItems = 100_000
)

// sdkCall is a request of the SDK that is ready to be sent.
type sdkCall[Reply any] interface {
	Execute() (Reply, *http.Response, error)
}

// execute sends a request of the SDK, and drops the SDK's own view of the reply.
func execute[Reply any](call sdkCall[Reply]) (*http.Response, error) {
	_, resp, err := call.Execute()
	return resp, err
}

// result is the one field that a caller wants from a reply.
type result[T any] struct {
	value         T
	nextPageToken string
}

// callNative makes a call and decodes one field of its reply. A reply that lacks the field is a Transient error,
// because the "{}" of a gateway must not pass for a success or for an empty list.
func callNative[T any](ctx context.Context, c *Client, s scope, field string, send Request) (result[T], error) {
	var decoded result[T]
	err := c.call(ctx, s, func(ctx context.Context) (*http.Response, error) {
		var body []byte
		resp, err := send(captureBody(ctx, &body))
		if err != nil {
			return resp, err
		}
		decoded, err = decodeResult[T](body, field)
		return resp, err
	})
	return decoded, err
}

func decodeResult[T any](body []byte, field string) (result[T], error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(body, &fields); err != nil {
		return result[T]{}, err
	}
	value, ok := fields[field]
	if !ok || string(value) == "null" {
		return result[T]{}, errNoResult
	}
	var decoded result[T]
	if err := json.Unmarshal(value, &decoded.value); err != nil {
		return result[T]{}, err
	}
	if token, ok := fields["NextPageToken"]; ok {
		if err := json.Unmarshal(token, &decoded.nextPageToken); err != nil {
			return result[T]{}, err
		}
	}
	return decoded, nil
}

// write makes a change whose reply is of no use. req is the body that send sends.
func (c *Client) write(ctx context.Context, action Action, req any, send Request) error {
	_, err := callNative[struct{}](ctx, c, scopeOf(action, req), "ResponseContext", send)
	return err
}

// create is write for a reply that has the new resource in a field.
func create[Wire, T any](
	ctx context.Context, c *Client, action Action, req any, field string, fromWire func(Wire) *T, send Request,
) (*T, error) {
	created, err := callNative[Wire](ctx, c, scopeOf(action, req), field, send)
	if err != nil {
		return nil, err
	}
	return fromWire(created.value), nil
}

// page says which page to ask for. An action that does not page ignores it.
type page struct {
	token *string
	size  *int32
}

// readList returns all pages of the list in a field, or none. An item may appear twice if the list changed meanwhile.
func readList[Wire, T any](
	ctx context.Context, c *Client, action Action, field string, fromWire func(Wire) T,
	sendPage func(context.Context, page) (*http.Response, error),
) ([]T, error) {
	var items []T
	next := page{size: new(pageSize)}
	send := func(ctx context.Context) (*http.Response, error) { return sendPage(ctx, next) }
	seenTokens := sets.New[string]()
	for {
		reply, err := callNative[[]Wire](ctx, c, scope{action: action}, field, send)
		if isTooLarge(err) && action == ReadVms && *next.size > smallPageSize {
			next.size = new(smallPageSize)
			continue
		}
		if err != nil {
			return nil, err
		}
		items = append(items, lists.Map(reply.value, fromWire)...)
		switch {
		case len(items) > maxItems:
			return nil, badReply(action, fmt.Errorf("the list is too long: the limit is %d items", maxItems))
		case reply.nextPageToken == "":
			return items, nil
		case seenTokens.Has(reply.nextPageToken):
			return nil, badReply(action, errors.New("the API repeats a page"))
		}
		seenTokens.Insert(reply.nextPageToken)
		next.token = new(reply.nextPageToken)
	}
}
