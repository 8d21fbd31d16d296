# Each target does its own set-up. For a GPU: make demo EXTRA=cuda12 (or cuda13).
PYTHON ?= python3
NEWEST_PYTHON ?= python3.12
EXTRA ?=
BIN := .venv/bin

.PHONY: demo test lint test-newest test-install test-consumers benchmarks

demo: .venv/installed-$(EXTRA)
	$(BIN)/gpu-restore demo -o demo-results

test: lint
	$(BIN)/pytest -n auto -m "not consumers"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Python 3.11 gets older releases of tifffile, pandas and Zarr than GPU users do. These are the tests
# that lean on them most.
test-newest: .venv-newest/installed
	.venv-newest/bin/pytest -n auto -m "not consumers and not gpu" tests/images tests/inputs tests/tables \
		tests/exports tests/api tests/pipeline/test_corrections.py $(wildcard tests/test_format_*.py)

.venv-newest/installed: pyproject.toml
	$(NEWEST_PYTHON) -m venv .venv-newest
	.venv-newest/bin/python -m pip install --quiet --no-compile -e ".[dev]"
	@touch $@

# From a built wheel and from a git URL, outside the checkout.
test-install: .venv/installed-dev
	bash tests/install.sh $(BIN)/python

# Exports, read by the real tools. scimap pins NumPy 1 and Zarr 2, so it gets a Python 3.11 of its own.
test-consumers:
	$(NEWEST_PYTHON) -m venv .venv-scverse
	.venv-scverse/bin/pip install --quiet -e . pytest scanpy spatialdata "squidpy>=1.8.2" "setuptools<81"
	python3.11 -m venv .venv-scimap
	.venv-scimap/bin/pip install --quiet scimap==2.3.6 "numcodecs<0.16" "setuptools<81"
	SCIMAP_PYTHON=$(CURDIR)/.venv-scimap/bin/python .venv-scverse/bin/pytest tests/exports/test_consumers.py

benchmarks: .venv/installed-dev
	$(BIN)/python -m benchmarks

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/installed-: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	@touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[$*]"
	@touch $@
