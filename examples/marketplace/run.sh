#!/usr/bin/env bash
# Two orders are captured and settled, and one seller is paid. Then the commission proves wrong.
set -euo pipefail
cd "$(dirname "$0")"

bahi apply chart.toml
bahi ingest file events.csv
bahi balance

echo "The commission was due at 6%, and not 10%."
mended=$(mktemp)
trap 'rm "$mended"' EXIT
sed -e '/^name = "payment.captured"/,/^]/ { s/version = 1/version = 2/; s/10%/6%/ }' \
    -e '/^name = "payment.refunded"/,/^]/ { s/version = 1/version = 2/; s/10%/6%/ }' \
    chart.toml >"$mended"
bahi apply "$mended"
bahi templates replay payment.captured --from 2026-03-01 --post --reason "commission is 6%"
bahi balance commission_revenue seller_payable:4471 seller_payable:5120
