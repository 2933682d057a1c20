"""Binding a ledger to one vault and one chain of signing keys.

The vault names its ledger, and the database notes a key that the vault must list. So a vault of
other books is refused, and so is a second vault for the same books, even before their first seal.
"""

from collections.abc import Collection
from contextlib import suppress

import msgspec
import structlog
from msgspec import Struct

from bahi.audit import signing
from bahi.audit.auditor import Auditor, Journal
from bahi.audit.signing import EvidenceError, Signed
from bahi.audit.threads import in_thread
from bahi.domain.placement import MAX_SHARDS
from bahi.storage import queries
from bahi.storage.vault import Folder, Vault
from bahi.storage.vault_layout import seal_name

SQL = queries.load("bahi.audit", "binding")

MARK = "ledger.json"

_FINGERPRINT_DIGITS = 16
_SHARING = (
    "Give --vault the vault of the ledger's other servers, or restore it from a backup, and copy "
    "their keys/ into the data folder"
)
_IF_LOST = "If that is lost, `bahi serve --without-seals` serves the books and signs nothing"

log = structlog.get_logger()


class Mark(Struct, frozen=True, tag="bahi.vault.v1"):
    ledger: str


def owner_of(vault: Vault) -> str | None:
    """Return the id of a vault's ledger, from its mark or else from its seals. It blocks."""
    if (content := vault.get(MARK)) is not None:
        try:
            return signing.parse(content, Mark).ledger
        except EvidenceError as error:
            raise EvidenceError(
                f"{MARK} in the vault {vault}: {error}. Restore it, or remove it"
            ) from None
    for shard in range(MAX_SHARDS):
        if first := _stored_seal(vault, shard, 1):
            return first.document.get("ledger")
    return None


async def noted_key(auditor: Auditor) -> str | None:
    """Return the key that the vault must list, or None if no server has bound a vault yet."""
    rows = await auditor.common.fetch(SQL["key"])
    return rows[0]["key"] if rows else None


async def check_key(auditor: Auditor) -> None:
    """Refuse a vault that has signing keys, if the ledger's is not among them."""
    noted = await noted_key(auditor)
    keys = await in_thread(_keys_in, auditor.vault)
    if noted and keys and noted not in keys:
        raise EvidenceError(f"{_lacks_key(auditor.vault, noted)}. {_SHARING}")


async def bind_vault(auditor: Auditor, down: Collection[str], lost_key: str | None) -> None:
    """Check that this server can go on with the ledger's seals. A first start makes the key.

    Call it while the layout is locked. `down` names the shards that cannot be asked, and `lost_key`
    is the fingerprint of a key to give up, if it has sealed nothing.
    """
    data, vault = auditor.data, auditor.vault
    is_sealed = False
    for journal in await auditor.journals():
        if journal.name not in down:
            is_sealed |= await _check_latest_seal(vault, journal)
    may_begin = not is_sealed and not down

    noted = await noted_key(auditor)
    keys = await in_thread(_keys_in, vault)
    if noted and noted not in keys:
        if not may_begin:
            raise EvidenceError(f"{_lacks_key(vault, noted)}. {_SHARING}. {_IF_LOST}")
        if lost_key != _fingerprint(noted):
            raise EvidenceError(
                f"{_lacks_key(vault, noted)}. {_SHARING}. Nothing is sealed yet, so if they are "
                f"lost, start once with --lost-key {_fingerprint(noted)}"
            )
        log.warning("signing_key_given_up", key=noted)
    elif not keys:
        await in_thread(_check_first_key, auditor, may_begin)

    if keys:
        try:
            await in_thread(signing.signer, data, vault)
        except EvidenceError as error:
            raise EvidenceError(f"{error}. {_IF_LOST}") from None
    await in_thread(_mark, vault, auditor.id)
    find = signing.signer if keys else signing.make_first_key
    key = (await in_thread(find, data, vault)).key
    # A rotated key can be noted at a later start, and a read-only database must still be served.
    if key != noted and (noted not in keys or await _is_writable(auditor)):
        await auditor.common.fetch(*queries.bind(SQL["note_key"], key=key))


async def _check_latest_seal(vault: Vault, journal: Journal) -> bool:
    """Refuse a vault that lacks the last seal that a shard noted. Return whether it noted any."""
    rows = await journal.rows.fetch(SQL["latest_seal"])
    if not rows:
        return False
    [(number, digest)] = rows
    seal = await in_thread(_stored_seal, vault, journal.number, number)
    if seal and seal.digest == digest:
        return True
    raise EvidenceError(
        f"these books have seal {number} of shard {journal.name}, but the vault {vault} lacks it. "
        f"{_SHARING}. {_IF_LOST}"
    )


def _stored_seal(vault: Vault, shard: int, number: int) -> Signed | None:
    """Return a seal without verifying it, or None if it is missing or malformed."""
    with suppress(EvidenceError):
        return signing.parse(vault.get(seal_name(shard, number)) or b"", Signed)
    return None


def _check_first_key(auditor: Auditor, may_begin: bool) -> None:
    """Refuse to make a key while there are signs that the ledger has one in another vault."""
    data, vault = auditor.data, auditor.vault
    if not may_begin:
        raise EvidenceError(
            f"the vault {vault} has no signing key, and these books may have been sealed. "
            f"{_SHARING}. {_IF_LOST}"
        )
    # In a vault that is marked already, such a key is left from a first start that was killed.
    if Folder(data).names(signing.KEYS) and vault.get(MARK) is None:
        raise EvidenceError(
            f"{data / signing.KEYS} has a signing key, but the vault {vault} has none. Give "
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
        return signing.chain_of(signing.successions(vault))
    except EvidenceError as error:
        raise EvidenceError(
            f"the vault {vault} is damaged: {error}. Restore it from a backup. {_IF_LOST}"
        ) from None


async def _is_writable(auditor: Auditor) -> bool:
    [[is_writable]] = await auditor.common.fetch(SQL["is_writable"])
    return bool(is_writable)


def _lacks_key(vault: Vault, key: str) -> str:
    return f"these books are signed with the key {_fingerprint(key)}, which the vault {vault} lacks"


def _fingerprint(key: str) -> str:
    return key[:_FINGERPRINT_DIGITS]
