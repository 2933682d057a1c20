"""Binds a ledger to one vault and one chain of signing keys.

The vault names its ledger, and the database notes a key that the vault must list. So a vault of
other books is refused, and so is a second vault for the same books, even before their first seal.
The functions that are not async block on the vault.
"""

from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from bahi.domain.sharding.placement import MAX_SHARDS
from bahi.features.audit import signing_keys
from bahi.features.audit.auditor import Auditor
from bahi.features.audit.signing_keys import EvidenceError, Signed
from bahi.features.audit.vault_access import in_thread
from bahi.ledger import Sites
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Connection, Pool, StartupError, Unreachable
from bahi.storage.postgres.schema import shard_schema
from bahi.storage.vault.vault import Folder, Vault
from bahi.storage.vault.vault_layout import seal_name

MARK = "ledger.json"

_FINGERPRINT_DIGITS = 16
_SHARING = (
    "Give --vault the vault of the ledger's other servers, or restore it from a backup, and copy "
    "their keys/ into the data folder"
)
_IF_LOST = "If that is lost, `bahi serve --without-seals` serves the books and signs nothing"

SQL = queries.load(__file__)


class NotedSeal(Struct, frozen=True):
    """The latest seal that a shard's database has noted."""

    shard: int
    shard_name: str
    number: int
    digest: str


class Notes(Struct, frozen=True):
    """What the databases have noted about the ledger's vault."""

    key: str | None  # The vault must list this key. It is None until a vault is bound.
    latest_seals: list[NotedSeal]
    has_every_shard: bool  # False if a shard is down, which may have seals too.


async def read_notes(first: Connection, sites: Sites) -> Notes:
    """Read the notes of every shard that is up. This works before they are migrated."""
    seals, has_every_shard = [], not sites.gate.unchecked
    for number, name in await first.fetch(SQL["made_shards"]):
        if name not in sites.gate.unchecked:
            try:
                seals += await _latest_seal(sites, number, name)
            except Unreachable:
                has_every_shard = False
    has_table = await first.fetchval("SELECT to_regclass('signing_keys')")
    return Notes(await noted_key(first) if has_table else None, seals, has_every_shard)


async def noted_key(first: Connection | Pool) -> str | None:
    """Return the key that the vault must list, or None if no vault is bound yet."""
    rows = await first.fetch(SQL["key"])
    return rows[0]["key"] if rows else None


async def note_key(first: Connection | Pool, key: str) -> None:
    """Store a key, so that a vault which does not list it is refused from now on."""
    await first.fetch(*queries.bind(SQL["note_key"], key=key))


async def _latest_seal(sites: Sites, number: int, name: str) -> list[NotedSeal]:
    async with sites.connected(sites.of(name)) as roles:
        await roles.owner.execute(f"SET search_path = {shard_schema(number)}")
        if not await roles.owner.fetchval("SELECT to_regclass('seals')"):
            raise StartupError(sites.explain_absence(name))
        rows = await roles.owner.fetch(SQL["latest_seal"])
    return [NotedSeal(number, name, row["number"], row["digest"]) for row in rows]


class Mark(Struct, frozen=True, tag="bahi.vault.v1"):
    """The file by which a vault names its ledger."""

    ledger: str


def owner_of(vault: Vault) -> str | None:
    """Return the id of a vault's ledger, from its mark or else from its seals."""
    if (content := vault.get(MARK)) is not None:
        try:
            return signing_keys.parse(content, Mark).ledger
        except EvidenceError as error:
            raise EvidenceError(
                f"{MARK} in the vault {vault}: {error}. Restore it, or remove it"
            ) from None
    first = _first_seal(vault)
    return first.document.get("ledger") if first else None


async def check_key(auditor: Auditor) -> None:
    """Refuse a vault that has signing keys, if the ledger's is not among them."""
    noted = await noted_key(auditor.common)
    keys = await in_thread(_keys_in, auditor.vault)
    if noted and keys and noted not in keys:
        raise EvidenceError(f"{_lacks_key(auditor.vault, noted)}. {_SHARING}")


