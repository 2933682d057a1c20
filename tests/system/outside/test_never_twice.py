"""Payments, payouts and transfers through lost webhooks, meddling, crashes and restores."""

import os
import random

import pytest

from tests.system.outside import reckoning
from tests.system.outside.business import Business
from tests.system.outside.deployment import Deployment

SEEDS = os.environ.get("SEEDS", "1").split()
STEPS = 25  # Between one fault and the next.


@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", SEEDS)
def test_every_partys_books_agree_and_nobody_is_charged_or_paid_twice(cluster, tmp_path, seed):
    dice = random.Random(f"{seed} on {cluster.shards}")
    with Deployment(cluster, tmp_path) as deployment:
        business = Business(deployment, dice)
        business.open()
        for provider_has_forgotten in dice.sample([False, True], 2):
            business.work(STEPS)
            business.crash(back_up=True)
            business.work(STEPS)
            business.crash(back_up=False)
            business.work(STEPS)
            business.restore(provider_has_forgotten=provider_has_forgotten)
        business.work(STEPS)
        business.pay_sellers()

        reckoning.all_books_agree(business)
        reckoning.nobody_was_charged_or_paid_twice(business)
        verified = deployment.verify()
        assert verified.returncode == 0, verified.stdout + verified.stderr
        deployment.database.audit()

    # A run that never reached these would prove nothing.
    reached = ("refund_payment", "lost webhook", "confirm_payout_run", "send_transfer")
    assert all(business.tried[step] for step in (*reached, "managed_entry")), business.tried
