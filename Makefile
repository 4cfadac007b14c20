VERSION   ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
PREFIX    ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
FUZZ_TIME ?= 30s
NATIVE_PORT ?= 9000

GO_BUILD := CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)'
SHA256   := $(if $(shell command -v sha256sum),sha256sum,shasum -a 256)

.PHONY: build run clickhouse devserver test lint sim soak powercut bench fuzz install dist clean help

build: ## Build bin/chproxy-wal
	$(GO_BUILD) -o bin/chproxy-wal ./cmd/chproxy-wal

run: build devserver ## Run the proxy with a sample table, and a local ClickHouse unless one is configured
	@exec bin/devserver demo bin/chproxy-wal

clickhouse: devserver ## Run only the local ClickHouse of `make run`
	@exec bin/devserver serve --dir .dev/clickhouse --tcp-port $(NATIVE_PORT)

devserver:
	$(GO_BUILD) -o bin/devserver ./internal/testing/devserver

# -count=1: the test cache cannot see the server, nor the binary that tests build.
# The two longest packages start first, so that the others run beside them.
test: ## Run the tests against a real ClickHouse: CLICKHOUSE_URL, or one that they start
	go test -count=1 $(TEST_FLAGS) ./shipper ./internal/testing/soak ./...

lint: ## Run golangci-lint with every build tag, and go vet with none
	golangci-lint run ./...
	go vet ./...

# Run from its directory, go test prints as it goes. A later flag overrides an earlier one.
sim: ## Simulate 100,000 crashes and faults, from a new seed; SIM_FLAGS changes that
	@cd internal/testing/sim && GODEBUG=tracebacklabels=1 go test -count=1 -timeout 0 -cpu 1 -run '^TestSimulation$$' -sim.faults 100000 -sim.seed $$(date +%s) $(SIM_FLAGS)

soak: ## Run the long fault test
	go test ./internal/testing/soak -count=1 -timeout 0 -v -soak $(SOAK_FLAGS)

powercut: ## Cut the power to, and fill, scratch filesystems; needs Linux, root and loop devices
	go test ./internal/testing/soak -count=1 -timeout 0 -v -run 'PowerCut|FullDisk' -powercut $(SOAK_FLAGS)

bench: ## Run the Go benchmarks, then the end-to-end comparison with BENCH_FLAGS
	go test -p 1 -run '^$$' -bench . -benchmem ./...
	go run ./internal/testing/bench $(BENCH_FLAGS)

fuzz: ## Run each fuzz target for FUZZ_TIME
	@set -e; grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z0-9_]*' . | while IFS=': ' read -r file _ target; do \
		echo "$$target in $$(dirname $$file)"; \
		go test "$$(dirname $$file)" -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZ_TIME); \
	done

install: build ## Install into PREFIX/bin: /usr/local for root, else ~/.local
	install -d '$(DESTDIR)$(PREFIX)/bin'
	install -m 755 bin/chproxy-wal '$(DESTDIR)$(PREFIX)/bin/chproxy-wal'

dist: ## Build an archive per platform, and their checksums, in dist/
	rm -rf dist
	@set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*} arch=$${platform#*/}; name=chproxy-wal_$(VERSION)_$${os}_$$arch; \
		echo "dist/$$name.tar.gz"; \
		GOOS=$$os GOARCH=$$arch $(GO_BUILD) -o dist/$$name/chproxy-wal ./cmd/chproxy-wal; \
		cp -R README.md $(wildcard LICENSE) config.example.toml deploy docs dist/$$name; \
		rm dist/$$name/deploy/*.go; \
		tar -C dist -czf dist/$$name.tar.gz $$name; \
		rm -r dist/$$name; \
	done
	cd dist && $(SHA256) *.tar.gz > SHA256SUMS

clean: ## Remove what was built; rows in .dev and chproxy-wal-data stay
	rm -rf bin dist

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "%-11s %s\n", $$1, $$2 }' Makefile
