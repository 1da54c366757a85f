package main

import (
	_ "embed"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

// manualFrame is the page without the rows of its two tables.
//
//go:embed manual.md.tmpl
var manualFrame string

func writeManual(path string) error {
	var reliedOn, unknown strings.Builder
	for _, a := range assumptions {
		if a.outcomes == nil {
			fmt.Fprintf(&reliedOn, "| %s | %s | %s |\n", a.text, a.consequence, requirement(a))
		} else {
			fmt.Fprintf(
				&unknown,
				"| %s | %s | %s |\n",
				a.text,
				strings.Join(cluster.Strings(a.outcomes), "; "),
				requirement(a),
			)
		}
	}
	page := strings.NewReplacer("{{relied on}}\n", reliedOn.String(), "{{unknown}}\n", unknown.String()).
		Replace(manualFrame)
	return os.WriteFile(path, []byte(page), 0o644)
}

// requirement says what the self-test needs in order to check an assumption.
func requirement(a *assumption) string {
	i := slices.IndexFunc(steps, func(s step) bool { return slices.Contains(s.checks, a) })
	switch {
	case i < 0:
		return "Not checked: " + a.unchecked
	// The one check that takes VMs although the rest of its step does not.
	case a == linkWhileStarting || steps[i].dependsOn(anImage):
		return "`--image`"
	case steps[i].dependsOn(aBucket):
		return "`--log-bucket`"
	default:
		return ""
	}
}

func (s step) dependsOn(wanted need) bool {
	return slices.ContainsFunc(s.needs, func(n need) bool {
		return n == wanted ||
			slices.ContainsFunc(steps, func(giver step) bool { return giver.gives == n && giver.dependsOn(wanted) })
	})
}
