PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# The tests start hundreds of processes, and without bytecode each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint test-slow test-gpu test-slurm peers results bench

$(INSTALLED): setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/distgnn train

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -q -n 2

test-slow: $(INSTALLED)
	$(BIN)/pytest -q -m slow

test-gpu: $(INSTALLED)
	$(BIN)/pytest -q -rs -m gpu

test-slurm: $(INSTALLED)
	$(BIN)/pytest -q -rs -m slurm

peers:
	benchmarks/peers.sh

results: $(INSTALLED)
	$(BIN)/python -m benchmarks.accuracy

bench: $(INSTALLED) peers
	$(BIN)/python -m benchmarks
