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


@dataclass
class Walk:
    """Checks a chain's links in order, some at a time. It keeps no manifest but the last."""

    vault: Vault
    keys: list[str]
    chain: Chain
    last: Link | None = None
    losses: list[Loss] = field(default_factory=list)
    records: int = 0  # In all its seals, those that are set aside too.
    _problems: list[str] = field(default_factory=list)
    _expected: int = 1
    _ends: dict[int, int] = field(default_factory=dict)  # Each current seal's last record.

    @property
    def findings(self) -> list[Finding]:
        """Return where the links so far fail to follow each other."""
        return [Finding("seals", problem, self.chain.shard_name) for problem in self._problems]

    def follow(self, numbers: list[int]) -> list[Link]:
        """Check the next links, and return those that the ledger signed."""
        links = []
        for number in numbers:
            if number > self._expected:
                self._problems.append(missing(self._expected, number - 1))
            self._expected = number + 1
            try:
                link = read_link(self.vault, self.chain.shard, number)
                check_signed(link, self.keys, self.chain.ledger, self.chain.shard, number)
            except EvidenceError as error:
                self._problems.append(str(error))
                continue
            self._check_order(link)
            self._add(link)
            links.append(link)
        return links

    def _check_order(self, link: Link) -> None:
        before = self.last if self.last and self.last.number == link.number - 1 else None
        if (before or link.number == 1) and not _follows(link, before):
            self._problems.append(f"{link} does not follow {before or 'the start of the journal'}")
        if before and self.keys.index(link.signed.key) < self.keys.index(before.signed.key):
            self._problems.append(f"{link} is signed by a key that had been retired")
        if isinstance(link, Loss) and not self._problems:
            stated = link.statement
            if (stated.sealed_through, stated.seals) != _split(self._ends, stated.last_kept_seq):
                self._problems.append(f"{link} does not list the seals that it cuts off")

    def _add(self, link: Link) -> None:
        self.last = link
        if isinstance(link, Loss):
            self.losses.append(link)
            for number in link.statement.seals:
                self._ends.pop(number, None)
        else:
            self.records += link.manifest.contents.count
            self._ends[link.number] = link.manifest.last_seq


def walk_chain(
    vault: Vault, keys: list[str], chain: Chain, numbers: list[int]
) -> tuple[History, list[Finding]]:
    """Return the links that the ledger signed, and where they fail to follow each other."""
    walk, history = Walk(vault, keys, chain), History()
    for link in walk.follow(numbers):
        history.add(link)
    return history, walk.findings


def _follows(link: Link, before: Link | None) -> bool:
    stated = link.statement if isinstance(link, Loss) else link.manifest
    expected = (before.signed.digest, before.latest_loss) if before else (None, 0)
    if (stated.previous, stated.after_loss) != expected:
        return False
    sealed = before.sealed_through if before else 0
    return isinstance(link, Loss) or link.manifest.first_seq == sealed + 1


def split_at(history: History, last_kept_seq: int) -> tuple[int, list[int]]:
    """Return the end of the last seal that a loss leaves whole, and the numbers of the later."""
    return _split({seal.number: seal.manifest.last_seq for seal in history.current}, last_kept_seq)


def _split(ends: dict[int, int], last_kept_seq: int) -> tuple[int, list[int]]:
    sealed_through = max((end for end in ends.values() if end <= last_kept_seq), default=0)
    return sealed_through, [number for number, end in ends.items() if end > last_kept_seq]
