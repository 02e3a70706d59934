PYTHON ?= python3
# The oldest Python that the package allows, and the newest for which every dependency has a wheel.
OLDEST_PYTHON ?= python3.11
NEWEST_PYTHON ?= python3.14
# More arguments for pytest, such as a file or a -k expression.
TESTS ?=
PYTEST := pytest -q -n 2 --dist worksteal $(TESTS)
BIN := .venv/bin
RUNNABLE := .venv/.runnable
INSTALLED := .venv/.installed
# The tests start hundreds of processes, and without bytecode each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint test-slow test-gpu test-slurm test-image test-versions test-oldest test-newest peers results bench

$(RUNNABLE): setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(INSTALLED): setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(RUNNABLE)
	$(BIN)/distgnn train

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/$(PYTEST)

test-slow: $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[mlflow,wandb]'
	$(BIN)/$(PYTEST) -m slow

test-gpu: $(INSTALLED)
	$(BIN)/pytest -q -rs -m gpu $(TESTS)

test-slurm: $(INSTALLED)
	$(BIN)/pytest -q -rs -m slurm $(TESTS)

test-image: $(INSTALLED)
	$(BIN)/pytest -q -m image $(TESTS)

test-versions: test-oldest test-newest

# Each lower bound in setup.cfg becomes an exact version.
test-oldest:
	$(OLDEST_PYTHON) -m venv .venv-oldest
	sed -n '/^install_requires/,/^$$/s/^ *\([A-Za-z-]*\)>=\([0-9.]*\).*/\1==\2/p' setup.cfg >.venv-oldest/floors.txt
	.venv-oldest/bin/pip install --quiet --constraint .venv-oldest/floors.txt --editable '.[dev]'
	.venv-oldest/bin/$(PYTEST)

# PyG is only a peer in some tests, which skip without it, and its releases can lag behind torch's.
test-newest:
	$(NEWEST_PYTHON) -m venv .venv-newest
	.venv-newest/bin/pip install --quiet --upgrade --upgrade-strategy eager --editable '.[dev]'
	.venv-newest/bin/python -c 'import torch_geometric' || .venv-newest/bin/pip uninstall --yes torch-geometric
	.venv-newest/bin/$(PYTEST)

peers:
	benchmarks/peers.sh

results: $(INSTALLED)
	$(BIN)/python -m benchmarks.accuracy

bench: $(INSTALLED) peers
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.parallel
	$(BIN)/python -m benchmarks.host
