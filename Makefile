PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test campaign test-portability test-install lint docs bench clean

demo: .venv/has-package
	$(BIN)/wonham filter examples/weather.toml examples/weather.csv --predicted --format table

# The tests need only PyTorch's CPU build, which is far smaller. Where pip would not pick it, set
# PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu
test: .venv/has-test
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# Every emission on every chain, ROUNDS times over. Another SEED gives other trials.
ROUNDS ?= 1
SEED ?= 0
campaign: .venv/has-test
	WONHAM_CAMPAIGN=$(ROUNDS) WONHAM_SEED=$(SEED) $(BIN)/python -m pytest tests/whole/test_campaign.py

# The kernels with every access checked, then for the architecture's baseline, and for AVX2 if this processor has it.
# Each compiles the engine afresh, so this takes minutes.
KERNEL_TESTS := $(BIN)/python -m pytest tests/engine/test_engine.py tests/engine/test_simd.py tests/whole/test_campaign.py
test-portability: .venv/has-test
	NUMBA_BOUNDSCHECK=1 $(KERNEL_TESTS)
	NUMBA_CPU_NAME=generic NUMBA_CPU_FEATURES= $(KERNEL_TESTS)
	if grep -qs avx2 /proc/cpuinfo; then NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma $(KERNEL_TESTS); fi

# Two new environments, each of which compiles the engine.
test-install: .venv/has-lint
	PATH="$$PATH:$(CURDIR)/$(BIN)" .ci/install $(PYTHON)

lint: .venv/has-test .venv/has-lint docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-docs
	$(BIN)/mkdocs build --strict

# `make bench SECTIONS=system` runs only those named.
bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(SECTIONS)
	$(BIN)/python -m benchmarks.chart

clean:
	rm -rf .venv

# Each stamp stands for an installed extra, and goes stale with pyproject.toml. Two pips must not run at once.
.NOTPARALLEL:
.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.$(if $(filter package,$*),,[$*])'
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("Python 3.15 or later is needed: set PYTHON=.")'
	$(PYTHON) -m venv .venv
