package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// agnhostImage has the tag that test/utils/image/manifest.go of k8s.io/kubernetes gives, and the registry of
// files/registries.yaml.
const agnhostImage = "localhost/agnhost:2.56"

// buildAgnhost makes the one image that Kubernetes' load balancer specs run.
func buildAgnhost(ctx context.Context, s settings) error {
	fetch := exec.CommandContext(ctx, "hack/tools.sh", "agnhost")
	fetch.Stderr = os.Stderr
	base, err := fetch.Output()
	if err != nil {
		return fmt.Errorf("%s: %w", fetch, err)
	}
	program, err := os.ReadFile(filepath.Join(suiteDir, "agnhost"))
	if err != nil {
		return fmt.Errorf("run `make conformance`, which builds the suite: %w", err)
	}
	root := filepath.Join(s.imagesDir(), "agnhost")
	err = errors.Join(
		os.CopyFS(root, os.DirFS(strings.TrimSpace(string(base)))),
		os.WriteFile(filepath.Join(root, "agnhost"), program, 0o755))
	if err != nil {
		return err
	}
	config := v1.Config{Entrypoint: []string{"/agnhost"}, Cmd: []string{"pause"}, Env: []string{"PATH=" + systemPath}}
	return writeImage(root+".tar", root, config, agnhostImage)
}
