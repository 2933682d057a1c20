"""Records that a restore has lost sealed records, so that sealing can go on.

The signed statement takes the next number in its shard's chain, and the vault gives that out once.
So a second run, or one that was cut short, finds what is already recorded and does the rest.
"""

from datetime import datetime

from bahi.domain.access.callers import Caller
from bahi.features.audit import signing_keys
from bahi.features.audit.auditor import Auditor
from bahi.features.audit.checks import catching_up
from bahi.features.audit.findings import Progress, silently
from bahi.features.audit.losses import lost_closes
from bahi.features.audit.losses.loss_survey import Survey, survey
from bahi.features.audit.seals import chains, manifests
from bahi.features.audit.seals.continuity import vanished_shards
from bahi.features.audit.seals.manifests import Chain, LossStatement
from bahi.features.audit.seals.sealer import seal_all
from bahi.features.audit.signing_keys import EvidenceError
from bahi.features.audit.vault_access import in_thread
from bahi.ledger import Books, Paging
from bahi.ledger.access import actions
from bahi.storage.vault.vault_layout import TABLES, file_name, seal_name


async def find_losses(
    books: Books, auditor: Auditor, caller: Caller, reason: str, progress: Progress = silently
) -> list[LossStatement]:
    """Return an unsigned statement for each shard that has lost something. It only reads."""
    surveys = [
        await survey(auditor, Chain(auditor.id, journal.number, journal.name), journal, progress)
        for journal in await auditor.journals()
    ]
    for chain in await vanished_shards(auditor):
        surveys.append(await survey(auditor, chain, None, progress))
    shard_of_close, now = await lost_closes.unrecorded(auditor), await books.now()
    statements = []
    for found in surveys:
        closes = [id for id, shard in shard_of_close.items() if shard == found.chain.shard]
        if found.lost or closes:
            statements.append(_statement(found, closes, caller, reason, now))
    return statements


async def record_losses(
    books: Books,
    auditor: Auditor,
    caller: Caller,
    reason: str,
    progress: Progress = silently,
    *,
    allow_overlap: bool = False,
) -> list[LossStatement]:
    """Sign each shard's loss into its chain, and seal what the database has now."""
    # Every shard is surveyed before anything is signed, so that an edit on one stops all.
    statements = await find_losses(books, auditor, caller, reason, progress)
    for statement in statements:
        if statement.overlaps and not allow_overlap:
            raise EvidenceError(
                f"no loss was recorded: on shard {statement.shard_name}, record "
                f"{statement.first_seq} is dated before the last that it would replace, as it is "
                f"if history was rewritten. If two databases ran at once, or a clock was wrong, "
                f"give --allow-overlap, which is signed with the loss"
            )
    for statement in statements:
        signer = await in_thread(signing_keys.signer, auditor.data, auditor.vault)
        # First, so that not even a run that is cut short is missing from the log.
        subject = f"shard {statement.shard_name}: {statement.extent()}"
        await actions.note(books, caller, "loss.recorded", subject, reason)
        name = seal_name(statement.shard, statement.number)
        if not await in_thread(auditor.vault.put, name, signer.sign(statement).to_bytes()):
            raise EvidenceError(f"someone else has just written {name}: run this again")
    await _log_lost_rotations(books, auditor, caller)
    await seal_all(auditor, progress)
    # So that the findings which this answers go at once.
    await catching_up.check_now(books, auditor)
    return statements


def _statement(
    found: Survey, closes: list[str], caller: Caller, reason: str, now: datetime
) -> LossStatement:
    before = found.history.last
    sealed_through, numbers = chains.split_at(found.history, found.last_kept_seq)
    cut_off = [seal for seal in found.history.seals if seal.number in numbers]
    # Whether or not they are stored yet, since a sealer may be at work on them now.
    first_seq, after_loss = manifests.next_place(before)
    unfinished = [file_name(found.chain.shard, table, first_seq, after_loss) for table in TABLES]
    return LossStatement(
        ledger=found.chain.ledger,
        shard=found.chain.shard,
        shard_name=found.chain.shard_name,
        number=before.number + 1 if before else 1,
        previous=before.signed.digest if before else None,
        after_loss=after_loss,
        recorded_at=now,
        recorded_by=caller.principal,
        reason=reason,
        first_seq=found.lost[0] if found.lost else None,
        last_seq=found.lost[-1] if found.lost else None,
        records=len(found.lost),
        seals=numbers,
        files=[seal.file(table) for seal in cut_off for table in TABLES] + unfinished,
        closes=closes,
        overlaps=bool(found.lost) and found.overlaps,
        last_kept_seq=found.last_kept_seq,
        last_kept_at=found.last_kept_at,
        sealed_through=sealed_through,
    )


async def _log_lost_rotations(books: Books, auditor: Auditor, caller: Caller) -> None:
    """Log again the key rotations that a restore took from the log. The keys outlast it."""
    action = "signing_key.rotated"
    keys = await in_thread(signing_keys.trusted_keys, auditor.data, auditor.vault)
    for key in keys[1:]:
        search = actions.Search(principal=None, action=action, text=key, start=None, end=None)
        if not (await actions.find_actions(books, caller, search, Paging(1))).data:
            await actions.note(books, caller, action, key, "logged again after a restore")
