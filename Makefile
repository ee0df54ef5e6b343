VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)

# Outside macOS the race detector needs a C compiler, and Go turns cgo off where it finds none.
RACE ?= $(if $(filter 1 darwin,$(shell go env CGO_ENABLED GOOS)),-race)

.DEFAULT_GOAL := help
.PHONY: help build demo test test-install lint bench soak image dist manifests clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-13s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/background
	go build -ldflags '-X main.version=$(VERSION)' -o bin/background ./cmd/background

demo: build ## Show the controller at work on a real control plane
	go build -o bin/demo ./hack/demo
	@UNDERSTUDY_BINARY=bin/background bin/demo

# The first step keeps the control plane's one-time build out of the tests' timeout. Vetting is lint's job.
# No result is cached, as Go cannot see that the end-to-end tests depend on the controller that they build.
test: ## Run the unit and end-to-end tests with the race detector
	$(if $(RACE),,$(warning No C compiler was found, so the race detector is off))
	go run $(RACE) ./hack/controlplane
	go test $(RACE) -vet=off -count 1 -timeout 30m $(TEST_FLAGS) ./...

test-install: ## Test the chart, image, dashboard and alerts (needs Linux, helm, prometheus and promtool)
	go run ./hack/controlplane
	go test -tags install -vet=off -count 1 -timeout 30m $(TEST_FLAGS) ./test/install ./hack/manifests

lint: ## Run go vet and golangci-lint (needs golangci-lint 2.16)
	go vet -tags install ./...
	golangci-lint run ./...

bench: ## Measure the controller against the API server's floor; BENCH_FLAGS=-h lists the options
	go run ./test/bench $(BENCH_FLAGS)

soak: ## Run the long model test, with faults
	SOAK=1 go test ./test/model -timeout 0 -v -count 1 -parallel 4

image: ## Build the amd64 and arm64 image into dist/image; IMAGE=repository[:tag] pushes it too
	go run ./hack/release image -version '$(VERSION)' $(if $(PLATFORMS),-platforms '$(PLATFORMS)') $(if $(IMAGE),-push '$(IMAGE)')

dist: ## Build the release archives and their checksums into dist/
	go run ./hack/release dist -version '$(VERSION)' $(if $(PLATFORMS),-platforms '$(PLATFORMS)')

manifests: ## Generate the CRDs and the plain manifests (needs helm)
	go run ./hack/manifests

clean: ## Remove what was built
	rm -rf bin dist
