PREFIX ?= /usr/local
UNIT_DIR ?= /etc/systemd/system
FIRST ?= 0
SCHEDULES ?= 1000000
TARGET := $(or $(CARGO_TARGET_DIR),target)

BUILD_PACKAGES := gcc libc6-dev pkg-config libudev-dev
TEST_PACKAGES := shellcheck qemu-system-x86 mmdebstrap debian-archive-keyring e2fsprogs cpio binutils \
	python3-venv buildah iproute2 openssl dpkg-dev git time faketime xz-utils bzip2 lz4 zstd libopenipmi0 libpopt0 \
	ocl-icd-libopencl1 pocl-opencl-icd
SCRIPTS := .ci/run $(wildcard scripts/*.sh packaging/p* systemd/hooks/*/* tests/*/*.sh tests/vm/*/*.sh manifests/*.sh manifests/charts/*/files/*.sh)
TOOLS := $(TARGET)/cluster
CHECKED := --locked --workspace --profile checked
# The tests of the simulated suite that run programs from $(TOOLS) or $(TEST_PACKAGES).
NEEDS_TEST_TOOLS := bf_cfg:: clocks:: drain3:: opencl:: packed_logs:: through_a_real_bmc_emulator the_yaml_in_the_docs
# The cluster's namespaces need root. Nothing else is run with it.
AS_ROOT := --config 'target."cfg(unix)".runner = "$(CURDIR)/scripts/as-root.sh"'

.PHONY: demo check test simulate bench lint lint-rust manifests build install package clean build-tools test-tools
# cargo has its own lock, and apt has too.
.NOTPARALLEL:

demo: build-tools
	cargo build --locked --workspace --bin defib
	@$(TARGET)/debug/defib demo

# Needs no root, QEMU or Kubernetes.
check: lint-rust
	cargo test $(CHECKED) --lib --bin defib --test simulated -- $(NEEDS_TEST_TOOLS:%=--skip %)

test: lint
	tests/vm/prepare.sh $(TARGET)/vm
	cargo build $(CHECKED)
ifndef DEFIB_SHARED
	@echo "skipped: the checks against kernel lines and vendors' manifests from the field; DEFIB_SHARED does not name their folder"
endif
	cargo test $(CHECKED) --lib --bin defib --test simulated --test sources --test redfish --test guest \
		--test installs --test simulation -- --test-threads 3 $(if $(DEFIB_SHARED),--include-ignored)
	cargo test $(CHECKED) --test cluster $(AS_ROOT) -- --test-threads 4 $(if $(DEFIB_SHARED),--include-ignored)
	cargo test $(CHECKED) --test node $(AS_ROOT)

simulate: build-tools
	cargo build $(CHECKED) --bin defib-simulation
	$(TARGET)/checked/defib-simulation $(FIRST) $(SCHEDULES)

bench: test-tools
	tests/vm/prepare.sh $(TARGET)/vm
	cargo build --locked --release --workspace --exclude defib-simulation --bins
	scripts/as-root.sh $(TARGET)/release/bench $(TARGET)/bench.json $(PARTS)

lint: lint-rust test-tools
	shellcheck --external-sources $(SCRIPTS)
	$(TOOLS)/venv/bin/ruff check --no-cache --line-length 120 tests/cluster
	$(TOOLS)/venv/bin/mypy --strict --cache-dir $(TOOLS)/mypy tests/cluster

lint-rust: build-tools
	@cargo fmt --version >/dev/null 2>&1 || { echo "set-up: installing rustfmt"; rustup component add rustfmt; }
	@cargo clippy --version >/dev/null 2>&1 || { echo "set-up: installing clippy"; rustup component add clippy; }
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --workspace --all-targets --no-default-features -- -D warnings

manifests: test-tools
	cargo build $(CHECKED)
	manifests/generate.sh $(TARGET)/checked/defib-reconciler $(TOOLS)/conda/bin/helm

build: build-tools
	cargo build --locked --release --bin defib --bin defib-agent

# It does not build, so that `sudo make install` needs no Rust of root's own.
install:
	scripts/install.sh $(TARGET)/release '$(DESTDIR)' '$(PREFIX)' '$(UNIT_DIR)'
	install -d $(DESTDIR)/etc/defib

package: build
	@scripts/system-packages.sh dpkg-dev binutils
	scripts/package.sh $(TARGET)/release $(TARGET)/package

# The guest system in it belongs to root.
clean:
	test ! -d $(TARGET)/vm || scripts/as-root.sh rm -rf --one-file-system $(TARGET)/vm
	cargo clean

build-tools:
	@scripts/system-packages.sh $(BUILD_PACKAGES)

test-tools: build-tools
	@scripts/system-packages.sh $(TEST_PACKAGES)
	@tests/cluster/prepare.sh $(TOOLS)
