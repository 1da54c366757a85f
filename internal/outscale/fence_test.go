package outscale

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang/mock/gomock"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

var errFenced = errors.New("the Lease is too old")

// closesAfter returns a fence that is open for a time.
func closesAfter(open time.Duration) WriteFence {
	closesAt := time.Now().Add(open)
	return func() error {
		if time.Now().Before(closesAt) {
			return nil
		}
		return errFenced
	}
}

func TestAClosedFenceStopsWritesAndNoRead(t *testing.T) {
	for name, operation := range operations {
		bubble(t, name, func(t *testing.T) {
			account := newSimulatedAccount(t, simulator.Options{})
			account.fence = closesAfter(time.Minute)
			require.NoError(t, operation(t.Context(), account.Client))

			time.Sleep(time.Minute)
			account.cloud.ResetCalls()
			err := operation(t.Context(), account.Client)
			if strings.HasSuffix(name, "read") {
				require.NoError(t, err)
				return
			}
			require.ErrorContains(t, err, errFenced.Error())
			require.True(t, IsRetryable(err))
			require.Empty(t, account.cloud.Calls())
		})
	}
}

func TestAWriteIsStoppedIfTheFenceClosesWhileItWaits(t *testing.T) {
	bubble(t, "for a retry", func(t *testing.T) {
		client, expect := mocked(t)
		client.fence = closesAfter(DefaultLimits.WaitMin / 2)
		expect.RoundTrip(gomock.Any()).DoAndReturn(oapiFailure(http.StatusTooManyRequests, "6", "").send)
		require.ErrorContains(t, writeOAPI(t.Context(), client), errFenced.Error())
	})
	bubble(t, "for the rate limit", func(t *testing.T) {
		account := newSimulatedAccount(t, simulator.Options{})
		for range 10 * DefaultLimits.Rate {
			require.NoError(t, readOAPI(t.Context(), account.Client))
		}
		account.fence = closesAfter(time.Millisecond)
		require.ErrorContains(t, writeOAPI(t.Context(), account.Client), errFenced.Error())
		require.Empty(t, account.cloud.Calls().Writes())
	})
}

func TestAWriteIsStoppedIfTheFenceClosesWhileItConnects(t *testing.T) {
	for _, write := range []operation{writeOAPI, writeELB} {
		var received atomic.Int64
		server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
			size, _ := io.Copy(io.Discard, req.Body)
			received.Add(size)
		}))
		var closed atomic.Bool
		dial := func(ctx context.Context, network, address string) (net.Conn, error) {
			closed.Store(true)
			return (&net.Dialer{}).DialContext(ctx, network, address)
		}
		client := NewClient(Config{
			Region:      "eu-west-2",
			APIEndpoint: server.URL,
			LBUEndpoint: server.URL,
			Credentials: func() Credentials { return testKeys },
			Transport:   &http.Transport{DialContext: dial},
			Fence: func() error {
				if closed.Load() {
					return errFenced
				}
				return nil
			},
		})

		err := write(t.Context(), client)
		server.Close()
		require.Error(t, err)
		require.True(t, closed.Load())
		require.Zero(t, received.Load())
	}
}
