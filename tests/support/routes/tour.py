"""A story that calls every route of the API, with requests that succeed, on things that exist.

Its `call` takes a method, a route's path, and then the body and the value for the path. Other
keywords are the query, but for `key`, the `status` to expect, and the role that a request `needs`
where that is above its route's. It gives the answer's JSON.
"""

import json
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from bahi.client.errors import AwaitingApproval
from bahi.client.imports import controls_of
from bahi.server.features import ROUTES
from tests.features.banking.branch import example_bank
from tests.support.bookkeeper import unique, wire
from tests.support.charts import event, example_chart, order, with_commission

# With no background work, so that a webhook to a made-up URL is never called.
SERVER_FLAGS = ("--role", "api", "--sandbox")
WORKER_FLAGS = ("--role", "worker", "--sandbox")
HUGE = str(10**30)


def tour(call, books, start_worker):
    wallet = keep_books(call, books)
    for story in (send_events, take_payments, listen, move_in, keep_control, face_the_auditor):
        story(call, books, wallet)
    start_worker()  # By now there is no webhook.
    reconcile(call, books, wallet)
    run_a_bank(call, books)
    for route in ROUTES:
        if route.method == "GET" and not route.parameter and not needs_a_query(route):
            call("GET", route.path)


def needs_a_query(route):
    return route.query and any(field.required for field in msgspec.structs.fields(route.query))


def keep_books(call, books):
    bank, wallet, other = books.bank, books.name("wallet"), books.wallet()
    limit = {"direction": "debit", "per": "day", "max_count": 100}
    account = {"name": wallet, "type": "liability", "currency": "INR", "no_overdraft": True}
    call("POST", "/v1/accounts", {**account, "limits": [limit], "metadata": {"tier": 1}})
    call(
        "POST", "/v1/accounts/batch", {"accounts": [{**account, "name": books.name("wallet")}, {}]}
    )
    call(
        "PATCH",
        "/v1/accounts/{name}",
        {"ceiling": HUGE + "0", "fx": True},
        wallet,
        needs="operator",
    )
    call("PATCH", "/v1/accounts/{name}", {"metadata": {"tier": 2}}, wallet)
    call("POST", "/v1/currencies", {"code": "POINTS", "scale": 0})
    call("GET", "/v1/currencies/{code}", at="POINTS")
    call("POST", "/v1/metadata-keys", {"name": "order"})
    key = call("POST", "/v1/keys", {"principal": "auditor", "role": "reader"})
    call("POST", "/v1/keys/{id}/revoke", at=key["id"])
    call("POST", "/v1/console-links")

    call("POST", "/v1/entries", wire(bank, wallet, 1), dry_run="true")
    call("POST", "/v1/entries", wire(wallet, bank, 5), key="early", status=422)
    call("POST", "/v1/entries", wire(other, bank, 5, force=True), needs="operator")
    paid = call("POST", "/v1/entries", wire(bank, wallet, int(HUGE), metadata={"order": 1}))
    wrong = call("POST", "/v1/entries", wire(bank, wallet, 7, source={"type": "typo"}))
    call("GET", "/v1/refusals")
    call("POST", "/v1/events/missing", {"ids": ["early"]})
    call("POST", "/v1/refusals/redrive", {"refused_key": "early", "reason": "funded now"})
    call("POST", "/v1/entries/{id}/refund", {"amount": 5}, paid["id"])
    call("POST", "/v1/entries/{id}/reverse", {"reason": "a typo"}, wrong["id"])
    item = wire(bank, wallet, 1, idempotency_key=unique())
    call("POST", "/v1/entries/batch", {"entries": [item, {}]})
    hold = call("POST", "/v1/entries", wire(wallet, bank, 50, mode="pending"))
    call("POST", "/v1/entries/{id}/adjust", {"amount": 60}, hold["id"])
    call("POST", "/v1/entries/{id}/post", {"amount": 10, "final": False}, hold["id"])
    call("GET", "/v1/accounts/{name}/holds", at=wallet)
    call("POST", "/v1/entries/{id}/void", {}, hold["id"])

    for entry in (paid, wrong, hold):
        call("GET", "/v1/entries/{id}", at=entry["id"])
    for part in ("", "/changes", "/balance", "/postings"):
        call("GET", "/v1/accounts/{name}" + part, at=wallet)
    call("GET", "/v1/accounts/{name}/postings", at=wallet, format="csv")
    for format in ("csv", "json"):
        call("GET", "/v1/reports/trial-balance", format=format)
    moments = {"as_of": hold["created_at"], "first_known_at": paid["created_at"]}
    call("GET", "/v1/accounts/{name}/restatement", at=wallet, **moments)
    call("GET", "/v1/balances", accounts=f"{bank},{wallet}", as_of=paid["created_at"])
    call("GET", "/v1/reports/totals", prefix=wallet)
    return wallet


