"""A vault in S3-compatible storage, under Object Lock.

The lock keeps each version of an object, but lets anyone who may write hide it behind a newer one
or a delete marker. So a name always means its oldest version.
"""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import IO, Any, cast

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from bahi.storage.postgres.connections import StartupError, describe

_CONFIG = Config(connect_timeout=5, read_timeout=60, retries={"mode": "standard"})
_READ_AHEAD_BYTES = 2**18
PART_BYTES = 2**25  # An object has at most 10,000 parts, so this allows over 300 GB.


class Bucket:
    """A `Vault` at an `s3://` URL."""

    def __init__(self, url: str, lock_days: int) -> None:
        self._url = url
        self._term = timedelta(days=lock_days)
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = prefix.strip("/") + "/" if prefix.strip("/") else ""
        try:
            self._client = boto3.session.Session().client("s3", config=_CONFIG)
        except (BotoCoreError, ValueError) as error:
            raise StartupError(f"cannot use the vault {url}: {describe(error)}") from None

    def __str__(self) -> str:
        return self._url

    def put(self, name: str, content: bytes | IO[bytes]) -> bool:
        if self._original(name):
            return False
        is_large = not isinstance(content, bytes) and content.seek(0, os.SEEK_END) > PART_BYTES
        if not isinstance(content, bytes):
            content.seek(0)
        place = {"Bucket": self._bucket, "Key": self._prefix + name}
        # A bucket without Object Lock refuses this, so nothing is ever stored unlocked.
        lock = {
            "ObjectLockMode": "COMPLIANCE",
            "ObjectLockRetainUntilDate": datetime.now(UTC) + self._term,
        }
        with self._asking():
            try:
                if is_large:
                    self._put_in_parts(place, lock, cast(IO[bytes], content))
                else:
                    self._client.put_object(**place, **lock, Body=content, IfNoneMatch="*")
            except ClientError as error:
                if error.response["Error"]["Code"] == "PreconditionFailed":
                    return False
                raise
        return True

    def get(self, name: str) -> bytes | None:
        version = self._original(name)
        return self._read(version) if version else None

    def names(self, folder: str) -> list[str]:
        keys = {version["Key"] for version in self._versions(folder.rstrip("/") + "/")}
        return sorted(key.removeprefix(self._prefix) for key in keys)

    def open(self, name: str) -> IO[bytes]:
        if not (version := self._original(name)):
            raise FileNotFoundError(f"the vault {self} has no {name}")

        def read(start: int, end: int) -> bytes:
            return self._read(version, Range=f"bytes={start}-{end - 1}")

        return io.BufferedReader(_Ranges(version["Size"], read), _READ_AHEAD_BYTES)

    def _put_in_parts(self, place: dict[str, str], lock: dict[str, Any], file: IO[bytes]) -> None:
        """Store a large file. One request takes at most 5 GB, which a close's balances can pass."""
        begun = self._client.create_multipart_upload(**place, **lock, ChecksumAlgorithm="CRC32")
        upload = {**place, "UploadId": begun["UploadId"]}
        try:
            parts = []
            for number, body in enumerate(iter(partial(file.read, PART_BYTES), b""), 1):
                sent = self._client.upload_part(
                    **upload, PartNumber=number, Body=body, ChecksumAlgorithm="CRC32"
                )
                sums = {name: sent[name] for name in ("ETag", "ChecksumCRC32")}
                parts.append({"PartNumber": number, **sums})
            self._client.complete_multipart_upload(
                **upload, MultipartUpload={"Parts": parts}, IfNoneMatch="*"
            )
        except BaseException:
            with suppress(BotoCoreError, ClientError):
                self._client.abort_multipart_upload(**upload)
            raise

    def _original(self, name: str) -> dict[str, Any] | None:
        newest_first = [
            version for version in self._versions(name) if version["Key"] == self._prefix + name
        ]
        return newest_first[-1] if newest_first else None

    def _versions(self, prefix: str) -> Iterator[dict[str, Any]]:
        with self._asking():
            pages = self._client.get_paginator("list_object_versions")
            for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix):
                yield from page.get("Versions", [])

    def _read(self, version: dict[str, Any], **part: str) -> bytes:
        with self._asking():
            answer = self._client.get_object(
                Bucket=self._bucket, Key=version["Key"], VersionId=version["VersionId"], **part
            )
            content: bytes = answer["Body"].read()
            return content

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError) as error:
            raise OSError(f"cannot use the vault {self}: {describe(error)}") from None


class _Ranges(io.RawIOBase):
    """An object as a file, of which only the parts that are read are fetched."""

    def __init__(self, size: int, read: Callable[[int, int], bytes]) -> None:
        self._size = size
        self._read = read
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        content = self._read(self._position, end) if end > self._position else b""
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)
