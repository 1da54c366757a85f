package outscale

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/golang/mock/gomock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestARefusedCertificateHoldsBackOnlyItsOwnRequests(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		const orn = "orn:ows:idauth::123456789012:server-certificate/"
		w := newSimulatedAccount(t, simulator.Options{Behavior: simulator.Behavior{DryRunValidatesFirst: true}})
		stop := w.cloud.Inject(simulator.Fault{Kind: simulator.Forbidden, BodyContains: orn + "theirs"})
		create := func(name cluster.LBUName, certificate string) error {
			_, err := w.CreateLBU(t.Context(), LBU{
				Name:      name,
				Subnet:    cluster.SubnetID(w.demo.Zones[0].Public.ID),
				Listeners: sslListener(orn + certificate),
			})
			return err
		}
		for i := range 10 {
			require.ErrorContains(t, create("refused", "theirs"), "allows the action but refuses this request")
			require.NoError(t, create(cluster.LBUName(fmt.Sprint("other-", i)), "ours"))
			require.Equal(t, Denied, ClassOf(w.CreateListeners(t.Context(), "web", sslListener(orn+"theirs"))))
			require.NoError(
				t,
				w.CreateListeners(t.Context(), "web", sslListener(orn+"ours")),
				"another member of the same LBU",
			)
		}
		assert.Len(t, w.cloud.Calls().Where(func(c simulator.Call) bool { return c.ErrorCode != "" }), 2)
		assert.False(t, w.Denied(CreateLoadBalancer))
		require.NoError(t, create("refused", "ours"), "a corrected Service does not wait")

		stop()
		require.NoError(t, w.DeleteListeners(t.Context(), "web", []Port{443}))
		time.Sleep(firstHold)
		assert.NoError(t, w.CreateListeners(t.Context(), "web", sslListener(orn+"theirs")))
	})
}

func TestAMissingActionCostsOneRefusedWriteWhateverTheRequests(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		w := newSimulatedAccount(t, simulator.Options{Behavior: simulator.Behavior{DryRunValidatesFirst: true}})
		w.cloud.AllowOnly("ReadVms")
		var calls sync.WaitGroup
		for i := range 20 {
			calls.Go(func() {
				assert.ErrorContains(
					t,
					w.DeleteLBU(t.Context(), cluster.LBUName(fmt.Sprint("web-", i))),
					"lack the action",
				)
			})
		}
		calls.Wait()
		assert.Len(t, w.cloud.Calls().Writes(), 1)
		assert.NotZero(t, w.LastAnswered())
	})
}

func TestAnELBAPIThatRefusesTheKeysNeverStopsTheNativeOne(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		w := newSimulatedAccount(
			t,
			simulator.Options{ELBKnowsNoKey: true, Timing: simulator.Timing{Latency: 2 * time.Second}},
		)
		for end := time.Now().Add(time.Hour); time.Now().Before(end); time.Sleep(20 * time.Second) {
			require.NoError(t, readOAPI(t.Context(), w.Client))
			var calls sync.WaitGroup
			for i := range 10 {
				calls.Go(func() {
					err := []operation{readELB, writeELB}[i%2](t.Context(), w.Client)
					assert.Equal(t, Denied, ClassOf(err))
					assert.ErrorContains(t, err, "check the region and OSC_ENDPOINT_LBU")
				})
			}
			calls.Wait()
		}
		assert.Zero(t, w.cloud.Lockouts())
		assert.LessOrEqual(
			t,
			len(w.cloud.Calls().Where(func(c simulator.Call) bool { return c.API == simulator.ELB })),
			10,
		)

		w.cloud.Configure(func(o *simulator.Options) { o.ELBKnowsNoKey = false })
		time.Sleep(longestHold)
		assert.NoError(t, writeELB(t.Context(), w.Client))
	})
}

func TestASilentELBAPIDelaysNoNativeCall(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		w := newSimulatedAccount(t, simulator.Options{})
		require.NoError(t, readOAPI(t.Context(), w.Client))
		w.cloud.Inject(simulator.Fault{Kind: simulator.Hang, API: simulator.ELB})
		var calls sync.WaitGroup
		for range 5 {
			calls.Go(func() { assert.Error(t, writeELB(t.Context(), w.Client)) })
		}
		synctest.Wait()
		assert.Less(t, seconds(func() { require.NoError(t, readOAPI(t.Context(), w.Client)) }), 2.0)
		assert.Less(t, seconds(calls.Wait), 2*attemptTimeout.Seconds()+1)
	})
}

func TestAnUnknownKeyOnOneActionHoldsBackThatActionAlone(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		client, expect := mocked(t)
		gomock.InOrder(
			expect.RoundTrip(gomock.Any()).DoAndReturn(oapiFailure(400, "4120", "").send),
			expect.RoundTrip(gomock.Any()).DoAndReturn(oapiReply(`"LoadBalancers":[],`).send).Times(2),
		)
		for range 2 {
			_, err := client.ReadQuotas(t.Context())
			assert.Equal(t, Denied, ClassOf(err))
		}
		assert.NoError(t, readOAPI(t.Context(), client))
	})
}

func TestEachRefusalOfTheAccountHasItsOwnAdvice(t *testing.T) {
	for code, want := range map[string]string{
		"1": "check the access key", "11": "only Outscale's support", "13": "locked for a minute", "14": "API access rules",
	} {
		bubble(t, code, func(t *testing.T) {
			client, expect := mocked(t)
			expect.RoundTrip(gomock.Any()).DoAndReturn(oapiFailure(401, code, "").send).MinTimes(1).MaxTimes(2)
			require.ErrorContains(t, readOAPI(t.Context(), client), want)
			assert.ErrorContains(t, writeELB(t.Context(), client), want)
		})
	}
}

func nativeActions() []Action { return slices.DeleteFunc(slices.Clone(Actions), Action.isELB) }

func TestEveryDryRunIsWellFormedAndChangesNothing(t *testing.T) {
	dir, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "github.com/outscale/osc-sdk-go/v2").
		Output()
	require.NoError(t, err)
	doc, err := openapi3.NewLoader().LoadFromFile(filepath.Join(strings.TrimSpace(string(dir)), "api", "openapi.yaml"))
	require.NoError(t, err)

	bubble(t, "", func(t *testing.T) {
		w := newSimulatedAccount(t, simulator.Options{Behavior: simulator.Behavior{DryRunValidatesFirst: true}})
		w.cloud.AllowOnly("ReadVms", "CreateTags")
		for _, action := range nativeActions() {
			allowed, err := w.CheckPermission(t.Context(), action)
			require.NoError(t, err)
			assert.Equal(t, action == ReadVms || action == CreateTags, allowed, action)
		}
		for _, call := range w.cloud.Calls() {
			var body any
			require.NoError(t, json.Unmarshal([]byte(call.Body), &body))
			assert.NoError(t, doc.Components.Schemas[call.Action+"Request"].Value.VisitJSON(body), call.Action)
			assert.True(t, call.DryRun, call.Action)
		}
	})
}

func TestARejectedDryRunProvesNoPermission(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		client, expect := mocked(t)
		expect.RoundTrip(gomock.Any()).DoAndReturn(oapiFailure(400, "4045", "").send)
		allowed, err := client.CheckPermission(t.Context(), CreateRoute)
		assert.False(t, allowed)
		assert.ErrorIs(t, err, ErrInconclusive)
	})
}
