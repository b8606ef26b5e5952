# Each target sets up what it needs in .venv. Choose its Python with PYTHON=.
# A name on PATH proves nothing (a pyenv shim may fail), so each one is run.
PYTHON ?= $(shell for name in python3.14 python3.13 python3.12 python3 python3.11; do \
	$$name -c 'import sys; assert sys.version_info >= (3, 11)' 2>/dev/null \
	&& echo $$name && break; done)
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-slow lint docs bench
.PRECIOUS: $(VENV)/installed-%

# On small matrices, the linear algebra's threads only take the other processes' cores.
test test-slow docs: export OPENBLAS_NUM_THREADS = 1

demo: $(VENV)/installed-plot
	$(BIN)/python notebooks/run.py notebooks/solve_ode.py
	$(BIN)/python notebooks/run.py notebooks/heat_inference.py

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -n 2 --dist worksteal -m 'not slow'

test-slow: $(VENV)/installed-test
	$(BIN)/python -m pytest -n 2 --dist worksteal -m slow

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports

# An inherited MPLBACKEND would keep the notebooks' plots off their pages.
docs: $(VENV)/installed-dev
	env -u MPLBACKEND $(BIN)/mkdocs build --strict

bench: $(VENV)/installed-bench
	@status=0; for name in honesty speed heat ode_features pde inference assimilation bvp gp epgp neural scaling; do \
		$(BIN)/python benchmarks/$$name.py || status=1; done; exit $$status

$(VENV)/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@

$(BIN)/pip:
	$(or $(PYTHON),$(error No Python 3.11 or later on PATH; name one with PYTHON=)) -m venv $(VENV)
