package spec

import (
	_ "embed"
	"fmt"
	"strings"
)

//go:generate go run ./gendoc ../../../../docs/annotations.md

//go:embed reference.md
var referencePage string

// Reference returns docs/annotations.md.
func Reference() string {
	var table strings.Builder
	for _, a := range annotations(&settings{}) {
		preset, changes, help := "", "yes", a.help
		if a.preset != "" {
			preset = "`" + a.preset + "`"
		}
		if a.fixed {
			changes = "no"
		}
		if a.alias != "" {
			help += " Also `" + a.alias + "`."
		}
		fmt.Fprintf(&table, "| `%s` | %s | %s | %s | %s |\n", a.suffix, a.value.kind, preset, changes, help)
	}
	return fmt.Sprintf(referencePage, table.String(), maxValueBytes>>10, maxListItems, MaxTags)
}

// Keys returns every spelling of every annotation, without the domain.
func Keys() (keys []string) {
	for _, a := range annotations(&settings{}) {
		keys = append(keys, a.spellings()...)
	}
	return keys
}
