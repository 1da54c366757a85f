package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestANameThatDisappearsFailsAndANewOneIsAdded(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.Mkdir("hack", 0o755))
	require.NoError(t, os.WriteFile(promisesFile, []byte("flag --old\n"), 0o644))
	require.NoError(t, keepPromises([]string{"metric new", "flag --old"}))
	require.ErrorContains(t, keepPromises([]string{"flag --old"}), "metric new")
}
