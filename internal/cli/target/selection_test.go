package target

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestABareNameIsInTheNamespaceThatKubectlWouldUse(t *testing.T) {
	for _, c := range []struct{ arg, flag, context, want string }{
		{"web", "", "", "default/web"},
		{"web", "", "team", "team/web"},
		{"web", "shop", "team", "shop/web"},
		{"shop/web", "", "team", "shop/web"},
		{"shop/web", "post", "", "not in the namespace post"},
		{"shop/", "", "", "use NAMESPACE/NAME"},
		{"svc/shop/web", "", "", "use NAMESPACE/NAME"},
	} {
		if selection, err := Select([]string{c.arg}, c.flag, c.context); err != nil {
			assert.ErrorContains(t, err, c.want)
		} else {
			assert.Equal(t, []string{c.want}, selection.Names)
		}
	}
}
