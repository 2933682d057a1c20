"""Checks an audit pack, which is a folder of a period's evidence, with only a public key.

A pack has every manifest, and each says when its entries are effective. So it can leave out the
files that have nothing of the period, and still show that none which matters is missing.
"""

from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from bahi.features.audit import signing_keys
from bahi.features.audit.closes import close_files
from bahi.features.audit.closes.close_files import Manifest as Close
from bahi.features.audit.findings import Finding, Progress, silently
from bahi.features.audit.seals import manifests
from bahi.features.audit.seals.chains import History, walk_chain
from bahi.features.audit.seals.manifests import Chain, Seal
from bahi.features.audit.signing_keys import EvidenceError, Signed
from bahi.storage.vault.vault import Folder, Vault, sha256_of
from bahi.storage.vault.vault_layout import TABLES, seal_name

if TYPE_CHECKING:
    from bahi.features.audit.packs.pack_balances import Balances

CONTENTS = "pack.json"
BALANCES = "balances.parquet"
SET_ASIDE = "set-aside"  # The folder for the files of seals that a recorded loss set aside.


class ChainEnd(Struct, frozen=True):
    """Where a shard's chain ended when the pack was written."""

    shard_name: str
    seals: int  # The number of its last link. A recorded loss counts as one.
    digest: str | None  # That of its last link.


class Pack(Struct, frozen=True, tag="bahi.pack.v1"):
    """The signed table of a pack's contents."""

    ledger: str
    timezone: str
    first_day: date | None  # None if it begins with the ledger.
    last_day: date
    starts_at: datetime
    ends_at: datetime  # The first instant after the period.
    known_at: datetime  # It has every record that was committed before this.
    shards: list[ChainEnd]
    closes: list[str]  # The ids of those that it carries.
    balances_sha256: str


def is_carried(seal: Seal, start: datetime, end: datetime) -> bool:
    """Return whether a seal may have a record that is effective, or was made, in the period."""
    contents = seal.manifest.contents
    spans = [
        (contents.earliest_effective_at, contents.latest_effective_at),
        (contents.first_created_at, contents.last_created_at),
    ]
    return any(first and last and first < end and last >= start for first, last in spans)


def has_before(seal: Seal, instant: datetime) -> bool:
    """Return whether a seal has an entry that is effective before this instant."""
    earliest = seal.manifest.contents.earliest_effective_at
    return earliest is not None and earliest < instant


def check_pack(pack: Path, public_key: Path, progress: Progress = silently) -> list[Finding]:
    """Return the findings on a pack.

    It blocks, and raises EvidenceError only if given no pack or no key.
    """
    from bahi.features.audit.seals import sealed_files

    trusted, folder = signing_keys.read_public_key(public_key), Folder(pack)
    if not (pack / CONTENTS).is_file():
        raise EvidenceError(f"{pack} is not an audit pack: it has no {CONTENTS}")
    try:
        keys = signing_keys.chain_of(signing_keys.successions(folder), trusted)
        contents = _read_contents(folder, keys)
        closes = [_read_close(folder, keys, contents, id) for id in contents.closes]
    except EvidenceError as error:
        return [Finding("pack", str(error))]

    histories, findings = _check_chains(folder, keys, contents)
    losses = [loss.finding() for history in histories for loss in history.losses]
    period = contents.starts_at, contents.ends_at
    current = [seal for history in histories for seal in history.current]
    seals = [seal for seal in current if is_carried(seal, *period)]
    set_aside = [
        seal for history in histories for seal in history.set_aside if is_carried(seal, *period)
    ]
    if not findings:
        findings += _check_for_added_files(folder, histories, seals, set_aside, closes)
    advance = manifests.counter(seals + set_aside, progress)
    for seal in seals:
        findings += sealed_files.check_files(folder, seal, advance)
    for seal in set_aside:
        findings += sealed_files.check_files(Folder(pack / SET_ASIDE), seal, advance)
    if findings:
        return losses + findings

    earlier = sum(has_before(seal, contents.starts_at) for seal in current)
    has_all_history = earlier == sum(has_before(seal, contents.starts_at) for seal in seals)
    try:
        findings += _check_balances(folder, contents, seals, closes, has_all_history)
    except EvidenceError as error:
        findings.append(Finding("pack", str(error)))
    return [*_scope(contents, has_all_history), *losses, *findings]


def _read_contents(folder: Vault, keys: list[str]) -> Pack:
    """Read the pack's contents. They pin every seal, so a leaked old key can vouch for nothing."""
    contents = _read(folder, CONTENTS, keys, Pack)
    if signing_keys.parse(folder.get(CONTENTS) or b"", Signed).key != keys[-1]:
        raise EvidenceError(f"{CONTENTS} is signed by a key that had been retired")
    return contents