def reconcile(call, books, wallet):
    provider = books.open("receivable", "asset")
    books.pay(provider, wallet, int(HUGE), reference="pay_1")
    books.pay(provider, wallet, 500, reference="pay_2")
    call("POST", "/v1/recon-sources", {"name": "psp", "kind": "provider", "account": provider})
    today = books.entry(books.deposit(wallet, 1).id).created_at.date()
    lines = [f"{today},{line}" for line in ("5.00,other", "7.00,pay_3", "8.00,pay_4")]
    report = "\n".join(["date,amount,reference", *lines]).encode()
    file = call("POST", "/v1/statement-files", report, source="psp")["id"]
    assert books.wait_for_file(file).status == "done"

    call("POST", "/v1/reconciliation/run")
    pair = [item.id for item in books.recon_items() if item.amount == 500]
    why = {"reason": "the same payment"}
    [matched, _] = call("POST", "/v1/matches", {"items": pair, **why})["items"]
    call("POST", "/v1/matches/{id}/undo", why, matched["match"])
    first, second, *_ = (case.id for case in books.cases())
    call("PATCH", "/v1/cases/{id}", {"owner": "finance"}, first)
    call("POST", "/v1/cases/{id}/notes", {"text": "asked the provider"}, first)
    call("POST", "/v1/cases/{id}/resolve", {"account": wallet, "reason_code": "lost", **why}, first)
    call("POST", "/v1/cases/{id}/dismiss", {"reason_code": "test", **why}, second)
    call("GET", "/v1/cases/{id}", at=first)
    call("GET", "/v1/traces", reference="pay_1")
    for format in ("csv", "json"):
        call("GET", "/v1/recon-sources/{id}/clearing", at="psp", format=format)
    for path in ("/v1/recon-items", "/v1/cases", "/v1/statement-files", "/v1/recon-sources"):
        call("GET", path)
    call("GET", "/v1/statement-files/{id}", at=file)
    call("POST", "/v1/statement-files/{id}/withdraw", why, file)
    for method in ("GET", "DELETE"):
        call(method, "/v1/recon-sources/{id}", at="psp")


def run_a_bank(call, books):
    first_of_month = books.deposit(books.wallet(), 1).created_at.date().replace(day=1)
    day = str(first_of_month - timedelta(days=1))
    books.apply_chart(example_chart("bank"))
    call("POST", "/v1/bank", json.loads(msgspec.json.encode(example_bank(since=day))))
    saver = books.open_account(f"deposit:{unique()}").name
    books.deposit(saver, int(HUGE), effective_at=f"{day}T00:00:00Z")
    order = {"from": saver, "to": "50100", "amount": 7, "currency": "INR"}
    order |= {"rail": "neft", "bank": "HDFC0000001"}

    monthly = {"start": str(first_of_month), "every": "month", "transfer": order}
    plan = call("POST", "/v1/schedules", monthly)["id"]
    call("POST", "/v1/end-of-day", {"through": day})
    assert books.wait_for_end_of_day(day).step == "done"
    call("GET", "/v1/end-of-day/{id}", at=day)
    for part in ("", "/attempts"):
        call("GET", "/v1/schedules/{id}" + part, at=plan)
    call("POST", "/v1/schedules/{id}/cancel", at=plan)
    for part in ("/interest", "/statements"):
        call("GET", "/v1/accounts/{name}" + part, at=saver)
    for format in ("csv", "json"):
        call("GET", "/v1/accounts/{name}/statement", at=saver, through=day, format=format)

    sent = call("POST", "/v1/transfers", order)["id"]
    call("POST", "/v1/rails/{id}/collect", {}, "neft")
    call("POST", "/v1/sandbox/cycles", {"rail": "neft"})
    call("GET", "/v1/transfers/{id}", at=sent)
    statuses = [{"id": sent, "status": "credited"}]
    call("POST", "/v1/rails/{id}/statuses", {"statuses": statuses}, "neft")
    cycle = {"cycle": "1", "lines": [{"id": sent, "amount": 7}]}
    call("POST", "/v1/rails/{id}/settlements", cycle, "neft")
    inward = {"id": "UTR1", "from": "50100", "to": saver, "amount": 5, "bank": "HDFC0000001"}
    call("POST", "/v1/rails/{id}/inward", {"payments": [inward]}, "neft")
    call("POST", "/v1/sandbox/inward", {"rail": "neft", "to": saver, "amount": 5})
    call("GET", "/v1/sandbox/rail-statement", rail="neft")
    call("POST", "/v1/transfers/{id}/cancel", at=call("POST", "/v1/transfers", order)["id"])
    leaver = books.open_account(f"deposit:{unique()}").name
    call("POST", "/v1/accounts/{name}/close", {"to": saver}, leaver)
    call("GET", "/v1/accounts/{name}/closure", at=leaver)


