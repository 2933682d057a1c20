PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n 3 --dist loadscope
STORIES := $(addprefix --ignore tests/,shards streams audit reconciliation payments banking outside operations browser replication release slow engines)

.PHONY: run demo test test-shards test-streams test-audit test-reconciliation test-payments test-banking test-outside test-operations test-browser test-replication test-release test-slow test-engines chaos lint format bench

run: .venv/ready  ## Serve on http://127.0.0.1:8470. Flags go in ARGS, or in BAHI_* variables.
	@exec $(BIN)/bahi serve $(ARGS)

demo: .venv/ready  ## A throw-away ledger with a month of a marketplace's life, until Ctrl-C.
	@exec $(BIN)/bahi demo $(ARGS)

test: .venv/ready-dev  ## The test suite, on real PostgreSQL.
	$(PYTEST) $(STORIES) $(ARGS)

test-shards: .venv/ready-dev  ## What is particular to shards, then the stories again on three.
	$(PYTEST) tests/shards $(ARGS)
	$(PYTEST) $(STORIES) --shards 3 $(ARGS)

test-streams: .venv/ready-dev  ## Kafka, webhooks, monitors, gRPC and imports, on one shard and on three.
	$(PYTEST) tests/streams $(ARGS)
	$(PYTEST) tests/streams --shards 3 $(ARGS)

test-audit: .venv/ready-dev  ## Checks, seals, the archive and closes, on one shard and on three.
	$(PYTEST) tests/audit $(ARGS)
	$(PYTEST) tests/audit --shards 3 $(ARGS)

test-reconciliation: .venv/ready-dev  ## Statement files, matching and cases, on one shard and on three.
	$(PYTEST) tests/reconciliation $(ARGS)
	$(PYTEST) tests/reconciliation --shards 3 $(ARGS)

test-payments: .venv/ready-dev  ## Payments, payouts and their crashes, on one shard and on three.
	$(PYTEST) tests/payments $(ARGS)
	$(PYTEST) tests/payments --shards 3 $(ARGS)

test-banking: .venv/ready-dev  ## Transfers, interest, schedules and their crashes, on one shard and on three.
	$(PYTEST) tests/banking $(ARGS)
	$(PYTEST) tests/banking --shards 3 $(ARGS)

test-outside: .venv/ready-dev  ## Providers, networks and banks through crashes and restores, on one shard and on three.
	$(BIN)/pytest tests/outside $(ARGS)
	$(BIN)/pytest tests/outside --shards 3 $(ARGS)

test-browser: .venv/ready-browser  ## The console in Chromium, which must be installed.
	$(BIN)/pytest tests/browser $(ARGS)

test-operations: .venv/ready-dev  ## Metrics, alert rules and traces, on one shard and on three.
	$(PYTEST) tests/operations $(ARGS)
	$(PYTEST) tests/operations --shards 3 $(ARGS)

test-replication: .venv/ready-dev  ## Standbys, replicas, backups and the loss of a region.
	$(PYTEST) tests/replication $(ARGS)

test-release: .venv/ready-dev  ## Books that each release made, opened with today's code.
	$(BIN)/pytest tests/release $(ARGS)

test-slow: .venv/ready-dev  ## Installation from a wheel and from git, and long fuzzing.
	$(BIN)/pytest tests/slow $(ARGS)

test-engines: .venv/ready-engines  ## Patroni with etcd, PgBouncer, MinIO, promtool and faketime, which must be installed.
	$(BIN)/pytest tests/engines $(ARGS)

chaos: .venv/ready-dev  ## Clients at work while servers and databases are killed, paused and cut off.
	$(BIN)/python -m tests.chaos $(ARGS)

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
	@$(BIN)/python -m compileall -q src
	@touch $@

.venv/ready-dev: .venv/ready requirements-dev.txt
	@echo "Installing what tests and checks need..."
	@$(BIN)/pip install --quiet --requirement requirements-dev.txt
	@touch $@

.venv/ready-browser: .venv/ready-dev requirements-browser.txt
	@$(BIN)/pip install --quiet --requirement requirements-browser.txt
	@touch $@

.venv/ready-engines: .venv/ready-dev requirements-engines.txt
	@$(BIN)/pip install --quiet --requirement requirements-engines.txt
	@touch $@
