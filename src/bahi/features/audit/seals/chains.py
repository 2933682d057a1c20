"""Reads a shard's chain in the vault: its seals, and the losses that set some of them aside.

Every call blocks.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field

from bahi.features.audit.findings import Finding
from bahi.features.audit.seals.manifests import (
    Chain,
    Link,
    Loss,
    Seal,
    check_signed,
    missing,
    read_link,
    read_seal,
    seal_numbers,
)
from bahi.features.audit.signing_keys import EvidenceError
from bahi.storage.vault.vault import Vault


@dataclass
class History:
    """The links of a chain that the ledger signed, oldest first."""

    links: list[Link] = field(default_factory=list)
    seals: list[Seal] = field(default_factory=list)  # Also those that are set aside.
    losses: list[Loss] = field(default_factory=list)

    def add(self, link: Link) -> None:
        """Append the next link."""
        self.links.append(link)
        if isinstance(link, Loss):
            self.losses.append(link)
        else:
            self.seals.append(link)

    @property
    def last(self) -> Link | None:
        """Return the latest link, if there is one."""
        return self.links[-1] if self.links else None

    @property
    def current(self) -> list[Seal]:
        """Return the seals of today's journal, which cover it with no gap or overlap."""
        return [seal for seal in self.seals if not loss_of(seal, self.losses)]

    @property
    def set_aside(self) -> list[Seal]:
        """Return the seals that a recorded loss has set aside."""
        return [seal for seal in self.seals if loss_of(seal, self.losses)]


def loss_of(seal: Seal, losses: list[Loss]) -> Loss | None:
    """Return the loss that set a seal aside, if one did."""
    return next((loss for loss in losses if seal.number in loss.statement.seals), None)


def kept_through(seal: Seal, losses: list[Loss]) -> int:
    """Return the last of a seal's records that the database must still have."""
    later = [loss.statement.last_kept_seq for loss in losses if loss.number > seal.number]
    return min([seal.manifest.last_seq, *later])


def read_losses(vault: Vault, shard: int, numbers: list[int]) -> list[Loss]:
    """Return a chain's losses, oldest first and unverified. Each link names the loss before it."""
    losses: list[Loss] = []
    number = read_link(vault, shard, numbers[-1]).latest_loss if numbers else 0
    while number:
        loss = read_link(vault, shard, number)
        if not isinstance(loss, Loss) or loss.statement.after_loss >= number:
            raise EvidenceError(f"{loss} is not the loss that later seals follow")
        losses.insert(0, loss)
        number = loss.statement.after_loss
    return losses


def current_seals(vault: Vault, shard: int) -> Iterator[Seal]:
    """Yield the seals of today's journal, oldest first and unverified."""
    return (read_seal(vault, shard, number) for number in _current_numbers(vault, shard))


def seals_over(vault: Vault, shard: int, first: int, last: int) -> list[Seal]:
    """Return the current seals that cover any of these records, unverified."""
    numbers = _current_numbers(vault, shard)
    start = bisect_left(
        numbers, first, key=lambda number: read_seal(vault, shard, number).manifest.last_seq
    )
    seals = []
    for number in numbers[start:]:
        seals.append(read_seal(vault, shard, number))
        if seals[-1].manifest.last_seq >= last:
            break
    return seals


def seal_of(vault: Vault, shard: int, seq: int) -> Seal | None:
    """Return the current seal that covers a record."""
    return next(iter(seals_over(vault, shard, seq, seq)), None)


def _current_numbers(vault: Vault, shard: int) -> list[int]:
    numbers = seal_numbers(vault, shard)
    others = {
        number
        for loss in read_losses(vault, shard, numbers)
        for number in (loss.number, *loss.statement.seals)
    }
    return [number for number in numbers if number not in others]


def walk_chain(
    vault: Vault, keys: list[str], chain: Chain, numbers: list[int]
) -> tuple[History, list[Finding]]:
    """Return the links that the ledger signed, and where they fail to follow each other."""
    history = History()
    problems = []
    expected = 1
    for number in numbers:
        if number > expected:
            problems.append(missing(expected, number - 1))
        expected = number + 1
        try:
            link = read_link(vault, chain.shard, number)
            check_signed(link, keys, chain.ledger, chain.shard, number)
        except EvidenceError as error:
            problems.append(str(error))
            continue
        before = history.last if history.last and history.last.number == number - 1 else None
        if (before or number == 1) and not _follows(link, before):
            problems.append(f"{link} does not follow {before or 'the start of the journal'}")
        if before and keys.index(link.signed.key) < keys.index(before.signed.key):
            problems.append(f"{link} is signed by a key that had been retired")
        if isinstance(link, Loss) and not problems and not _accounts_for(link, history):
            problems.append(f"{link} does not list the seals that it cuts off")
        history.add(link)
    return history, [Finding("seals", problem, chain.shard_name) for problem in problems]


def _follows(link: Link, before: Link | None) -> bool:
    stated = link.statement if isinstance(link, Loss) else link.manifest
    expected = (before.signed.digest, before.latest_loss) if before else (None, 0)
    if (stated.previous, stated.after_loss) != expected:
        return False
    sealed = before.sealed_through if before else 0
    return isinstance(link, Loss) or link.manifest.first_seq == sealed + 1


def split_at(history: History, last_kept_seq: int) -> tuple[int, list[int]]:
    """Return the end of the last seal that a loss leaves whole, and the numbers of the later."""
    ends = {seal.number: seal.manifest.last_seq for seal in history.current}
    sealed_through = max((end for end in ends.values() if end <= last_kept_seq), default=0)
    return sealed_through, [number for number, end in ends.items() if end > last_kept_seq]


def _accounts_for(loss: Loss, history: History) -> bool:
    stated = loss.statement
    return (stated.sealed_through, stated.seals) == split_at(history, stated.last_kept_seq)
