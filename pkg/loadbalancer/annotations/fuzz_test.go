package annotations

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

// FuzzParse holds Parse to what the pipeline relies on, whatever two annotations say.
func FuzzParse(f *testing.F) {
	suffixes := []string{rangesKey}
	for _, a := range annotations(&settings{}) {
		suffixes = append(suffixes, a.suffix)
	}
	index := func(suffix string) uint8 { return uint8(slices.Index(suffixes, suffix)) } //nolint:gosec // The table is short.
	for suffix, effect := range effects {
		f.Add(index(suffix), effect.value, index("instances"), "2", "")
	}
	for _, p := range badValues {
		f.Add(index(p.suffix), p.value, index("ssl-cert"), orn, "intrenal")
	}
	f.Add(index("name"), "--a,\xff", index("name-length"), "2", "\xff")
	f.Add(index(rangesKey), ",\u200b", index("ssl-ports"), strings.Repeat("é", 999), "")

	f.Fuzz(func(t *testing.T, first uint8, firstText string, second uint8, secondText, unknown string) {
		s := service(
			keys{suffixes[int(first)%len(suffixes)]: firstText, suffixes[int(second)%len(suffixes)]: secondText},
		)
		s.Annotations[osc+"x"+strings.ToValidUTF8(cut(unknown, 44), "")] = "1"
		before := s.DeepCopy()
		got := Parse(s)
		require.Equal(t, before, s, "the Service was modified")
		require.Equal(t, got, Parse(s), "the result varies")
		require.NotEmpty(t, got.Instances)
		for _, message := range slices.Concat(got.Errors, got.NameErrors, got.Warnings) {
			require.True(t, utf8.ValidString(message) && len(message) < 1500, "unfit for an event: %q", message)
		}
		if len(got.Errors)+len(got.NameErrors) > 0 {
			return
		}
		for _, instance := range got.Instances {
			require.Regexp(t, `^[a-zA-Z0-9]([a-zA-Z0-9-]{0,30}[a-zA-Z0-9])?$`, instance.Names[0])
		}
		require.Len(t, got.Listeners, 2)
		require.NotEmpty(t, got.SourceRanges)

		// What was written to close the Service never leaves it open in silence.
		if text := strings.ToLower(clean(s.Annotations[osc+"internal"])); !got.Internal {
			require.Contains(t, []string{"", "false", "f", "no", "n", "off", "0"}, text)
		}
		if clean(s.Annotations[osc+"ssl-cert"]) != "" &&
			got.Listeners[0].Certificate+got.Listeners[1].Certificate == "" {
			require.Contains(t, strings.Join(got.Warnings, " "), "ssl-ports")
		}
		require.Equal(t, strings.TrimSpace(s.Annotations[rangesKey]) == "", got.DefaultRanges)
	})
}
