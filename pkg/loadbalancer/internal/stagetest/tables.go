package stagetest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// Drain is the call that comes before a running node is unlinked.
const Drain = "set LBU web to idle timeout 60s, connection draining 300s"

// Table has cases by name.
type Table map[string]Case

// Case is an edit, and the text of what a stage returns after it. A case without Want expects no text.
type Case struct {
	When Edit
	// Want has one fact on each line. Indentation does not count.
	Want string
}

// Printer turns the last run into lines of text.
type Printer func(*Fixture) []string

// Check runs each case on a new fixture. The stages run three times: in sync, after the given edit, and after the edit
// of the case. Nothing is applied in between.
func Check(t *testing.T, printer Printer, given Edit, table Table) {
	t.Helper()
	for _, name := range slices.Sorted(maps.Keys(table)) {
		t.Run(name, func(t *testing.T) {
			f := InSync().Run().Run(given).Run(table[name].When)
			AssertLines(t, table[name].Want, printer(f))
		})
	}
}

// AssertLines compares lines with a text, apart from its indentation and empty lines.
func AssertLines(t testing.TB, want string, got []string) {
	t.Helper()
	var lines []string
	for line := range strings.Lines(strings.TrimSpace(want)) {
		lines = append(lines, strings.TrimSpace(line))
	}
	assert.Equal(t, strings.Join(lines, "\n"), strings.Join(got, "\n"))
}

// Plan prints the calls that are left after the filter, and then the reasons of all notes.
func Plan(f *Fixture) []string { return append(Calls(f.Filtered.Plan), Reasons(f.Notes())...) }

// Reasons prints the reason of each note, and its port if it has one.
func Reasons(notes model.Notes) []string {
	return lists.Map(notes, func(note model.Note) string {
		if note.Port != 0 {
			return fmt.Sprintf("%s for port %d", note.Reason, note.Port)
		}
		return string(note.Reason)
	})
}

// Calls prints one line for each call of a plan. "after [1 3]" means that it needs the first and the third line to
// succeed. Postponed steps come last.
func Calls(plan change.Plan) []string {
	isPostponed := func(step change.Step) bool { return step.Postponed }
	sent := plan.Without(isPostponed)

	var lines []string
	lineOf := map[change.Key]int{}
	for i, batch := range sent.Batches() {
		var needs []int
		for _, step := range batch {
			lineOf[step.Key()] = i + 1
			for _, need := range step.Needs {
				needs = append(needs, lineOf[sent.Steps[need].Key()])
			}
		}
		needs = lists.Without(needs, []int{i + 1})

		line := batch.String()
		if batch[0].Repair {
			line = "repair: " + line
		}
		if len(needs) > 0 {
			line += fmt.Sprint(" after ", needs)
		}
		lines = append(lines, line)
	}
	for _, step := range lists.Select(plan.Steps, isPostponed) {
		lines = append(lines, "postponed: "+step.String())
	}
	return lines
}
