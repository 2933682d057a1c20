"""With a synchronous standby, which shares the machine and its disk."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

from bahi.storage.embedded.as_root import hand_over, unprivileged
from bench import textbook
from bench.market import Market
from bench.peak import Say, against, batch_rate, medians, p99_at, single_rate
from bench.report import Result
from bench.rig import Rig
from bench.scale import scaled

# The load keeps spare connections for bursts, and the server must not close them as idle.
FLAGS = ("--require-standby", "--seal-every-minutes", "1", "--idle-seconds", "600")

_SECONDS = 75  # A seal falls due after a minute.
_STREAMING = "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'"
_SEALED = "SELECT coalesce(max(last_seq), 0) FROM seals"
_CHECKED = "SELECT coalesce(max(seq), 0) FROM followers WHERE name = 'checks'"


@contextmanager
def synchronous_standby(rig: Rig) -> Iterator[None]:
    """It opens no port."""
    folder = rig.folder / "standby"
    folder.mkdir(mode=0o700)
    hand_over(folder)
    prefix = unprivileged(rig.folder)
    copy = ["--write-recovery-conf", "--checkpoint=fast", "-D", str(folder), "-d", rig.database_url]
    subprocess.run([*prefix, rig.binaries / "pg_basebackup", *copy], check=True, cwd=folder)
    # The copy has the primary's lock file for its socket, so this one takes another name.
    settings = ["--listen_addresses=", "--unix_socket_directories=.", "--port=5433"]
    with (rig.folder / "standby.log").open("w") as log:
        standby = subprocess.Popen(
            [*prefix, rig.binaries / "postgres", "-D", folder, *settings], stderr=log, cwd=folder
        )
    try:
        rig.program("psql", "-Xc", "ALTER SYSTEM SET synchronous_standby_names = '*'")
        rig.program("psql", "-Xc", "SELECT pg_reload_conf()")
        while not rig.value(_STREAMING):
            if standby.poll() is not None:
                raise RuntimeError((rig.folder / "standby.log").read_text())
            time.sleep(0.1)
        yield
    finally:
        standby.terminate()
        standby.wait()


def replicated(market: Market, host: Rig, rounds: int, say: Say) -> Iterator[Result]:
    rig = market.rig
    say("captures with a synchronous standby")
    host.run_bahi("seal")  # The opening of the accounts, so that no seal falls due just yet.
    clients = textbook.best_client_count(rig, textbook.CAPTURES)
    yardstick, single, batched = medians(
        rounds,
        lambda: textbook.best_rate(rig),
        lambda: single_rate(market),
        lambda: batch_rate(market, batches=40),
    )
    say("latency, through a seal")
    host.run_bahi("seal")
    yield _p99_while_sealing(market, scaled(yardstick))
    for how, rate, target in (("one capture a request", single, 3), ("in batches", batched, None)):
        measure = f"With a synchronous standby, {how}"
        detail = f"{against(rate, yardstick)} with {clients} clients"
        yield Result(measure, rate / yardstick, "x", target, detail=detail)


def _p99_while_sealing(market: Market, rate: int) -> Result:
    """It begins with nothing unsealed, and fails unless the server both seals and checks."""

    def progress() -> list[int]:
        return [market.rig.sum_over_shards(query) for query in (_SEALED, _CHECKED)]

    before = progress()
    p99 = p99_at(market, rate, _SECONDS)
    deadline = time.monotonic() + 30  # For a seal that was still being made.
    while progress()[0] == before[0] and time.monotonic() < deadline:
        time.sleep(1)
    sealed, checked = (end - start for start, end in zip(before, progress(), strict=True))
    detail = f"{rate:,} arrivals/s for {_SECONDS} s; {sealed:,} records sealed, {checked:,} checked"
    if not (sealed and checked):
        raise RuntimeError(f"sealing and the checks did not both run: {detail}")
    measure = "Posting p99 at the textbook's rate, with a standby, sealing and checks"
    return Result(measure, p99, "ms", 50, 20, detail, lower_is_better=True)
