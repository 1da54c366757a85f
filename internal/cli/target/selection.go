package target

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Selection is the Services that a command was asked about. The zero value is the whole cluster.
type Selection struct {
	Namespace string
	// Names are in the form namespace/name.
	Names []string
}

// Select reads arguments in the form NAMESPACE/NAME or NAME. A bare name is in the namespace of the flag, or else in
// that of the context.
func Select(args []string, flagNamespace, contextNamespace string) (Selection, error) {
	s := Selection{Namespace: flagNamespace}
	for _, arg := range args {
		namespace, name, ok := strings.Cut(arg, "/")
		if !ok {
			namespace = cmp.Or(flagNamespace, contextNamespace, metav1.NamespaceDefault)
			name = arg
		}
		if namespace == "" || name == "" || strings.Contains(name, "/") {
			return s, fmt.Errorf("%q is not the name of a Service; use NAMESPACE/NAME", arg)
		}
		if flagNamespace != "" && namespace != flagNamespace {
			return s, fmt.Errorf("%s is not in the namespace %s that -n names; give one of the two", arg, flagNamespace)
		}
		s.Names = append(s.Names, namespace+"/"+name)
	}
	return s, nil
}

// All reports whether nothing narrows the selection.
func (s Selection) All() bool { return s.Namespace == "" && len(s.Names) == 0 }

// Has reports whether a Service, given as namespace/name, is selected.
func (s Selection) Has(service string) bool {
	if len(s.Names) > 0 {
		return slices.Contains(s.Names, service)
	}
	return s.Namespace == "" || strings.HasPrefix(service, s.Namespace+"/")
}
