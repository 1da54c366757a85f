package manifests

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	yamlv3 "go.yaml.in/yaml/v3"

	"github.com/osc-ccm/osc-ccm/internal/textfile"
)

// The limits bound the time and the memory that a file can cost. docs/guides/validate.md states them.
const (
	// maxDocumentSize leaves room for a List. The API server takes at most 3 MiB for one object.
	maxDocumentSize = 8 << 20
	// maxEntries is for the keys of one mapping, and for the items of one list.
	maxEntries = 10_000
	maxDepth   = 200
)

var (
	errTooLarge = fmt.Errorf("it is larger than the limit of %d MiB for a document; "+
		"put its objects in several documents, with --- between them", maxDocumentSize>>20)
	errAliases = fmt.Errorf("with its aliases written out, it passes the limit of %d MiB for a document or %d MiB "+
		"for a file; use fewer aliases", maxDocumentSize>>20, textfile.MaxSize>>20)
	errTooDeep = fmt.Errorf("it is nested deeper than the limit of %d levels", maxDepth)
)

// expandedSize returns about how many bytes a node has with its aliases written out. It stops once that passes limit.
func expandedSize(node *yamlv3.Node, limit, depth int) (int, error) {
	if node.Kind == yamlv3.AliasNode {
		node = node.Alias
	}
	// This also ends an alias that is inside its own anchor.
	if depth > maxDepth {
		return 0, errTooDeep
	}
	size := len(node.Value) + 1
	for _, child := range node.Content {
		childSize, err := expandedSize(child, limit-size, depth+1)
		if err != nil {
			return 0, err
		}
		size += childSize
	}
	if size > limit {
		return 0, errAliases
	}
	return size, nil
}

// checkShape refuses JSON that is too wide or too deep.
func checkShape(data json.RawMessage) error {
	var value any
	if err := json.Unmarshal(data, &value); err != nil {
		return err
	}
	return checkValue(value, 1)
}

func checkValue(value any, depth int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	var entries []any
	switch value := value.(type) {
	case map[string]any:
		entries = slices.Collect(maps.Values(value))
	case []any:
		entries = value
	}
	if len(entries) > maxEntries {
		return fmt.Errorf("a mapping or a list in it has %d entries, and the limit is %d; split it",
			len(entries), maxEntries)
	}
	for _, entry := range entries {
		if err := checkValue(entry, depth+1); err != nil {
			return err
		}
	}
	return nil
}
