"""Faults planted in a sound history, each with the words in which the checker must report it."""

from dataclasses import replace
from datetime import timedelta


def _rows_of_a_transfer(history):
    key = next(
        write.key for write in history.writes if write.kind == "transfer" and "ok" in write.attempts
    )
    return [row for row in history.rows if row.key == key]


def lost_entry(history):
    lost = _rows_of_a_transfer(history)
    return replace(history, rows=[row for row in history.rows if row not in lost])


def doubled_entry(history):
    copies = [replace(row, seq=row.seq + 10**9) for row in _rows_of_a_transfer(history)]
    return replace(history, rows=history.rows + copies)


def refusal_that_posted(history):
    key = _rows_of_a_transfer(history)[0].key
    writes = [
        replace(write, attempts=("insufficient_funds",)) if write.key == key else write
        for write in history.writes
    ]
    return replace(history, writes=writes)


def overdraft(history):
    spend = next(row for row in _rows_of_a_transfer(history) if row.account in history.wallets)
    larger = replace(spend, amount=history.money + 1)
    return replace(history, rows=[larger if row == spend else row for row in history.rows])


def stale_read(history):
    stale = replace(history.reads[-1], version=0, posted=0)
    return replace(history, reads=[*history.reads, stale])


def undelivered_part(history):
    leg = next(row for row in history.rows if row.effect == "posted" and "clearing" in row.account)
    rows = [row for row in history.rows if (row.shard, row.seq) != (leg.shard, leg.seq)]
    return replace(history, rows=rows)


def entry_from_the_future(history):
    *rows, last = history.rows
    late = replace(last, created_at=last.created_at + timedelta(days=40))
    return replace(history, rows=[*rows, late])


PLANTS = {
    lost_entry: "is not there exactly once",
    doubled_entry: "is not there exactly once",
    refusal_that_posted: "was refused, and is there",
    overdraft: "was overdrawn",
    stale_read: "missed an acknowledged entry",
    undelivered_part: "nets to",
    entry_from_the_future: "is dated",
}
