"""With a synchronous standby, and with several shards."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

from bahi.storage.embedded.as_root import hand_over, unprivileged
from bench import textbook
from bench.market import Market
from bench.peak import CONNECTIONS, Say, batch_rate, medians
from bench.report import Result
from bench.rig import Rig

_STREAMING = "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'"


@contextmanager
def synchronous_standby(rig: Rig) -> Iterator[None]:
    """On the same machine and disk. It opens no port."""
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


def replicated(market: Market, rounds: int, say: Say) -> Iterator[Result]:
    rig = market.rig
    say("captures with a synchronous standby")
    clients = textbook.best_client_count(rig, textbook.CAPTURES)
    yardstick, single, batched = medians(
        rounds,
        lambda: textbook.rate(rig, textbook.CAPTURES, clients, seconds=4),
        lambda: market.post(market.singles(20_000, CONNECTIONS)).rate,
        lambda: batch_rate(market, batches=50),
    )
    against = f"against {yardstick:,.0f} with {clients} clients"
    yield Result(
        "With a synchronous standby, one capture a request",
        single / yardstick,
        "x",
        target=3,
        detail=f"{single:,.0f}/s {against}",
    )
    measure = "With a synchronous standby, in batches"
    yield Result(measure, batched / yardstick, "x", detail=f"{batched:,.0f}/s {against}")


def sharded(three: Market, one: Market, rounds: int, say: Say) -> Iterator[Result]:
    """Both ledgers have one server and one PostgreSQL, so this is the price of shards alone."""
    say("captures and transfers on three shards")
    pairs = three.sellers_on_different_shards()
    rates = medians(
        rounds,
        lambda: three.post(three.singles(10_000, CONNECTIONS)).rate,
        lambda: one.post(one.singles(20_000, CONNECTIONS)).rate,
        lambda: batch_rate(three, batches=30),
        lambda: batch_rate(one, batches=30),
        lambda: three.transfer_rate(pairs[:4000], CONNECTIONS),
        lambda: one.transfer_rate(pairs[:20_000], CONNECTIONS),
    )
    measures = ["one capture a request", "captures in batches", "transfers that span two"]
    for measure, spread, alone in zip(measures, rates[::2], rates[1::2], strict=True):
        detail = f"{spread:,.0f}/s against {alone:,.0f}"
        yield Result(f"Three shards against one: {measure}", spread / alone, "x", detail=detail)

    passed = three.rig.sum_over_shards("SELECT count(*) FROM passed_keys")
    each, detail = three.rig.table_bytes("passed_keys") / passed, f"over {passed:,} keys"
    yield Result("Stored for a key that is used away from its home", each, "B", detail=detail)
