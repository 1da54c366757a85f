package e2e

import (
	"bytes"
	"context"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASignalEndsACommandThatWaitsOnStandardInput(t *testing.T) {
	t.Parallel()
	for command, code := range map[string]int{"validate": 2, "plan": 1} {
		for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			t.Cleanup(cancel)
			cmd := offlineCommand(ctx, t, command, "-f", "-")
			var stdout, stderr bytes.Buffer
			cmd.Stdout, cmd.Stderr = &stdout, &stderr
			stdin, err := cmd.StdinPipe()
			require.NoError(t, err)
			require.NoError(t, cmd.Start())

			// This is more than a pipe holds, so the write returns only once the command is reading.
			_, err = stdin.Write(bytes.Repeat([]byte("\n"), 2<<20))
			require.NoError(t, err)
			require.NoError(t, cmd.Process.Signal(signal))
			require.Error(t, cmd.Wait())
			require.Equal(t, code, cmd.ProcessState.ExitCode(), "%s after %s", command, signal)
			assert.Equal(t, "osc-ccm: interrupted before it had finished\n", stderr.String())
			assert.Empty(t, stdout.String())
		}
	}
}
