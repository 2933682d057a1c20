"""Proves that one entry is in a seal. A proof shows no other record, nor lets one be guessed."""

import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from msgspec import Struct

from bahi.domain.journal import address_of, entry_id, locate_entry
from bahi.features.audit import signing_keys
from bahi.features.audit.seals import chains, merkle
from bahi.features.audit.seals.manifests import Root, Seal
from bahi.features.audit.signing_keys import EvidenceError, Signed
from bahi.storage.vault.vault import Vault

_START = re.compile(r"\[entries\]\nseq \d+:(\d{1,18})\ncreated_at \d+:([-\dT:.]{26}Z)\n", re.ASCII)
_FIELD = re.compile(rb"\[(?P<table>\w+)\]|(?P<name>\w+) (?P<length>\d+):")


class Proof(Struct, frozen=True, tag="bahi.proof.v1", forbid_unknown_fields=True):
    entry_id: str
    record: str  # Its canonical encoding.
    blinding: str
    path: list[str]
    root: Signed
    keys: list[list[Signed]]


def prove(vault: Vault, id: str) -> Proof | None:
    """Return an entry's proof, or None if no seal has it.

    It blocks, and reads all the seal's files.
    """
    address = locate_entry(id)
    if not address or not (seal := chains.seal_of(vault, address.shard, address.seq)):
        return None
    record, blinding, path = _trace(vault, seal, address.seq)
    if _id_in(record, address.shard) != id:
        return None
    root = signing_keys.plain(seal.manifest.as_root())
    proof = Proof(
        entry_id=id,
        record=record,
        blinding=blinding.hex(),
        path=[sibling.hex() for sibling in path],
        root=Signed(root, seal.signed.key, seal.manifest.root_signature),
        keys=signing_keys.successions(vault),
    )
    try:
        _check(proof, None)
    except EvidenceError as error:
        raise EvidenceError(f"{seal} does not hold: {error}") from None
    return proof


def check_proof(proof: Proof, public_key: Path) -> Root:
    """Verify a proof with a public key, and return the root of the seal that has the entry."""
    return _check(proof, signing_keys.read_public_key(public_key))


def lines_of(record: str) -> Iterator[str]:
    """Yield a sealed record as lines to show.

    Lengths are heeded, so no text can pass for a field.
    """
    rest = record.encode()
    while field := _FIELD.match(rest):
        end = field.end() + int(field["length"] or 0)
        value, rest = rest[field.end() : end].decode(), rest[end + 1 :]
        yield field["table"].decode() if field["table"] else f"  {field['name'].decode()}: {value}"


def _check(proof: Proof, trusted: str | None) -> Root:
    root = signing_keys.verify(proof.root, signing_keys.chain_of(proof.keys, trusted), Root)
    if _id_in(proof.record, root.shard) != proof.entry_id:
        raise EvidenceError("its record is not that of the entry which it names")
    # At any other length, bytes could be moved between the blinding and the record.
    if not all(re.fullmatch("[0-9a-f]{64}", digits) for digits in [proof.blinding, *proof.path]):
        raise EvidenceError("its hashes are malformed")
    leaf = merkle.leaf(bytes.fromhex(proof.blinding), proof.record.encode())
    index = address_of(proof.entry_id).seq - root.first_seq
    count = root.last_seq - root.first_seq + 1
    reached = merkle.climb(leaf, index, count, [bytes.fromhex(digits) for digits in proof.path])
    if reached != bytes.fromhex(root.root):
        raise EvidenceError("its record is not the one that was sealed")
    return root


def _trace(vault: Vault, seal: Seal, seq: int) -> tuple[str, bytes, list[bytes]]:
    """Return the record, its blinding, and its path: within its run, and then among the runs."""
    from bahi.features.audit.seals import sealed_files
    from bahi.features.audit.seals.encoding import encode

    roots: list[bytes] = []
    found = None
    with sealed_files.open_files(vault, sealed_files.names_of(seal)) as files:
        salt, _ = sealed_files.read_labels(files["entries"])
        for rows in sealed_files.read_runs(files, seal.manifest.first_seq, seal.manifest.last_seq):
            records = encode(rows)
            leaves = sealed_files.leaves(salt, records)
            if seq in records:
                found = records[seq], len(roots), merkle.path(leaves, list(records).index(seq))
            roots.append(merkle.root(leaves))
    if not found:
        raise EvidenceError(f"the files of {seal} lack record {seq}")
    record, run, path = found
    return record.decode(), merkle.blind(salt, seq), path + merkle.path(roots, run)


def _id_in(record: str, shard: int) -> str | None:
    start = _START.match(record)
    try:
        return entry_id(shard, int(start[1]), datetime.fromisoformat(start[2])) if start else None
    except ValueError:
        return None
