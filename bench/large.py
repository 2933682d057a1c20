"""The work that touches every account, run once by the commands that a user would give."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, date, datetime, timedelta
from itertools import chain
from pathlib import Path
from typing import Any

from bahi.domain.accounts import AccountType
from bench import load
from bench.nights import savings_bank
from bench.report import Result
from bench.rig import Rig, running_rig

ACCOUNTS = 5_000_000

_BATCH_ITEMS = 1000
_ITEMS_IN_MEMORY = 100_000
_OWN_ACCOUNTS: dict[str, AccountType] = {
    "bank": "asset",
    "interest_expense": "expense",
    "interest_payable": "liability",
    "payout_clearing": "liability",
    "suspense": "liability",
}


def on_every_account(accounts: int, say: Callable[[str], None]) -> Iterator[Result]:
    """End a month, export it, close it, pay everybody out, and verify it all."""
    day = datetime.now(UTC).date().replace(day=1) - timedelta(days=1)
    deposited = sum(map(_deposit, range(accounts)))
    interest = sum(map(_interest, range(accounts)))
    # The server must not seal by itself, or some timed work would share the machine with that.
    with running_rig("--seal-every-minutes", "1440") as rig:
        say(f"opening {accounts:,} accounts, and paying into each")
        _set_up(rig, accounts, day)

        say("ending the month's last day")
        result, night = _timed(rig, "The end of a month", accounts, "end-of-day", "run", day)
        totals = night["products"]["savings"]
        counts = [totals[name] for name in ("accounts", "accounts_paid", "statements")]
        _require((night["step"], night["findings"], counts), ("done", [], [accounts] * 3))
        _require([int(totals["interest_accrued"]), int(totals["interest_paid"])], [interest] * 2)
        yield result

        say("exporting to the general ledger")
        result, export = _timed(rig, "A general-ledger export", accounts, "gl", "export", day)
        [total] = export["totals"]
        # The accrual is one entry of the day. The interest is paid as the next day begins.
        found = [int(total[name]) for name in ("postings", "debits", "credits")]
        _require(found, [2 * accounts + 2, deposited + interest, deposited + interest])
        yield result

        say("sealing, and closing the month")
        rig.run_bahi("seal")
        result, closed = _timed(rig, "A close", accounts, "periods", "close", day)
        [total] = closed["close"]["document"]["totals"]
        found = [int(total[name]) for name in ("accounts", "debits", "credits")]
        _require(found, [accounts + len(_OWN_ACCOUNTS), deposited + interest, deposited + interest])
        _require_each(rig.client.closing_balances_csv(day), "balance", accounts, _deposit)
        yield result

        say("paying everybody out")
        through = ("--clearing", "payout_clearing", "--bank", "bank", "--suspense", "suspense")
        result, run = _timed(
            rig, "A payout run", accounts, "payouts", "run", "saver", "INR", *through
        )
        found = [run["state"], run["paid"], run["skipped"], int(run["total"])]
        _require(found, ["sent", accounts, 0, deposited + interest])
        _require(rig.client.balance("payout_clearing").posted, deposited + interest)
        _require_each(rig.client.payouts_csv(run["id"]), "amount", accounts, _with_interest)
        yield result

        say("sealing, and verifying the books")
        rig.run_bahi("seal")
        result, verified = _timed(rig, "Verifying", accounts, "verify")
        _require((verified["sound"], verified["faults"], verified["warnings"]), (True, 0, 0))
        yield result


def _interest(saver: int) -> int:
    return 1 + saver % 997


def _deposit(saver: int) -> int:
    return 10_000 * _interest(saver)  # At 3.65% a year, a day earns a ten-thousandth.


def _with_interest(saver: int) -> int:
    return _deposit(saver) + _interest(saver)


def _set_up(rig: Rig, accounts: int, day: date) -> None:
    def account(saver: int) -> str:
        return f'{{"name":"saver:{saver}","type":"liability","currency":"INR","no_overdraft":true}}'

    def entry(saver: int) -> str:
        legs = (("bank", _deposit(saver)), (f"saver:{saver}", -_deposit(saver)))
        postings = ",".join(
            f'{{"account":"{name}","amount":{amount},"currency":"INR"}}' for name, amount in legs
        )
        head = f'"idempotency_key":"deposit-{saver}","effective_at":"{day}T12:00:00Z"'
        return f'{{{head},"postings":[{postings}]}}'

    for name, type in _OWN_ACCOUNTS.items():
        rig.client.open_account(name, type, "INR", clearing=name == "payout_clearing")
    for first in range(0, accounts, _ITEMS_IN_MEMORY):
        savers = range(first, min(first + _ITEMS_IN_MEMORY, accounts))
        _send(rig, "accounts", [account(saver) for saver in savers])
        _send(rig, "entries", [entry(saver) for saver in savers])
    rig.client.set_bank(savings_bank("saver", since=day))


def _send(rig: Rig, kind: str, items: list[str]) -> None:
    batches = (",".join(items[at : at + _BATCH_ITEMS]) for at in range(0, len(items), _BATCH_ITEMS))
    requests = [rig.request(f"/v1/{kind}/batch", f'{{"{kind}":[{batch}]}}') for batch in batches]
    outcome = load.run(rig.port, load.Stream(requests, connections=3))
    if set(outcome.statuses) != {200} or any(b'"error"' in body for body in outcome.bodies):
        raise RuntimeError(f"some {kind} were refused, with {set(outcome.statuses)}")


def _timed(rig: Rig, measure: str, accounts: int, *command: object) -> tuple[Result, Any]:
    """Run a command. Return its time and the peaks of memory during it, and what it printed."""
    for role, process in rig.processes():
        if role != "postgres":  # Linux then measures its peak afresh.
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")
    used = sum(rig.processor_seconds())
    run = rig.run_bahi(*command, "--json")
    used = sum(rig.processor_seconds()) - used
    detail = (
        f"{accounts:,} accounts; peaks of {rig.peak_memory_mb():.0f} MB in the server and "
        f"{run.peak_mb:.0f} MB in the command; {used:.1f} s of the server's and PostgreSQL's "
        f"processor time"
    )
    return Result(measure, run.seconds, "s", detail=detail), json.loads(run.output)


def _require(found: object, expected: object) -> None:
    if found != expected:
        raise RuntimeError(f"the books give {found}, and should give {expected}")


def _require_each(
    chunks: Iterable[str], column: str, accounts: int, amount_of: Callable[[int], int]
) -> None:
    """Require that a file of CSV has each saver once, with the right amount."""
    times_seen = bytearray(accounts)
    for row in csv.DictReader(chain.from_iterable(_lines(chunks))):
        prefix, _, saver = row["account"].partition(":")
        if prefix == "saver":
            _require(int(row[column].replace(".", "")), amount_of(int(saver)))
            times_seen[int(saver)] += 1
    _require(times_seen.count(1), accounts)


def _lines(chunks: Iterable[str]) -> Iterator[list[str]]:
    rest = ""
    for chunk in chunks:
        *whole, rest = (rest + chunk).split("\n")
        yield whole
