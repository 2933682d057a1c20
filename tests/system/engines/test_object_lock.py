"""A vault in MinIO, under Object Lock."""

import io
import os
import socket
from datetime import UTC, date, datetime, timedelta

import boto3
import pytest
from botocore.exceptions import ClientError

from bahi.features.audit.packs.pack_checks import check_pack
from bahi.features.audit.packs.pack_writer import export_pack
from bahi.storage.vault.vault import open_vault
from tests.support.bookkeeper import Bookkeeper
from tests.support.ledgers import nodes
from tests.support.ledgers.sealed import Evidence
from tests.support.servers import eventually, run_bahi


@pytest.fixture
def s3(daemon, monkeypatch):
    """Its address and keys are in the environment, so boto3 looks nowhere else."""
    port = nodes.free_port()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "MINIO_ROOT_USER": "auditor",
        "MINIO_ROOT_PASSWORD": "a-key-for-tests",
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "AWS_ACCESS_KEY_ID": "auditor",
        "AWS_SECRET_ACCESS_KEY": "a-key-for-tests",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    address = f"127.0.0.1:{port}"
    daemon("minio", "minio", "server", "data", "--address", address, "--certs-dir", "certs")

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    eventually(listens)
    client = boto3.session.Session().client("s3", endpoint_url=f"http://{address}")
    client.create_bucket(Bucket="locked", ObjectLockEnabledForBucket=True)
    return client


def days_locked(s3, key):
    retention = s3.get_object_retention(Bucket="locked", Key=key)["Retention"]
    assert retention["Mode"] == "COMPLIANCE"
    return round((retention["RetainUntilDate"] - datetime.now(UTC)) / timedelta(days=1))


def test_seals_can_be_neither_deleted_nor_hidden(s3, serve, new_database, tmp_path):
    place = "s3://locked/books"
    server = serve(*new_database.flags, "--vault", place)
    books = Bookkeeper(server.url)
    evidence = Evidence(new_database, server.data, open_vault(server.data, place, 1))
    entry = books.deposit(books.wallet(), 500)
    books.seal()

    versions = s3.list_object_versions(Bucket="locked")["Versions"]
    assert len(versions) >= 6
    for version in versions:
        name = {"Bucket": "locked", "Key": version["Key"]}
        assert days_locked(s3, version["Key"]) == 3653
        with pytest.raises(ClientError):
            s3.delete_object(**name, VersionId=version["VersionId"], BypassGovernanceRetention=True)
        s3.put_object(**name, Body=b"forged")
        s3.delete_object(**name)

    assert evidence.findings() == []
    assert books.proof(entry.id)["entry_id"] == entry.id
    books.wallet(5)
    flags = [*evidence.flags, "--vault", place, "--vault-lock-days", "30"]
    assert "digest" in run_bahi("seal", *flags).stdout
    newer = s3.list_objects_v2(Bucket="locked")["Contents"]
    assert {days_locked(s3, each["Key"]) for each in newer} == {30}

    evidence.audit(lambda auditor: export_pack(auditor, tmp_path / "pack", None, date(2999, 1, 1)))
    (tmp_path / "bahi.pub").write_text(run_bahi("audit", "key", *flags).stdout)
    assert {finding.level for finding in check_pack(tmp_path / "pack", tmp_path / "bahi.pub")} == {
        "note"
    }


def test_a_name_is_taken_once_and_only_under_the_lock(s3, tmp_path, monkeypatch):
    vault = open_vault(tmp_path, "s3://locked", 1)
    content = bytes(range(256)) * 4096
    assert vault.put("a/one", content)
    assert not vault.put("a/one", b"second")
    assert (vault.get("a/on"), vault.names("a")) == (None, ["a/one"])
    with vault.open("a/one") as file:
        file.seek(-3, os.SEEK_END)
        assert file.read() == content[-3:]

    with monkeypatch.context() as patch:  # As for a writer that looked just before another wrote.
        patch.setattr(vault, "_original", lambda name: None)
        assert not vault.put("a/one", b"third")
    assert vault.get("a/one") == content

    s3.create_bucket(Bucket="open")
    with pytest.raises(OSError, match="cannot use the vault s3://open"):
        open_vault(tmp_path, "s3://open", 1).put("one", b"unlocked")
    assert "Contents" not in s3.list_objects_v2(Bucket="open")


def test_a_large_file_is_stored_in_parts_under_the_same_lock(s3, tmp_path, monkeypatch):
    monkeypatch.setattr("bahi.storage.vault.bucket.PART_BYTES", 5 * 2**20)
    vault, content = open_vault(tmp_path, "s3://locked", 30), os.urandom(6 * 2**20)
    assert vault.put("balances", io.BytesIO(content))
    assert not vault.put("balances", io.BytesIO(content[1:]))
    assert vault.get("balances") == content
    assert s3.head_object(Bucket="locked", Key="balances")["ETag"].endswith('-2"')
    assert days_locked(s3, "balances") == 30
