"""Checks that a data folder, a vault and a database all belong to one ledger.

A first start marks the folder and the vault with the ledger's id. Those of an earlier release have
no mark, and are judged by their seals, their signing keys and their admin key.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import structlog

from bahi.features.audit import binding, signing_keys
from bahi.features.audit.binding import note_key, read_notes
from bahi.features.audit.signing_keys import EvidenceError
from bahi.features.audit.vault_access import in_thread
from bahi.ledger import Sites
from bahi.ledger.setup.databases import has_api_key, ledger_id
from bahi.ledger.shard import REPORT_SECONDS
from bahi.server.folder import ADMIN_KEY_FILE, LEDGER_FILE, read_note, write_once
from bahi.storage.embedded import supervisor
from bahi.storage.postgres import schema
from bahi.storage.postgres.connections import FRESH_PLANS, Connection, Pool, StartupError
from bahi.storage.vault.vault import Folder, Vault, open_vault

NO_LEDGER = "the database has no ledger: give the --database or --shard-file that `bahi serve` has"

log = structlog.get_logger()


@dataclass(frozen=True)
class Files:
    """What a server keeps outside the database."""

    data: Path
    vault: Vault
    is_embedded: bool
    signs: bool  # False: the vault or the key is lost, and the server goes without.
    lost_key: str | None


def check_before_embedded_database(files: Files) -> None:
    """Refuse to make an empty PostgreSQL where a ledger's own is missing."""
    if not supervisor.has_cluster(files.data):
        _check_unused(files)


async def check_server(files: Files, first: Connection, sites: Sites) -> None:
    """Refuse a folder or a vault of other books, before anything is made or migrated."""
    ledger = await ledger_id(first)
    with _while_the_vault_may_be_away(is_known=ledger is not None and _is_of(files.data, ledger)):
        if ledger is None:
            await asyncio.to_thread(_check_unused, files)
            return
        await check_folder(files.data, files.vault, first, ledger)
        await _check_vault(files.vault, ledger)
        # Once it is migrated, the earlier release would not serve it either.
        if files.signs and await schema.is_behind(first):
            notes = await read_notes(first, sites)
            await in_thread(binding.check_vault, files.data, files.vault, notes, files.lost_key)


async def check_command(sites: Sites, data: Path | None, vault: Vault) -> None:
    """Refuse a database with no ledger, and a folder or a vault of other books. It only reads."""
    url = sites.first.database or ""
    pool = Pool(url, schema.LEDGER_SCHEMA, size=1, deadline_s=REPORT_SECONDS, settings=FRESH_PLANS)
    try:
        async with pool.session() as database:
            ledger = await ledger_id(database)
        if ledger is None:
            raise StartupError(NO_LEDGER)
        if data:
            await check_folder(data, vault, pool, ledger)
        await _check_vault(vault, ledger)
    finally:
        await pool.close()


async def bind(files: Files, first: Connection, sites: Sites, ledger: str) -> None:
    """Bind the folder and the vault to a migrated ledger, or check that they are as they were."""
    data, vault = files.data, files.vault
    if files.signs:
        notes, keys = await read_notes(first, sites), []
        with _while_the_vault_may_be_away(is_known=bool(notes.key) and _is_of(data, ledger)):
            await in_thread(binding.check_vault, data, vault, notes, files.lost_key)
            keys = await in_thread(binding.bind_vault, data, vault, ledger)
        if keys and notes.key not in keys:
            if notes.key:
                log.warning("signing_key_given_up", key=notes.key)
            await note_key(first, keys[-1])
    _mark_folder(data, ledger)


@contextmanager
def _while_the_vault_may_be_away(*, is_known: bool) -> Iterator[None]:
    """Let a known folder start: posting does not need the vault, and each seal checks it again."""
    try:
        yield
    except OSError as error:
        if not is_known:
            raise StartupError(str(error)) from None
        log.warning("vault_unavailable", cause=str(error))


def _is_of(data: Path, ledger: str) -> bool:
    return read_note(data, LEDGER_FILE) == ledger


def _mark_folder(data: Path, ledger: str) -> None:
    if not is_bound(data):
        write_once(data / LEDGER_FILE, ledger)
    if (owner := read_note(data, LEDGER_FILE)) != ledger:
        raise _foreign_folder(data, f"has just been taken by ledger {owner}", ledger)


def is_bound(data: Path) -> bool:
    """Return whether a data folder is marked with a ledger's id."""
    return (data / LEDGER_FILE).exists()


def _check_unused(files: Files) -> None:
    """Refuse to begin new books beside what other books have left. It blocks."""
    if not (sign := _sign_of_use(files)):
        return
    if files.is_embedded:
        problem = f"there is no ledger in {files.data / supervisor.FOLDER}"
        remedy = "Restore that folder from a backup, or give the --database that has those books"
    else:
        problem = "the database has no ledger"
        remedy = "Give the database that has those books, or restore them into this one"
    raise StartupError(
        f"{problem}, but {sign}. {remedy}. New books need a new --data, and a vault of their own"
    )


async def check_folder(data: Path, vault: Vault, database: Connection | Pool, ledger: str) -> None:
    """Refuse a data folder that belongs to another ledger than this one."""
    owner = read_note(data, LEDGER_FILE)
    if owner is None:
        owner = await asyncio.to_thread(_owner_by_seals, data, vault)
    if owner not in (None, ledger):
        raise _foreign_folder(data, f"belongs to ledger {owner}", ledger)
    admin_key = None if owner else read_note(data, ADMIN_KEY_FILE)
    if admin_key and not await has_api_key(database, admin_key):
        raise _foreign_folder(data, f"has the {ADMIN_KEY_FILE} of other books", ledger)


async def _check_vault(vault: Vault, ledger: str) -> None:
    """Refuse a vault that belongs to another ledger than this one."""
    owner = await asyncio.to_thread(binding.owner_of, vault)
    if owner not in (None, ledger):
        raise StartupError(
            f"the vault {vault} belongs to ledger {owner}, but the database holds ledger "
            f"{ledger}. Give --vault the vault of these books, or --database the other books"
        )


def _sign_of_use(files: Files) -> str | None:
    data, vault = files.data, files.vault
    if owner := read_note(data, LEDGER_FILE) or binding.owner_of(open_vault(data, None)):
        return f"the data folder {data} belongs to ledger {owner}"
    if owner := binding.owner_of(vault):
        return f"the vault {vault} belongs to ledger {owner}"
    if vault.names(signing_keys.KEYS):
        return f"the vault {vault} lists the signing key of other books"
    if Folder(data).names(signing_keys.KEYS):
        return f"the data folder {data} has the signing key of other books"
    if (data / ADMIN_KEY_FILE).exists():
        return f"the data folder {data} has the {ADMIN_KEY_FILE} of other books"
    if not files.is_embedded and supervisor.has_cluster(data):
        return f"the data folder {data} has the embedded database of other books"
    return None


def _owner_by_seals(data: Path, vault: Vault) -> str | None:
    """Return the ledger whose vault this folder's keys sign, or whose vault lies in the folder."""
    try:
        is_signer = Folder(data).names(signing_keys.KEYS) and signing_keys.trusted_keys(data, vault)
    except EvidenceError:
        is_signer = None
    owner = binding.owner_of(vault) if is_signer else None
    return owner or binding.owner_of(open_vault(data, None))


def _foreign_folder(data: Path, problem: str, ledger: str) -> StartupError:
    return StartupError(
        f"the data folder {data} {problem}, but the database holds ledger {ledger}. "
        f"Give each ledger a --data of its own, or give this folder's own --database"
    )
