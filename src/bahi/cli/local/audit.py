"""The commands that make evidence and check it: `bahi seal` and most of `bahi audit`."""

from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.local.options import LOCAL, Local, system_user
from bahi.cli.options import Json
from bahi.cli.progress import progress

if TYPE_CHECKING:
    from bahi.features.audit.auditor import Auditor
    from bahi.features.audit.packs.pack_checks import Pack
    from bahi.features.audit.seals.manifests import Loss, LossStatement, Seal

_MAX_PROOF_BYTES = 2**20

audit = App(name="audit", help="Make evidence for an auditor: packs, proofs and the public key.")


def seal(*, json: Json = False, local: Local = LOCAL) -> None:
    """Seal everything that has been posted so far."""
    from bahi.features.audit.seals.sealer import is_all_sealed, seal_all

    async def run(auditor: "Auditor") -> "list[Seal]":
        if await is_all_sealed(auditor):
            return []
        await local.note(auditor, "seal.requested", auditor.id)  # First, so that it is sealed too.
        with progress("Sealing", "records") as report:
            return await seal_all(auditor, report)

    made = local.audit(run)
    if json:
        output.print_json([seal.signed for seal in made])
    elif not made:
        print("Everything is sealed already.")
    else:
        for seal in made:
            print(f"Shard {seal.manifest.shard_name}: {seal}, digest {seal.signed.digest}")


@audit.command
def export(
    folder: Path,
    /,
    *,
    start: Annotated[str | None, Parameter(name="--from")] = None,
    to: str,
    local: Local = LOCAL,
) -> None:
    """Write a period's audit pack to a new folder, for `bahi verify --pack`.

    Parameters
    ----------
    start
        The first day, such as 2026-04-01. Default: the start of the ledger.
    to
        The last day.
    """
    first_day, last_day = _day(start, "--from") if start else None, _day(to, "--to")
    if first_day and first_day > last_day:
        raise UsageError("--from must not be after --to")
    from bahi.features.audit.packs.pack_writer import check_destination, export_pack

    period = f"{first_day or 'the start'} through {last_day}"

    async def run(auditor: "Auditor") -> "tuple[Pack, list[Loss]]":
        check_destination(folder)
        await local.note(auditor, "export.requested", f"audit pack, {period}")
        with progress("Exporting", "records") as report:
            return await export_pack(auditor, folder, first_day, last_day, report)

    pack, losses = local.audit(run)
    print(f"Wrote {folder}: {period}.")
    for id in pack.closes:
        print(f"It carries the close {id}.")
    for loss in losses:
        print(
            output.printable(f"It shows that on shard {loss.shard_name}, {loss.finding().detail}")
        )


@audit.command
def key(*, latest: bool = False, local: Local = LOCAL) -> None:
    """Print the ledger's first public key, which verifies all that it has signed or will sign.

    Parameters
    ----------
    latest
        Print the present key, which is the one to trust if an earlier one has leaked.
    """
    from bahi.features.audit import signing_keys

    async def keys(auditor: "Auditor") -> list[str]:
        await _check_vault(auditor)
        return signing_keys.ledger_keys(auditor.data, auditor.vault)

    print(signing_keys.public_pem(local.audit(keys)[-1 if latest else 0]), end="")


@audit.command
def rotate_key(*, local: Local = LOCAL) -> None:
    """Sign with a new key from now on. The old key vouches for it."""
    from bahi.features.audit import signing_keys
    from bahi.features.audit.binding import note_key

    async def rotate(auditor: "Auditor") -> None:
        await _check_vault(auditor)
        # First, so that not even a rotation that is cut short is missing from the log.
        await local.note(auditor, "rotation.requested", "the signing key")
        key = signing_keys.rotate(auditor.data, auditor.vault)
        print(f"The new key is {auditor.data / signing_keys.private_name(key)}")
        print("Back it up, and copy it to the data folder of each other server.")
        await note_key(auditor.common, key)
        await local.note(auditor, "signing_key.rotated", key)

    local.audit(rotate)


