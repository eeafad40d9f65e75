PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FLOORS := build/floors
TOSA := build/tosa

ifndef MODEL
MODEL := examples/cnn.onnxtxt
ARGS ?= --dim height=32 --dim width=32
endif

.PHONY: demo test test-all check test-models test-iree test-wheel test-floors \
	bench fuzz mutations docs
# Targets share an environment, into which only one pip may install at a time.
.NOTPARALLEL:

# Lower the global pools of a model, verify the result and save it.
demo: $(VENV)/.base
	mkdir -p build
	$(BIN)/irfront lower "$(MODEL)" -o build/lowered.onnx $(ARGS)

# A quick tier that covers every part.
test: $(VENV)/.test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal $(PYTEST)

test-all: $(VENV)/.test $(TOSA)/.installed
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal --all $(PYTEST)

check: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# TORCH=0 leaves out the two models that have to be exported from PyTorch.
TORCH ?= 1
test-models: $(TOSA)/.installed $(VENV)/.test $(VENV)/.models $(if $(filter 1,$(TORCH)),$(VENV)/.export)
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --all \
		-m "models$(if $(filter 1,$(TORCH)),, and not torch)" $(PYTEST)

test-iree: $(VENV)/.test $(VENV)/.models $(VENV)/.export $(VENV)/.iree
	$(BIN)/pytest -m iree tests/models/test_stablehlo.py $(PYTEST)

# Build a wheel, and use it from a clean environment outside the checkout.
test-wheel:
	bash tests/install/try_install.sh $(PYTHON) wheel

# The main job and a quick part of the tests, with the oldest dependencies that are supported.
FLOOR_TESTS := tests/cli tests/display/pictures tests/interpreter tests/ir \
	tests/onnx/files/test_reading.py tests/onnx/importer tests/onnx/test_limits.py \
	tests/onnx/test_versions.py tests/ops/math tests/ops/ml tests/ops/nn/test_convolution.py \
	tests/ops/nn/test_images.py tests/ops/nn/test_pooling.py tests/ops/text tests/passes/simplify
test-floors: $(FLOORS)/.installed
	$(FLOORS)/bin/irfront lower "$(MODEL)" -o $(FLOORS)/lowered.onnx $(ARGS)
	OPENBLAS_NUM_THREADS=1 $(FLOORS)/bin/pytest -p tests.install.older_onnx -n auto --dist worksteal \
		--all -m "not (slow or models)" -k "not stablehlo" $(FLOOR_TESTS) $(PYTEST)

# Mutate small models at length. FUZZ="--help" lists the options.
fuzz: $(VENV)/.test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.fuzz $(FUZZ)

# Score `verify` and `verify_rule` on wrong and correct rewrites.
# MUTATIONS="--help" and RULES="--help" list the options.
mutations: $(VENV)/.test $(VENV)/.models $(VENV)/.export
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.verification.mutations $(MUTATIONS)
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.verification.rules $(RULES)

bench: $(VENV)/.bench $(VENV)/.export
	$(BIN)/python -m benchmarks $(BENCH)

# Write the pages that are generated from the source.
docs: $(VENV)/.base
	$(BIN)/python -m docs.generate

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(FLOORS)/.installed: pyproject.toml tests/install/floors.py
	$(PYTHON) -m venv --clear $(FLOORS)
	$(PYTHON) tests/install/floors.py > $(FLOORS)/constraints.txt
	$(FLOORS)/bin/python -m pip install --quiet --constraint $(FLOORS)/constraints.txt --editable ".[testbase]"
	touch $@

# Arm's tools pin an older NumPy, so they get an environment of their own.
$(TOSA)/.installed:
	$(PYTHON) -m venv $(TOSA)
	$(TOSA)/bin/python -m pip install --quiet "tosa-tools==2026.11.*" "ethos-u-vela==5.2.*"
	touch $@

# One marker file for each extra in pyproject.toml.
$(VENV)/.%: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
