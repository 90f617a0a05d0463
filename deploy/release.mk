# Release targets. The root Makefile includes this file.

VERSION         ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
IMAGE           ?= csi-zonekeeper:devel
IMAGE_BUILD     ?= docker build
IMAGE_FLAGS     ?=
DIST_PLATFORMS  ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64

release_build = CGO_ENABLED=0 go build -trimpath \
	-ldflags '-s -w -X github.com/csi-zonekeeper/csi-zonekeeper/cmd/internal/version.stamped=$(VERSION)'

.PHONY: image dist

image: ## Build the sidecar's image, named IMAGE
	$(IMAGE_BUILD) --build-arg VERSION=$(VERSION) --tag $(IMAGE) $(IMAGE_FLAGS) .

dist: ## Write an archive for each of DIST_PLATFORMS, and their checksums, to dist/
	rm -rf dist
	set -e; for platform in $(DIST_PLATFORMS); do \
		os=$${platform%/*}; arch=$${platform#*/}; name=csi-zonekeeper_$(VERSION)_$${os}_$$arch; \
		programs=./cmd/kubectl-zonekeeper; \
		if [ $$os = linux ]; then programs="$$programs ./cmd/csi-zonekeeper"; fi; \
		GOOS=$$os GOARCH=$$arch $(release_build) -o dist/$$name/ $$programs; \
		cp -R $(wildcard README.md LICENSE) deploy docs dist/$$name/; \
		find dist/$$name \( -name '*.go' -o -name '*.mk' \) -delete; \
		tar -C dist -czf dist/$$name.tar.gz $$name; \
		rm -r dist/$$name; \
	done
	cd dist && $$(command -v sha256sum || echo shasum -a 256) *.tar.gz > checksums.txt