@audit.command
def record_loss(
    *,
    reason: str,
    dry_run: bool = False,
    allow_overlap: bool = False,
    json: Json = False,
    local: Local = LOCAL,
) -> None:
    """After a restore to before the last seal or close, sign what was lost, and seal again.

    The old seals stay in the vault, and every check and pack reports the loss from then on. It
    refuses books in which sealed records were edited. It is safe to run again.

    Parameters
    ----------
    reason
        Why the database was restored. It is signed, and shown to auditors.
    dry_run
        Show what would be recorded, and change nothing.
    allow_overlap
        Accept records that are dated before those which they replaced, as after two databases
        ran at once. The statement then says so.
    """
    from bahi.features.audit.losses import losses

    reason = _reason(reason)

    async def run(auditor: "Auditor") -> "list[LossStatement]":
        async with local.books(auditor) as books:
            with progress("Checking the seals", "records") as report:
                if dry_run:
                    return await losses.find_losses(books, auditor, system_user(), reason, report)
                return await losses.record_losses(
                    books, auditor, system_user(), reason, report, allow_overlap=allow_overlap
                )

    statements = local.audit(run)
    if json:
        output.print_json(statements)
        return
    for statement in statements:
        print(f"Shard {statement.shard_name} has lost {statement.extent()}.")
    if not statements:
        print("The database has all that the vault has, but for any loss that is already recorded.")
    elif dry_run:
        print("Nothing was recorded.")
    else:
        print("The loss is signed in the vault, and the books are sealed again.")


@audit.command
def check_proof(file: Path, /, *, public_key: Path) -> None:
    """Check a proof, with no server and no database, and show its entry."""
    from bahi.features.audit import signing_keys
    from bahi.features.audit.seals import proofs

    try:
        trusted = signing_keys.read_public_key(public_key)
        with file.open("rb") as opened:
            content = opened.read(_MAX_PROOF_BYTES + 1)
    except signing_keys.EvidenceError as error:
        raise UsageError(str(error)) from None
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    if len(content) > _MAX_PROOF_BYTES:
        raise UsageError(f"{file} is larger than {_MAX_PROOF_BYTES} bytes")
    try:
        proof = signing_keys.parse(content, proofs.Proof)
        root = proofs.check_proof(proof, public_key)
    except signing_keys.EvidenceError as error:
        raise UsageError(f"{file} proves nothing: {error}") from None
    print(
        f"{proof.entry_id} is in seal {root.number} of shard {root.shard} of ledger "
        f"{root.ledger}, made at {root.sealed_at.isoformat()}. As sealed:\n"
    )
    for line in proofs.lines_of(proof.record):
        print(output.printable(line))
    keys = signing_keys.chain_of(proof.keys)
    if keys.index(proof.root.key) < keys.index(trusted):
        print(
            f"\nwarning: a key older than yours signed that seal. If it may have leaked, see that "
            f"the seal has the root {root.root} in a pack that verifies."
        )


async def _check_vault(auditor: "Auditor") -> None:
    """Refuse an empty vault if the ledger has made seals, which it should hold."""
    from bahi.features.audit.seals.continuity import end_of_chain
    from bahi.features.audit.signing_keys import KEYS

    if not auditor.vault.names(KEYS):
        for journal in await auditor.journals():
            await end_of_chain(auditor, journal)


def _reason(text: str) -> str:
    from bahi.domain.errors import Refusal
    from bahi.domain.text import parse_reason

    try:
        return parse_reason(text, "--reason")
    except Refusal as refusal:
        raise UsageError(refusal.detail) from None


def _day(text: str, flag: str) -> date:
    from bahi.domain.errors import Refusal
    from bahi.domain.times import check_day

    try:
        return check_day(date.fromisoformat(text), flag)
    except ValueError:
        raise UsageError(f"{flag} must be a day, such as 2026-03-31, not {text!r}") from None
    except Refusal as refusal:
        raise UsageError(refusal.detail) from None
