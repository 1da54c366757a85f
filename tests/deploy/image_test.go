package deploy

import (
	"debug/elf"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheImagesFilesRunUnderEveryNameAndForAnyUser(t *testing.T) {
	t.Parallel()
	const script = "hack/image-root.sh"
	require.Contains(t, read(t, "Dockerfile"), script+" /image $VERSION")
	image := filepath.Join(t.TempDir(), "image")
	mustRun(t, script, image, "v1.2.3")

	for _, name := range []string{"osc-ccm", "osc-cloud-controller-manager"} {
		assert.Equal(t, "osc-ccm v1.2.3\n", mustRun(t, filepath.Join(image, "bin", name), "version"))
	}
	assert.Contains(t, mustRun(t, filepath.Join(image, "bin/osc-labeler"), "--help"), "osc-ccm labeler [flags]")

	for _, path := range []string{"bin", "bin/osc-ccm", "root", "root/.osc"} {
		info, err := os.Stat(filepath.Join(image, path))
		require.NoError(t, err)
		assert.Equal(t, fs.FileMode(0o755), info.Mode().Perm(), path)
	}

	binary, err := elf.Open(filepath.Join(image, "bin/osc-ccm"))
	require.NoError(t, err)
	defer binary.Close()
	assert.False(
		t,
		slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }),
		"the image has no dynamic loader",
	)
}

func TestTheImagesBuildHasTheSourcesAndTheCompilerThatItNeeds(t *testing.T) {
	t.Parallel()
	const module = "github.com/osc-ccm/osc-ccm/"
	sent := strings.Fields(read(t, ".dockerignore"))
	for name := range strings.FieldsSeq(mustRun(t, "go", "list", "-deps", "./cmd/osc-ccm")) {
		if path, ours := strings.CutPrefix(name, module); ours {
			top, _, _ := strings.Cut(path, "/")
			assert.Contains(t, sent, "!"+top)
		}
	}
	release := regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindStringSubmatch(read(t, "go.mod"))[1]
	assert.Contains(t, read(t, "Dockerfile"), "golang:"+release+" ")
}