def _read_close(folder: Vault, keys: list[str], contents: Pack, id: str) -> Close:
    close = _read(folder, close_files.manifest_name(id), keys, Close)
    is_at_edge = close.ends_at in (contents.starts_at, contents.ends_at)
    if (close.ledger, close.id) != (contents.ledger, id) or not is_at_edge:
        raise EvidenceError(f"{close_files.manifest_name(id)} is the manifest of another close")
    return close


def _read(
    folder: Vault, name: str, keys: list[str], type: type[signing_keys.Document]
) -> signing_keys.Document:
    if (content := folder.get(name)) is None:
        raise EvidenceError(f"{name} is missing")
    try:
        return signing_keys.verify(signing_keys.parse(content, Signed), keys, type)
    except EvidenceError as error:
        raise EvidenceError(f"{name}: {error}") from None


def _check_chains(
    folder: Vault, keys: list[str], contents: Pack
) -> tuple[list[History], list[Finding]]:
    histories, findings = [], []
    for shard, end in enumerate(contents.shards):
        chain, numbers = Chain(contents.ledger, shard, end.shard_name), range(1, end.seals + 1)
        history, found = walk_chain(folder, keys, chain, list(numbers))
        if history.last and not found and history.last.signed.digest != end.digest:
            detail = f"{history.last}: it is not the seal with which the pack ends"
            found.append(Finding("seals", detail, end.shard_name))
        histories.append(history)
        findings += found
    return histories, findings


def _check_for_added_files(
    folder: Folder,
    histories: list[History],
    seals: list[Seal],
    set_aside: list[Seal],
    closes: list[Close],
) -> list[Finding]:
    """Report files that nothing signed, even hidden or linked ones, which a query would count."""
    expected = {seal.file(table) for seal in seals for table in TABLES}
    expected |= {f"{SET_ASIDE}/{seal.file(table)}" for seal in set_aside for table in TABLES}
    for shard, history in enumerate(histories):
        expected |= {seal_name(shard, link.number) for link in history.links}
    for close in closes:
        expected |= {close_files.manifest_name(close.id), close_files.balances_name(close)}
    signed_folders = ("shard-", SET_ASIDE, close_files.FOLDER)
    names = {name for name in folder.names("") if name.startswith(signed_folders)}
    queried = folder.path.glob("shard-*/*/*.parquet")
    names |= {path.relative_to(folder.path).as_posix() for path in queried}
    return [Finding("pack", f"{name} was added") for name in sorted(names - expected)]


def _check_balances(
    folder: Vault, contents: Pack, seals: list[Seal], closes: list[Close], has_all_history: bool
) -> list[Finding]:
    from bahi.features.audit.packs import pack_balances
    from bahi.features.audit.seals import sealed_files

    with pack_balances.balances(contents.starts_at, contents.ends_at) as balances:
        try:
            with folder.open(BALANCES) as file:
                if sha256_of(file) != contents.balances_sha256:
                    raise EvidenceError(f"{BALANCES} is not the file that was signed")
                balances.add_stated(file)
        except FileNotFoundError:
            raise EvidenceError(f"{BALANCES} is missing") from None
        for seal in seals:
            with sealed_files.open_files(folder, {"postings": seal.file("postings")}) as files:
                balances.add_postings(files["postings"])
        findings = [
            Finding("pack", f"{account}: {problem}" if account else problem, account=account)
            for account, problem in balances.faults(has_all_history=has_all_history)
        ]
        return findings + [_check_close(folder, contents, close, balances) for close in closes]


def _check_close(folder: Vault, contents: Pack, close: Close, balances: "Balances") -> Finding:
    edge = "closing" if close.ends_at == contents.ends_at else "opening"
    with close_files.open_balances(folder, close) as file:
        count, first = balances.against_close(file, at_end=edge == "closing")
    if not count:
        detail = f"the {edge} balances are those that the close {close.id} signed"
        return Finding("pack", detail, level="note")
    detail = (
        f"{count:,} {edge} balances, such as that of {first}, are not those that "
        f"the close {close.id} signed: look for a reopening since"
    )
    return Finding("pack", detail, account=first, level="warning")


def _scope(contents: Pack, has_all_history: bool) -> list[Finding]:
    period = (
        f"it covers ledger {contents.ledger} from {contents.first_day or 'its start'} through "
        f"{contents.last_day} ({contents.timezone}), as known at {contents.known_at.isoformat()}"
    )
    opening = (
        "the opening balances follow from the sealed postings in the pack"
        if has_all_history
        else "the opening balances are signed, but the postings behind them are not all in the pack"
    )
    return [Finding("pack", detail, level="note") for detail in (period, opening)]
