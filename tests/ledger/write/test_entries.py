"""An entry comes back from the database as it was written, whatever its amounts and text."""

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from bahi.client import errors
from tests.support.bookkeeper import transfer

LARGEST = 10**36 - 1


def test_an_entry_comes_back_with_each_accounts_version_and_balance(books):
    wallet = books.wallet(funds=100)
    entry = books.pay(
        wallet, books.bank, 30, kind="withdrawal", reference="w_1", source={"by": "x"}
    )

    assert [(posting.version, posting.balance_after) for posting in entry.postings] == [
        (2, 70),
        (2, 70),
    ]
    assert (entry.status, entry.principal) == ("posted", "admin")
    assert entry.effective_at == entry.created_at
    assert books.entry(entry.id) == entry


def test_the_largest_amounts_stay_exact_until_the_turnover_is_full(books):
    wallet = books.wallet()
    books.post(transfer(books.bank, wallet, LARGEST) * 50)
    books.post(transfer(books.bank, wallet, LARGEST) * 50)

    with pytest.raises(errors.LimitExceeded, match="38 digits"):
        books.deposit(wallet, LARGEST)
    with pytest.raises(errors.InvalidRequest, match="36"):
        books.deposit(wallet, LARGEST + 1)
    assert books.posted(wallet) == books.statement(wallet).closing_balance == 100 * LARGEST
    assert next(books.trial_balance(wallet).rows).closing == 100 * LARGEST


def test_javascript_never_gets_a_number_that_it_would_round(books):
    wallet = books.wallet()

    def as_javascript_reads_it():
        text = books.http.get(f"/v1/accounts/{wallet}/balance").text
        return json.loads(text, parse_int=float)["posted"]

    books.deposit(wallet, 2**53 - 1)
    assert as_javascript_reads_it() == 2**53 - 1
    books.deposit(wallet, 2)
    assert as_javascript_reads_it() == str(2**53 + 1)


def test_text_comes_back_unchanged(books):
    text = "back\\slash \\u0000 \"quoted\" 'x'; -- %s %% $1 {a,b} NULL \n 🙂"
    metadata = {"note": text, text: [Decimal("1.50"), 10**30, None, True]}
    entry = books.deposit(books.wallet(), 1, metadata=metadata, reference=text, kind="NULL")

    [stored] = books.entries(reference=text)
    assert (stored.id, stored.metadata, stored.kind) == (entry.id, metadata, "NULL")
    assert "1.50," in books.http.get(f"/v1/entries/{entry.id}").text


def test_an_entry_may_be_dated_far_back_but_only_five_minutes_ahead(books):
    wallet, now = books.wallet(), datetime.now(UTC)
    books.deposit(wallet, 1, effective_at="1900-01-01T00:00:00Z")
    books.deposit(wallet, 2, effective_at=now + timedelta(minutes=4))
    for too_far in (
        now + timedelta(minutes=10),
        "1899-12-31T23:59:59Z",
        "0001-01-01T00:00:00+05:00",
    ):
        with pytest.raises(errors.InvalidRequest, match="effective_at"):
            books.deposit(wallet, 4, effective_at=too_far)

    assert books.posted(wallet) == books.statement(wallet).closing_balance == 3
    assert books.posted(wallet, as_of=now) == 1


def test_an_id_that_was_never_issued_names_nothing(books):
    real = books.deposit(books.wallet(), 1).id
    from_another_history = "je_" + "0" * 14 + real[17:]
    for id in (from_another_history, real[:-12] + "f" * 12, "nonsense", "../accounts"):
        with pytest.raises(errors.NotFound):
            books.entry(id)
