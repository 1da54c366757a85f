package outscale

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	osc "github.com/outscale/osc-sdk-go/v2"
)

// Denied reports whether the action was refused lately and is being held back.
func (c *Client) Denied(action Action) bool {
	return ClassOf(c.gate.held(c.credentials(), action)) == Denied
}

// CheckPermission asks whether the credentials may call an action of the native API, and changes nothing.
// The request names no resource, so any answer but a refusal counts as yes.
func (c *Client) CheckPermission(ctx context.Context, action Action) (bool, error) {
	_, err := call(ctx, c, action, func(ctx context.Context) (struct{}, *http.Response, error) {
		resp, err := c.dryRun(action)(ctx)
		return struct{}{}, resp, err
	})
	switch ClassOf(err) {
	case Denied:
		return false, nil
	case Invalid, NotFound:
		return true, nil
	default:
		return err == nil, err
	}
}

// dryRun builds the request itself, because the SDK has no way to call an action by name.
func (c *Client) dryRun(action Action) request {
	const body = `{"DryRun":true}`
	return func(ctx context.Context) (*http.Response, error) {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.endpoint+"/"+action.Name(), strings.NewReader(body))
		if err != nil {
			return nil, err
		}
		req.Header.Set("Content-Type", "application/json")
		keys, _ := ctx.Value(osc.ContextAWSv4).(osc.AWSv4)
		sum := sha256.Sum256([]byte(body))
		// The SDK signs for this region whichever one it calls.
		if err := v4.NewSigner().SignHTTP(ctx, aws.Credentials{AccessKeyID: keys.AccessKey, SecretAccessKey: keys.SecretKey},
			req, hex.EncodeToString(sum[:]), "oapi", "eu-west-2", time.Now()); err != nil {
			return nil, err
		}
		resp, err := c.http.Do(req)
		if err != nil {
			return nil, err
		}
		defer resp.Body.Close()
		reply, err := io.ReadAll(resp.Body)
		if err == nil && resp.StatusCode != http.StatusOK {
			err = errorBody(reply)
		} else if err == nil && !json.Valid(reply) {
			err = errNoResult
		}
		return resp, err
	}
}

// errorBody is an error reply, in the shape that the SDK's own errors have.
type errorBody []byte

func (b errorBody) Error() string { return "the API returned an error" }
func (b errorBody) Body() []byte  { return b }
