# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
# Add cuda12 or cuda13 to use a GPU, as in `make demo GPU=cuda13`.
GPU ?=

PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 8 -q

.PHONY: demo test test-slow test-cuda test-oldest lint bench calibrate figures

demo: .venv/has-plot $(GPU:%=.venv/has-%)
	$(BIN)/python docs/demo.py

test: .venv/has-test $(GPU:%=.venv/has-%)
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: .venv/has-test $(GPU:%=.venv/has-%)
	$(PYTEST) -m slow $(ARGS)

# The CUDA sources on a CPU. This is no test of a GPU, and no result from it is a GPU's.
test-cuda: .venv/has-test
	PYTHONPATH=tests/cuda_on_cpu $(PYTEST) -m "gpu and not slow" $(or $(ARGS),tests)

test-oldest: .venv/oldest/ready
	.venv/oldest/bin/pytest -q -o addopts= -m "not slow" tests/test_methods.py tests/test_reference.py

lint: .venv/has-lint .venv/has-test .venv/has-frameworks
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench $(GPU:%=.venv/has-% .venv/has-bench-gpu)
	$(BIN)/pytest -c bench/pytest.ini $(or $(ARGS),bench)

calibrate: .venv/has-test $(GPU:%=.venv/has-%)
	$(BIN)/python bench/calibrate.py $(ARGS)

figures: .venv/has-test .venv/has-frameworks
	$(BIN)/python docs/figures.py
	cd docs/images && MPLBACKEND=agg ../../$(BIN)/python -m doctest ../recipes.md

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

.venv/oldest/ready: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv .venv/oldest
	.venv/oldest/bin/pip install --quiet --editable . pytest mpmath $$($(PYTHON) .ci/oldest.py)
	touch $@
