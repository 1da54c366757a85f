// Package textfile reads text that a person wrote: in UTF-8 or, with a byte order mark, UTF-16.
package textfile

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the most text that a file may have, in bytes.
const MaxSize = 32 << 20

// Read returns the text of a file.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return ReadAll(path, file)
}

// ReadAll returns the text of a stream. The name is for errors.
func ReadAll(name string, r io.Reader) ([]byte, error) {
	decoded := transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	text, err := io.ReadAll(io.LimitReader(decoded, MaxSize+1))
	if len(text) > MaxSize {
		return nil, fmt.Errorf("%s: it is larger than the limit of %d MiB for a file", name, MaxSize>>20)
	}
	return text, err
}
