// Package display prepares text for a terminal. Annotations and tags are written by other people, so nothing that
// comes from them may move the cursor or start a line of its own.
package display

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

// Page is a report under construction. The zero value is empty.
type Page struct{ text strings.Builder }

// Linef adds exactly one line, whatever the arguments hold.
func (p *Page) Linef(format string, args ...any) {
	p.text.WriteString(cluster.Printable(fmt.Sprintf(format, args...)) + "\n")
}

// List adds a line for each item, after a prefix.
func (p *Page) List(prefix string, items []string) {
	for _, item := range items {
		p.Linef("%s%s", prefix, item)
	}
}

// Change adds one item to a list of changes to the cloud.
func (p *Page) Change(what, why string) {
	p.Linef("  - %s", what)
	p.Linef("      because %s", why)
}

// Table adds rows whose cells are aligned in columns.
func (p *Page) Table(rows [][]string) {
	widths := map[int]int{}
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], len([]rune(cluster.Printable(cell))))
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			fmt.Fprintf(&line, "%-*s   ", widths[i], cluster.Printable(cell))
		}
		p.Linef("%s", strings.TrimRight(line.String(), " "))
	}
}

func (p *Page) String() string { return p.text.String() }

// JSON returns a value as indented JSON. It also escapes the control characters that JSON would allow as they are.
func JSON(value any) (string, error) {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return "", err
	}
	var out strings.Builder
	for _, r := range string(data) {
		if unicode.IsPrint(r) || r == '\n' {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String() + "\n", nil
}

const red, green, yellow, cyan = "1;31", "32", "33", "36"

var (
	colors = map[string]string{
		"ok": green, "BROKEN": red, "problem": red, "error": red, "unknown": yellow, "warning": yellow, "fix": cyan,
	}
	// firstWord matches the word that starts a line, after any indentation or branch of a tree.
	firstWord = regexp.MustCompile(`(?m)^([ │├└─]*)(\w+)(:|  )`)
)

// Color highlights the marks that start the lines of a page, such as "ok" and "warning".
func Color(page string) string {
	return firstWord.ReplaceAllStringFunc(page, func(match string) string {
		parts := firstWord.FindStringSubmatch(match)
		if color, ok := colors[parts[2]]; ok {
			return parts[1] + "\x1b[" + color + "m" + parts[2] + "\x1b[0m" + parts[3]
		}
		return match
	})
}
