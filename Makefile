PREFIX ?= /usr/local
UNIT_DIR ?= /etc/systemd/system
FIRST ?= 0
SCHEDULES ?= 1000000
FUZZ_SECONDS ?= 300
RELEASED ?= ec37ed1
ARCH ?= $(shell uname -m)
TARGET := $(or $(CARGO_TARGET_DIR),target)

BUILD_PACKAGES := gcc libc6-dev pkg-config libudev-dev
TEST_PACKAGES := shellcheck qemu-system-x86 mmdebstrap debian-archive-keyring e2fsprogs cpio binutils \
	python3-venv buildah iproute2 openssl dpkg-dev rpm git time faketime xz-utils bzip2 lz4 zstd libopenipmi0 libpopt0 \
	ocl-icd-libopencl1 pocl-opencl-icd
SCRIPTS := .ci/run $(wildcard scripts/*.sh packaging/p* systemd/hooks/*/* tests/*/*.sh tests/vm/*/*.sh manifests/*.sh manifests/charts/*/files/*.sh)
TOOLS := $(TARGET)/cluster
SYSROOT := $(TARGET)/sysroot/$(ARCH)
ifneq ($(ARCH),$(shell uname -m))
CROSS_PACKAGES := gcc-$(subst _,-,$(ARCH))-linux-gnu qemu-user
EMULATOR := qemu-$(ARCH) -L $(abspath $(SYSROOT))/debian
endif

CHECKED := --locked --workspace --profile checked
# The tests of the simulated suite that run programs from $(TOOLS) or $(TEST_PACKAGES).
NEEDS_TEST_TOOLS := bf_cfg:: clocks:: drain3:: opencl:: packed_logs:: through_a_real_bmc_emulator the_yaml_in_the_docs
# The cluster tests that boot a guest run by themselves: beside busy control planes, it gets too little CPU to boot in time.
CLUSTER_WITH_GUEST := on_a_real_kernel
# The cluster's namespaces need root. Nothing else is run with it.
AS_ROOT := --config 'target."cfg(unix)".runner = "$(CURDIR)/scripts/as-root.sh"'
# With a --target, build scripts and macros are built without the flags for profile-guided optimisation.
SIMULATION := cargo run --locked --profile simulation --target host-tuple -p defib-simulation
PGO_DATA := $(abspath $(TARGET))/simulation.profdata

.PHONY: demo check test simulate simulate-pgo fuzz test-upgrade bench lint advisories lint-rust manifests build install package test-package plugin clean build-tools test-tools
# cargo has its own lock, and apt has too.
.NOTPARALLEL:

demo: build-tools
	cargo build --locked --workspace --bin defib
	@$(TARGET)/debug/defib demo

# Needs no root, QEMU or Kubernetes.
check: lint-rust
	cargo test $(CHECKED) --lib --test simulated -- $(NEEDS_TEST_TOOLS:%=--skip %)

test: lint
	tests/vm/prepare.sh $(TARGET)/vm
	cargo build $(CHECKED)
ifndef DEFIB_SHARED
	@echo "skipped: the checks against kernel lines and vendors' manifests from the field; DEFIB_SHARED does not name their folder"
endif
	cargo test $(CHECKED) --lib --test simulated --test sources --test redfish --test guest \
		--test installs --test simulation -- --test-threads 3 $(if $(DEFIB_SHARED),--include-ignored)
	cargo test $(CHECKED) --test cluster $(AS_ROOT) -- --test-threads 4 --skip $(CLUSTER_WITH_GUEST) $(if $(DEFIB_SHARED),--include-ignored)
	cargo test $(CHECKED) --test cluster $(AS_ROOT) -- --test-threads 2 $(CLUSTER_WITH_GUEST)
	cargo test $(CHECKED) --test node $(AS_ROOT)

simulate: build-tools
	$(SIMULATION) $(if $(wildcard $(PGO_DATA)),--config 'build.rustflags = ["-Cprofile-use=$(PGO_DATA)"]') -- $(FIRST) $(SCHEDULES) $(if $(DENSE),--dense)

# Records the profile by which `simulate` is optimised from then on.
simulate-pgo: build-tools
	rustup component add llvm-tools
	rm -rf $(PGO_DATA).raw
	$(SIMULATION) --config 'build.rustflags = ["-Cprofile-generate=$(PGO_DATA).raw"]' -- 0 150
	"$$(rustc --print target-libdir)/../bin/llvm-profdata" merge -o $(PGO_DATA) $(PGO_DATA).raw

fuzz: build-tools
	@scripts/system-packages.sh g++
	tests/fuzz/run.sh $(TARGET) $(FUZZ_SECONDS) $(PARSERS)

# It builds the last release too, which `make test` has no time for.
test-upgrade: test-tools
	tests/vm/prepare.sh $(TARGET)/vm
	tests/upgrade/build-release.sh $(RELEASED) $(TARGET)/upgrade
	cargo build $(CHECKED)
	cargo test $(CHECKED) --test upgrade $(AS_ROOT)

bench: test-tools
	tests/vm/prepare.sh $(TARGET)/vm
	cargo build --locked --release --workspace --exclude defib-simulation --exclude defib-fuzz --bins
	scripts/as-root.sh $(TARGET)/release/bench $(TARGET)/bench.json $(PARTS)

lint: lint-rust test-tools
	shellcheck --external-sources $(SCRIPTS)
	$(TOOLS)/venv/bin/ruff check --no-cache --line-length 120 tests/cluster scripts
	$(TOOLS)/venv/bin/mypy --strict --cache-dir $(TOOLS)/mypy tests/cluster scripts
	$(TOOLS)/conda/bin/actionlint
	$(TOOLS)/conda/bin/cargo-deny --locked check licenses sources

advisories: test-tools
	$(TOOLS)/conda/bin/cargo-deny --locked check advisories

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

package: build-tools
	@scripts/system-packages.sh binutils rpm python3-venv $(CROSS_PACKAGES)
	@scripts/prepare-sysroot.sh $(SYSROOT) $(ARCH)
	scripts/build-portable.sh $(SYSROOT) $(ARCH) --release --bin defib --bin defib-agent
	rm -f $(TARGET)/package/defib-*.$(ARCH).rpm
	DEFIB_EMULATOR='$(EMULATOR)' scripts/package.sh $(TARGET)/$(ARCH)-unknown-linux-gnu/release $(TARGET)/package

# Tries what `make package` has left.
test-package:
ifdef EMULATOR
	tests/packages/emulated.sh $(TARGET)/package/defib-*.$(ARCH).rpm $(EMULATOR)
else
	scripts/as-root.sh unshare --mount --pid --fork tests/packages/old-glibc.sh $(TARGET)/package/defib-*.$(ARCH).rpm $(SYSROOT)
endif

# The command alone, for kubectl on Linux or macOS.
plugin:
	cargo build --locked --release -p defib --no-default-features
	scripts/package-plugin.sh $(TARGET)/release/defib $(TARGET)/package

# The guest system in it belongs to root.
clean:
	test ! -d $(TARGET)/vm || scripts/as-root.sh rm -rf --one-file-system $(TARGET)/vm
	cargo clean

build-tools:
	@scripts/system-packages.sh $(BUILD_PACKAGES)

test-tools: build-tools
	@scripts/system-packages.sh $(TEST_PACKAGES)
	@tests/cluster/prepare.sh $(TOOLS)
