"""Comparing the ledger with the provider's, the network's and the bank's own books."""

import json
from collections import Counter

from tests.features.payments.shop import BANK, CLEARING, FEES, RECEIVABLE, SUSPENSE
from tests.support.servers import eventually
from tests.system.outside.business import FEE, SAVERS, SAVINGS, SELLERS

RAILS = ("imps", "neft")

_ON_THE_NETWORK = """
SELECT id, rail, CASE WHEN fate = 'inward' THEN amount ELSE -amount END AS amount,
    settled_at IS NOT NULL AND returned_at IS NULL AS has_moved
FROM sandbox_rail_payments
"""


def nobody_was_charged_or_paid_twice(business):
    """This goes by the outside parties' books alone."""
    sandbox = business.deployment.sandbox
    intents = _intents(sandbox)
    assert _repeated(intent["amount"] for intent in intents) == []
    assert {intent["amount"] for intent in intents} == set(business.orders)
    assert _repeated(refund["amount"] for intent in intents for refund in intent["refunds"]) == []
    assert _repeated(row["amount"] for row in sandbox.query(_ON_THE_NETWORK)) == []


def all_books_agree(business):
    """Wait for the ledger to hear of everything, and fail with what still differs."""
    differences = {}

    def agree():
        for rail in RAILS:
            business.books.sandbox_cycle(rail)
        figures = _of_payments(business) | _of_payouts(business) | _of_transfers(business)
        differences.clear()
        differences.update({name: pair for name, pair in figures.items() if pair[0] != pair[1]})
        return not differences

    try:
        eventually(agree, 90)
    except AssertionError:
        raise AssertionError(f"ours and theirs differ: {differences}") from None


def _of_payments(business):
    """Each figure is the ledger's, and then what the outside books make it."""
    books, intents = business.books, _intents(business.deployment.sandbox)
    fees, by_hand = _by_payment(books, FEES), _posted_by_hand(books)
    received = _by_payment(books, RECEIVABLE)
    owed = Counter({seller: by_hand[seller] for seller in SELLERS})
    figures = {}
    for intent in intents:
        id, moves = intent["metadata"]["bahi_payment_id"], intent["transactions"]
        gross = sum(move["gross"] for move in moves)
        figures[id] = (received.pop(id, 0), gross)
        figures[f"the fee of {id} is within its bounds"] = (0 <= -fees[id] <= FEE, True)
        owed[business.orders[intent["amount"]]] += gross + fees[id]
    for line in _paid_by_the_bank(business):
        owed[line.account] -= line.amount

    still_held = [intent["amount"] for intent in intents if intent["status"] == "requires_capture"]
    return figures | {
        **{seller: (books.posted(seller), owed[seller]) for seller in SELLERS},
        "payments that the provider lacks": (dict(received), {}),
        "authorised": (books.balance(RECEIVABLE).pending_debits, sum(still_held)),
        "unrecorded": (list(books.unrecorded_payments()), []),
        SUSPENSE: (books.posted(SUSPENSE), 0),
    }


def _of_payouts(business):
    paid = sum(line.amount for line in _paid_by_the_bank(business))
    books = business.books
    return {BANK: (books.posted(BANK), -paid), CLEARING: (books.posted(CLEARING), 0)}


def _of_transfers(business):
    books = business.books
    moved = [row for row in business.deployment.sandbox.query(_ON_THE_NETWORK) if row["has_moved"]]
    amounts = {row["id"]: row["amount"] for row in moved}
    savings, unapplied = dict.fromkeys(SAVERS, SAVINGS), 0
    for transfer in books.transfers():
        amount = amounts.pop(transfer.network_id or transfer.id, 0)
        if transfer.direction == "inward":
            savings[transfer.payee] += amount
        elif transfer.cancelled_at:  # If the network paid it all the same, a person must be told.
            unapplied -= amount if transfer.unapplied else 0
        else:
            savings[transfer.payer] += amount - sum(transfer.charges.values())

    settled = {rail: sum(row["amount"] for row in moved if row["rail"] == rail) for rail in RAILS}
    positions = [rail for rail in books.rails() if rail.name in RAILS]
    return {
        **{saver: (books.posted(saver), savings[saver]) for saver in SAVERS},
        **{rail: (books.posted(f"network_settlement:{rail}"), settled[rail]) for rail in RAILS},
        "what the network moved for no transfer": (amounts, {}),
        "in flight": ([(rail.in_flight, rail.suspense) for rail in positions], [(0, 0)] * 2),
        "unapplied": (_unapplied(books), -unapplied),
    }


def _unapplied(books):
    accounts = {rail["unapplied"] for rail in books.bank_settings()["rails"].values()}
    return sum(books.posted(account) for account in accounts)


def _intents(sandbox):
    rows = sandbox.query("SELECT document FROM sandbox_intents")
    return [json.loads(document) for [document] in rows]


def _paid_by_the_bank(business):
    lines = (line for file in business.bank_files.values() for line in file)
    return [line for line in lines if line.id not in business.returned]


def _by_payment(books, account):
    """Debits less credits."""
    sums = Counter()
    for line in books.statement(account).lines:
        sums[(line.metadata or {}).get("payment_id")] += line.amount
    return sums


def _posted_by_hand(books):
    """Credits less debits, by account. Every entry that is made by hand has a leg on the cash."""
    sums = Counter()
    for entry in books.entries(account="cash"):
        for posting in entry.postings if entry.type != "hold" else ():
            sums[posting.account] -= posting.amount
    return sums


def _repeated(amounts):
    return [amount for amount, times in Counter(amounts).items() if times > 1]
