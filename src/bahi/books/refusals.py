"""Final refusals, and second attempts at them."""

from msgspec import Struct

from bahi.books import records
from bahi.books.ledger import Books
from bahi.books.paging import Page, Pager, Paging
from bahi.domain.access import Caller, require_role
from bahi.domain.commands import Redrive, RefusedRequest
from bahi.domain.errors import Code, Refusal, invalid, quoted
from bahi.domain.journal import entry_id
from bahi.storage import queries

SQL = queries.load("bahi.books", "refusals")


class RefusalState(Struct, frozen=True):
    id: int
    refused: RefusedRequest
    redriven_as: str | None


async def list_refusals(
    books: Books, caller: Caller, key: str | None, code: Code | None, paging: Paging
) -> Page[RefusalState]:
    """Newest first. A refusal names accounts, so a key with prefixes sees only its principal's."""
    pager = Pager(books.id, paging, int, "refusals", key, code)
    statement = queries.bind(
        SQL["list"],
        key=key,
        code=code,
        principal=caller.principal if caller.prefixes else None,
        after=pager.place,
        limit=pager.rows_to_fetch,
    )
    states = [
        RefusalState(
            row["id"],
            records.refused_of(row),
            row["entry_seq"] and entry_id(books.shard, row["entry_seq"], row["entry_created_at"]),
        )
        for row in await books.reports.fetch(*statement)
    ]
    return pager.page(states, lambda state: state.id)


async def redrive_of(books: Books, caller: Caller, key: str, reason: str, force: bool) -> Redrive:
    """The command that tries a refused key's movement again."""
    require_role(caller, "operator", "redriving a refusal")
    found = await list_refusals(books, Caller(caller.principal, caller.role), key, None, Paging(1))
    if not found.data:
        raise Refusal(Code.NOT_FOUND, f"no request with the key {quoted(key)} was refused")
    refused = found.data[0].refused
    if refused.movement is None:
        raise invalid(f"{quoted(key)} moved no money: send that request again with a new key")
    # Every attempt claims the first key of its chain.
    return Redrive(refused.redrives or refused.key, refused.movement, reason, force)
