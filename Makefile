# Front door to the CMake build. It needs only git and Python 3.10 with venv. Each target downloads what it misses into the
# user's cache, and says so.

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
# The processors that `make dist` builds for.
MACHINE := $(shell uname -m)
MACHINES ?= $(MACHINE) $(filter-out $(MACHINE),aarch64)
# Python environments, exported models and benchmark workloads outlive the build folder.
CACHE ?= .cache
WORKLOADS ?= $(CACHE)/workloads
# An existing Python environment to use as it is, in place of the private ones.
VENV ?=

# The user's own interpreter, by its full path. The tests have another.
PYTHON ?= python3
override PYTHON := "$(shell $(PYTHON) -c 'import sys; sys.version_info >= (3, 10) and print(sys.executable)')"
ifeq ($(PYTHON),"")
$(error Upflow needs Python 3.10 or later. Name one, as in `make PYTHON=python3.11`)
endif
TEST_PYTHON_VERSION := 3.11

# Links to the programs that third_party/pins.py lists.
TOOLS := $(CACHE)/tools
bin_of = $(abspath $(TOOLS)/$1/bin)
export PATH := $(call bin_of,toolchain):$(call bin_of,test-tools):$(call bin_of,linters):$(PATH)

python_of = $(or $(VENV),$(CACHE)/venv/$1)/bin/python
environment = $(TOOLS)/test-tools $(if $(VENV),,$(CACHE)/venv/$1/$(or $2,installed))
LIGHT_PYTHON := $(call python_of,test)
HEAVY_PYTHON := $(call python_of,models)
LIGHT_ENVIRONMENT := $(call environment,test)
HEAVY_ENVIRONMENT := $(call environment,models)
COMMA := ,
CONFIGURE := cmake -S . -G Ninja -DUPFLOW_PYTHON=$(PYTHON)
BUILD_TARGET := cmake --build $(BUILD) --parallel $(JOBS) --target
# CMake cannot change the compiler of a build folder, as other pins may ask.
fresh = $$(cmp -s third_party/pins.py $1/pins.py || { rm -rf $1/python; echo --fresh; })
configure = $(CONFIGURE) -B $1 $(fresh) $2 $(CMAKE_FLAGS) && cp third_party/pins.py $1

export UPFLOW_BUILD_DIR := $(abspath $(BUILD))
export UPFLOW_WORKLOADS_DIR := $(abspath $(WORKLOADS))
export UPFLOW_MODELS_DIR ?= $(abspath $(CACHE)/models)
export ORT_DISABLE_TELEMETRY := 1
export HF_HUB_DISABLE_TELEMETRY := 1
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

.PHONY: all packages configure demo onnxruntime deb wheel dist test test-packages test-aarch64 test-ascend test-neon \
    test-ray test-triton bench-triton test-libraries abi-baselines test-minilm test-models sanitize soak fuzz bench lint format clean always
.NOTPARALLEL:
.SECONDARY:
MAKEFLAGS += --no-print-directory

all: configure
	$(BUILD_TARGET) all

packages: $(TOOLS)/toolchain

configure: packages
	$(call configure,$(BUILD),-DUPFLOW_PYTHON_VERSIONS=$(TEST_PYTHON_VERSION))

demo: configure
	$(BUILD_TARGET) upflow_demo
	$(BUILD)/bin/upflow-demo

onnxruntime: configure
	$(BUILD_TARGET) upflow_onnxruntime

deb: all
	cpack --config $(BUILD)/CPackConfig.cmake

wheel: packages $(call environment,dist)
	$(call python_of,dist) tools/dist.py $(MACHINE) --only-wheel $$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_python_version())')

dist: $(MACHINES:%=dist-%)

dist-%: packages $(call environment,dist)
	$(call python_of,dist) tools/dist.py $*

test: all $(LIGHT_ENVIRONMENT)
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure
	$(LIGHT_PYTHON) -m pytest $(PYTEST_FLAGS)

# Builds Upflow from scratch several times.
test-packages: all dist-$(MACHINE) $(LIGHT_ENVIRONMENT)
	$(LIGHT_PYTHON) -m pytest tests/packaging $(PYTEST_FLAGS)

test-aarch64: dist-aarch64 $(LIGHT_ENVIRONMENT)
	cmake --build build-dist-aarch64 --target runtime_systems_test scheduler_parts_test
	$(LIGHT_PYTHON) -m pytest tests/aarch64 $(PYTEST_FLAGS)

# Ray probes outside addresses, so it gets a network namespace that has only loopback.
test-ray: configure $(call environment,ray)
	$(BUILD_TARGET) upflow_python upflow_ascend_emulator
	tools/only-loopback $(call python_of,ray) -m pytest tests/plugin/python/on_ray $(PYTEST_FLAGS)

# Both start Triton's real server, on loopback.
test-triton: all $(call environment,triton)
	$(call python_of,triton) -m pytest tests/plugin/triton $(PYTEST_FLAGS)

bench-triton: configure $(call environment,triton)
	$(BUILD_TARGET) upflow_triton upflow_python
	$(call python_of,triton) tests/bench/serving.py

