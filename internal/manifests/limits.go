package manifests

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	yamlv3 "go.yaml.in/yaml/v3"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/textfile"
)

// The limits bound the time and the memory that a file can cost. docs/guides/validate.md states them.
const (
	// maxDocumentSize leaves room for a List. The API server takes at most 3 MiB for one object.
	maxDocumentSize = 16 << 20
	// maxValues is for a whole file. A key, a scalar, a mapping and a list each count as one.
	maxValues = 1_000_000
	// maxSeparators bounds the values of a document before it is parsed. No ConfigMap can hold so many.
	maxSeparators = 1_100_000
	maxDocuments  = 20_000
	maxServices   = 10_000
	// maxSettings is for the ports and annotations of a file's LoadBalancer Services, which are checked one by one.
	maxSettings = 100_000
	// maxEntries is for the keys of one mapping, and for the items of one list.
	maxEntries = 10_000
	maxDepth   = 200
	// maxListDepth is for Lists inside Lists, each of which decodes its items once more.
	maxListDepth = 2
)

var (
	errTooLarge = fmt.Errorf("it is larger than the limit of %d MiB for a document; "+
		"put its objects in several documents, with --- between them", maxDocumentSize>>20)
	errAliases = fmt.Errorf("with its aliases written out, it passes the limit of %d MiB for a document or %d MiB "+
		"for a file; use fewer aliases", maxDocumentSize>>20, textfile.MaxSize>>20)
	errValues = fmt.Errorf("with its aliases written out, the file passes the limit of %d keys and values; split it",
		maxValues)
	errSeparators = fmt.Errorf("it passes the limit of %d commas, colons and other separators for a document; "+
		"split it", maxSeparators)
	errDocuments = fmt.Errorf("the file passes the limit of %d documents; split it", maxDocuments)
	errServices  = fmt.Errorf("the file passes the limit of %d Services; split it", maxServices)
	errSettings  = fmt.Errorf("the file's LoadBalancer Services pass the limit of %d ports and annotations; split it",
		maxSettings)
	errTooDeep   = fmt.Errorf("it is nested deeper than the limit of %d levels", maxDepth)
	errListDepth = fmt.Errorf("its Lists are nested deeper than the limit of %d; use one List", maxListDepth)
)

// checkText refuses a document that would cost too much to parse. The YAML library cannot be stopped part of the way,
// and takes memory for each value and comment. But it makes at most two of those for each separator.
func checkText(document []byte) error {
	if len(document) > maxDocumentSize {
		return errTooLarge
	}
	separators := 0
	for i, char := range document {
		switch char {
		case ',', ':', '?', '[', '{', '#':
			separators++
		case '-':
			// A hyphen starts an item only before a space or a line break, and not all of those are ASCII.
			if next := i + 1; next < len(document) && (document[next] <= ' ' || document[next] >= utf8.RuneSelf) {
				separators++
			}
		}
	}
	if separators > maxSeparators {
		return errSeparators
	}
	return nil
}

// usage is what the documents of a file have taken of its limits, with their aliases written out.
type usage struct {
	bytes    int
	values   int
	services int
	settings int
}

func (u *usage) addService(service *v1.Service) error {
	u.services++
	if u.services > maxServices {
		return errServices
	}
	if service.Spec.Type == v1.ServiceTypeLoadBalancer {
		u.settings += len(service.Spec.Ports) + len(service.Annotations)
	}
	if u.settings > maxSettings {
		return errSettings
	}
	return nil
}

func (u *usage) addValues(count int) error {
	u.values += count
	if u.values > maxValues {
		return errValues
	}
	return nil
}

// addYAML counts a node and all below it. It stops once the bytes pass maxBytes.
func (u *usage) addYAML(node *yamlv3.Node, maxBytes, depth int) error {
	if node.Kind == yamlv3.AliasNode {
		node = node.Alias
	}
	// This also ends an alias that is inside its own anchor.
	if depth > maxDepth {
		return errTooDeep
	}
	u.bytes += len(node.Value) + 1
	if u.bytes > maxBytes {
		return errAliases
	}
	for _, child := range node.Content {
		if err := u.addYAML(child, maxBytes, depth+1); err != nil {
			return err
		}
	}
	return u.addValues(1)
}

// checkShape refuses JSON that is too wide or too deep, and returns how many keys and values it has.
func checkShape(data json.RawMessage) (int, error) {
	var value any
	if err := json.Unmarshal(data, &value); err != nil {
		return 0, err
	}
	return checkValue(value, 1)
}

func checkValue(value any, depth int) (int, error) {
	if depth > maxDepth {
		return 0, errTooDeep
	}
	count := 1
	var entries []any
	switch value := value.(type) {
	case map[string]any:
		entries = slices.Collect(maps.Values(value))
		count += len(value)
	case []any:
		entries = value
	}
	if len(entries) > maxEntries {
		return 0, fmt.Errorf("a mapping or a list in it has %d entries, and the limit is %d; split it",
			len(entries), maxEntries)
	}
	for _, entry := range entries {
		inside, err := checkValue(entry, depth+1)
		if err != nil {
			return 0, err
		}
		count += inside
	}
	return count, nil
}
