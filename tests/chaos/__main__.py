import random
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Annotated

import cyclopts

from tests.chaos import checker
from tests.chaos.clients import HOLD_SECONDS, Client
from tests.chaos.deployment import FAULTS, Deployment
from tests.chaos.history import History
from tests.chaos.plants import PLANTS
from tests.support.audit import audit
from tests.support.bookkeeper import Bookkeeper
from tests.support.regions import NAMES
from tests.support.servers import eventually

_CLIENTS = 8
_FUNDS = 500

Rounds = Annotated[int, cyclopts.Parameter(validator=cyclopts.validators.Number(gte=1, lte=100))]


def main(*, seed: int = 1, rounds: Rounds = 1):
    """Each round has every fault once. The seed fixes their order and the clients' choices."""
    with tempfile.TemporaryDirectory(prefix="bahi-chaos-") as folder, ExitStack() as stack:
        deployment = Deployment(stack, Path(folder))
        history = open_wallets(deployment, seed)
        resumed = wreak_havoc(deployment, history, seed, rounds)
        wait_until_quiet(deployment)
        history.rows = deployment.rows()
        findings = checker.findings(history) + crashes(deployment)
        if findings:
            sys.exit("\n".join([f"Seed {seed} found {len(findings)} faults:", *findings[:50]]))
        audit(*deployment.databases)
    show_that_the_checker_can_fail(history)
    report(history, resumed)


def open_wallets(deployment, seed):
    books = Bookkeeper(deployment.servers[0].url)
    wallets = [books.open("wallet:of", no_overdraft=True, shard=region) for region in NAMES * 4]
    history = History(wallets, _FUNDS * len(wallets))
    banker = Client("banker", seed, [books.url], history)
    for wallet in wallets:
        banker.fund(books.bank, wallet, _FUNDS)
    return history


def wreak_havoc(deployment, history, seed, rounds):
    dice, stop, resumed = random.Random(seed), threading.Event(), defaultdict(list)
    urls = [server.url for server in deployment.servers]
    clients = [Client(f"client{number}", seed, urls, history) for number in range(_CLIENTS)]
    with ThreadPoolExecutor(_CLIENTS) as threads:
        working = [threads.submit(client.work_until, stop) for client in clients]
        try:
            for _ in range(rounds):
                for fault in dice.sample(list(FAULTS), len(FAULTS)):
                    time.sleep(1 + dice.random())
                    resumed[fault].append(seconds := fault(deployment, dice))
                    print(f"{_words(fault)}: writes resumed in {seconds:.1f} s", file=sys.stderr)
            time.sleep(1)
        finally:
            stop.set()
    for client in working:
        client.result()
    return resumed


def wait_until_quiet(deployment):
    time.sleep(HOLD_SECONDS)
    unfinished = "SELECT FROM holds WHERE status = 'pending' UNION ALL SELECT FROM reserves"
    eventually(lambda: not any(it.on_each_shard(unfinished) for it in deployment.databases))
    eventually(lambda: not Bookkeeper(deployment.servers[0].url, deadline_s=30).in_transit())


def crashes(deployment):
    lines = [line for server in deployment.servers for line in server.log.splitlines()]
    return [line for line in lines if "Traceback" in line or "journals_disagree" in line]


def show_that_the_checker_can_fail(history):
    for plant, words in PLANTS.items():
        if not any(words in finding for finding in checker.findings(plant(history))):
            sys.exit(f"The checker missed a planted fault: {_words(plant)}.")


def report(history, resumed):
    print("| Fault | Survived | Median s to resume | Longest | Target |\n|---|---|---|---|---|")
    for fault, target in FAULTS.items():
        times = resumed[fault]
        verdict = f"{target}, {'met' if max(times) < target else 'missed'}"
        cells = [_words(fault), len(times), f"{median(times):.1f}", f"{max(times):.1f}", verdict]
        print(f"| {' | '.join(map(str, cells))} |")
    answers = Counter(answer for write in history.writes for answer in write.attempts)
    print(
        f"\nNo fault in {len(history.writes):,} writes, {len(history.reads):,} balances and "
        f"{len(history.totals):,} totals. The checker caught all {len(PLANTS)} planted ones.\n"
        f"Answers: {', '.join(f'{count:,} {answer}' for answer, count in answers.most_common())}."
    )


def _words(function):
    return function.__name__.replace("_", " ").capitalize()


cyclopts.run(main)
