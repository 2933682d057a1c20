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
from bahi.features.audit.findings import Finding, Progress, silently
from bahi.storage.postgres.connections import Row

_POSTED = "WITH RECURSIVE " + FOLLOW_UPS["legs"] + OWNERS["posted"]
_RECORDS_AT_ONCE = 2000
_SECOND_LOOK_SECONDS = 1


async def check_owners(
    auditor: Auditor, claims: Mapping[str, str], progress: Progress = silently
) -> AsyncIterator[Finding]:
    """Yield each claim that the journal does not bear out. `claims` has each check's query."""
    readers = [Reader(auditor, journal) for journal in await auditor.journals()]
    done = 0
    for check, sql in claims.items():
        after = ""
        while chunk := await _next_claims(auditor, sql, after):
            if doubts := await _compare(readers, chunk):
                # Records and entries are read at different moments, and a record may have moved on.
                await asyncio.sleep(_SECOND_LOOK_SECONDS)
                again = await _compare(readers, await _next_claims(auditor, sql, after))
                for detail, account in doubts.items():
                    if detail in again:
                        yield Finding(check, detail, account=account)
            after, done = max(claim["place"] for claim in chunk), done + len(chunk)
            progress(done)


async def _next_claims(auditor: Auditor, sql: str, after: str) -> list[Row]:
    return await auditor.common.query(sql, after=after, limit=_RECORDS_AT_ONCE)


async def _compare(readers: Sequence[Reader], claims: Sequence[Row]) -> dict[str, str]:
    """Return what is wrong with these claims, each with its account."""
    posted, adjusted, pruned_until = await _postings(readers, claims)
    doubts = {}
    for number, claim in enumerate(claims):
        may_be_pruned = claim["owner"] and pruned_until and claim["created_at"] <= pruned_until
        # An operator's adjustment may stand beside a record, or be what mends its entries.
        if not may_be_pruned and claim["amount"] not in (posted[number], adjusted[number]):
            doubts[_detail(claim, posted[number])] = claim["account"]
    return doubts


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
