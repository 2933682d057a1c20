PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-slow lint format bench

run: .venv/ready  ## Serve on http://127.0.0.1:8470. Flags go in ARGS, or in BAHI_* variables.
	@exec $(BIN)/bahi serve $(ARGS)

test: .venv/ready-dev  ## The test suite, on real PostgreSQL.
	$(BIN)/pytest -n 3 --dist loadscope --ignore tests/slow $(ARGS)

test-slow: .venv/ready-dev  ## Installation from a wheel and from git, and long fuzzing.
	$(BIN)/pytest tests/slow $(ARGS)

lint: .venv/ready-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: .venv/ready-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: .venv/ready-dev  ## Bahi over HTTP beside the textbook ledger, in one run.
	$(BIN)/python -m bench $(ARGS)

.venv/ready: pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	  echo "Bahi needs Python 3.11 or later, but $(PYTHON) -V says: $$($(PYTHON) -V 2>&1)." \
	    "Name another: make PYTHON=python3.11 $(MAKECMDGOALS)" >&2; exit 1; }
	@echo "Installing Bahi into .venv. This happens once, and may take a minute..."
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --requirement requirements.txt --editable .
	@touch $@

.venv/ready-dev: .venv/ready requirements-dev.txt
	@echo "Installing what tests and checks need..."
	@$(BIN)/pip install --quiet --requirement requirements-dev.txt
	@touch $@
