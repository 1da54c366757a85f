package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
)

const (
	// labVersion is that of a release which the lab makes of the checkout.
	labVersion = "v0.0.1-lab"
	// secondTag is the tag that the chart is upgraded to. Each node gives it to the release's image.
	secondTag = "lab-upgrade"
)

// release is the lab's copy of what `make dist` has made. Nothing else of osc-ccm goes into the cluster.
type release struct {
	Chart string
	// Deploy is the folder of the manifests.
	Deploy string
	// Repository and Version name the image.
	Repository, Version string
}

func (r release) image() string { return r.Repository + ":" + r.Version }

// stageRelease takes the release in the folder dist. Without a folder, it makes a release first.
func (s *settings) stageRelease(ctx context.Context, dist string) (err error) {
	if err := os.Mkdir(s.imagesDir(), 0o755); err != nil {
		return err
	}
	if dist == "" {
		dist = filepath.Join(s.imagesDir(), "dist")
		if err := makeRelease(ctx, dist); err != nil {
			return err
		}
	}
	if s.Release, err = copyRelease(ctx, dist, s.imagesDir()); err != nil {
		return fmt.Errorf("the folder %s must hold a whole release, as `make dist` wrote it: %w", dist, err)
	}
	if s.Release.Version != labVersion {
		s.Versions.CCM = s.Release.Version
	}
	return nil
}

// makeRelease makes a release of the checkout, for this machine's platform.
func makeRelease(ctx context.Context, dist string) error {
	return prepare(exec.CommandContext(ctx, "make", "dist", "VERSION="+labVersion, "IMAGE=localhost/osc-ccm", "PUSH=",
		"PLATFORMS=linux/"+runtime.GOARCH, "DIST="+dist))
}

// copyRelease verifies the release in dist, and puts its image, its chart and its manifests into dir.
func copyRelease(ctx context.Context, dist, dir string) (release, error) {
	verify := exec.CommandContext(ctx, "sha256sum", "--check", "--strict", "--quiet", "SHA256SUMS")
	verify.Dir = dist
	if err := prepare(verify); err != nil {
		return release{}, err
	}
	// The names come from the checksums, so that the lab runs no file that they do not cover.
	var image, chart, manifests string
	files := map[string]*string{"-image.tar": &image, ".tgz": &chart, "-manifests.tar.gz": &manifests}
	for suffix, file := range files {
		found, err := findIn(filepath.Join(dist, "SHA256SUMS"), `osc-ccm-\S+`+regexp.QuoteMeta(suffix))
		if err != nil {
			return release{}, err
		}
		*file = filepath.Join(dist, found[0])
	}
	if err := prepare(exec.CommandContext(ctx, "cp", "--", image, chart, dir)); err != nil {
		return release{}, err
	}
	if err := prepare(exec.CommandContext(ctx, "tar", "-C", dir, "-xzf", manifests)); err != nil {
		return release{}, err
	}

	deploy := filepath.Join(dir, "deploy")
	name, err := findIn(filepath.Join(deploy, "osc-ccm.yaml"), `image: "?(\S+):(v[\w.-]+)`)
	if err != nil {
		return release{}, err
	}
	chart = filepath.Join(dir, filepath.Base(chart))
	return release{Chart: chart, Deploy: deploy, Repository: name[1], Version: name[2]}, nil
}

// findIn returns the first match of a pattern in a file, and its groups.
func findIn(file, pattern string) ([]string, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	found := regexp.MustCompile(pattern).FindStringSubmatch(string(text))
	if found == nil {
		return nil, fmt.Errorf("%s has nothing that matches %s", file, pattern)
	}
	return found, nil
}
