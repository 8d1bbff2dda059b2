# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
# Add cuda12 or cuda13 to use a GPU, as in `make demo GPU=cuda13`.
GPU ?=

.PHONY: demo test lint bench figures

demo: .venv/has-plot $(GPU:%=.venv/has-%)
	$(BIN)/python docs/demo.py

test: .venv/has-test $(GPU:%=.venv/has-%)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 8 -q $(ARGS)

lint: .venv/has-lint .venv/has-test .venv/has-frameworks
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench $(GPU:%=.venv/has-% .venv/has-bench-gpu)
	$(BIN)/pytest -c bench/pytest.ini $(or $(ARGS),bench)

figures: .venv/has-plot
	$(BIN)/python docs/figures.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
