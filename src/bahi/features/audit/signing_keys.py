"""Signs and verifies JSON documents with Ed25519 keys. Every call blocks.

Private keys are in the data folder alone. The vault lists the public ones in order, and each is
signed by itself and by the one before it, so whoever trusts any one of them can trust all.
"""

import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec import Struct

from bahi.storage.vault.vault import Folder, Vault

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

Document = TypeVar("Document")

KEYS = "keys"  # The folder, in the data folder and in the vault alike.
_MAX_PEM_BYTES = 10_000


class EvidenceError(Exception):
    """Evidence cannot be made or trusted. The message says why, in one line."""


class Signed(Struct, frozen=True, forbid_unknown_fields=True):
    document: dict[str, Any]  # Its `type` keeps it from passing for another kind.
    key: str  # The public key, in hexadecimal.
    signature: str  # Of the document's canonical bytes, in hexadecimal.

    @property
    def digest(self) -> str:
        """Return the SHA-256 of the document's canonical bytes."""
        return hashlib.sha256(canonical(self.document)).hexdigest()

    def to_bytes(self) -> bytes:
        """Return the JSON that the vault stores."""
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


class Succession(Struct, frozen=True, tag="bahi.key.v1"):
    """The statement that a key takes over from the one before it."""

    number: int
    key: str
    previous: str | None
    created_at: datetime


@dataclass(frozen=True)
class Signer:
    """A private key of the ledger."""

    _private: "Ed25519PrivateKey"

    @property
    def key(self) -> str:
        """Return the public key, in hexadecimal."""
        return self._private.public_key().public_bytes_raw().hex()

    def sign(self, document: Struct | dict[str, Any]) -> Signed:
        """Sign a document. Give its amounts as strings, which no reader of JSON rounds."""
        fields = plain(document)
        return Signed(fields, self.key, self._private.sign(canonical(fields)).hex())


def plain(document: Struct | dict[str, Any]) -> dict[str, Any]:
    """Return a document as plain JSON values."""
    return msgspec.json.decode(msgspec.json.encode(document), type=dict)


def canonical(document: dict[str, Any]) -> bytes:
    """Return the bytes that are signed and hashed: JSON with sorted keys and no spaces."""
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


def parse(content: bytes, type: type[Document]) -> Document:
    """Decode JSON as a type, or raise EvidenceError."""
    try:
        return msgspec.json.decode(content, type=type)
    except (ValueError, RecursionError) as error:
        raise EvidenceError(f"it is malformed ({error})") from None


def document_of(signed: Signed, type: type[Document]) -> Document:
    """Return a signed document's content, without verifying it."""
    return parse(canonical(signed.document), type)


def verify(signed: Signed, keys: list[str], type: type[Document]) -> Document:
    """Return a signed document's content if one of these keys signed it, or raise EvidenceError."""
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    if signed.key not in keys:
        raise EvidenceError("it is signed by a key that is not the ledger's")
    try:
        public = Ed25519PublicKey.from_public_bytes(bytes.fromhex(signed.key))
        public.verify(bytes.fromhex(signed.signature), canonical(signed.document))
    except (InvalidSignature, ValueError):
        raise EvidenceError("its signature does not match what it says") from None
    return document_of(signed, type)


def signer(data: Path, vault: Vault) -> Signer:
    """Return the ledger's present key."""
    key = _listed(chain_of(successions(vault)), vault)[-1]
    if (pem := Folder(data).get(private_name(key))) is None:
        raise EvidenceError(
            f"the signing key is not in {data / KEYS}: copy {private_name(key)} "
            f"from the data folder of the server that made it"
        )
    return Signer(_private_key(pem, data / private_name(key)))


def make_first_key(data: Path, vault: Vault) -> Signer:
    """Give a vault its first key, unless another process has just done so."""
    _add_key(data, vault, 1, None)
    return signer(data, vault)


def ledger_keys(data: Path, vault: Vault) -> list[str]:
    """Return the trusted keys, oldest first, and refuse a vault that has none."""
    return _listed(trusted_keys(data, vault), vault)


