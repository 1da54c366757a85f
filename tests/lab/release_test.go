package main

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// fakeRelease lays out files as `make dist` does, and then runs a command among them.
func fakeRelease(t *testing.T, then string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", `
		mkdir deploy
		echo 'image: "registry.example:5000/osc-ccm:v1.2.3-rc.1"' >deploy/osc-ccm.yaml
		tar -czf osc-ccm-v1.2.3-rc.1-manifests.tar.gz deploy
		touch osc-ccm-v1.2.3-rc.1-image.tar osc-ccm-1.2.3-rc.1.tgz
		sha256sum osc-ccm-* >SHA256SUMS
		`+then)
	cmd.Dir = t.TempDir()
	require.NoError(t, prepare(cmd))
	return cmd.Dir
}

func TestTheLabTakesTheImageTheChartAndTheManifestsFromARelease(t *testing.T) {
	dir := t.TempDir()
	r, err := copyRelease(t.Context(), fakeRelease(t, ""), dir)
	require.NoError(t, err)
	assert.Equal(t, "registry.example:5000/osc-ccm:v1.2.3-rc.1", r.image())
	assert.FileExists(t, filepath.Join(dir, "osc-ccm-v1.2.3-rc.1-image.tar"))
	assert.Equal(t, filepath.Join(dir, "osc-ccm-1.2.3-rc.1.tgz"), r.Chart)
	assert.FileExists(t, r.Chart)
	assert.Equal(t, filepath.Join(dir, "deploy"), r.Deploy)
}

func TestTheLabRunsNoFileThatTheChecksumsDoNotVouchFor(t *testing.T) {
	for damage, want := range map[string]string{
		"echo changed >>osc-ccm-1.2.3-rc.1.tgz": "osc-ccm-1.2.3-rc.1.tgz",
		"sed -i /image.tar/d SHA256SUMS":        "SHA256SUMS has nothing that matches",
		"rm SHA256SUMS":                         "SHA256SUMS",
	} {
		_, err := copyRelease(t.Context(), fakeRelease(t, damage), t.TempDir())
		assert.ErrorContains(t, err, want, damage)
	}
}
