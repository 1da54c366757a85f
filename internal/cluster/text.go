package cluster

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/osc-ccm/osc-ccm/internal/lists"
)

// Strings converts typed ids to plain strings.
func Strings[T ~string](ids []T) []string {
	return lists.Map(ids, func(id T) string { return string(id) })
}

// Join lists ids for a message, and shortens a long list.
func Join[T ~string](ids []T) string {
	const most = 8
	if len(ids) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(Strings(ids[:most]), ", "), len(ids)-most)
	}
	return strings.Join(Strings(ids), ", ")
}

// Printable escapes the characters that do not print, so that text from an annotation cannot move the cursor of a
// terminal or forge a line of a log.
func Printable(text string) string {
	isHidden := func(r rune) bool { return !unicode.IsPrint(r) }
	if !strings.ContainsFunc(text, isHidden) {
		return text
	}
	var out strings.Builder
	for _, r := range text {
		if isHidden(r) {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}
