PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

ifndef MODEL
MODEL := examples/cnn.onnxtxt
ARGS ?= --dim height=32 --dim width=32
endif

.PHONY: demo test check test-models test-stablehlo test-iree test-wheel bench fuzz mutations docs

# Lower the global pools of a model, verify the result and save it.
demo: $(VENV)/.base
	mkdir -p build
	$(BIN)/irfront lower "$(MODEL)" -o build/lowered.onnx $(ARGS)

test: $(VENV)/.test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist loadfile $(PYTEST)

check: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# TORCH=0 leaves out the two models that have to be exported from PyTorch.
TORCH ?= 1
test-models: $(VENV)/.test $(VENV)/.models $(if $(filter 1,$(TORCH)),$(VENV)/.export)
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -m "models$(if $(filter 1,$(TORCH)),, and not torch)" $(PYTEST)

# Run every conformance case through XLA, where `make test` runs a sample.
test-stablehlo: $(VENV)/.test
	IRFRONT_ALL_CASES=1 $(BIN)/pytest -n auto tests/stablehlo/test_conformance.py $(PYTEST)

test-iree: $(VENV)/.test $(VENV)/.models $(VENV)/.export $(VENV)/.iree
	$(BIN)/pytest -m iree tests/models/test_stablehlo.py $(PYTEST)

# Build a wheel, and use it from a clean environment outside the checkout.
test-wheel:
	bash tests/install/try_install.sh $(PYTHON) wheel

# Mutate small models at length. FUZZ="--help" lists the options.
fuzz: $(VENV)/.test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.fuzz $(FUZZ)

# Score `verify` on wrong and correct rewrites. MUTATIONS="--help" lists the options.
mutations: $(VENV)/.test $(VENV)/.models $(VENV)/.export
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.verification.mutations $(MUTATIONS)

bench: $(VENV)/.bench $(VENV)/.export
	$(BIN)/python -m benchmarks $(BENCH)

# Write the pages that are generated from the source.
docs: $(VENV)/.base
	$(BIN)/python -m docs.generate

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# One marker file for each extra in pyproject.toml.
$(VENV)/.%: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
