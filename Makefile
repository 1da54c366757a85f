export CGO_ENABLED=0
# As in hack/build.sh, so that the tests run what is released.
export GOFLAGS := $(shell go env GOFLAGS) -tags=grpcnotrace

# hack/tools.sh fetches the programs that these targets need into .tools/.
# KUBE_VERSION=1.32.3 tests against another release of Kubernetes.

VERSION ?= $(shell git describe --tags --match 'v*' --dirty 2>/dev/null || echo v0.0.0-dev)
PLATFORMS ?= linux/amd64 linux/arm64
IMAGE ?= localhost/osc-ccm

.PHONY: build quick test test-upgrade demo lab lab-cluster-api bench selftest selftest-sweep generate fmt lint
.PHONY: binaries image dist

build:
	go build -o bin/ ./cmd/...

# It leaves out the tests that build a binary, need another program or take long.
quick:
	go test -short ./...

# Go's test cache cannot see that the end-to-end tests depend on the binary.
test:
	@hack/tools.sh kube >/dev/null
	python=$$(hack/tools.sh python) && PATH="$$PATH:$$python" go test -count=1 -timeout=20m ./...

# Builds the release FROM, lets it serve some Services, and replaces it with this code while clients send requests.
FROM ?= f090dc9
test-upgrade:
	rm -rf .tools/previous && mkdir -p .tools/previous
	git archive $(FROM) | tar -x -C .tools/previous
	cd .tools/previous && go build -o osc-ccm ./cmd/osc-ccm
	go test -count=1 -tags=grpcnotrace,upgrade ./tests/e2e -run TestUpgrade -v -previous=$(CURDIR)/.tools/previous/osc-ccm

# KEEP=1 leaves the cluster running.
demo:
	@hack/build-demo.sh
	@hack/tools.sh kube >/dev/null
	@exec .tools/testbed/demo $(if $(filter 1,$(KEEP)),-keep)

# For all three labs, KEEP=1 leaves the cluster up, and RELEASE=dist runs the release in that folder, not the checkout.
LAB = bin/lab $(if $(filter 1,$(KEEP)),-keep) $(if $(RELEASE),-release $(RELEASE))

# A real cluster in namespaces, which needs root. SCENARIOS="reboot-workers kill-worker" picks some.
lab:
	go build -o bin/ ./tests/lab
	$(LAB) $(SCENARIOS)

# The same, with a cluster that Cluster API builds from deploy/cluster-api. The first run compiles Cluster API.
lab-cluster-api:
	go build -o bin/ ./tests/lab
	$(LAB) -cluster-api $(SCENARIOS)

# It runs a copy of a release's binary, as an image does. The kernel maps more of a file that the linker has just written.
bench:
	hack/build.sh bin/bench/linked $(VERSION)
	cp bin/bench/linked bin/bench/osc-ccm
	OSC_CCM_BINARY=$(CURDIR)/bin/bench/osc-ccm go run ./tests/bench $(ARGS)

# Kubernetes' own load balancer specs, in the lab. The first run compiles them. LONG=1 adds the two rolling updates.
.PHONY: conformance
conformance:
	gofmt -d tests/conformance
	go -C tests/conformance test -c -vet=off -ldflags=-s -o $(CURDIR)/bin/conformance/
	go -C tests/conformance build -ldflags=-s -o $(CURDIR)/bin/conformance/ tool
	go build -o bin/ ./tests/lab
	$(LAB) -conformance $(if $(filter 1,$(LONG)),-long)

# These two call the real cloud, with your keys. ARGS=--help lists the flags.
# The shell gives way to the program, so that Ctrl-C lets it clean up.
selftest selftest-sweep:
	go build -o bin/ ./tools/selftest
	exec bin/selftest $(if $(filter selftest-sweep,$@),sweep) $(ARGS)

generate:
	go generate ./...

# It also breaks lines that are longer than 120 columns. "make lint" fails on a file that it would change.
fmt:
	bin=$$(hack/tools.sh golangci-lint) && "$$bin/golangci-lint" fmt

# A cache shared between checkouts returns findings under another checkout's
# paths, which the exclusions in .golangci.yml then miss.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/.tools/lint-cache
lint:
	bin=$$(hack/tools.sh golangci-lint) && "$$bin/golangci-lint" run ./...
	go vet ./...

# A release is built for each of PLATFORMS, and goes to DIST.
DIST ?= dist
BINARIES = $(foreach platform,$(PLATFORMS),bin/$(subst /,-,$(platform))/osc-ccm)

binaries:
	for platform in $(PLATFORMS); do \
		GOOS=$${platform%/*} GOARCH=$${platform#*/} && export GOOS GOARCH && \
		hack/build.sh bin/$$GOOS-$$GOARCH/osc-ccm $(VERSION) -trimpath || exit; \
	done

# It writes the multi-platform image as an OCI archive. PUSH=1 also pushes it to IMAGE.
image: binaries
	mkdir -p $(DIST)
	go run ./hack/image -name $(IMAGE):$(VERSION) -output $(DIST)/osc-ccm-$(VERSION)-image.tar \
		$(if $(filter 1,$(PUSH)),-push) $(BINARIES)

# It makes a whole release: the image, the binaries, the chart, the manifests and their checksums.
dist:
	@echo '$(VERSION)' | grep -Eqx 'v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?' || \
		{ echo 'VERSION is "$(VERSION)"; a release needs one such as v1.2.3 or v1.2.3-rc.1' >&2; exit 2; }
	rm -f $(DIST)/osc-ccm-* $(DIST)/SHA256SUMS
	$(MAKE) image
	hack/dist.sh $(DIST) $(IMAGE) $(VERSION) $(BINARIES)
