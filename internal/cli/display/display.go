// Package display prepares text for a terminal. Annotations and tags are written by other people, so nothing that
// comes from them may move the cursor or start a line of its own.
package display

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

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

// Table adds a header and rows, with their cells aligned in columns.
func (p *Page) Table(header []string, rows [][]string) {
	rows = append([][]string{header}, rows...)
	widths := make([]int, len(header))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cluster.Printable(cell)))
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

// WriteJSON writes a value as indented JSON. It also escapes the control characters that JSON allows as they are.
func WriteJSON(w io.Writer, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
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
	_, err = fmt.Fprintln(w, out.String())
	return err
}

// ANSI codes of colors.
const (
	red    = "1;31"
	green  = "32"
	yellow = "33"
	cyan   = "36"
)

var colors = map[string]string{
	"ok":      green,
	"BROKEN":  red,
	"problem": red,
	"error":   red,
	"unknown": yellow,
	"warning": yellow,
	"fix":     cyan,
}

// firstWord matches the word that starts a line, after any indentation or branch of a tree.
var firstWord = regexp.MustCompile(`(?m)^([ │├└─]*)(\w+)(:|  )`)

// Color highlights the words that start the lines of a page, such as "ok" and "warning".
func Color(page string) string {
	return firstWord.ReplaceAllStringFunc(page, func(match string) string {
		parts := firstWord.FindStringSubmatch(match)
		color, ok := colors[parts[2]]
		if !ok {
			return match
		}
		return fmt.Sprintf("%s\x1b[%sm%s\x1b[0m%s", parts[1], color, parts[2], parts[3])
	})
}
