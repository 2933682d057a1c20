"""A payment's id comes from its key, so no retention may free that key."""

import pytest

from bahi.client import errors
from tests.features.payments.shop import Shop
from tests.support.bookkeeper import wire
from tests.support.servers import eventually


def test_a_payments_key_outlives_the_retention(serve, new_database):
    server = serve(*new_database.flags, "--sandbox", "--key-retention-days", "35")
    shop = Shop(server.url, new_database)
    sellers = [shop.open_account(f"seller:{n}", "liability", "INR").name for n in range(6)]
    payments = [shop.sell(seller, idempotency_key=f"order of {seller}") for seller in sellers]
    shop.send("/v1/entries", wire(shop.wallet(), shop.bank, 1), "refused long ago")
    shop.comes_to_rest()
    server.stop()
    new_database.execute_on_each_shard("""
        SET session_replication_role = replica;
        UPDATE changes SET created_at = created_at - interval '40 days';
        UPDATE refusals SET created_at = created_at - interval '40 days';
        UPDATE passed_keys SET passed_at = passed_at - interval '40 days';
    """)
    server.start()
    forgettable = "SELECT FROM passed_keys WHERE isfinite(passed_at) UNION ALL SELECT FROM refusals"
    eventually(lambda: not new_database.on_each_shard(forgettable))

    for seller, other, payment in zip(sellers, sellers[::-1], payments, strict=True):
        key = f"order of {seller}"
        assert shop.sell(seller, idempotency_key=key) == payment
        with pytest.raises(errors.IdempotencyConflict):
            shop.sell(other, idempotency_key=key)
        with pytest.raises(errors.IdempotencyConflict):
            shop.deposit(other, 1, idempotency_key=key)