def send_events(call, books, wallet):
    call("POST", "/v1/chart", example_chart("marketplace"))
    sale = event("payment.captured", order("4471"))
    call("POST", "/v1/events", {"type": sale["type"], "data": sale["data"]})
    call("POST", "/v1/events/batch", {"events": [sale, {}]})
    call("POST", "/v1/events/missing", {"ids": [sale["id"], "lost"]})
    trial = {"from": "2026-01-01", "chart": with_commission(example_chart("marketplace"), "6%", 2)}
    call("POST", "/v1/templates/{template}/replay", trial, sale["type"])
    texts = [json.dumps(event("payment.captured", order("4471"))), "{"]
    messages = [{"position": str(n), "text": text} for n, text in enumerate(texts)]
    ingested = call("POST", "/v1/events/ingest", {"source": "a", "messages": messages})
    [unbooked] = ingested["unbooked"]
    offsets = [{"topic": "orders", "partition": 0, "offset": 2}]
    call("POST", "/v1/consumer-offsets", {"group": "bahi", "offsets": offsets})
    call("GET", "/v1/consumer-offsets", group="bahi")
    call("GET", "/v1/dead-letters")
    letter, why = unbooked["dead_letter"], {"reason": "cut short"}
    call("GET", "/v1/dead-letters/{id}", at=letter)
    call("POST", "/v1/dead-letters/{id}/dismiss", why, letter)
    call("POST", "/v1/dead-letters/{id}/redrive", why | {"event": sale}, letter)


def take_payments(call, books, wallet):
    seller = books.open("seller")
    call("POST", "/v1/providers", {"name": "sandbox", "kind": "sandbox"})
    sale = {"amount": HUGE, "currency": "INR", "to": seller, "payment_method": "pm_ok"}
    paid, dropped = (call("POST", "/v1/payments", sale | {"capture": "manual"})["id"] for _ in "12")
    call("POST", "/v1/payments/{id}/capture", {}, paid)
    call("POST", "/v1/payments/{id}/cancel", at=dropped)
    call("POST", "/v1/providers/{id}/webhook", {}, "sandbox", status=400)

    call("GET", "/v1/unrecorded-payments")
    call("POST", "/v1/unrecorded-payments/{id}/adopt", {"to": seller}, "pay_0", status=404)
    call("POST", "/v1/unrecorded-payments/{id}/dismiss", {"reason": "x"}, "pay_0", status=404)
    call("GET", "/v1/payout-preview", idempotency_key="friday", prefix=seller, currency="INR")
    part = {"run_key": "friday", "file": "a", "after": 0, "last": True}
    part |= {"prefix": seller, "currency": "INR", "sent": [{"account": seller, "amount": 5}]}
    call("POST", "/v1/payout-files", part)
    run = call("POST", "/v1/payout-runs", {"prefix": seller, "currency": "INR"})["id"]
    [payout] = call("GET", "/v1/payout-runs/{id}/payouts", at=run)["data"]
    call("GET", "/v1/payout-runs/{id}/payouts", at=run, format="csv")
    call("POST", "/v1/payout-runs/{id}/confirm", {"total": payout["amount"]}, run)
    call("POST", "/v1/payouts/{id}/return", {"reason": "no such account"}, payout["id"])
    call("GET", "/v1/payout-runs/{id}", at=run)
    for part in ("", "/entries"):
        call("GET", "/v1/payouts/{id}" + part, at=payout["id"])

    # After the run, which would wait for a worker to deal with the refund's event.
    refund = call("POST", "/v1/payments/{id}/refunds", {"amount": 5}, paid)["id"]
    call("GET", "/v1/payments/{id}", at=paid)
    call("GET", "/v1/refunds/{id}", at=refund)
    for kind, id in (("payments", paid), ("refunds", refund)):
        call("POST", f"/v1/{kind}/{{id}}/settle", {"moved": True, "reason": "x"}, id, status=422)

    call("POST", "/v1/sandbox/incidents", {"payment_id": paid, "incident": "refunded", "amount": 1})
    settlement = call("POST", "/v1/sandbox/settlements", {"currency": "INR"})["id"]
    call("GET", "/v1/sandbox/report", settlement=settlement)
    call("GET", "/v1/sandbox/bank-statement", currency="INR")


