package manifests

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"

	yamlv3 "go.yaml.in/yaml/v3"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/osc-ccm/osc-ccm/internal/textfile"
)

// syntaxHints name the usual causes of a syntax error, which the library's message does not. The first match counts.
var syntaxHints = []struct {
	pattern *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile("(?m)^```"), "remove the ``` lines of Markdown"},
	{regexp.MustCompile(`(?m)^\s*//`), "remove the // comments, which neither JSON nor YAML has"},
	{regexp.MustCompile(`\x{a0}`), "it has a no-break space (U+00A0); use a plain space"},
	{regexp.MustCompile(`(?m)^ *\t`), "YAML must be indented with spaces, not tabs"},
}

func explainSyntaxError(err error, document []byte) error {
	for _, hint := range syntaxHints {
		if hint.pattern.Match(document) {
			return fmt.Errorf("%w; %s", err, hint.advice)
		}
	}
	return err
}

// splitJSON returns the objects of a document that is a stream of JSON objects, and nil for any other document.
func splitJSON(document []byte) []json.RawMessage {
	if !yaml.IsJSONBuffer(document) {
		return nil
	}
	var objects []json.RawMessage
	stream := json.NewDecoder(bytes.NewReader(document))
	for {
		var object json.RawMessage
		err := stream.Decode(&object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		if err != nil || !yaml.IsJSONBuffer(object) {
			return nil
		}
		objects = append(objects, object)
	}
}

// checkYAML adds a document to the usage of its file. It must come before kubectl's decoder, which copies the text of
// each alias, and drops some mistakes in silence.
func checkYAML(document []byte, used *usage) error {
	stream := yamlv3.NewDecoder(bytes.NewReader(document))
	var root yamlv3.Node
	err := stream.Decode(&root)
	if errors.Is(err, io.EOF) {
		return nil
	}
	if err != nil {
		return explainSyntaxError(err, document)
	}
	if err := used.addYAML(&root, min(used.bytes+maxDocumentSize, textfile.MaxSize), 0); err != nil {
		return err
	}

	// Charts do repeat keys in other objects, so the rest is only for a document that may hold a LoadBalancer.
	if !bytes.Contains(document, []byte(v1.ServiceTypeLoadBalancer)) {
		return nil
	}
	if err := checkNoKeyIsRepeated(&root); err != nil {
		return err
	}
	if err := stream.Decode(new(yamlv3.Node)); !errors.Is(err, io.EOF) {
		return errors.New("more text follows its end; put --- on a line of its own between two objects, " +
			"and end lines with LF or CRLF")
	}
	return nil
}

// checkNoKeyIsRepeated finds, for example, two objects with no --- between them. The library's own check compares
// every pair of keys, which is too slow for a large mapping.
func checkNoKeyIsRepeated(node *yamlv3.Node) error {
	lines := map[string]int{}
	for i, child := range node.Content {
		if isKey := node.Kind == yamlv3.MappingNode && i%2 == 0; isKey {
			if first, repeated := lines[child.Value]; repeated {
				return fmt.Errorf("line %d: mapping key %q already defined at line %d; "+
					"remove one, or put --- between two objects", child.Line, child.Value, first)
			}
			lines[child.Value] = child.Line
		}
		if err := checkNoKeyIsRepeated(child); err != nil {
			return err
		}
	}
	return nil
}
