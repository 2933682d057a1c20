"""Browsers that are signed in to the console. Each acts for an API key, and ends with it.

Only a hash of each token is stored. A link is a token that is good for one thing: to be exchanged,
once, for a session.
"""

import secrets
from datetime import timedelta
from hashlib import sha256

from bahi.domain.access.callers import Caller
from bahi.domain.errors import Code, Refusal
from bahi.ledger.access import api_keys
from bahi.ledger.books import Books
from bahi.ledger.rows import fetch, write
from bahi.storage.postgres import queries

SQL = queries.load(__file__)

SESSION_LIFE = timedelta(hours=12)
LINK_LIFE = timedelta(hours=1)

_MOST_FOR_A_KEY = 100  # Past that, its oldest ends.


async def sign_in(books: Books, api_key: bytes) -> str:
    """Start a session for an API key, and return its token."""
    return await _add(books, api_key, SESSION_LIFE, is_link=False)


async def new_link(books: Books, api_key: bytes) -> str:
    """Return a token that can be exchanged, once, for a session of this key."""
    return await _add(books, api_key, LINK_LIFE, is_link=True)


async def follow_link(books: Books, link: str) -> str:
    """Use up a link, and return the token of a new session."""
    token = secrets.token_urlsafe(32)
    exchange = {"link": _digest(link), "digest": _digest(token), "life": SESSION_LIFE}
    if not await write(books, SQL["follow_link"], **exchange):
        detail = "this link has been used, or has expired; `bahi console` prints another"
        raise Refusal(Code.UNAUTHENTICATED, detail)
    return token


async def caller_of(books: Books, token: str) -> Caller | None:
    """Return whom a session acts for, or None if it has ended."""
    rows = await fetch(books, SQL["key"], digest=_digest(token))
    return api_keys.key_of(rows[0]).holder if rows else None


async def sign_out(books: Books, token: str) -> None:
    """End a session."""
    await write(books, SQL["end"], digest=_digest(token))


async def _add(books: Books, api_key: bytes, life: timedelta, *, is_link: bool) -> str:
    await books.keyring.authenticate(api_key)  # A wrong key must not cost a commit.
    token = secrets.token_urlsafe(32)
    await write(
        books,
        SQL["add"],
        digest=_digest(token),
        key_digest=sha256(api_key).digest(),
        life=life,
        is_link=is_link,
        kept=_MOST_FOR_A_KEY - 1,
    )
    return token


def _digest(secret: str) -> bytes:
    return sha256(secret.encode()).digest()
