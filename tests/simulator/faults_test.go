package simulator_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	osc "github.com/outscale/osc-sdk-go/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sim "github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestEachFaultSpoilsOneCall(t *testing.T) {
	statuses := map[sim.FaultKind]int{
		sim.Throttle:      429,
		sim.Overloaded:    503,
		sim.ServerError:   500,
		sim.HTMLPage:      502,
		sim.HTML200:       200,
		sim.Bare404:       404,
		sim.Empty200:      200,
		sim.QuotaExceeded: 400,
		sim.Busy:          409,
		sim.Forbidden:     401,
		sim.LateHTMLPage:  504,
	}
	for _, kind := range sim.FaultKinds() {
		t.Run(kind.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, sim.Options{Timing: sim.Timing{Latency: 30 * time.Millisecond}})
				f.Inject(sim.Fault{Kind: kind, WritesOnly: true, BodyContains: `"web"`, Times: 1})
				f.must("ReadNets", nil)

				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				a, err := f.callAs(ctx, f.Credentials(), "CreateLoadBalancer", f.createWeb())
				assert.Equal(t, statuses[kind], a.status)
				assert.Equal(t, a.status == 0, err != nil)

				_, exists := f.LoadBalancer("web")
				assert.Equal(t, kind == sim.LostReply || kind == sim.LateHTMLPage, exists)
				logged := f.Calls().Writes()[0]
				assert.Equal(t, exists, logged.Applied)
				assert.Equal(t, a.status, logged.Status)
				assert.NotNil(
					t,
					decode[osc.CreateLoadBalancerResponse](t, f.must("CreateLoadBalancer", f.createWeb())).LoadBalancer,
				)
			})
		})
	}
}

func TestAHungCallBlocksNoOtherAndEndsWithItsFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, sim.Options{})
		clearFault := f.Inject(sim.Fault{Kind: sim.Hang, Action: "ReadVms"})
		ended := make(chan error)
		go func() {
			_, err := f.callAs(t.Context(), f.Credentials(), "ReadVms", nil)
			ended <- err
		}()
		synctest.Wait()
		f.must("ReadNets", nil)
		clearFault()
		require.Error(t, <-ended)
		f.must("ReadVms", nil)
	})
}

func TestHooksCutACallBeforeOrAfterItIsApplied(t *testing.T) {
	cut := func(sim.Call) error { return errors.New("killed") }
	for applied, hooks := range map[bool]sim.Hooks{false: {Before: cut}, true: {After: cut}} {
		f := newFixture(t, sim.Options{})
		f.SetHooks(hooks)
		_, err := f.callAs(t.Context(), f.Credentials(), "CreateLoadBalancer", f.createWeb())
		require.Error(t, err)
		_, exists := f.LoadBalancer("web")
		assert.Equal(t, applied, exists)
	}
}

func TestCallsOverTheRateAreThrottled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, sim.Options{Quotas: sim.Quotas{CallsPerSecond: 1}})
		f.must("ReadNets", nil)
		assert.Equal(t, "24", f.call("ReadNets", nil).code)
		elapse(time.Second)
		f.must("ReadNets", nil)
	})
}

func TestBadKeysAreRefusedAndThenLockedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, sim.Options{})
		try := func(key sim.Credentials) answer {
			a, err := f.callAs(t.Context(), key, "ReadNets", nil)
			require.NoError(t, err)
			return a
		}
		old, key := f.Credentials(), f.RotateKey()
		assert.Equal(t, "4120", try(old).code)

		for range 4 {
			assert.Equal(
				t,
				http.StatusUnauthorized,
				try(sim.Credentials{AccessKey: key.AccessKey, SecretKey: "mistyped"}).status,
			)
		}
		assert.Equal(t, http.StatusUnauthorized, try(key).status)
		assert.Equal(t, 1, f.Lockouts())
		elapse(time.Minute)
		assert.Equal(t, http.StatusOK, try(key).status)
	})
}

func TestAnotherAccountSeesNothing(t *testing.T) {
	f := newFixture(t, sim.Options{})
	f.ctx = signedWith(t.Context(), sim.StrangerCredentials())
	assert.Equal(t, &[]osc.Vm{}, f.readVMs(osc.ReadVmsRequest{}).Vms)
}

func TestADryRunChecksOnlyThePolicy(t *testing.T) {
	f := newFixture(t, sim.Options{})
	f.AllowOnly("DeleteLoadBalancer")
	f.must("DeleteLoadBalancer", args{"DryRun": true, "LoadBalancerName": f.cluster.KubeAPI})
	assert.Equal(t, http.StatusUnauthorized, f.call("CreateRoute", args{"DryRun": true}).status)
	assert.Equal(t, http.StatusBadRequest, f.call("DeleteLoadBalancer", args{"DryRun": true}).status)
	f.Configure(func(o *sim.Options) { o.Behavior.DryRunValidatesFirst = true })
	assert.Equal(t, http.StatusBadRequest, f.call("CreateRoute", args{"DryRun": true}).status)
	assert.Contains(t, f.Snapshot().LoadBalancers, f.cluster.KubeAPI)
	assert.Empty(t, f.Calls().Writes())
}
