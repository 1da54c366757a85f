package main

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/osc-ccm/osc-ccm/hack/image/scratch"
)

// tools are the folders that hack/tools.sh has filled.
type tools struct {
	Kube, Helm, NodeRoot, PodRoot string
	// Etcd is the program itself.
	Etcd string
}

type versions struct {
	Kubernetes, Etcd string
	// CCM is the checkout's commit, or the version of a release that exists already.
	CCM string
}

func fetchTools(ctx context.Context) (tools, versions, error) {
	var err error
	ask := func(program string, args ...string) string {
		if err != nil {
			return ""
		}
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Stderr = os.Stderr
		output, failure := cmd.Output()
		if failure != nil {
			err = fmt.Errorf("%s: %w", cmd, failure)
		}
		return strings.TrimSpace(string(output))
	}
	t := tools{Kube: ask("hack/tools.sh", "kube"), Helm: ask("hack/tools.sh", "helm")}
	kubeadm := filepath.Join(t.Kube, "kubeadm")
	if _, missing := os.Stat(kubeadm); err == nil && missing != nil {
		err = fmt.Errorf("%s has no kubeadm, which comes from conda-forge: put micromamba on the PATH, "+
			"unset KUBEBUILDER_ASSETS, and delete .tools/kube-*", t.Kube)
	}
	roots := ask("hack/tools.sh", "lab")
	t.NodeRoot, t.PodRoot = filepath.Join(roots, "node"), filepath.Join(roots, "pod")

	t.Etcd = filepath.Join(ask("hack/tools.sh", "etcd"), "etcd")

	v := versions{Kubernetes: ask(kubeadm, "version", "--output=short")}
	v.Etcd, _, _ = strings.Cut(
		strings.TrimPrefix(ask(t.Etcd, "--version"), "etcd Version: "),
		"\n",
	)
	// An archive of the source has no commit.
	commit, _ := exec.CommandContext(ctx, "git", "describe", "--always", "--dirty").Output()
	v.CCM = strings.TrimSpace(string(commit))
	return t, v, err
}

// prepare runs a step on the machine, and shows its output only if it fails.
func prepare(cmd *exec.Cmd) error {
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}

// buildImages makes every image but that of osc-ccm.
func buildImages(ctx context.Context, s settings) error {
	web := filepath.Join(s.imagesDir(), "web")
	if err := prepare(exec.CommandContext(ctx, "go", "build", "-o", web+"/", "./tests/lab/web")); err != nil {
		return err
	}

	// Kubernetes's own pods share one small image, and mount their programs from the node.
	system := []string{"localhost/pause:lab", "localhost/etcd:" + s.Versions.Etcd}
	for _, program := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"} {
		system = append(system, "localhost/"+program+":"+s.Versions.Kubernetes)
		if s.ClusterAPI != nil {
			system = append(system, "localhost/"+program+":"+secondRelease)
		}
	}
	pause := v1.Config{Entrypoint: []string{"sleep", "inf"}, Env: []string{"PATH=" + systemPath}}
	return errors.Join(
		writeImage(filepath.Join(s.imagesDir(), "system.tar"), s.Tools.PodRoot, pause, system...),
		writeImage(web+".tar", web, v1.Config{Entrypoint: []string{"/web"}}, "localhost/web:lab"))
}

// writeImage packs a folder as an image, in the format of `docker save`.
func writeImage(file, root string, config v1.Config, tags ...string) error {
	var files bytes.Buffer
	writer := tar.NewWriter(&files)
	if err := errors.Join(writer.AddFS(os.DirFS(root)), writer.Close()); err != nil {
		return fmt.Errorf("pack %s: %w", root, err)
	}
	image, err := scratch.Image(files.Bytes(), v1.Platform{OS: "linux", Architecture: runtime.GOARCH}, config)
	if err != nil {
		return fmt.Errorf("pack %s: %w", root, err)
	}
	images := map[name.Tag]v1.Image{}
	for _, text := range tags {
		tag, err := name.NewTag(text)
		if err != nil {
			return err
		}
		images[tag] = image
	}
	return tarball.MultiWriteToFile(file, images)
}
