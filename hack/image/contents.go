package main

import (
	"archive/tar"
	"bytes"
	"debug/buildinfo"
	"encoding/pem"
	"errors"
	"fmt"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"golang.org/x/crypto/x509roots/fallback/bundle"

	"github.com/osc-ccm/osc-ccm/hack/image/scratch"
)

// buildIndex makes one image of each binary for Linux. A release may have others, for the command line.
func buildIndex(binaries []string, version string) (v1.ImageIndex, error) {
	var images []mutate.IndexAddendum
	for _, binary := range binaries {
		platform, err := platformOf(binary)
		if err != nil {
			return nil, err
		}
		if platform.OS != "linux" {
			continue
		}
		image, err := buildImage(binary, platform, version)
		if err != nil {
			return nil, fmt.Errorf("pack %s: %w", binary, err)
		}
		images = append(images, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &platform}})
	}
	if len(images) == 0 {
		return nil, errors.New("an image needs a binary for Linux, and none was given")
	}
	return mutate.AppendManifests(empty.Index, images...), nil
}

func platformOf(binary string) (v1.Platform, error) {
	info, err := buildinfo.ReadFile(binary)
	if err != nil {
		return v1.Platform{}, err
	}
	var platform v1.Platform
	for _, setting := range info.Settings {
		switch setting.Key {
		case "GOOS":
			platform.OS = setting.Value
		case "GOARCH":
			platform.Architecture = setting.Value
		}
	}
	return platform, nil
}

func buildImage(binary string, platform v1.Platform, version string) (v1.Image, error) {
	files, err := packFiles(binary)
	if err != nil {
		return nil, err
	}
	return scratch.Image(files, platform, v1.Config{
		Entrypoint: []string{"/bin/osc-ccm"},
		Env:        []string{"PATH=/bin"},
		User:       "65532:65532",
		Labels: map[string]string{
			"org.opencontainers.image.title":   "osc-ccm",
			"org.opencontainers.image.version": version,
		},
	})
}

// packFiles returns all the files of the image, as a tar file.
func packFiles(binary string) ([]byte, error) {
	program, err := os.ReadFile(binary)
	if err != nil {
		return nil, err
	}
	entries := []struct {
		tar.Header
		content []byte
	}{
		{Header: folder("bin/")},
		{Header: tar.Header{Name: "bin/osc-ccm", Mode: 0o755}, content: program},
		{Header: folder("etc/")},
		{Header: folder("etc/ssl/")},
		{Header: folder("etc/ssl/certs/")},
		{Header: tar.Header{Name: "etc/ssl/certs/ca-certificates.crt", Mode: 0o644}, content: trustedRoots()},

		// Manifests for Outscale's CCM start these two programs, and mount a profile under /root.
		{Header: link("bin/osc-cloud-controller-manager", "osc-ccm")},
		{Header: link("bin/osc-labeler", "osc-ccm")},
		{Header: folder("root/")},
		{Header: folder("root/.osc/")},
	}

	var packed bytes.Buffer
	writer := tar.NewWriter(&packed)
	for _, entry := range entries {
		entry.Size = int64(len(entry.content))
		if err := writer.WriteHeader(&entry.Header); err != nil {
			return nil, err
		}
		if _, err := writer.Write(entry.content); err != nil {
			return nil, err
		}
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	return packed.Bytes(), nil
}

func folder(name string) tar.Header {
	return tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755}
}

func link(name, target string) tar.Header {
	return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}
}

// trustedRoots returns Mozilla's roots in PEM form. They come from a module, and not from the machine that builds the
// image, which may trust a company's proxy too.
func trustedRoots() []byte {
	var roots []byte
	for root := range bundle.Roots() {
		roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
	}
	return roots
}
