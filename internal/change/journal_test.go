package change_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/osc-ccm/osc-ccm/internal/change"
)

func TestARepairThatKeepsComingBackWarnsOnce(t *testing.T) {
	for name, tt := range map[string]struct {
		repairs  string
		apart    time.Duration
		warnings int
	}{
		"twice":            {"a a", time.Minute, 0},
		"hourly":           {"a a a a a", time.Hour, 1},
		"daily":            {"a a a a a", 24 * time.Hour, 0},
		"different things": {"a b c d", time.Minute, 0},
		"two fights":       {"a b a b a b", time.Minute, 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			events := record.NewFakeRecorder(100)
			journal := change.NewJournal(events)
			for repair := range strings.FieldsSeq(tt.repairs) {
				journal.Record(&v1.Service{}, "add-rules", "a rule was missing", repair)
				time.Sleep(tt.apart)
			}
			close(events.Events)
			var said string
			for event := range events.Events {
				said += event
			}
			assert.Equal(t, len(strings.Fields(tt.repairs)), strings.Count(said, "Normal Repaired"), name)
			assert.Equal(t, tt.warnings, strings.Count(said, "Warning RepairRepeated"), name)
		})
	}
}
