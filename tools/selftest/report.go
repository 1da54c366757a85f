package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// status is what a run can say of an assumption.
type status string

const (
	confirmed    status = "confirmed"
	contradicted status = "contradicted"
	// observed is for an unknown of which this cloud has one of the outcomes that osc-ccm handles.
	observed   status = "observed"
	notChecked status = "not checked"
)

// finding is the result for one assumption. Its texts are the program's own and never the cloud's, which is what
// keeps keys, account ids and addresses out of the report.
type finding struct {
	ID          string  `json:"id"`
	Assumption  string  `json:"assumption"`
	Status      status  `json:"status"`
	Outcome     outcome `json:"outcome,omitempty"`
	Detail      string  `json:"detail,omitempty"`
	Consequence string  `json:"consequence,omitempty"`
}

type report struct {
	Region string `json:"region"`
	// Complete is false if an error or an interrupt kept a check from running.
	Complete bool      `json:"complete"`
	Removed  bool      `json:"removed"`
	Findings []finding `json:"findings"`
}

func (r report) count(s status) int {
	return len(lists.Select(r.Findings, func(f finding) bool { return f.Status == s }))
}

func (r report) write(path string) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err == nil {
		err = os.WriteFile(path, append(data, '\n'), 0o600)
	}
	if err != nil {
		return fmt.Errorf("cannot write the report: %w", err)
	}
	return nil
}

func (r report) print(w io.Writer) {
	for _, f := range r.Findings {
		line := strings.ReplaceAll(f.Assumption, "`", "")
		if f.Outcome != "" {
			line += ": " + string(f.Outcome)
		}
		fmt.Fprintf(w, "%-13s %s\n", f.Status, line)
		for _, more := range lists.Without([]string{f.Detail, f.Consequence}, []string{""}) {
			fmt.Fprintf(w, "%-15s %s\n", "", more)
		}
	}
	fmt.Fprintf(w, "\n%d confirmed, %d contradicted, %d observed, %d not checked\n",
		r.count(confirmed), r.count(contradicted), r.count(observed), r.count(notChecked))
}

// obstacle is an error in the program's own words, which the report may repeat.
type obstacle string

func (o obstacle) Error() string { return string(o) }

// plainCode matches the error codes of both APIs, and neither a key nor an account id.
var plainCode = regexp.MustCompile(`^(\d{1,5}|([A-Z][a-z]+){1,8})$`)

// summarize describes an error for the report, without anything that the cloud or the network wrote freely.
func summarize(err error) string {
	if o, ok := errors.AsType[obstacle](err); ok {
		return string(o)
	}
	failure, ok := errors.AsType[*outscale.Error](err)
	switch {
	case errors.Is(err, context.Canceled):
		return interrupted
	case !ok:
		return "an error that the progress log shows"
	}
	text := fmt.Sprintf("%s: %s", failure.Action, failure.Class)
	if failure.Status != 0 {
		text += fmt.Sprintf(", HTTP %d", failure.Status)
	}
	if plainCode.MatchString(failure.Code) {
		text += ", code " + failure.Code
	}
	return text
}
