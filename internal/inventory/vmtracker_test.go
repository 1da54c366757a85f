package inventory

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang/mock/gomock"
	"github.com/stretchr/testify/assert"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

func TestAVMIsGoneOnlyOnProof(t *testing.T) {
	identity := cluster.NewIdentity("prod")
	var (
		sibling    = &outscale.VM{ID: "i-sibling", State: outscale.VMRunning, Tags: identity.Tags()}
		stranger   = &outscale.VM{ID: "i-stranger", State: outscale.VMRunning}
		untagged   = &outscale.VM{ID: "i-node", State: outscale.VMStopped}
		terminated = &outscale.VM{ID: "i-node", State: outscale.VMTerminated}
	)
	type vms = []*outscale.VM
	// An answer is what the list shows, and then what a read by id can find.
	type answer struct {
		listed, byID vms
		err          error
	}
	absent := answer{listed: vms{sibling}, byID: vms{sibling}}
	seen := answer{listed: vms{sibling, untagged}}
	onlyByID := answer{listed: vms{sibling}, byID: vms{sibling, untagged}}
	empty := answer{}
	failed := answer{listed: vms{sibling}, err: errors.New("HTTP 502")}
	foreign := answer{listed: vms{stranger}, byID: vms{stranger}}

	for name, tt := range map[string]struct {
		// answers are 20 seconds apart.
		answers []answer
		gone    bool
	}{
		"terminated":                  {[]answer{{byID: vms{terminated}}}, true},
		"terminated, then forgotten":  {[]answer{{byID: vms{terminated}}, empty}, true},
		"absent for 40 seconds":       {[]answer{seen, absent, absent, absent}, true},
		"never seen, for 60 seconds":  {slices.Repeat([]answer{absent}, 4), false},
		"never seen, for 80 seconds":  {slices.Repeat([]answer{absent}, 5), true},
		"absent for 20 seconds":       {[]answer{seen, absent, absent}, false},
		"listed in between":           {[]answer{seen, absent, absent, seen, absent, absent}, false},
		"back after it was gone":      {[]answer{seen, absent, absent, absent, onlyByID}, false},
		"found by id alone":           {slices.Repeat([]answer{onlyByID}, 5), false},
		"nothing is listed":           {[]answer{seen, empty, empty, empty, empty}, false},
		"nothing is found by id":      {slices.Repeat([]answer{{listed: vms{sibling}}}, 5), false},
		"another account answers":     {[]answer{seen, foreign, foreign, foreign, foreign}, false},
		"absent once, then an outage": {[]answer{seen, absent, failed, failed, empty}, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var now answer
				api := NewMockvmReader(gomock.NewController(t))
				api.EXPECT().ReadVMs(gomock.Any(), gomock.Any()).Times(len(tt.answers)).DoAndReturn(
					func(context.Context, cluster.NetID) (vms, error) { return slices.Clone(now.listed), nil })
				api.EXPECT().ReadVMsByID(gomock.Any(), gomock.Any()).AnyTimes().DoAndReturn(
					func(_ context.Context, ids []cluster.VMID) (vms, error) {
						return slices.DeleteFunc(
							slices.Clone(now.byID),
							func(vm *outscale.VM) bool { return !slices.Contains(ids, vm.ID) },
						), now.err
					})

				c := newVMTracker(api, identity, "")
				c.track([]cluster.VMID{"i-node"}, time.Hour)
				for _, now = range tt.answers {
					_, err := c.read(t.Context(), "")
					assert.Equal(t, now.err, err)
					time.Sleep(20 * time.Second)
				}
				assert.Equal(t, tt.gone, c.status().gone.Has("i-node"))
			})
		})
	}
}
