package display

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const unruly = "café\x1b[2J\r\nok  \u009b\u202e\x7f\U000e0001"

func TestControlCharactersStayText(t *testing.T) {
	var page Page
	page.Linef("tag %s", unruly)
	assert.Equal(t, `tag café\x1b[2J\r\nok  \u009b\u202e\x7f\U000e0001`+"\n", Color(page.String()))

	var out strings.Builder
	require.NoError(t, WriteJSON(&out, unruly))
	text := out.String()
	assert.Equal(t, `"café\u001b[2J\r\nok  \u009b\u202e\u007f\udb40\udc01"`+"\n", text)
	var back string
	require.NoError(t, json.Unmarshal([]byte(text), &back))
	assert.Equal(t, unruly, back)
}

func TestATableIsAlignedByWhatIsPrinted(t *testing.T) {
	var page Page
	page.Table([]string{"A", "B"}, [][]string{{"é\t", "x"}})
	assert.Equal(t, "A     B\né\\t   x\n", page.String())
}

func TestOnlyAMarkThatStartsALineIsColored(t *testing.T) {
	assert.Equal(
		t,
		"│  \x1b[1;31mBROKEN\x1b[0m  ok  \n\x1b[33mwarning\x1b[0m: a\nok/web  b\n",
		Color("│  BROKEN  ok  \nwarning: a\nok/web  b\n"),
	)
}