def listen(call, books, wallet):
    low = call("POST", "/v1/monitors", {"account": wallet, "direction": "below", "threshold": 100})
    call("GET", "/v1/monitors")
    call("DELETE", "/v1/monitors/{id}", at=low["id"])
    hook = call("POST", "/v1/webhooks", {"url": "https://shop.example/hook", "paused": True})["id"]
    call("PATCH", "/v1/webhooks/{id}", {"types": ["hold.*"]}, hook)
    for part in ("/rotate", "/replay"):
        call("POST", "/v1/webhooks/{id}" + part, {}, hook)
    for part in ("", "/deliveries"):
        call("GET", "/v1/webhooks/{id}" + part, at=hook)
    call("DELETE", "/v1/webhooks/{id}", at=hook)


def move_in(call, books, wallet):
    items = [wire(books.bank, wallet, 5, id=unique(), effective_at="2021-02-01T00:00:00Z")]
    windows = [msgspec.to_builtins(controls_of(items))]
    call("POST", "/v1/imports/lookup", {"names": [wallet]})
    call("POST", "/v1/imports/check", {"kind": "history", "items": [*items, {}]})
    id = call("POST", "/v1/imports", {"kind": "history", "name": "old", "windows": windows})["id"]
    call("POST", "/v1/imports/{id}/windows", {"number": 1, "items": items}, id)
    call("GET", "/v1/imports/{id}", at=id)
    call("GET", "/v1/imports/{id}/windows", at=id)


def keep_control(call, books, wallet):
    call("GET", "/v1/periods/checklist", through="2021-12-31")
    for step in ("begin-closing", "close"):
        call("POST", f"/v1/periods/{step}", {"through": "2021-12-31"})
    for part in ("", "/balances"):
        call("GET", "/v1/closes/{id}" + part, at="2021-12-31")
    call("POST", "/v1/periods/reopen", {"from": "1900-01-01", "reason": "a late file"})

    colleague = books.acting_as("admin")
    call("POST", "/v1/policy", {"covers": ["reversals"]})
    mistake, why = books.deposit(wallet, 1).id, {"reason": "paid twice"}
    own = call("POST", "/v1/entries/{id}/reverse", why, mistake, status=202)["proposal_id"]
    call("GET", "/v1/proposals")
    call("GET", "/v1/proposals/{id}", at=own)
    call("POST", "/v1/proposals/{id}/reject", {"reason": "withdrawn"}, own)
    with pytest.raises(AwaitingApproval) as waiting:
        colleague.set_policy([])
    theirs = books.proposal(waiting.value.proposal_id)
    call("POST", "/v1/proposals/{id}/approve", {"hash": theirs.hash}, theirs.id, needs="admin")


def face_the_auditor(call, books, wallet):
    in_transit = books.open("in_transit", clearing=True)
    payout = books.deposit(in_transit, 30, reference="payout_81")
    call("GET", "/v1/accounts/{name}/open-items", at=in_transit)
    call("GET", "/v1/clock")
    call("POST", "/v1/clock", {"time": datetime.now(UTC).isoformat(), "reason": "it was set"})
    call("POST", "/v1/seals")
    for part in ("/seal", "/proof"):
        call("GET", "/v1/entries/{id}" + part, at=payout.id)
    number = call("POST", "/v1/gl-exports", {"through": "2021-12-31"})["number"]
    for format in ("csv", "json"):
        call("GET", "/v1/gl-exports/{number}", at=str(number), format=format)
    call("GET", "/v1/reports/safeguarding", liabilities=wallet, cash=books.bank)