def check_vault(data: Path, vault: Vault, notes: Notes, lost_key: str | None) -> None:
    """Refuse a vault and a folder with which the ledger's seals could not go on. It only reads.

    `lost_key` is the fingerprint of a key to give up, if it has sealed nothing.
    """
    for noted in notes.latest_seals:
        seal = _stored_seal(vault, noted.shard, noted.number)
        if seal is None or seal.digest != noted.digest:
            raise EvidenceError(
                f"these books have seal {noted.number} of shard {noted.shard_name}, but the vault "
                f"{vault} lacks it. {_SHARING}. {_IF_LOST}"
            )
    may_begin = notes.has_every_shard and not notes.latest_seals

    keys = _keys_in(vault)
    if notes.key and notes.key not in keys:
        if not (may_begin and lost_key == _fingerprint(notes.key)):
            advice = _giving_up(notes.key, "") if may_begin else _IF_LOST
            raise EvidenceError(f"{_lacks_key(vault, notes.key)}. {_SHARING}. {advice}")
    elif not keys:
        _check_first_key(data, vault, may_begin)

    if keys:
        try:
            signing_keys.signer(data, vault)
        except EvidenceError as error:
            # A vault's keys each vouch for the next, so without the last it can take no other.
            advice = _IF_LOST
            if may_begin and not _first_seal(vault):
                advice = _giving_up(notes.key or keys[-1], "a new, empty --vault and ")
            raise EvidenceError(f"{error}. {advice}") from None


def bind_vault(data: Path, vault: Vault, ledger: str) -> list[str]:
    """Mark a vault that `check_vault` has passed, give it a key if it has none, and list its keys.

    Call it while the layout is locked.
    """
    _mark(vault, ledger)
    return _keys_in(vault) or [signing_keys.make_first_key(data, vault).key]


def _first_seal(vault: Vault) -> Signed | None:
    return next(filter(None, (_stored_seal(vault, shard, 1) for shard in range(MAX_SHARDS))), None)


def _stored_seal(vault: Vault, shard: int, number: int) -> Signed | None:
    """Return a seal without verifying it, or None if it is missing or malformed."""
    with suppress(EvidenceError):
        return signing_keys.parse(vault.get(seal_name(shard, number)) or b"", Signed)
    return None


def _check_first_key(data: Path, vault: Vault, may_begin: bool) -> None:
    """Refuse to make a key while there are signs that the ledger has one in another vault."""
    if not may_begin:
        raise EvidenceError(
            f"the vault {vault} has no signing key, and these books may have been sealed. "
            f"{_SHARING}. {_IF_LOST}"
        )
    # In a vault that is marked already, such a key is left from a first start that was killed.
    if Folder(data).names(signing_keys.KEYS) and vault.get(MARK) is None:
        raise EvidenceError(
            f"{data / signing_keys.KEYS} has a signing key, but the vault {vault} has none. Give "
            f"--vault the vault that it signed, or move that folder away to begin a new one"
        )


def _mark(vault: Vault, ledger: str) -> None:
    if vault.get(MARK) is None:
        vault.put(MARK, msgspec.json.encode(Mark(ledger)) + b"\n")
    if (owner := owner_of(vault)) != ledger:
        raise EvidenceError(
            f"ledger {owner} has just taken the vault {vault}: give another --vault"
        )


def _keys_in(vault: Vault) -> list[str]:
    try:
        return signing_keys.chain_of(signing_keys.successions(vault))
    except EvidenceError as error:
        raise EvidenceError(
            f"the vault {vault} is damaged: {error}. Restore it from a backup. {_IF_LOST}"
        ) from None


def _giving_up(key: str, also: str) -> str:
    return (
        f"Nothing is sealed yet, so if the key is lost, start once with "
        f"{also}--lost-key {_fingerprint(key)}"
    )


def _lacks_key(vault: Vault, key: str) -> str:
    return f"these books are signed with the key {_fingerprint(key)}, which the vault {vault} lacks"


def _fingerprint(key: str) -> str:
    return key[:_FINGERPRINT_DIGITS]
