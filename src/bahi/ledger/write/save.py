"""Saving a decided draft, as one statement that writes each touched row once."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import msgspec

from bahi.domain.accounts import Account, Counters, Terms
from bahi.domain.commands import RefusedRequest
from bahi.domain.draft import Draft
from bahi.domain.journal import Change, Entry, EntryState, address_of
from bahi.domain.sharding.clearing import local_accounts
from bahi.domain.sharding.messages import Reserve
from bahi.domain.templating.model import Chart
from bahi.ledger.write import arrays
from bahi.ledger.write.load import Loaded
from bahi.storage.postgres import queries

SQL = queries.load(__file__)

EVERY_SHARD = -1  # In the outbox.

Rows = Sequence[tuple[object, ...]]


def statement(loaded: Loaded, draft: Draft, *, require_standby: bool = False) -> tuple[Any, ...]:
    """Return the SQL and the arguments that save a draft, unless what was loaded is stale.

    A batch of replays has no rows, and writes the head all the same: its answer must wait for the
    standby like any other. The statement returns the database's time.
    """
    before, head = loaded.draft, loaded.head.after(draft)
    new_keys = loaded.unread_keys
    if before.claims or before.refusals:  # By the batch that is being written.
        new_keys = list(set(new_keys).difference(before.claims, before.refusals))
    unclaimed_keys = [key for key in new_keys if key not in draft.claims]
    checks = {
        "check_standby": require_standby,
        "check_time": loaded.is_from_cache,
        "check_not_refused": new_keys,
        "check_not_claimed": unclaimed_keys,
        "check_not_passed": new_keys and draft.shards != 1,
    }
    parts = [
        arrays.query_for(name, SQL[name], rows) for name, rows in _parts(before, draft) if rows
    ]
    sql = _joined(
        tuple(name for name, is_needed in checks.items() if is_needed),
        tuple(part.sql for part in parts),
    )
    return queries.bind(
        sql,
        turn=loaded.head.version,
        last_recorded_at=loaded.head.recorded_at,
        estimate=loaded.reading.database,
        new_keys=arrays.of_text(new_keys),
        unclaimed_keys=arrays.of_text(unclaimed_keys),
        seq=head.seq,
        now=head.recorded_at,
        closed_through=head.closed_through,
        closing_through=head.closing_through,
        policy=",".join(head.policy) or None,
        ahead_through=head.ahead_through,
        **{name: array for part in parts for name, array in part.arguments.items()},
    )


@cache
def _joined(checks: tuple[str, ...], parts: tuple[str, ...]) -> str:
    advance_head = SQL["advance_head"].format(checks="\n" + "".join(SQL[name] for name in checks))
    steps = ",\n".join([f"save_head AS (\n{advance_head})", *parts])
    sql = f"WITH {steps}\nSELECT clock_timestamp() FROM save_head"  # Which makes that run first.
    return sql.replace("$now", "$now::timestamptz")


def _parts(before: Draft, draft: Draft) -> Iterator[tuple[str, Rows]]:
    """Yield the rows for each query of save.sql, each after those that it refers to."""
    entries = [record for record in draft.new_records if isinstance(record, Entry)]
    changes = [record for record in draft.new_records if isinstance(record, Change)]
    if changes:
        new_currencies = draft.currencies.keys() - before.currencies.keys()
        yield "currencies", [(code, draft.currencies[code].scale) for code in new_currencies]
        new_keys = draft.metadata_keys.keys() - before.metadata_keys.keys()
        yield "metadata_keys", [(name,) for name in new_keys]
        yield "charts", _charts(changes)
        yield (
            "open_proposals",
            [(change.stamp.seq,) for change in changes if change.type == "proposal.made"],
        )
    yield from _account_parts(before, draft)
    yield "entries", [_entry(draft, entry) for entry in entries]
    yield "postings", _postings(draft, entries)
    yield "reservations", _reservations(draft, entries)
    yield "changes", [_change(draft, change) for change in changes]
    yield "refusals", [_refusal(refused) for refused in draft.new_refusals]
    yield from _target_parts(before, draft)
    if changes or draft.shards != 1:
        yield from _peer_parts(before, draft)


def _charts(changes: list[Change]) -> Rows:
    return [
        (change.subject.version, change.stamp.seq)
        for change in changes
        if isinstance(change.subject, Chart) and change.type != "chart.confirmed"
    ]


def _peer_parts(before: Draft, draft: Draft) -> Iterator[tuple[str, Rows]]:
    outbox, arrivals = [], []
    for record in draft.new_records:
        seq = record.stamp.seq
        if isinstance(record, Entry):
            shards = set(record.span.places.values()) if record.span else set()
            origin = record.id if record.is_part else None
        else:
            # Even a lone shard lists these: one that is added later begins by reading them.
            shards = {EVERY_SHARD} if record.concerns_every_shard else set()
            origin = record.origin
        outbox += [(shard, seq) for shard in shards]
        if origin:
            arrivals.append((*address_of(origin), seq))
    yield "outbox", outbox
    yield "arrivals", arrivals

    made = [
        reserve
        for saga, reserve in draft.reserves.items()
        if reserve and saga not in before.reserves
    ]
    yield "reserves", [_reserve_row(reserve) for reserve in made]
    yield "ended_reserves", [(saga,) for saga in before.reserves if not draft.reserves[saga]]
    # Old passes too: the key may be about to be used, and a retention counts from then.
    yield (
        "passed_keys",
        [
            (key, owner.shard, owner.passes, key in draft.lasting_keys)
            for key, owner in draft.key_owners.items()
        ],
    )


def _account_parts(before: Draft, draft: Draft) -> Iterator[tuple[str, Rows]]:
    # Records are immutable, so what is not the very object that was loaded has changed.
    accounts, counters = [], []
    for name, account in draft.accounts.items():
        if account is not before.accounts.get(name):
            accounts.append((*_account(account), *_counters(draft.counters[name])))
        elif draft.counters[name] is not before.counters[name]:
            counters.append((account.id, *_counters(draft.counters[name])))
    yield "accounts", accounts
    yield "counters", counters


def _target_parts(before: Draft, draft: Draft) -> Iterator[tuple[str, Rows]]:
    holds, refund_totals = [], []
    opened: list[tuple[int, int]] = []
    ended: list[tuple[int, int]] = []
    for id, state in draft.targets.items():
        was = before.targets.get(id) or EntryState(state.entry)
        seq = state.entry.stamp.seq
        if state.refunded != was.refunded:
            refund_totals.append((seq, _json(state.refunded) or "[]"))
        if (hold := state.hold) is None or hold is was.hold:
            continue
        authorised, captured = _json(hold.authorised) or "[]", _json(hold.captured) or "[]"
        holds.append(
            (
                seq,
                id,
                hold.status,
                hold.expires_at,
                authorised,
                captured,
                hold.ended_by,
                hold.forced,
            )
        )
        listed = {(draft.accounts[name].id, seq) for name in local_accounts(state.entry)}
        if hold.status == "pending" and was.hold is None:
            opened.extend(listed)
        elif hold.status != "pending" and was.hold is not None:
            ended.extend(listed)
    yield "holds", holds
    yield "opened_holds", opened
    yield "ended_holds", ended
    yield "refund_totals", refund_totals


def _entry(draft: Draft, entry: Entry) -> tuple[object, ...]:
    stamp = entry.stamp
    return (
        stamp.seq,
        None if entry.effective_at is draft.recorded_at else entry.effective_at,
        entry.type,
        entry.forced,
        stamp.principal,
        stamp.key,
        stamp.fingerprint,
        entry.kind,
        entry.reference,
        entry.source,
        entry.metadata,
        entry.target_id,
        entry.reason,
        entry.expires_at,
        entry.ending,
        entry.fx and _json(entry.fx),
        _json(entry.shortfalls) if entry.forced else None,
        entry.redrives,
        entry.redrive_reason,
        entry.template and _json(entry.template),
        entry.span and _json(entry.span),
        entry.id if entry.is_part else None,
        stamp.by_operator,
        stamp.approver,
        entry.reason_code,
    )


def _postings(draft: Draft, entries: list[Entry]) -> Rows:
    return [
        (
            entry.stamp.seq,
            draft.accounts[line.account].id,
            None if entry.effective_at is draft.recorded_at else entry.effective_at,
            line.version,
            leg,
            line.amount,
            line.balance_after,
        )
        for entry in entries
        for leg, line in enumerate(entry.postings)
    ]


def _reservations(draft: Draft, entries: list[Entry]) -> Rows:
    return [
        (
            entry.stamp.seq,
            draft.accounts[line.account].id,
            line.version,
            leg,
            leg >= len(entry.reserved),
            line.amount,
            line.balance_after,
        )
        for entry in entries
        if entry.type != "entry"
        for leg, line in enumerate(entry.reserved + entry.released)
    ]


def _change(draft: Draft, change: Change) -> tuple[object, ...]:
    stamp, subject = change.stamp, change.subject
    return (
        stamp.seq,
        draft.accounts[subject.name].id if isinstance(subject, Terms) else None,
        change.type,
        stamp.principal,
        stamp.key,
        stamp.fingerprint,
        _json(subject),
        change.origin,
        stamp.by_operator,
        stamp.approver,
    )


def _refusal(refused: RefusedRequest) -> tuple[object, ...]:
    return (
        refused.key,
        refused.fingerprint,
        refused.code.value,
        refused.detail,
        refused.principal,
        _json(refused.movement),
        refused.redrives,
        _json(refused.facts),
    )


def _account(account: Account) -> tuple[object, ...]:
    terms = account.terms
    return (
        account.id,
        account.shard,
        account.opened_seq,
        terms.name,
        terms.type,
        terms.currency,
        terms.owner,
        terms.shared,
        terms.clearing,
        terms.fx,
        terms.overdraft_limit,
        terms.ceiling,
        terms.status,
        _json(terms.limits),
        terms.clears_within,
        terms.quarantined,
        terms.managed_by,
        account.metadata,
    )


def _counters(counters: Counters) -> tuple[object, ...]:
    return (
        counters.debits,
        counters.credits,
        counters.pending_debits,
        counters.pending_credits,
        counters.version,
        counters.last_seq,
        counters.last_late_seq,
        counters.last_effective_at,
        counters.tallies and _json(counters.tallies),
    )


def _json(value: object) -> str | None:
    return msgspec.json.encode(value).decode() if value else None


def _reserve_row(reserve: Reserve) -> tuple[object, ...]:
    pins = bool(reserve.demand.depends_on)
    return (reserve.saga, reserve.home, reserve.deadline, reserve.key, pins, _json(reserve))
