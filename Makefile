# Front door to the CMake build. Each target installs what it misses, and says so.

BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
PYTEST_FLAGS ?=
# What `make lint` checks. Default: every file.
FILES ?=
# Which of tests/bench/ratios.py's benchmarks `make bench` runs. Default: all.
BENCH ?=
# Which targets of tests/fuzz `make fuzz` runs, and for how long each.
FUZZ ?= model numpy stored
FUZZ_SECONDS ?= 600
# Python environments, exported models and benchmark workloads outlive the build folder.
CACHE ?= .cache
WORKLOADS ?= $(CACHE)/workloads
# An existing Python environment to use as it is, in place of the private ones.
VENV ?=

BUILD_PACKAGES := g++ cmake ninja-build ccache mold python3-venv python3-dev dpkg-dev protobuf-compiler llvm-19-dev \
    zlib1g-dev libzstd-dev libtbb-dev libspdlog-dev libfmt-dev libcli11-dev nlohmann-json3-dev libxxhash-dev \
    libminizip-dev libre2-dev libgtest-dev libgmock-dev
TEST_PACKAGES := abigail-tools graphviz pkgconf
PACKAGING_PACKAGES := file git libprotobuf-dev
NEON_PACKAGES := gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
RAY_PACKAGES := iproute2 util-linux
LINT_PACKAGES := git clang-format-22 clang-tidy-22
FUZZ_PACKAGES := clang-22 libclang-rt-22-dev llvm-22

LIGHT_PYTHON := $(or $(VENV),$(CACHE)/venv/test)/bin/python
HEAVY_PYTHON := $(or $(VENV),$(CACHE)/venv/models)/bin/python
RAY_PYTHON := $(or $(VENV),$(CACHE)/venv/ray)/bin/python
TRITON_PYTHON := $(or $(VENV),$(CACHE)/venv/triton)/bin/python
LIGHT_ENVIRONMENT := $(if $(VENV),,$(CACHE)/venv/test/installed)
HEAVY_ENVIRONMENT := $(if $(VENV),,$(CACHE)/venv/models/installed)
BENCH_ENVIRONMENT := $(if $(VENV),,$(CACHE)/venv/models/with-peers)
RAY_ENVIRONMENT := $(if $(VENV),,$(CACHE)/venv/ray/installed)
TRITON_ENVIRONMENT := $(if $(VENV),,$(CACHE)/venv/triton/installed)
COMMA := ,
BUILD_TARGET := cmake --build $(BUILD) --parallel $(JOBS) --target

export UPFLOW_BUILD_DIR := $(abspath $(BUILD))
export UPFLOW_WORKLOADS_DIR := $(abspath $(WORKLOADS))
export UPFLOW_MODELS_DIR ?= $(abspath $(CACHE)/models)
export ORT_DISABLE_TELEMETRY := 1
export HF_HUB_DISABLE_TELEMETRY := 1

.PHONY: all packages configure demo onnxruntime deb wheel test test-packages test-ascend test-neon test-ray abi-baselines test-minilm \
    test-triton bench-triton test-models test-libraries sanitize soak fuzz bench lint format clean
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

all: configure
	$(BUILD_TARGET) all

packages:
	@tools/install-packages $(BUILD_PACKAGES)

configure: packages
	cmake -S . -B $(BUILD) -G Ninja $(COMPONENTS) $(CMAKE_FLAGS)

demo: configure
	$(BUILD_TARGET) upflow_demo
	$(BUILD)/bin/upflow-demo

# The execution provider's headers are one more download, which the other targets do without.
onnxruntime deb test test-packages test-minilm test-models lint: COMPONENTS := -DUPFLOW_BUILD_ONNXRUNTIME=ON

onnxruntime: configure
	$(BUILD_TARGET) upflow_onnxruntime

deb: all
	@tools/install-packages file
	cpack --config $(BUILD)/CPackConfig.cmake

wheel: packages $(LIGHT_ENVIRONMENT)
	$(LIGHT_PYTHON) -m pip wheel --no-deps --wheel-dir dist .

test: all $(LIGHT_ENVIRONMENT)
	@tools/install-packages $(TEST_PACKAGES)
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure
	$(LIGHT_PYTHON) -m pytest $(PYTEST_FLAGS)

# Builds Upflow from scratch several times, and installs and removes its Debian package.
test-packages: all $(HEAVY_ENVIRONMENT)
	@tools/install-packages $(TEST_PACKAGES) $(PACKAGING_PACKAGES)
	$(HEAVY_PYTHON) -m pytest tests/packaging $(PYTEST_FLAGS)

# Ray probes outside addresses, so it gets a network namespace that has only loopback.
test-ray: configure $(RAY_ENVIRONMENT)
	@tools/install-packages $(RAY_PACKAGES)
	$(BUILD_TARGET) upflow_python upflow_ascend_emulator
	tools/only-loopback $(RAY_PYTHON) -m pytest tests/plugin/python/on_ray $(PYTEST_FLAGS)

# Both start Triton's real server, on loopback.
test-triton: all $(TRITON_ENVIRONMENT)
	$(TRITON_PYTHON) -m pytest tests/plugin/triton $(PYTEST_FLAGS)