def rotate(data: Path, vault: Vault) -> str:
    """Put a new key in the present one's place, and return it."""
    old = signer(data, vault)
    number = chain_of(successions(vault)).index(old.key) + 2
    if not (key := _add_key(data, vault, number, old)):
        raise EvidenceError("someone else has just rotated the key")
    return key


def successions(vault: Vault) -> list[list[Signed]]:
    """Read the vault's statement for each key, as signed by that key and by the one before."""
    found = []
    for name in vault.names(KEYS):
        try:
            found.append(parse(vault.get(name) or b"", list[Signed]))
        except EvidenceError as error:
            raise EvidenceError(f"{name}: {error}") from None
    return found


def chain_of(signatures: list[list[Signed]], trusted: str | None = None) -> list[str]:
    """Return the public keys, oldest first.

    Each must vouch for the next, and `trusted` must be among them.
    """
    keys: list[str] = []
    for number, signed in enumerate(signatures, 1):
        try:
            said = {verify(each, [each.key], Succession) for each in signed}
        except EvidenceError as error:
            raise EvidenceError(f"signing key {number}: {error}") from None
        new = said.pop() if len(said) == 1 else None
        if (
            new is None
            or (new.number, new.previous) != (number, keys[-1] if keys else None)
            or [each.key for each in signed] != [new.key, *keys[-1:]]
        ):
            raise EvidenceError(f"signing key {number} is missing, or nothing vouches for it")
        keys.append(new.key)
    if trusted and trusted not in keys:
        raise EvidenceError("the public key is not one of those that signed this")
    return keys


def trusted_keys(data: Path, vault: Vault, public_key: Path | None = None) -> list[str]:
    """Return the vault's keys.

    They must include the given public key, or else one that the data folder holds.
    """
    if public_key:
        return chain_of(successions(vault), read_public_key(public_key))
    keys = chain_of(successions(vault))
    held = Folder(data).names(KEYS)
    if keys and held and not any(private_name(key) in held for key in keys):
        raise EvidenceError(f"none of the vault's signing keys is one of those in {data / KEYS}")
    return keys


def public_pem(key: str) -> str:
    """Return a public key in PEM format."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    public = Ed25519PublicKey.from_public_bytes(bytes.fromhex(key))
    return public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def read_public_key(path: Path) -> str:
    """Read a PEM file, and return its public key in hexadecimal."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    try:
        with path.open("rb") as file:
            public = load_pem_public_key(file.read(_MAX_PEM_BYTES))
    except OSError as error:
        raise EvidenceError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, UnsupportedAlgorithm):
        public = None
    if not isinstance(public, Ed25519PublicKey):
        raise EvidenceError(f"{path} is not an Ed25519 public key, as `bahi audit key` prints it")
    return public.public_bytes_raw().hex()


def _listed(keys: list[str], vault: Vault) -> list[str]:
    if not keys:
        raise EvidenceError(
            f"the vault {vault} has no signing key: give the --data and --vault that "
            f"`bahi serve` has"
        )
    return keys


def _add_key(data: Path, vault: Vault, number: int, old: Signer | None) -> str | None:
    """Make and store a new key. Return None if another process took that number first."""
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    private = Ed25519PrivateKey.generate()
    new = Signer(private)
    pem = private.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    # First, so that the vault never names a key which nobody has.
    Folder(data, private=True).put(private_name(new.key), pem)
    succession = Succession(number, new.key, old.key if old else None, datetime.now(UTC))
    signed = [each.sign(succession) for each in (new, old) if each]
    if vault.put(f"{KEYS}/{number:06}.json", msgspec.json.format(msgspec.json.encode(signed))):
        return new.key
    return None


def _private_key(pem: bytes, path: Path) -> "Ed25519PrivateKey":
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        private = load_pem_private_key(pem, None)
    except (ValueError, TypeError):
        private = None
    if not isinstance(private, Ed25519PrivateKey) or Signer(private).key != path.stem:
        raise EvidenceError(f"{path} is not the signing key that its name says")
    return private


def private_name(key: str) -> str:
    """Return the name of a private key's file in the data folder."""
    return f"{KEYS}/{key}.pem"
