package outscale

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/golang/mock/gomock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/osc-ccm/osc-ccm/internal/certs"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

func newPair(t *testing.T, name string) certs.Pair {
	crt, key := testcerts.New(testcerts.Options{Name: name})
	pair, err := certs.Parse(crt, key, time.Now())
	require.NoError(t, err)
	return pair
}

func sslListener(orn string) []Listener {
	return []Listener{
		{Port: 443, Protocol: ProtocolSSL, BackendPort: 30080, BackendProtocol: ProtocolTCP, Certificate: orn},
	}
}

func TestACertificateIsUploadedFoundByItsPathUsedAndDeleted(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		w := newSimulatedAccount(t, simulator.Options{
			Behavior: simulator.Behavior{
				CertificatePathsByPrefix: true,
			},
			Timing: simulator.Timing{CertificateDelay: time.Minute},
		})
		ctx, pair := t.Context(), newPair(t, "")
		created, err := w.CreateCertificate(ctx, "web-1", "/ours/", pair)
		require.NoError(t, err)
		assert.Equal(t, "orn:ows:idauth::123456789012:server-certificate/ours/web-1", created.ORN)
		_, err = w.CreateCertificate(ctx, "web-1", "/elsewhere/", pair)
		assert.Equal(t, Conflict, ClassOf(err))
		pair.Chain = ""
		_, err = w.CreateCertificate(ctx, "web-2", "/ours/not/", pair)
		require.NoError(t, err)

		found, err := w.ReadCertificates(ctx, "/ours/")
		require.NoError(t, err)
		created.Uploaded, created.Expires = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC), pair.NotAfter
		assert.Equal(t, []*Certificate{created}, found)

		assert.Equal(t, NotFound, ClassOf(w.CreateListeners(ctx, "web", sslListener(created.ORN))))
		time.Sleep(time.Minute)
		require.NoError(t, w.CreateListeners(ctx, "web", sslListener(created.ORN)))
		assert.Equal(t, Conflict, ClassOf(w.DeleteCertificate(ctx, "web-1")))
		require.NoError(t, w.DeleteListeners(ctx, "web", []Port{443}))
		require.NoError(t, w.DeleteCertificate(ctx, "web-1"))
		assert.Equal(t, NotFound, ClassOf(w.DeleteCertificate(ctx, "web-1")))
		assert.Equal(t, NotFound, ClassOf(w.CreateListeners(ctx, "web", sslListener(created.ORN))))
	})
}

func TestAPrivateKeyThatTheAPIQuotesReachesNoErrorOrLog(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		client, expect := mocked(t)
		pair := newPair(t, "")
		line := strings.Split(pair.Key.Reveal(), "\n")[5]
		expect.RoundTrip(gomock.Any()).DoAndReturn(oapiFailure(400, "4045", "cannot parse "+line).send)
		logger := ktesting.NewLogger(
			ktesting.NopTL{},
			ktesting.NewConfig(ktesting.Verbosity(10), ktesting.BufferLogs(true)),
		)
		_, err := client.CreateCertificate(klog.NewContext(t.Context(), logger), "web", "/", pair)
		require.ErrorContains(t, err, "code 4045")
		sink, ok := logger.GetSink().(ktesting.Underlier)
		require.True(t, ok)
		assert.NotContains(t, fmt.Sprintf("%#v %s", err, sink.GetBuffer()), line)
	})
}

func TestAnUploadWithoutAnORNIsNotASuccess(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		client, expect := mocked(t)
		expect.RoundTrip(gomock.Any()).DoAndReturn(oapiReply(`"ServerCertificate":{"Name":"web"},`).send)
		_, err := client.CreateCertificate(t.Context(), "web", "/", newPair(t, ""))
		assert.Equal(t, Transient, ClassOf(err))
	})
}
