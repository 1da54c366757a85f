package change_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

func drain(events *record.FakeRecorder) string {
	close(events.Events)
	var all strings.Builder
	for event := range events.Events {
		all.WriteString(event)
	}
	return all.String()
}

func TestARepairThatKeepsComingBackWarnsOnce(t *testing.T) {
	for name, tt := range map[string]struct {
		// Each word is one call, and each letter is a VM that the call links.
		calls    string
		apart    time.Duration
		warnings int
	}{
		"twice":              {"a a", time.Minute, 0},
		"hourly":             {"a a a a a", time.Hour, 1},
		"daily":              {"a a a a a", 24 * time.Hour, 0},
		"different things":   {"a b c d", time.Minute, 0},
		"two fights":         {"a b a b a b", time.Minute, 2},
		"in different calls": {"ab ac ad", time.Minute, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			events := record.NewFakeRecorder(100)
			journal := change.NewJournal(events)
			for call := range strings.FieldsSeq(tt.calls) {
				var batch change.Batch
				for _, vm := range call {
					link := change.Link{LBU: "web", VM: cluster.VMID(vm)}
					batch = append(batch, change.Step{Change: link, Repair: true})
				}
				journal.Repaired(&v1.Service{}, batch)
				time.Sleep(tt.apart)
			}
			said := drain(events)
			assert.Equal(t, len(strings.Fields(tt.calls)), strings.Count(said, "Normal Repaired"), name)
			assert.Equal(t, tt.warnings, strings.Count(said, "Warning RepairRepeated"), name)
		})
	}
}

func TestARepairOfTheSubjectIsCountedByItsNameAndNotByItsText(t *testing.T) {
	events := record.NewFakeRecorder(100)
	journal := change.NewJournal(events)
	for i, name := range []string{"web", "db", "web", "db", "web"} {
		service := &v1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}}
		journal.Record(service, "restore-status", "the address was missing", fmt.Sprint("write it, try ", i))
	}
	assert.Contains(t, drain(events), "RepairRepeated The same repair was needed 3 times (write it, try 4)")
}
