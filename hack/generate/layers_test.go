package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/osc-ccm/osc-ccm/"

// TestAPackageImportsOnlyLowerLayers holds the code to the table of packages in the manual.
func TestAPackageImportsOnlyLowerLayers(t *testing.T) {
	t.Chdir("../..")
	page, err := os.ReadFile("docs/architecture.md")
	require.NoError(t, err)
	layers := map[string]int{}
	tableRow := regexp.MustCompile("(?m)^\\| (`(?:cmd|pkg|internal)/[^|]+)\\|")
	for row, line := range tableRow.FindAllStringSubmatch(string(page), -1) {
		for name := range strings.SplitSeq(line[1], ",") {
			layers[strings.Trim(name, "` ")] = row + 1
		}
	}
	// A sub-package belongs to its parent.
	top := func(path string) string {
		return regexp.MustCompile(`^\w+/[\w-]+`).FindString(strings.TrimPrefix(path, module))
	}

	list, err := output(
		"go",
		"list",
		"-f",
		`{{.ImportPath}} {{join .Imports " "}}`,
		"./cmd/...",
		"./pkg/...",
		"./internal/...",
	)
	require.NoError(t, err)
	for line := range strings.Lines(list) {
		paths := strings.Fields(line)
		from := top(paths[0])
		assert.NotZero(t, layers[from], "%s is not in the table", from)
		for _, path := range paths[1:] {
			if to := top(path); strings.HasPrefix(path, module) && to != from {
				assert.Greater(t, layers[to], layers[from], "%s imports %s", from, to)
			}
		}
	}
}
