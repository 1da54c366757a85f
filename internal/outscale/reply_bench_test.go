package outscale

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/golang/mock/gomock"
	"github.com/stretchr/testify/require"
)

// manyLBUs is a reply that lists 500 LBUs, each with 1,000 backends in an order of its own.
func manyLBUs(tb testing.TB) reply {
	lbus := make([]map[string]any, 500)
	for i := range lbus {
		var backends []string
		for _, n := range rand.Perm(1000) {
			backends = append(backends, fmt.Sprintf("i-%08x", n))
		}
		lbus[i] = map[string]any{"LoadBalancerName": fmt.Sprint("lbu-", i), "BackendVmIds": backends}
	}
	list, err := json.Marshal(lbus)
	require.NoError(tb, err)
	return oapiReply(`"LoadBalancers":` + string(list) + `,`)
}

func BenchmarkReadLBUs(b *testing.B) {
	transport := NewMockRoundTripper(gomock.NewController(b))
	transport.EXPECT().RoundTrip(gomock.Any()).DoAndReturn(manyLBUs(b).send).AnyTimes()
	client := NewClient(Config{
		APIEndpoint: "http://127.0.0.1:1/api/v1", Credentials: func() Credentials { return testKeys },
		Transport: transport, Limits: Limits{Rate: 1000},
	})
	for _, changed := range []bool{true, false} {
		b.Run(fmt.Sprint("changed=", changed), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if changed {
					client.lbus.items = nil
				}
				lbus, err := client.ReadLBUs(b.Context())
				require.NoError(b, err)
				require.Len(b, lbus[499].Backends, 1000)
			}
		})
	}
}
