package health

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/stagetest"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// rebootStory follows the node i-b in virtual time. Its checks take 20 s, so it has 40 s to come up.
type rebootStory struct {
	*stagetest.Fixture
	reboots   reboots
	startedAt time.Time
	subject   Subject
}

// inRebootStory runs a test in which i-b has just come back, and the process has seen that.
func inRebootStory(t *testing.T, test func(*testing.T, *rebootStory)) {
	synctest.Test(t, func(t *testing.T) {
		s := &rebootStory{Fixture: stagetest.InSync(), startedAt: time.Now()}
		s.Nodes["i-b"] = model.Node{Name: "b", ReadySince: time.Now(), ReturnedAt: time.Now(), SawReturn: true}
		s.subject.Nodes = &model.Nodes{ByVM: s.Nodes, ReturnedAt: time.Now()}
		test(t, s)
	})
}

// readAfter waits, reads some health for i-b, and reviews.
func (s *rebootStory) readAfter(wait time.Duration, health outscale.Health) string {
	s.review()
	time.Sleep(wait)
	stagetest.HealthRead(health, time.Now())(s.Fixture)
	return s.review()
}

func (s *rebootStory) review() string {
	stuck := s.reboots.review(s.subject, s.LBU, *s.Cloud, s.startedAt)
	return fmt.Sprintf("due %v, exhausted %v", stuck.Due, stuck.Exhausted)
}

func (s *rebootStory) wrote(c change.Change) {
	s.reboots.noteWrites(stagetest.Web, change.Round{Done: []change.Batch{{{Change: c}}}})
}

const (
	nothingStuck = "due [], exhausted []"
	relinkIsDue  = "due [i-b], exhausted []"
)

var relink = change.Relink{LBU: stagetest.Web, VM: "i-b"}

func TestABackendIsStuckOnlyIfItIsDownForNoReason(t *testing.T) {
	local := func(endpoints model.Endpoints) func(*rebootStory) {
		return func(s *rebootStory) {
			s.subject.Local = true
			s.subject.Endpoints = endpoints
		}
	}
	edited := func(edit stagetest.Edit) func(*rebootStory) { return func(s *rebootStory) { edit(s.Fixture) } }
	returnWas := func(at time.Time) func(*rebootStory) {
		return func(s *rebootStory) {
			s.Nodes["i-b"] = model.Node{Name: "b", ReadySince: s.startedAt, ReturnedAt: at}
			s.subject.Nodes.ReturnedAt = time.Time{}
		}
	}
	for name, c := range map[string]struct {
		given func(*rebootStory)
		wait  time.Duration
		want  string
	}{
		"it has had its time":     {func(*rebootStory) {}, 40 * time.Second, relinkIsDue},
		"not before":              {func(*rebootStory) {}, 39 * time.Second, nothingStuck},
		"it is not Ready":         {edited(stagetest.NotReady("i-b")), time.Minute, nothingStuck},
		"it is not linked":        {edited(stagetest.Linked("i-a")), time.Minute, nothingStuck},
		"it has left":             {edited(stagetest.Leave("i-b")), time.Minute, nothingStuck},
		"Local, with an endpoint": {local(model.Endpoints{"b": 1}), time.Minute, relinkIsDue},
		"Local, without one":      {local(model.Endpoints{"a": 1}), time.Minute, nothingStuck},
		"no endpoint anywhere": {
			func(s *rebootStory) { s.subject.Endpoints = model.Endpoints{} },
			time.Minute,
			nothingStuck,
		},
		"it never rebooted":         {returnWas(time.Time{}), time.Minute, nothingStuck},
		"it did before the process": {returnWas(time.Unix(1, 0)), time.Minute, relinkIsDue},
	} {
		t.Run(name, func(t *testing.T) {
			inRebootStory(t, func(t *testing.T, s *rebootStory) {
				c.given(s)
				assert.Equal(t, c.want, s.readAfter(c.wait, outscale.HealthDown))
			})
		})
	}
}

func TestABackendGetsThreeRelinksWithACoolDownBetweenThem(t *testing.T) {
	inRebootStory(t, func(t *testing.T, s *rebootStory) {
		require.Equal(t, relinkIsDue, s.readAfter(time.Minute, outscale.HealthDown))
		for range 2 {
			s.wrote(relink)
			require.Equal(t, nothingStuck, s.readAfter(time.Minute, outscale.HealthDown))
			require.Equal(t, relinkIsDue, s.readAfter(controller.RelinkCoolDown, outscale.HealthDown))
		}
		s.wrote(relink)
		assert.Equal(t, "due [], exhausted [i-b]", s.readAfter(time.Minute, outscale.HealthDown))
		assert.Empty(t, s.reboots.cured)
	})
}

func TestARelinkCountsAsARepairOnceTheBackendIsUp(t *testing.T) {
	inRebootStory(t, func(t *testing.T, s *rebootStory) {
		require.Equal(t, relinkIsDue, s.readAfter(time.Minute, outscale.HealthDown))
		s.wrote(relink)
		assert.Equal(t, nothingStuck, s.readAfter(time.Minute, outscale.HealthUp))
		assert.Equal(t, []change.Batch{{{Change: relink}}}, s.reboots.cured)
	})
}

func TestAWriteThatMayHelpGivesABackendItsTimeAgain(t *testing.T) {
	inRebootStory(t, func(t *testing.T, s *rebootStory) {
		s.readAfter(30*time.Second, outscale.HealthDown)
		s.wrote(change.Grant{Group: stagetest.NodeGroup})
		assert.Equal(t, nothingStuck, s.readAfter(30*time.Second, outscale.HealthDown))
		assert.Equal(t, relinkIsDue, s.readAfter(10*time.Second, outscale.HealthDown))
	})
}

func TestARelinkWaitsForARecentRead(t *testing.T) {
	inRebootStory(t, func(t *testing.T, s *rebootStory) {
		require.Equal(t, relinkIsDue, s.readAfter(time.Minute, outscale.HealthDown))
		readAt := time.Now()
		time.Sleep(2 * controller.HealthStale)
		assert.Equal(t, nothingStuck, s.review())
		assert.Equal(t, time.Now(), s.reboots.nextReadAt(s.LBU, readAt))
	})
}
