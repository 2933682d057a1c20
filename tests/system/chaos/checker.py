"""Judges a history. It shares no code with the ledger, and never asks a server."""

from bisect import bisect_left
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from itertools import accumulate, groupby

SUCCESS = {"ok", "in_transit"}
NO_VERDICT = {"outcome_unknown", "unavailable", "overloaded"}


def findings(history):
    return [finding for check in CHECKS for finding in check(history)]


def writes_are_there_once_or_not_at_all(history):
    booked = defaultdict(Counter)
    for row in history.rows:
        if row.account in history.wallets and row.effect != "released":
            booked[row.key][row.effect, row.account, row.amount] += 1

    for write in history.writes:
        whole = Counter(("posted", *leg) for leg in write.postings.items())
        whole += Counter(("reserved", *leg) for leg in write.reserves.items())
        found = booked.pop(write.key, Counter())
        if SUCCESS & set(write.attempts):
            if found != whole:
                yield f"{write.key} succeeded, and is not there exactly once"
            if not set(write.attempts) <= SUCCESS | NO_VERDICT:
                yield f"{write.key} both succeeded and was refused"
        elif "outcome_unknown" in write.attempts and write.attempts[-1] in NO_VERDICT:
            if found and found != whole:
                yield f"{write.key} had no verdict, and is there in part"
        elif found:
            yield f"{write.key} was refused, and is there"
    for key in booked:
        yield f"{key} is there, and nobody sent it"


def holds_end_once(history):
    endings = Counter(write.hold_key for write in history.writes if SUCCESS & set(write.attempts))
    yield from (f"the hold {key} ended twice" for key, n in endings.items() if key and n > 1)
    pending = Counter()
    for row in history.rows:
        direction = {"posted": 0, "reserved": 1, "released": -1}[row.effect]
        if row.account in history.wallets:  # A card may stay authorised for days.
            pending[row.account] += direction * abs(row.amount)
    yield from (f"{name} has {size} pending for ever" for name, size in pending.items() if size)


def no_wallet_was_ever_overdrawn(history):
    for wallet in history.wallets:
        available = 0
        for record in _records(history, wallet):
            available -= sum(row.amount for row in record if row.effect == "posted")
            available -= sum(max(row.amount, 0) for row in record if row.effect == "reserved")
            available += sum(max(row.amount, 0) for row in record if row.effect == "released")
            if available < 0:
                yield f"{wallet} was overdrawn by {-available} at record {record[0].seq}"
                break


def no_read_missed_an_acknowledged_write(history):
    acknowledged = {
        write.key: write.answered_at for write in history.writes if write.attempts[-1] == "ok"
    }
    for wallet in history.wallets:
        records = _records(history, wallet)
        changes = [
            -sum(row.amount for row in record if row.effect == "posted") for record in records
        ]
        balances = [0, *accumulate(changes)]
        answers = sorted(
            (acknowledged[record[0].key], version)
            for version, record in enumerate(records, start=1)
            if record[0].key in acknowledged and record[0].effect != "released"
        )
        least_versions = [0, *accumulate((version for _, version in answers), max)]
        for read in history.reads:
            if read.account != wallet:
                continue
            if balances[read.version : read.version + 1] != [read.posted]:
                yield f"{wallet} never had {read.posted} at version {read.version}, as a read said"
            elif read.version < least_versions[bisect_left(answers, (read.asked_at,))]:
                yield f"a read of {wallet} at version {read.version} missed an acknowledged entry"


def money_in_transit_counted_once(history):
    for total in set(history.totals) - {history.money}:
        yield f"a report gave the wallets {total} in all, not {history.money}"


def clearing_is_zero(history):
    nets = Counter()
    for row in history.rows:
        if row.account.startswith("bahi:clearing:") and row.effect == "posted":
            nets[row.account] += row.amount
    yield from (f"{name} nets to {net}" for name, net in nets.items() if net)


def no_record_has_a_wrong_time(history):
    margin = timedelta(minutes=5)
    earliest, latest = history.began_at - margin, datetime.now(UTC) + margin
    for row in history.rows:
        if not earliest < row.created_at < latest:
            yield f"record {row.seq} of shard {row.shard} is dated {row.created_at}"


def _records(history, wallet):
    """A wallet's rows, grouped by entry, in its shard's order."""
    rows = sorted((row for row in history.rows if row.account == wallet), key=lambda row: row.seq)
    return [list(record) for _, record in groupby(rows, lambda row: row.seq)]


CHECKS = [
    writes_are_there_once_or_not_at_all,
    holds_end_once,
    no_wallet_was_ever_overdrawn,
    no_read_missed_an_acknowledged_write,
    money_in_transit_counted_once,
    clearing_is_zero,
    no_record_has_a_wrong_time,
]
