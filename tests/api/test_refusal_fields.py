"""A refusal says in fields what it concerns, so that nobody has to read its wording."""

import pytest

from bahi.client import errors
from bahi.domain.errors import Code, prefixed, with_amounts
from bahi.domain.money import Currency, message_of
from tests.support.bookkeeper import transfer, unique, wire


def test_a_refusal_and_its_replay_have_the_same_fields(books):
    wallet, key = books.wallet(1000), unique()
    first = books.send("/v1/entries", wire(wallet, books.bank, 125_050), key).json()
    assert first == {
        "title": first["title"],
        "status": 422,
        "code": "insufficient_funds",
        "detail": f"{wallet} has 1000 available and needs 125050 (minor units of INR)",
        "message": f"{wallet} has 10.00 INR available and needs 1,250.50 INR",
        "account": wallet,
        "currency": "INR",
        "amount": 125_050,
        "amounts": {"available": 1000},
    }

    books.deposit(wallet, 500_000)
    replay = books.send("/v1/entries", wire(wallet, books.bank, 125_050), key)
    assert (replay.headers["idempotent-replayed"], replay.json()) == ("true", first)
    [listed] = books.refusals(idempotency_key=key)
    assert (listed.account, listed.amount, listed.message) == (wallet, 125_050, first["message"])


def test_a_refusal_that_was_stored_without_fields_still_replays(books, database):
    wallet, key = books.wallet(), unique()
    first = books.send("/v1/entries", wire(wallet, books.bank, 5), key).json()
    with database.session() as session:
        session.execute("SET session_replication_role = replica")
        session.on_each_shard("UPDATE refusals SET facts = NULL WHERE key = $1", key)

    replay = books.send("/v1/entries", wire(wallet, books.bank, 5), key).json()
    assert replay["detail"] == replay["message"] == first["detail"]
    assert "amount" not in replay


@pytest.mark.parametrize("atomic", [False, True])
def test_an_item_of_a_batch_has_the_fields(books, atomic):
    wallet = books.wallet(10)
    item = wire(wallet, books.bank, 25, idempotency_key=unique())
    answer = books.send("/v1/entries/batch", {"atomic": atomic, "entries": [item]}).json()
    problem = answer if atomic else answer["results"][0]["error"]
    assert (problem["account"], problem["amount"]) == (wallet, 25)
    assert problem["amounts"] == {"available": 10}


def test_the_client_raises_the_fields_in_a_currency_that_was_just_registered(books):
    books.register_currency("WEI_TEST", 18)
    wallet = books.open("wallet", currency="WEI_TEST", no_overdraft=True)
    shop, key = books.open("shop", currency="WEI_TEST"), unique()
    for _ in range(2):
        with pytest.raises(errors.InsufficientFunds) as caught:
            books.post(transfer(wallet, shop, 10**30 + 1, "WEI_TEST"), idempotency_key=key)
        refusal = caught.value
        assert (refusal.account, refusal.currency) == (wallet, "WEI_TEST")
        assert (refusal.amount, refusal.amounts) == (10**30 + 1, {"available": 0})
        assert refusal.message.endswith("needs 1,000,000,000,000.000000000000000001 WEI_TEST")


@pytest.mark.parametrize(
    ("body", "field"),
    [
        (wire("a", "b", 0), "postings[0].amount"),
        (wire("a", "b", 1.5), "postings[0].amount"),
        (wire("a", "not a name", 1), "postings[1].account"),
        ({"postings": [{"account": "a", "amount": 1}]}, "postings[0].currency"),
        (wire("a", "b", 1, effective_at="yesterday"), "effective_at"),
        (wire("a", "b", 1, colour="red"), "colour"),
    ],
)
def test_an_invalid_request_names_its_field(books, body, field):
    problem = books.send("/v1/entries", body).json()
    assert (problem["code"], problem["field"]) == ("invalid_request", field)


def test_a_frozen_or_unknown_account_is_named(books):
    frozen = books.wallet(5)
    books.change_account(frozen, status="frozen")
    for account in (frozen, unique("nobody")):
        with pytest.raises(errors.Refused) as caught:
            books.pay(account, books.bank, 1)
        assert caught.value.account == account


def test_the_command_line_shows_decimals(books, bahi):
    wallet = books.wallet(1000)
    books.send("/v1/entries", wire(wallet, books.bank, 1250))
    assert f"{wallet} has 10.00 INR available and needs 12.50 INR" in bahi("refusals", "list")


def test_a_callers_braces_stay_text():
    refusal = with_amounts(
        Code.LIMIT_EXCEEDED, "{kind}: {amount}", "INR", kind="{amount}{", amount=5
    )
    refusal = prefixed("{0} ", refusal)
    assert refusal.detail == "{0} {amount}{: 5 (minor units of INR)"
    message = message_of(refusal.detail, refusal.facts, {"INR": Currency("INR", 2)})
    assert message == "{0} {amount}{: 0.05 INR"
    assert message_of(refusal.detail, refusal.facts, {}) == refusal.detail
