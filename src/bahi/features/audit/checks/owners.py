"""Checks that the records which features keep beside the journal agree with their entries.

A feature states what its records claim, in SQL on its own tables, and knows nothing of this module.
Its query takes `$after` and `$limit`, and gives the claims of the next records that are at rest:

    place       Text that orders the records. The last one's is the next query's `$after`.
    owner       The id under which the record's entries are keyed.
    subject     The record, for a person: "the captured payment pay_1".
    account     The claim is that its entries have posted...
    amount      ...this much to this account, with debits positive.
    entry_ids   Entries that it names.
    reference   That of any further entries which its owner made.
    created_at  No entry of the record is older.

A claim that has no owner is about the whole balance of its account.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import datetime

import msgspec

from bahi.features.audit.auditor import Auditor
from bahi.features.audit.checks.reader import Reader
from bahi.features.audit.checks.records import FOLLOW_UPS, OWNERS
from bahi.features.audit.findings import Finding
from bahi.storage.postgres.connections import Row

_POSTED = "WITH RECURSIVE " + FOLLOW_UPS["legs"] + OWNERS["posted"]
_RECORDS_AT_ONCE = 2000
_SECOND_LOOK_SECONDS = 1


async def check_owners(auditor: Auditor, claims: Mapping[str, str]) -> AsyncIterator[Finding]:
    """Yield each claim that the journal does not bear out. `claims` has each check's query."""
    readers = [Reader(auditor, journal) for journal in await auditor.journals()]
    for check, sql in claims.items():
        after: str | None = ""
        while after is not None:
            doubts, last = await _compare(auditor, readers, sql, after)
            if doubts:
                # Records and entries are read at different moments, and a record may have moved on.
                await asyncio.sleep(_SECOND_LOOK_SECONDS)
                again, _ = await _compare(auditor, readers, sql, after)
                for detail, account in doubts.items():
                    if detail in again:
                        yield Finding(check, detail, account=account)
            after = last


async def _compare(
    auditor: Auditor, readers: Sequence[Reader], sql: str, after: str
) -> tuple[dict[str, str], str | None]:
    """Return what is wrong with the next records, by account, and the place of the last one."""
    claims = await auditor.common.query(sql, after=after, limit=_RECORDS_AT_ONCE)
    if not claims:
        return {}, None
    posted, adjusted, pruned_until = await _postings(readers, claims)
    doubts = {}
    for number, claim in enumerate(claims):
        may_be_pruned = claim["owner"] and pruned_until and claim["created_at"] <= pruned_until
        # An operator's adjustment may stand beside a record, or be what mends its entries.
        if not may_be_pruned and claim["amount"] not in (posted[number], adjusted[number]):
            doubts[_detail(claim, posted[number])] = claim["account"]
    return doubts, max(claim["place"] for claim in claims)


async def _postings(
    readers: Sequence[Reader], claims: Sequence[Row]
) -> tuple[Counter[int], Counter[int], datetime | None]:
    """Sum each claim's entries without adjustments and with them, over all shards."""
    fields = ("owner", "account", "entry_ids", "reference")
    owned = [
        {"number": number, **{field: claim[field] for field in fields}}
        for number, claim in enumerate(claims)
        if claim["owner"]
    ]
    whole = {claim["account"]: number for number, claim in enumerate(claims) if not claim["owner"]}
    posted, adjusted, pruned_times = Counter[int](), Counter[int](), []
    for reader in readers:
        async with reader.view() as view:
            for row in await view.fetch(_POSTED, claims=msgspec.json.encode(owned).decode()):
                posted[row["number"]] += row["posted"]
                adjusted[row["number"]] += row["adjusted"]
            for name, balance in await view.fetch(OWNERS["balances"], names=list(whole)):
                posted[whole[name]] += balance
                adjusted[whole[name]] += balance
            pruned_times += [time for [time] in await view.fetch(OWNERS["pruned_until"]) if time]
    return posted, adjusted, max(pruned_times, default=None)


def _detail(claim: Row, posted: int) -> str:
    return (
        f"{claim['subject']} comes to {claim['amount']} on {claim['account']}, "
        f"and its entries to {posted}"
    )
