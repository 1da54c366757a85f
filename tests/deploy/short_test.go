package deploy

import (
	"flag"
	"testing"
)

// TestMain runs no test under -short, because they run Helm and promtool, and build the binary.
func TestMain(m *testing.M) {
	flag.Parse()
	if !testing.Short() {
		m.Run()
	}
}
