package outscale

import (
	"fmt"
	"net"
	"net/http"
	"syscall"
	"testing"

	"github.com/golang/mock/gomock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"
)

func TestAPIErrorsGetTheirClass(t *testing.T) {
	for _, tt := range []struct {
		call  operation
		reply reply
		want  Class
	}{
		{writeOAPI, oapiFailure(400, "5030", ""), NotFound},
		{writeOAPI, oapiFailure(409, "6031", ""), Busy},
		{writeOAPI, oapiFailure(409, "9085", ""), Conflict},
		{writeOAPI, oapiFailure(409, "1005", ""), Conflict},
		{writeOAPI, oapiFailure(400, "10021", ""), Quota},
		{writeOAPI, oapiFailure(400, "4104", ""), Invalid},
		{writeOAPI, oapiFailure(429, "24", ""), Throttled},
		{writeOAPI, oapiFailure(503, "6", ""), Throttled},
		{writeOAPI, oapiFailure(500, "2000", ""), Transient},
		{writeOAPI, oapiFailure(500, "5030", ""), Transient},
		{writeOAPI, oapiFailure(401, "13", ""), BadCredentials},
		{writeOAPI, reply{429, "text/html", "<html>Slow down</html>"}, Throttled},
		{writeELB, elbFailure(400, "LoadBalancerNotFound", ""), NotFound},
		{writeELB, elbFailure(409, "InvalidConfigurationRequest", ""), Conflict},
		{writeELB, elbFailure(400, "TooManyPolicies", ""), Quota},
		{writeELB, elbFailure(400, "ValidationError", ""), Invalid},
		{writeELB, elbFailure(400, "Throttling", ""), Throttled},
		{writeELB, elbFailure(503, "Throttling", ""), Throttled},
		{writeELB, elbFailure(500, "InternalFailure", ""), Transient},
	} {
		bubble(t, string(tt.want), func(t *testing.T) {
			client, expect := mocked(t)
			expect.RoundTrip(gomock.Any()).DoAndReturn(tt.reply.send)
			assert.Equal(t, tt.want, ClassOf(tt.call(WithoutRetries(t.Context()), client)), "%v", tt.reply)
		})
	}
}

func TestAGatewaysReplyIsAPassingError(t *testing.T) {
	const page = "<!DOCTYPE html><html><body><h1>Not Found</h1><hr></body></html>"
	for name, gateway := range map[string]reply{
		"502 page":     {502, "text/html", page},
		"404 page":     {404, "text/html", page},
		"403 page":     {403, "text/html", page},
		"200 page":     {200, "text/html", page},
		"bare 404":     {404, "text/plain", ""},
		"JSON 404":     {404, "application/json", `{"message":"no route"}`},
		"redirect":     {302, "text/html", ""},
		"empty 200":    {200, "application/json", ""},
		"empty object": {200, "application/json", "{}"},
		"cut short":    {200, "application/json", `{"ResponseContext":{"Requ`},
	} {
		for kind, call := range operations {
			bubble(t, name+"/"+kind, func(t *testing.T) {
				client, expect := mocked(t)
				expect.RoundTrip(gomock.Any()).DoAndReturn(gateway.send)
				err := call(WithoutRetries(t.Context()), client)
				assert.Equal(t, Transient, ClassOf(err), "%v", err)
				assert.True(t, IsRetryable(err))
			})
		}
	}
}

func TestAReplyWithoutItsResultIsNotAnEmptyResult(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		client, expect := mocked(t)
		gomock.InOrder(
			expect.RoundTrip(gomock.Any()).DoAndReturn(oapiReply("").send),
			expect.RoundTrip(gomock.Any()).DoAndReturn(reply{
				200,
				"text/xml",
				"<DescribeLoadBalancerAttributesResponse><DescribeLoadBalancerAttributesResult/></DescribeLoadBalancerAttributesResponse>",
			}.send),
			expect.RoundTrip(gomock.Any()).DoAndReturn(oapiReply(`"LoadBalancers":[],`).send),
		)
		ctx := WithoutRetries(t.Context())
		assert.Equal(t, Transient, ClassOf(readOAPI(ctx, client)))
		assert.Equal(t, Transient, ClassOf(readELB(ctx, client)))
		assert.NoError(t, readOAPI(ctx, client))
	})
}

func TestARepeatedNetworkErrorReadsTheSame(t *testing.T) {
	for kind, call := range operations {
		bubble(t, kind, func(t *testing.T) {
			client, expect := mocked(t)
			server := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 443}
			for port := range 2 {
				expect.RoundTrip(gomock.Any()).Return(nil, &net.OpError{
					Op:     "read",
					Net:    "tcp",
					Source: &net.TCPAddr{IP: server.IP, Port: 40000 + port},
					Addr:   server,
					Err:    syscall.ECONNRESET,
				})
			}
			first, second := call(WithoutRetries(t.Context()), client), call(WithoutRetries(t.Context()), client)
			require.ErrorContains(t, first, "connection reset")
			assert.EqualError(t, second, first.Error())
		})
	}
}

func TestNoKeyReachesAnErrorOrALog(t *testing.T) {
	echo := "bad signature for " + testKeys.AccessKey + " with " + testKeys.SecretKey
	for _, tt := range []struct {
		call  operation
		reply reply
	}{
		{readOAPI, oapiFailure(401, "1", echo)},
		{readOAPI, oapiFailure(400, "4104", echo)},
		{readELB, elbFailure(403, "SignatureDoesNotMatch", echo)},
		{readELB, reply{502, "text/html", echo}},
	} {
		bubble(t, "", func(t *testing.T) {
			client, expect := mocked(t)
			expect.RoundTrip(gomock.Any()).DoAndReturn(tt.reply.send).MinTimes(1)
			logger := ktesting.NewLogger(
				ktesting.NopTL{},
				ktesting.NewConfig(ktesting.Verbosity(10), ktesting.BufferLogs(true)),
			)
			err := tt.call(klog.NewContext(t.Context(), logger), client)
			require.Error(t, err)
			sink, ok := logger.GetSink().(ktesting.Underlier)
			require.True(t, ok)
			said := fmt.Sprintf("%v %#v %+v %s", err, err, testKeys, sink.GetBuffer())
			assert.Contains(t, said, "Called the cloud")
			assert.NotContains(t, said, testKeys.AccessKey)
			assert.NotContains(t, said, testKeys.SecretKey)
		})
	}
}

func TestRetryAfterIsHonoured(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		client, expect := mocked(t)
		gomock.InOrder(
			expect.RoundTrip(gomock.Any()).DoAndReturn(func(req *http.Request) (*http.Response, error) {
				resp, err := oapiFailure(429, "24", "").send(req)
				resp.Header.Set("Retry-After", "12")
				return resp, err
			}),
			expect.RoundTrip(gomock.Any()).DoAndReturn(oapiReply("").send),
		)
		assert.InDelta(t, 12, seconds(func() { require.NoError(t, writeOAPI(t.Context(), client)) }), 0.01)
	})
}