test-ascend: all $(LIGHT_ENVIRONMENT)
	PYTHONPATH=tests/conformance $(LIGHT_PYTHON) -m pytest tests/backends/ascend/sweep $(PYTEST_FLAGS)

test-neon: configure $(LIGHT_ENVIRONMENT)
	$(BUILD_TARGET) upflow_cli cpu_backend_test cpu_tuned_test upflow_backend_emulated_neon
	$(LIGHT_PYTHON) -m pytest tests/backends/cpu/neon $(PYTEST_FLAGS)

abi-baselines: $(LIGHT_ENVIRONMENT)
	$(LIGHT_PYTHON) tests/abi/baselines.py

# The part of test-models that needs no PyTorch and no export.
test-minilm: all $(LIGHT_ENVIRONMENT)
	$(LIGHT_PYTHON) -m pytest tests/models/test_models.py tests/models/test_provider_models.py tests/models/test_readme.py \
	    -k 'minilm and not workloads and not float16' $(PYTEST_FLAGS)

test-models: all $(HEAVY_ENVIRONMENT)
	$(HEAVY_PYTHON) -m pytest tests/models tests/plugin/python/test_hosts.py $(PYTEST_FLAGS)

# Public libraries, each on ONNX Runtime and then on Upflow. They need versions that the other environments lack.
test-libraries: configure $(call environment,libraries)
	$(BUILD_TARGET) upflow_python upflow_ascend_emulator
	$(call python_of,libraries) -m pytest tests/libraries $(PYTEST_FLAGS)

# The tests of the runtime systems, under ThreadSanitizer and then under AddressSanitizer with UBSan.
sanitize: sanitize-thread sanitize-address

sanitize-%: packages
	$(call configure,$(BUILD)-$*,-DUPFLOW_SANITIZE=$(subst address,address$(COMMA)undefined,$*))
	cmake --build $(BUILD)-$* --target runtime_systems_test scheduler_parts_test
	ctest --test-dir $(BUILD)-$* --parallel $(JOBS) --output-on-failure --tests-regex 'runtime_systems|scheduler_parts'

soak: configure
	$(BUILD_TARGET) upflow_soak
	GLIBC_TUNABLES=glibc.malloc.tcache_count=0 $(BUILD)/test-bin/upflow_soak cpu
	GLIBC_TUNABLES=glibc.malloc.tcache_count=0 $(BUILD)/test-bin/upflow_soak ascend-emu

fuzz: export PATH := $(call bin_of,fuzz-tools):$(PATH)
fuzz: configure $(TOOLS)/fuzz-tools $(LIGHT_ENVIRONMENT)
	$(BUILD_TARGET) upflow_cli
	$(call configure,$(BUILD)-fuzz,-C tests/fuzz/settings.cmake -DUPFLOW_FUZZ_ORDINARY_BUILD=$(abspath $(BUILD)) \
	    -DUPFLOW_LLVM_CONFIG=$$($(PYTHON) third_party/provide.py llvm)/bin/llvm-config)
	cmake --build $(BUILD)-fuzz --target $(FUZZ:%=%_fuzzer)
	$(LIGHT_PYTHON) tests/fuzz/fuzz.py --build $(BUILD)-fuzz --seconds $(FUZZ_SECONDS) $(FUZZ)

bench: configure $(call environment,models,with-peers)
	$(BUILD_TARGET) upflow_cli upflow_microbench upflow_python
	$(HEAVY_PYTHON) tests/bench/ratios.py $(BENCH)

lint: configure $(TOOLS)/linters $(LIGHT_ENVIRONMENT)
	$(BUILD_TARGET) upflow_onnx_messages
	$(LIGHT_PYTHON) tools/lint.py --build $(BUILD) --jobs $(JOBS) $(FILES)

format: $(TOOLS)/linters $(LIGHT_ENVIRONMENT)
	$(LIGHT_PYTHON) tools/lint.py --format $(FILES)

clean:
	rm -rf $(BUILD) $(BUILD)-thread $(BUILD)-address $(BUILD)-fuzz build-wheel build-dist-* dist

$(TOOLS)/%: always
	@mkdir -p $(@D) && folder=$$($(PYTHON) third_party/provide.py $*) && ln -sfn "$$folder" $@

$(CACHE)/venv/%/installed: tools/requirements/%.txt tools/requirements/test.txt | $(TOOLS)/test-tools
	@echo "Installing the Python packages of $< into $(@D)"
	@test -x $(@D)/bin/python || "$$(realpath $(TOOLS)/test-tools)/bin/python" -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	@touch $@

# pip compiles llama.cpp for this machine, which takes minutes that the tests need not spend. Its AMX code dies with
# SIGILL if g++ may drop stores, as that sees only 8 bytes of the tiles' configuration being read.
$(CACHE)/venv/models/with-peers: tools/requirements/bench.txt $(CACHE)/venv/models/installed | packages
	@echo "Installing the Python packages of $< into $(@D)"
	CXXFLAGS='-fno-tree-dse -fno-dse' $(@D)/bin/python -m pip install --quiet --no-cache-dir --requirement $<
	@touch $@
