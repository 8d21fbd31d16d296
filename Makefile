# Each target does its own set-up. For a GPU: make demo EXTRA=cuda12 (or cuda13).
PYTHON ?= python3
EXTRA ?=
BIN := .venv/bin

.PHONY: demo test lint test-install test-consumers benchmarks

demo: .venv/installed-$(EXTRA)
	$(BIN)/gpu-restore demo -o demo-results

test: lint
	$(BIN)/pytest -n auto -m "not consumers"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# From a built wheel and from a git URL, outside the checkout.
test-install: .venv/installed-dev
	bash tests/install.sh $(BIN)/python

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
