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
	Own []flag
	// Upstream are the flags of the framework. The page does not list them, but their names are promised too.
	Upstream []flag
	Commands []command
}

// writeFlags writes the page of flags, and returns the names of all commands and flags.
func writeFlags() ([]string, error) {
	dir, err := os.MkdirTemp("", "osc-ccm")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	binary := filepath.Join(dir, "osc-ccm")
	if _, err := output("go", "build", "-ldflags=-s -w", "-o", binary, "./cmd/osc-ccm"); err != nil {
		return nil, err
	}
	reference, err := readHelp(binary)
	if err != nil {
		return nil, err
	}
	if err := write(flagsPage, "flags.md.tmpl", reference); err != nil {
		return nil, err
	}
	return reference.names(), checkVariables()
}

// readHelp parses the --help of the binary and of each of its commands.
func readHelp(binary string) (flagReference, error) {
	help, err := output(binary, "--help")
	if err != nil {
		return flagReference{}, err
	}
	var reference flagReference
	// The first section lists the commands, and each title is followed by a section of flags.
	sections := sectionTitle.Split(help, -1)
	for i, title := range sectionTitle.FindAllStringSubmatch(help, -1) {
		flags := parseFlags(sections[i+1])
		if title[1] == "Outscale" {
			reference.Own = flags
		} else {
			reference.Upstream = append(reference.Upstream, flags...)
		}
	}
	for _, line := range commandLine.FindAllStringSubmatch(sections[0], -1) {
		c := command{Name: line[1], Summary: line[2]}
		commandHelp, err := output(binary, c.Name, "--help")
		if err != nil {
			return flagReference{}, err
		}
		for _, f := range parseFlags(commandHelp) {
			if slices.Contains(reference.Own, f) {
				c.Shared = append(c.Shared, f.Name)
			} else if !loggingFlag.MatchString(f.Name) {
				c.Own = append(c.Own, f)
			}
		}
		reference.Commands = append(reference.Commands, c)
	}
	return reference, nil
}

// parseFlags returns the flags in a piece of help, escaped for a Markdown table.
func parseFlags(help string) []flag {
	var flags []flag
	for _, match := range flagLine.FindAllStringSubmatch(strings.ReplaceAll(help, "|", `\|`), -1) {
		flags = append(flags, flag{
			Name:    match[1],
			Type:    match[2],
			Usage:   strings.ReplaceAll(match[3], "<", "&lt;"),
			Default: strings.Trim(match[4], `"[]`),
		})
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
		name := stringOf(node)
		if variableName.MatchString(name) && !strings.Contains(string(page), "`"+name+"`") {
			missing = append(missing, name)
		}
	})
	if err == nil && len(missing) > 0 {
		return fmt.Errorf("describe %q in hack/generate/templates/flags.md.tmpl", missing)
	}
	return err
}
