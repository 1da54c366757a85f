package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestVerifyGeneratedPassesOnlyATreeThatItSawUnchanged(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs git and make")
	}
	script, err := os.ReadFile("../verify-generated.sh")
	require.NoError(t, err)
	for name, c := range map[string]struct {
		setUp  string
		passes bool
	}{
		"current": {"echo new >page", true},
		"stale":   {"echo old >page", false},
		// Git refuses to add a tree that holds a repository with no commit.
		"stale, in a tree that git cannot add": {"echo old >page && git init -q nested", false},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			require.NoError(t, os.Mkdir(filepath.Join(root, "hack"), 0o700))
			require.NoError(t, os.WriteFile(filepath.Join(root, "hack", "verify.sh"), script, 0o700))
			require.NoError(
				t,
				os.WriteFile(filepath.Join(root, "Makefile"), []byte("generate:\n\techo new >page\n"), 0o600),
			)
			run := func(command string) (string, error) {
				cmd := exec.CommandContext(t.Context(), "sh", "-c", command)
				cmd.Dir, cmd.Env = root, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + root}
				out, err := cmd.CombinedOutput()
				return string(out), err
			}
			out, err := run("git init -q && " + c.setUp)
			require.NoError(t, err, out)
			out, err = run("hack/verify.sh")
			assert.Equal(t, c.passes, err == nil, out)
		})
	}
}
