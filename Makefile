PYTHON ?= python3
BIN := .venv/bin
# Most of a test's time is spent waiting for a server, so there are more workers than cores.
PYTEST := $(BIN)/pytest -n 5 --dist loadfile
# What the number of shards can change. Its tests run again on a ledger of three.
SHARDED_CORE := tests/ledger tests/system/outside
SHARDED_REST := tests/domain tests/features tests/rpc tests/telemetry

.PHONY: run demo test test-long test-all chaos lint format generate bench

run: .venv/ready  ## Serve on http://127.0.0.1:8470. Flags go in ARGS, or in BAHI_* variables.
	@exec $(BIN)/bahi serve $(ARGS)

demo: .venv/ready  ## A throw-away ledger with a month of a marketplace's life, until Ctrl-C.
	@exec $(BIN)/bahi demo $(ARGS)

test: .venv/ready-dev  ## Every feature's quick tests, on real PostgreSQL.
	$(PYTEST) -m "not long" --ignore tests/system --ignore tests/console/browser $(ARGS)

test-long: .venv/ready-long  ## All other tests. They need the programs that .ci/run installs.
	$(PYTEST) -m long $(ARGS)
	$(PYTEST) --shards 3 $(SHARDED_CORE) $(ARGS)
	$(PYTEST) --shards 3 -m "not long" $(SHARDED_REST) $(ARGS)

test-all: .venv/ready-long  ## Both with longer fuzzing, the rest on three shards, and more chaos.
	THOROUGH=1 $(MAKE) test test-long
	$(PYTEST) --shards 3 -m long $(SHARDED_REST)
	$(MAKE) chaos ARGS="--rounds 10"

chaos: .venv/ready-dev  ## Clients at work while servers and databases are killed, paused and cut off.
	$(BIN)/python -m tests.system.chaos $(ARGS)

lint: .venv/ready-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: .venv/ready-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

generate: .venv/ready-dev  ## The client's records, the reference pages and schema.sql, which tests compare.
	$(BIN)/python -m tools.generate
	$(BIN)/python -m tools.schema

bench: .venv/ready-dev  ## Bahi over HTTP beside the textbook ledger, in one run.
	$(BIN)/python -m bench $(ARGS)

.venv/ready: pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	  echo "Bahi needs Python 3.11 or later, but $(PYTHON) -V says: $$($(PYTHON) -V 2>&1)." \
	    "Name another: make PYTHON=python3.11 $(MAKECMDGOALS)" >&2; exit 1; }
	@echo "Installing Bahi into .venv. This happens once, and may take a minute..."
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --requirement requirements.txt --editable .
	@$(BIN)/python -m compileall -q src
	@touch $@

.venv/ready-dev: .venv/ready requirements-dev.txt
	@echo "Installing what tests and checks need..."
	@$(BIN)/pip install --quiet --requirement requirements-dev.txt
	@touch $@

.venv/ready-long: .venv/ready-dev requirements-long.txt
	@$(BIN)/pip install --quiet --requirement requirements-long.txt
	@touch $@
