"""The ways to break a deployment. Each returns the seconds until every shard takes writes again."""

import signal
import time
from datetime import timedelta

from tests.support.bookkeeper import Bookkeeper
from tests.support.faults import clocks
from tests.support.faults.disks import can_mount, filled
from tests.support.faults.stalls import Stalls, ways_to_stall
from tests.support.servers import ADMIN_KEY, eventually

_PAUSE_SECONDS = 7  # Longer than a lease, a saga's life and an idle transaction may last.
_TROUBLE_SECONDS = 2
_STALLS_OF_EACH_KIND = 50


def kill_a_server(deployment, _, dice):
    victim, other = dice.sample(deployment.servers, 2)
    began = time.monotonic()
    victim.stop(signal.SIGKILL)
    seconds = _resumed(deployment, other, began)
    victim.start()
    return seconds


def kill_each_kind_of_process(deployment, _, dice):
    """One after another, in the server that has several. Timed for the slowest to be made good."""
    server, seconds = deployment.servers[0], []
    for name in dice.sample([f"front-{dice.randrange(2)}", "writer-0", "background-0"], 3):
        began = time.monotonic()
        server.kill_child(name)
        seconds.append(_resumed(deployment, server, began))
    return max(seconds)


def pause_a_server(deployment, _, dice):
    victim, other = dice.sample(deployment.servers, 2)
    began = time.monotonic()
    victim.signal_all(signal.SIGSTOP)
    try:
        seconds = _resumed(deployment, other, began)
        time.sleep(max(_PAUSE_SECONDS - seconds, 0))
    finally:
        victim.signal_all(signal.SIGCONT)
    return seconds


def kill_a_primary_and_promote_its_standby(deployment, _, dice):
    pair, began = dice.choice(deployment.pairs), time.monotonic()
    pair.primary.kill()
    pair.standby.promote()
    pair.primary, pair.standby = pair.standby, pair.primary
    pair.standby.follow(pair.primary)
    pair.primary.replicate_synchronously()
    return _resumed(deployment, dice.choice(deployment.servers), began)


def kill_a_primary_and_restart_it(deployment, _, dice):
    pair, began = dice.choice(deployment.pairs), time.monotonic()
    pair.primary.kill()
    pair.primary.start()
    return _resumed(deployment, dice.choice(deployment.servers), began)


def kill_a_standby_and_restart_it(deployment, _, dice):
    pair, began = dice.choice(deployment.pairs), time.monotonic()
    pair.standby.kill()
    time.sleep(1)
    pair.standby.start()
    return _resumed(deployment, dice.choice(deployment.servers), began)


def cut_connections_during_commit(deployment, _, dice):
    """Timed from the last cut."""
    pair = dice.choice(deployment.pairs)
    for _ in range(10):
        for link in pair.links:
            link.lose_reply_to(dice.choice([r"{\"key\":", "COMMIT"]))
        time.sleep(0.15)
    return _resumed(deployment, dice.choice(deployment.servers), time.monotonic())


def fill_the_disk_of_a_primary(deployment, _, dice):
    """Timed from when there is room again."""
    primary, server = dice.choice(deployment.pairs).primary, dice.choice(deployment.servers)
    with filled(primary.folder.parent):
        eventually(lambda: _says_that_a_shard_is_down(server))
        time.sleep(_TROUBLE_SECONDS)
    began = time.monotonic()
    primary.start_if_it_has_died()  # It stops if it cannot write its own log.
    return _resumed(deployment, server, began)


def make_a_clock_jump(deployment, _, dice):
    """A server's or a primary's, by 40 days. Timed from when it is set right."""
    server = dice.choice(deployment.servers)
    clock = deployment.clocks[dice.choice([server, dice.choice(deployment.pairs).primary])]
    clock.set(timedelta(days=dice.choice([-40, 40])))
    try:
        eventually(lambda: _says_that_a_shard_is_down(server))
        time.sleep(_TROUBLE_SECONDS)
    finally:
        clock.set(timedelta())
    return _resumed(deployment, server, time.monotonic())


def stall_callers(deployment, _, dice):
    """Timed while they are still there."""
    server = dice.choice(deployment.servers)
    with Stalls(server.url) as stalls:
        for sent in [*ways_to_stall(ADMIN_KEY).values()] * _STALLS_OF_EACH_KIND:
            stalls.open(sent)
        seconds = _resumed(deployment, server, time.monotonic())
        time.sleep(_TROUBLE_SECONDS)
    return seconds


def restore_a_backup(deployment, workload, dice):
    """To before the last seal. Timed from the loss, until all that was lost is sent again."""
    workload.stop()
    deployment.kill_servers()  # In the middle of whatever the clients gave up on.
    for pair in deployment.pairs:
        pair.back_up()
    backup = workload.note_backup()
    deployment.start_servers()

    workload.start()
    time.sleep(_TROUBLE_SECONDS)
    workload.stop()
    deployment.books.seal()

    began = time.monotonic()
    deployment.kill_servers()
    for pair in deployment.pairs:
        pair.restore()
    deployment.run("audit", "record-loss", "--reason", "a backup was restored")
    deployment.start_servers()
    workload.send_again_since(backup)
    workload.start()
    return _resumed(deployment, dice.choice(deployment.servers), began)


def _resumed(deployment, server, began):
    deployment.wait_for_writes(server)
    return time.monotonic() - began


def _says_that_a_shard_is_down(server):
    answer = Bookkeeper(server.url).http.get("/readyz")
    return answer.status_code == 503 or answer.json()["shards_down"]


# With the seconds in which writes are meant to resume.
FAULTS = {
    kill_a_server: 10,
    kill_each_kind_of_process: 10,
    pause_a_server: 10,
    kill_a_primary_and_promote_its_standby: 30,
    kill_a_primary_and_restart_it: 30,
    kill_a_standby_and_restart_it: 30,
    cut_connections_during_commit: 10,
    fill_the_disk_of_a_primary: 30,
    make_a_clock_jump: 10,
    stall_callers: 10,
    restore_a_backup: 60,
}


def out_of_reach():
    """Return the faults that this machine cannot cause, each with what it would take."""
    needs = {
        fill_the_disk_of_a_primary: ("root, to mount a small disk", can_mount()),
        make_a_clock_jump: ("libfaketime", clocks.LIBRARIES),
    }
    return {fault: need for fault, (need, is_met) in needs.items() if not is_met}
