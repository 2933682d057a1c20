import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Annotated

import cyclopts

from tests.support.audit import audit
from tests.support.servers import eventually
from tests.system.chaos import checker
from tests.system.chaos.clients import HOLD_SECONDS
from tests.system.chaos.deployment import Deployment
from tests.system.chaos.faults import FAULTS, out_of_reach
from tests.system.chaos.plants import PLANTS
from tests.system.chaos.workload import Workload
from tests.system.outside import reckoning

Rounds = Annotated[int, cyclopts.Parameter(validator=cyclopts.validators.Number(gte=1, lte=100))]

_UNFINISHED = """
SELECT FROM holds WHERE status = 'pending' AND expires_at < now() + interval '1 minute'
UNION ALL SELECT FROM reserves
"""


def main(*, seed: int = 1, rounds: Rounds = 1, only: list[str] | None = None):
    """Each round has every fault once. The seed fixes their order and the clients' choices.

    Parameters
    ----------
    only
        A word of the name of each fault that is wanted.
    """
    faults = choose_faults(only or [""])
    with tempfile.TemporaryDirectory(prefix="bahi-chaos-") as folder, ExitStack() as stack:
        deployment = Deployment(stack, Path(folder))
        workload = Workload(deployment, seed)
        dice = random.Random(seed)
        order = [fault for _ in range(rounds) for fault in dice.sample(faults, len(faults))]
        resumed = wreak_havoc(deployment, workload, order, dice)
        judge(deployment, workload, seed)
    show_that_the_checker_can_fail(workload.history)
    report(workload, resumed)


def choose_faults(words):
    left_out = out_of_reach()
    for fault, need in left_out.items():
        print(f"{_words(fault)}: left out, since it needs {need}.", file=sys.stderr)
    possible = [fault for fault in FAULTS if fault not in left_out]
    return [fault for fault in possible if any(word in fault.__name__ for word in words)]


def wreak_havoc(deployment, workload, faults, dice):
    resumed = defaultdict(list)
    workload.start()
    try:
        for number, fault in enumerate(faults, start=1):
            time.sleep(0.5 + dice.random())
            resumed[fault].append(seconds := fault(deployment, workload, dice))
            progress = f"{number} of {len(faults)}"
            print(f"{progress}. {_words(fault)}: resumed in {seconds:.1f} s", file=sys.stderr)
            workload.raise_any_failure()
        time.sleep(1)
    finally:
        workload.stop()
    return resumed


def judge(deployment, workload, seed):
    reckoning.all_books_agree(workload.business)
    reckoning.nobody_was_charged_or_paid_twice(workload.business)
    wait_until_quiet(deployment)
    workload.history.rows = deployment.rows()
    findings = checker.findings(workload.history) + crashes(deployment)
    if findings:
        sys.exit("\n".join([f"Seed {seed} found {len(findings)} faults:", *findings[:50]]))
    audit(*deployment.databases)
    deployment.books.seal()
    deployment.run("verify")


def wait_until_quiet(deployment):
    time.sleep(HOLD_SECONDS)
    databases = deployment.databases
    eventually(lambda: not any(database.on_each_shard(_UNFINISHED) for database in databases))
    eventually(lambda: not deployment.books.in_transit())


def crashes(deployment):
    lines = [line for server in deployment.servers for line in server.log.splitlines()]
    return [line for line in lines if "Traceback" in line or "journals_disagree" in line]


def show_that_the_checker_can_fail(history):
    for plant, words in PLANTS.items():
        if not any(words in finding for finding in checker.findings(plant(history))):
            sys.exit(f"The checker missed a planted fault: {_words(plant)}.")


def report(workload, resumed):
    print("| Fault | Survived | Median s to resume | Longest | Target |\n|---|---|---|---|---|")
    for fault, target in FAULTS.items():
        if times := resumed[fault]:
            verdict = f"{target}, {'met' if max(times) < target else 'missed'}"
            cells = [len(times), f"{median(times):.1f}", f"{max(times):.1f}", verdict]
            print(f"| {_words(fault)} | {' | '.join(map(str, cells))} |")
    history, business = workload.history, workload.business
    answers = Counter(answer for write in history.writes for answer in write.attempts)
    print(
        f"\nNo fault in {len(history.writes):,} writes, {len(history.reads):,} balances, "
        f"{len(history.totals):,} totals, {len(business.orders):,} payments and "
        f"{len(business.transfers):,} transfers between banks. "
        f"The checker caught all {len(PLANTS)} planted ones.\n"
        f"Answers: {', '.join(f'{count:,} {answer}' for answer, count in answers.most_common())}."
    )


def _words(function):
    return function.__name__.replace("_", " ").capitalize()


cyclopts.run(main)
