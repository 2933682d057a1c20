#!/usr/bin/env bash
# One ride is held and captured, and another cancelled. A transfer arrives before its top-up.
set -euo pipefail
cd "$(dirname "$0")"

bahi apply chart.toml
bahi ingest file events.jsonl || true
bahi ingest missing events.jsonl || true
bahi dead-letters redrive --all --reason "the top-up has arrived" >/dev/null
bahi ingest missing events.jsonl
bahi balance
