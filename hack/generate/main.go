// Command generate writes the files that follow from the chart and the code: the plain manifest,
// the Cluster API templates, and the reference pages of flags and metrics. It fails if a name that
// users rely on has disappeared.
package main

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
	"text/template"
)

//go:generate go run . ../..

//go:embed templates
var sources embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"indent": func(width int, text string) string {
		margin := strings.Repeat(" ", width)
		return margin + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n"+margin)
	},
}).Delims("[[", "]]").ParseFS(sources, "templates/*"))

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: generate ROOT-OF-THE-REPOSITORY")
	}
	if err := os.Chdir(os.Args[1]); err != nil {
		log.Fatal(err)
	}
	errs := []error{writeManifests()}
	var names []string
	for _, list := range []func() ([]string, error){writeFlags, writeMetrics, annotationNames, chartValueNames, goNames} {
		found, err := list()
		names, errs = append(names, found...), append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		log.Fatal(err)
	}
	if err := keepPromises(names); err != nil {
		log.Fatal(err)
	}
}

func write[T any](path, templateName string, data T) error {
	var text bytes.Buffer
	if err := templates.ExecuteTemplate(&text, templateName, data); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return os.WriteFile(path, text.Bytes(), 0o644)
}

func output(program string, args ...string) (string, error) {
	cmd := exec.Command(program, args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", cmd, err)
	}
	return strings.TrimSpace(string(out)), nil
}
