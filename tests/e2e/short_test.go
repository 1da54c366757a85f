package e2e

import (
	"flag"
	"testing"
)

// TestMain runs no test under -short, because they build the binary and start a Kubernetes API server.
func TestMain(m *testing.M) {
	flag.Parse()
	if !testing.Short() {
		m.Run()
	}
}
