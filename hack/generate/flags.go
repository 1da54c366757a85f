package main

import (
	"fmt"
	"go/ast"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const flagsPage = "docs/flags.md"

// The page is made from --help, which is the one place where the framework's flags and ours meet.
var (
	commandLine  = regexp.MustCompile(`(?m)^  ([a-z]+) +([A-Z].*)$`)
	sectionTitle = regexp.MustCompile(`(?m)^(?:(.+) )?[Ff]lags:$`)
	flagLine     = regexp.MustCompile(`(?m)^ {2,6}(?:-\w, )?(--[\w-]+)(?: (\S+))? {2,}(.*?)(?: \(default (.*)\))?$`)
	variableName = regexp.MustCompile(`^(OSC|AWS|TAG|NODE)_[A-Z0-9_]+$`)
	loggingFlag  = regexp.MustCompile(`^--(help|v|vmodule|version|logging-format|log-.*)$`)
)

type flag struct{ Name, Type, Default, Usage string }

type command struct {
	Name, Summary string
	// Shared are the flags that mean what the controller's do.
	Shared []string
	Own    []flag
}

type flagReference struct {
	// The page only links to Upstream, but its names are promises too.
	Own, Upstream []flag
	Commands      []command
}

func writeFlags() (names []string, err error) {
	dir, err := os.MkdirTemp("", "osc-ccm")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	binary := filepath.Join(dir, "osc-ccm")
	if _, err := output("go", "build", "-ldflags=-s -w", "-o", binary, "./cmd/osc-ccm"); err != nil {
		return nil, err
	}
	help, err := output(binary, "--help")
	if err != nil {
		return nil, err
	}
	var reference flagReference
	sections := sectionTitle.Split(help, -1)
	for i, title := range sectionTitle.FindAllStringSubmatch(help, -1) {
		if flags := parseFlags(sections[i+1]); title[1] == "Outscale" {
			reference.Own = flags
		} else {
			reference.Upstream = append(reference.Upstream, flags...)
		}
	}
	for _, line := range commandLine.FindAllStringSubmatch(sections[0], -1) {
		c := command{Name: line[1], Summary: line[2]}
		if help, err = output(binary, c.Name, "--help"); err != nil {
			return nil, err
		}
		for _, f := range parseFlags(help) {
			if slices.Contains(reference.Own, f) {
				c.Shared = append(c.Shared, f.Name)
			} else if !loggingFlag.MatchString(f.Name) {
				c.Own = append(c.Own, f)
			}
		}
		reference.Commands = append(reference.Commands, c)
	}
	if err := write(flagsPage, "flags.md.tmpl", reference); err != nil {
		return nil, err
	}
	return reference.names(), checkVariables()
}

func parseFlags(help string) []flag {
	var flags []flag
	for _, m := range flagLine.FindAllStringSubmatch(strings.ReplaceAll(help, "|", `\|`), -1) {
		f := flag{Name: m[1], Type: m[2], Usage: strings.ReplaceAll(m[3], "<", "&lt;"), Default: strings.Trim(m[4], `"[]`)}
		flags = append(flags, f)
	}
	return flags
}

// checkVariables fails if the code names an environment variable that the page lacks.
func checkVariables() error {
	page, err := os.ReadFile(flagsPage)
	if err != nil {
		return err
	}
	var missing []string
	err = inspectProduct(func(node ast.Node) {
		if name := stringOf(node); variableName.MatchString(name) && !strings.Contains(string(page), "`"+name+"`") {
			missing = append(missing, name)
		}
	})
	if err == nil && len(missing) > 0 {
		return fmt.Errorf("describe %q in hack/generate/templates/flags.md.tmpl", missing)
	}
	return err
}
