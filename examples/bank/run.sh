#!/usr/bin/env bash
# Cash comes in, moves within the bank and out of it, and earns interest.
set -euo pipefail
cd "$(dirname "$0")"
book() { bahi event "$@" >/dev/null; }

bahi apply chart.toml
bahi accounts open deposit:1001 >/dev/null
bahi accounts open deposit:1002 >/dev/null

book cash.deposited branch=fort account=1001 amount=10000 --key evt_1
book transfer.made transfer=t_1 payer=1001 payee=1002 amount=2500 --key evt_2
book transfer.received transfer=t_2 rail=neft account=1002 amount=4000 --key evt_3
book transfer.sent transfer=t_3 rail=neft account=1001 amount=500 fee=2.50 --key evt_4
book transfer.settled transfer=t_3 rail=neft amount=500 --key evt_5
book interest.accrued amount=96.40 --key evt_6
book interest.paid account=1001 amount=60.25 withholding=10% --key evt_7

echo "A mistyped number opens no account:"
book transfer.made transfer=t_4 payer=1001 payee=1020 amount=100 --key evt_8 || true
bahi balance
