package manifests

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// aliased is a document in which one string of a length is used count more times.
func aliased(length, count int) string {
	return "kind: ConfigMap\ntext: &a " + strings.Repeat("x", length) + "\ncopies:\n" + strings.Repeat("- *a\n", count)
}

// numbered repeats a format with the numbers up to count.
func numbered(format string, count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func annotated(keys int) string {
	return strings.Replace(webYAML, "spec:", "  annotations:\n"+numbered("    key%d: value\n", keys)+"spec:", 1)
}

// nested is a value with so many levels.
func nested(levels int) string { return strings.Repeat("[", levels) + strings.Repeat("]", levels) }

// zeros is an object in JSON, and so also in YAML, with so many thousands of values.
func zeros(thousands int) string {
	row := "[" + strings.Repeat("0,", 998) + "0]"
	return `{"kind": "Pod", "spec": [` + strings.Repeat(row+",", thousands) + "0]}\n"
}

// inLists puts an object in so many Lists.
func inLists(levels int, object string) string {
	return strings.Repeat(`{"kind": "List", "items": [`, levels) + object + strings.Repeat("]}", levels)
}

func TestAFileAboveALimitIsRefused(t *testing.T) {
	laughs := "a0: &a0 [x]\n"
	for i := range 60 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for name, c := range map[string]struct{ text, want string }{
		"one string aliased often":  {aliased(500_000, 5000), "with its aliases written out"},
		"aliases of aliases":        {laughs, "with its aliases written out"},
		"aliases in many documents": {strings.Repeat(aliased(100_000, 70)+"---\n", 5), "document 5: with its aliases"},
		"aliases in a flow mapping": {
			"{text: &a " + strings.Repeat("x", 500_000) + ", copies: [" + strings.Repeat("*a, ", 5000) + "]}",
			"with its aliases written out",
		},
		"aliases after JSON":     {apiJSON + "\n" + aliased(500_000, 5000), "document 1: "},
		"an alias inside itself": {"a: &a [*a]", "200 levels"},
		"many keys":              {annotated(50_000), "has 50000 entries, and the limit is 10000"},
		"many keys in JSON":      {"{" + numbered(`"key%d": 1, `, 10_000) + `"kind": "Pod"}`, "has 10001 entries"},
		"many items":             {webYAML + numbered("  - port: %d\n", 9999), "has 10001 entries"},
		"one key repeated often": {webYAML + strings.Repeat("a: b\n", 50_000), `key "a" already defined`},
		"deep nesting":           {"kind: Pod\nspec: " + nested(200), "200 levels"},
		"deep nesting in JSON":   {`{"kind": "Pod", "spec": ` + nested(200) + "}", "200 levels"},
		"a large document":       {aliased(16<<20, 0), "limit of 16 MiB for a document"},
		"many separators":        {zeros(4000), "limit of 1100000 commas"},
		"many items in a block":  {strings.Repeat("- - - -\n", 300_000), "limit of 1100000 commas"},
		"many comments":          {strings.Repeat("#\n", 1_100_001), "limit of 1100000 commas"},
		"many values in JSON":    {zeros(600) + "---\n" + zeros(600), "limit of 1000000 keys and values"},
		"many values by aliases": {
			"a: &a [" + strings.Repeat("0,", 1000) + "]\nb: [" + strings.Repeat("*a,", 1000) + "]",
			"limit of 1000000 keys and values",
		},
		"many documents":   {strings.Repeat("{}\n---\n", 20_001), "limit of 20000 documents"},
		"many Services":    {strings.Repeat(`{"kind": "Service"}`, 10_001), "limit of 10000 Services"},
		"many annotations": {strings.Repeat(annotated(10_000)+"---\n", 11), "limit of 100000 ports and annotations"},
		"Lists in Lists":   {inLists(3, apiJSON), "Lists are nested deeper than the limit of 2"},
		"a large file":     {strings.Repeat("\n", 32<<20+1), "input: it is larger than the limit of 32 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := read(c.text)
			assert.ErrorContains(t, err, c.want)
		})
	}
}

func TestAFileAtTheLimitsIsRead(t *testing.T) {
	found, err := read(strings.Join([]string{
		aliased(1<<20, 6),
		"kind: Pod\nspec: " + nested(199) + "\n",
		annotated(10_000),
		inLists(2, `{"kind": "Pod"}`) + "\n",
		"kind: ConfigMap\ndata: {table: '" + strings.Repeat(",", 1<<20) + "'}\n",
	}, "---\n"))
	require.NoError(t, err)
	require.Len(t, found, 1)
	assert.Len(t, found[0].Annotations, 10_000)
}

func TestAListOf5000ServicesIsRead(t *testing.T) {
	// With its status and the annotation of kubectl apply, an exported Service has about 120 values and 2.3 KB.
	item := "- {kind: Service, metadata: {name: web%d, labels: {" +
		numbered("label%d: "+strings.Repeat("x", 30)+", ", 60) + "}}, spec: {type: LoadBalancer}}\n"
	found, err := read("kind: List\nitems:\n" + numbered(item, 5000))
	require.NoError(t, err)
	assert.Len(t, found, 5000)
}

func TestAliasesAndMergesKeepTheirMeaning(t *testing.T) {
	found, err := read(strings.Replace(webYAML, "spec:", `  labels: &common {team: shop, tier: back}
  annotations: {<<: *common, tier: front}
spec:`, 1))
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"team": "shop", "tier": "front"}, found[0].Annotations)
}
