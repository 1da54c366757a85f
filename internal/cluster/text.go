package cluster

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// Strings converts typed ids to plain strings.
func Strings[T ~string](ids []T) []string {
	out := make([]string, len(ids))
	for i, id := range ids {
		out[i] = string(id)
	}
	return out
}

// Join lists ids for a message, and shortens a long list.
func Join[T ~string](ids []T) string {
	const most = 8
	if len(ids) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(Strings(ids[:most]), ", "), len(ids)-most)
	}
	return strings.Join(Strings(ids), ", ")
}

// Printable escapes the characters that do not print, so that text from an annotation cannot move a cursor or forge a line.
func Printable(text string) string {
	hidden := func(r rune) bool { return !unicode.IsPrint(r) }
	if !strings.ContainsFunc(text, hidden) {
		return text
	}
	var out strings.Builder
	for _, r := range text {
		if hidden(r) {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}