bench-triton: configure $(TRITON_ENVIRONMENT)
	$(BUILD_TARGET) upflow_triton upflow_python
	$(TRITON_PYTHON) tests/bench/serving.py

# Public libraries, each on ONNX Runtime and then on Upflow. They need versions that the other environments lack.
test-libraries: configure $(if $(VENV),,$(CACHE)/venv/libraries/installed)
	$(BUILD_TARGET) upflow_python upflow_ascend_emulator
	$(or $(VENV),$(CACHE)/venv/libraries)/bin/python -m pytest tests/libraries $(PYTEST_FLAGS)

test-ascend: all $(LIGHT_ENVIRONMENT)
	PYTHONPATH=tests/conformance $(LIGHT_PYTHON) -m pytest tests/backends/ascend/sweep $(PYTEST_FLAGS)

test-neon: configure $(LIGHT_ENVIRONMENT)
	@tools/install-packages $(NEON_PACKAGES)
	$(BUILD_TARGET) upflow_cli cpu_backend_test cpu_tuned_test upflow_backend_emulated_neon
	$(LIGHT_PYTHON) -m pytest tests/backends/cpu/neon $(PYTEST_FLAGS)

abi-baselines: packages
	@tools/install-packages $(TEST_PACKAGES)
	python3 tests/abi/baselines.py

# The part of test-models that needs no PyTorch and no export.
test-minilm: all $(LIGHT_ENVIRONMENT)
	$(LIGHT_PYTHON) -m pytest tests/models/test_models.py tests/models/test_provider_models.py \
	    -k 'minilm and not workloads and not float16' $(PYTEST_FLAGS)

test-models: all $(HEAVY_ENVIRONMENT)
	$(HEAVY_PYTHON) -m pytest tests/models tests/plugin/python/test_hosts.py $(PYTEST_FLAGS)

# The tests of the runtime systems, under ThreadSanitizer and then under AddressSanitizer with UBSan.
sanitize: sanitize-thread sanitize-address

sanitize-%: packages
	cmake -S . -B $(BUILD)-$* -G Ninja -DUPFLOW_SANITIZE=$(subst address,address$(COMMA)undefined,$*) \
	    -DUPFLOW_DOWNLOAD_DIR=$(abspath $(BUILD))/third_party/downloads $(CMAKE_FLAGS)
	cmake --build $(BUILD)-$* --parallel $(JOBS) --target runtime_systems_test scheduler_parts_test
	ctest --test-dir $(BUILD)-$* --parallel $(JOBS) --output-on-failure --tests-regex 'runtime_systems|scheduler_parts'

soak: configure
	$(BUILD_TARGET) upflow_soak
	GLIBC_TUNABLES=glibc.malloc.tcache_count=0 $(BUILD)/test-bin/upflow_soak cpu
	GLIBC_TUNABLES=glibc.malloc.tcache_count=0 $(BUILD)/test-bin/upflow_soak ascend-emu

fuzz: configure $(LIGHT_ENVIRONMENT)
	@tools/install-packages $(FUZZ_PACKAGES)
	$(BUILD_TARGET) upflow_cli
	cmake -S . -B $(BUILD)-fuzz -G Ninja -C tests/fuzz/settings.cmake -DUPFLOW_FUZZ_ORDINARY_BUILD=$(abspath $(BUILD)) \
	    -DUPFLOW_DOWNLOAD_DIR=$(abspath $(BUILD))/third_party/downloads $(CMAKE_FLAGS)
	cmake --build $(BUILD)-fuzz --parallel $(JOBS) --target $(FUZZ:%=%_fuzzer)
	$(LIGHT_PYTHON) tests/fuzz/fuzz.py --build $(BUILD)-fuzz --seconds $(FUZZ_SECONDS) $(FUZZ)

bench: configure $(BENCH_ENVIRONMENT)
	$(BUILD_TARGET) upflow_cli upflow_microbench upflow_python
	$(HEAVY_PYTHON) tests/bench/ratios.py $(BENCH)

lint: configure $(LIGHT_ENVIRONMENT)
	@tools/install-packages $(LINT_PACKAGES)
	$(BUILD_TARGET) upflow_onnx_messages
	$(LIGHT_PYTHON) tools/lint.py --build $(BUILD) --jobs $(JOBS) $(FILES)

format: $(LIGHT_ENVIRONMENT)
	@tools/install-packages $(LINT_PACKAGES)
	$(LIGHT_PYTHON) tools/lint.py --format $(FILES)

clean:
	rm -rf $(BUILD) $(BUILD)-thread $(BUILD)-address $(BUILD)-fuzz build-wheel dist

$(CACHE)/venv/%/installed: tools/requirements/%.txt tools/requirements/test.txt | packages
	@echo "Installing the Python packages of $< into $(@D)"
	python3 -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	@touch $@

# pip compiles llama.cpp for this machine, which takes minutes that the tests need not spend. Its AMX code dies with
# SIGILL if g++ 12 may drop stores, as that sees only 8 bytes of the tiles' configuration being read.
$(CACHE)/venv/models/with-peers: tools/requirements/bench.txt $(HEAVY_ENVIRONMENT)
	@echo "Installing the Python packages of $< into $(@D)"
	CXXFLAGS='-fno-tree-dse -fno-dse' $(@D)/bin/python -m pip install --quiet --no-cache-dir --requirement $<
	@touch $@
