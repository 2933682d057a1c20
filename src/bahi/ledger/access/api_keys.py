"""API keys. Only a hash of each is stored; a key is 256 random bits, so a fast hash is enough."""

import asyncio
import secrets
import time
from datetime import datetime
from hashlib import sha256

from msgspec import Struct
from msgspec.structs import asdict

from bahi.domain.access.callers import LEDGER, Caller, require_role
from bahi.domain.commands import IssueKey
from bahi.domain.errors import Code, Fault, Refusal, invalid, quoted
from bahi.ledger.rows import new_id
from bahi.storage.postgres import commits, queries
from bahi.storage.postgres.coalescing import Coalescer
from bahi.storage.postgres.connections import Pool, Row

SQL = queries.load(__file__)

_TRUSTED_SECONDS = 1  # How long a server believes in a key without asking the database.
_AWAY_SECONDS = 3600  # And while the database is away, if other shards can go on without it.


# By their digests: each key's holder and until when it is trusted, or None if it was revoked.
KeyNews = dict[bytes, tuple[Caller, float] | None]


class ApiKey(Struct, frozen=True):
    """What is stored about a key: its rights and its history, but not its secret."""

    id: str
    holder: Caller
    created_at: datetime
    created_by: str
    revoked_at: datetime | None
    revoked_by: str | None


def new_secret() -> str:
    """Return the random secret of a new key."""
    return "bahi_" + secrets.token_urlsafe(32)


def new_key(holder: Caller) -> tuple[IssueKey, str]:
    """Check a new key's rights. Return the command that issues it, and its secret."""
    if holder.principal == LEDGER.principal:
        raise invalid(f"the principal {LEDGER.principal} is the ledger's own")
    if holder.prefixes and holder.role == "admin":
        raise invalid("an admin key cannot have prefixes: it could issue itself a wider key")
    if holder.templates and holder.role != "service":
        raise invalid("a key that is limited to templates has the role service")
    secret = new_secret()
    return command_for(secret, holder), secret


def command_for(secret: str, holder: Caller) -> IssueKey:
    """Return the command that issues a key with this secret."""
    return IssueKey(new_id("key"), sha256(secret.encode()).digest(), holder)


class Keyring:
    """The ledger's API keys, with a short-lived cache of those that are in use."""

    def __init__(self, pool: Pool, *, require_standby: bool) -> None:
        self.trusts_cache_in_outage = False
        self._pool = pool
        self._require_standby = require_standby
        self._ask_again_at = 0.0
        self._trusted: dict[bytes, tuple[Caller, float]] = {}
        self._news: KeyNews = {}
        self._live = Coalescer(self._fetch_live)

    def trusted(self, secret: bytes) -> Caller | None:
        """Return the holder of a key, if `authenticate` would not need the database to tell."""
        trusted = self._trusted.get(sha256(secret).digest())
        return trusted[0] if trusted and time.monotonic() < trusted[1] else None

    async def authenticate(self, secret: bytes) -> Caller:
        """Return the holder of a key, or refuse a key that is unknown or revoked."""
        digest = sha256(secret).digest()
        now = time.monotonic()
        trusted = self._trusted.get(digest)
        if trusted and now < trusted[1]:
            return trusted[0]
        may_last = trusted and self.trusts_cache_in_outage and now < trusted[1] + _AWAY_SECONDS
        if trusted and may_last and now < self._ask_again_at:
            return trusted[0]
        try:
            caller = await self._live.get(digest)
        except Fault:
            if not (trusted and may_last):
                raise
            # A database that is silent must not hold up every request.
            self._ask_again_at = time.monotonic() + 4 * (time.monotonic() - now)
            return trusted[0]
        if caller is None:
            if self._trusted.pop(digest, None):
                self._news[digest] = None
            raise Refusal(Code.UNAUTHENTICATED, "this API key is unknown or revoked")
        self._trusted[digest] = self._news[digest] = (caller, now + _TRUSTED_SECONDS)
        return caller

    def last_known(self, secret: bytes) -> Caller | None:
        """Return whose key this was when the database was last asked."""
        trusted = self._trusted.get(sha256(secret).digest())
        return trusted[0] if trusted else None

    def take_news(self) -> KeyNews:
        """Return what the database has said since the last call, for the other processes."""
        news, self._news = self._news, {}
        return news

    def learn(self, news: KeyNews) -> None:
        """Take in what the database told another of this server's processes."""
        for digest, trust in news.items():
            if trust is None:
                self._trusted.pop(digest, None)
            elif trust[1] > self._trusted.get(digest, (None, 0))[1]:
                self._trusted[digest] = trust

    async def is_empty(self) -> bool:
        """Return whether the ledger has never had a key."""
        return not await self._pool.fetch(SQL["any"])

    async def has_had(self, secret: str) -> bool:
        """Return whether the ledger has ever had this key, even if it is now revoked."""
        digest = sha256(secret.encode()).digest()
        return bool(await self._pool.query(SQL["by_digest"], digest=digest))

    async def activate(self, command: IssueKey, issuer: Caller) -> ApiKey:
        """Make a key usable, once its command is in the journal. A repeat changes nothing."""
        await self._change(
            SQL["add"],
            id=command.id,
            digest=command.digest,
            created_by=issuer.principal,
            **asdict(command.holder),
        )
        [row] = await self._pool.query(SQL["by_digest"], digest=command.digest)
        return key_of(row)

    async def admins(self, caller: Caller) -> set[str]:
        """Return the principals that hold a live admin key."""
        require_role(caller, "admin", "changing the policy")
        return {row["principal"] for row in await self._pool.fetch(SQL["admins"])}

    async def rights_of(self, principal: str, since: datetime) -> list[Caller]:
        """Return the rights of each key that a principal has held ever since that time."""
        rows = await self._pool.query(SQL["of_principal"], principal=principal, since=since)
        return [key_of(row).holder for row in rows]

    async def revoke(self, caller: Caller, id: str) -> ApiKey:
        """Revoke a key, and return once no server trusts it any more."""
        require_role(caller, "admin", "revoking a key")
        rows = await self._change(SQL["revoke"], id=id, revoked_by=caller.principal)
        if not rows:
            raise Refusal(Code.NOT_FOUND, f"there is no key {quoted(id)}")
        # By the time of the answer, no server trusts the key any more.
        await asyncio.sleep(_TRUSTED_SECONDS)
        return key_of(rows[0])

    async def list_after(self, caller: Caller, after: str, limit: int) -> list[ApiKey]:
        """Return the keys that follow an id, oldest first."""
        require_role(caller, "admin", "listing keys")
        rows = await self._pool.query(SQL["list"], after=after, limit=limit)
        return [key_of(row) for row in rows]

    async def _change(self, sql: str, **parameters: object) -> list[Row]:
        statement = queries.bind(sql, **parameters)
        return await commits.write(self._pool, *statement, require_standby=self._require_standby)

    async def _fetch_live(self, digests: list[bytes]) -> dict[bytes, Caller]:
        rows = await self._pool.query(SQL["live"], digests=digests)
        return {row["digest"]: key_of(row).holder for row in rows}


def key_of(row: Row) -> ApiKey:
    """Convert a row of `api_keys` to its record."""
    return ApiKey(
        id=row["id"],
        holder=Caller(
            row["principal"],
            row["role"],
            tuple(row["prefixes"]),
            row["may_force"],
            tuple(row["templates"]),
        ),
        created_at=row["created_at"],
        created_by=row["created_by"],
        revoked_at=row["revoked_at"],
        revoked_by=row["revoked_by"],
    )
