#!/usr/bin/env bash
# hack/build.sh OUTPUT VERSION [FLAG...] builds the static binary of a release, for GOOS and GOARCH.
set -euo pipefail
output=$1 version=$2
shift 2

# The tag leaves out gRPC's debug pages, which osc-ccm does not serve.
CGO_ENABLED=0 go build -tags grpcnotrace "$@" -o "$output" \
	-ldflags "-s -w -X github.com/osc-ccm/osc-ccm/internal/version.release=$version" ./cmd/osc-ccm
