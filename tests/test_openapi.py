"""The OpenAPI document is valid, and the server does what it says."""

import json
import re
from datetime import timedelta
from urllib.parse import parse_qs, urlsplit

import httpx
import msgspec
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks
from schemathesis.specs.openapi.definitions import OPENAPI_31_VALIDATOR

from bahi.api.routes import ROUTES
from bahi.client.errors import AwaitingApproval
from bahi.client.imports import controls_of
from tests.banking.branch import example_bank
from tests.support.bookkeeper import Bookkeeper, unique, wire
from tests.support.charts import event, example_chart, order, with_commission
from tests.support.servers import Server

CONFORMANCE = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
HUGE = str(10**30)


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    """With no background work, so that a webhook to a made-up URL is never called."""
    flags = ("--role", "api", "--sandbox")
    with Server(tmp_path_factory.mktemp("server"), *database.flags, *flags) as running:
        yield running


@pytest.fixture(scope="module")
def document(server):
    return httpx.get(f"{server.url}/openapi.json").json()


@pytest.fixture(scope="module")
def api(server):
    return schemathesis.openapi.from_url(f"{server.url}/openapi.json")


@pytest.fixture(scope="module")
def seeded(server):
    """Values for a path's parameter that exist. No key is among them, so none is revoked."""
    with Bookkeeper(server.url) as books:
        wallets = [books.wallet(1000, metadata={"tier": [1]}) for _ in range(3)]
        entries = [books.deposit(wallet, 50, kind="top-up").id for wallet in wallets]
        holds = [books.reserve(wallet, books.bank, 10).id for wallet in wallets]
        return {
            "accounts": wallets,
            "entries": entries + holds,
            "currencies": ["INR"],
        }


def test_the_document_is_valid(document):
    assert [error.message for error in OPENAPI_31_VALIDATOR.iter_errors(document)] == []

    names = set(document["components"]["schemas"])
    assert set(re.findall(r'"\$ref": "#/components/schemas/(.*?)"', json.dumps(document))) == names
    # Two types of one name would each be named after their module.
    assert [name for name in names if "bahi" in name] == []
    ids = [it["operationId"] for path in document["paths"].values() for it in path.values()]
    assert len(set(ids)) == len(ROUTES)


def test_pages_documents_times_and_queries_are_described(document):
    schemas = document["components"]["schemas"]
    search = document["paths"]["/v1/entries"]["get"]
    page = search["responses"]["200"]["content"]["application/json"]["schema"]["$ref"]
    rows = schemas[page.rpartition("/")[2]]["properties"]["data"]["items"]
    parameters = {each["name"]: each["schema"] for each in search["parameters"]}

    assert rows == {"$ref": "#/components/schemas/Entry"}
    assert schemas["Entry"]["properties"]["metadata"] == {"type": ["object", "null"]}
    assert schemas["Entry"]["properties"]["created_at"]["format"] == "date-time"
    assert parameters["limit"] == {"type": "integer", "minimum": 1, "maximum": 1000, "default": 100}
    assert parameters["from"]["type"] == "string"


def test_a_query_parameter_past_its_described_bounds_is_refused(books, document):
    def breaches(schema):
        if "maxLength" in schema:
            yield "x" * (schema["maxLength"] + 1)
        if "pattern" in schema or "format" in schema:
            yield "no such thing"

    requests = [
        (re.sub("{.*}", books.bank, path), {parameter["name"]: value})
        for path, operations in document["paths"].items()
        for parameter in operations.get("get", {}).get("parameters", [])
        if parameter["in"] == "query"
        for value in breaches(parameter["schema"])
    ]
    headers = {"Authorization": f"Bearer {books.api_key}"}
    with httpx.Client(base_url=books.url, headers=headers) as http:
        admitted = [it for it in requests if not http.get(it[0], params=it[1]).is_client_error]

    assert requests
    assert admitted == []


def test_every_operation_succeeds_with_the_answer_that_is_described(books, api, serve, database):
    reached = set()

    def call(method, path, body=None, at=None, key=None, status=200, **query):
        case = api[path][method].Case(
            path_parameters=dict.fromkeys(re.findall(r"{(\w+)}", path), at),
            query=query,
            **({} if body is None else {"body": body}),
        )
        headers = {"Authorization": f"Bearer {books.api_key}", "Idempotency-Key": key or unique()}
        response = case.call_and_validate(headers=headers, checks=CONFORMANCE)
        assert response.status_code == status, response.text
        reached.add((method, path))
        return response.json() if "json" in response.headers["content-type"][0] else None

    bank, wallet, other = books.bank, unique("wallet"), books.wallet()
    limit = {"direction": "debit", "per": "day", "max_count": 100}
    account = {"name": wallet, "type": "liability", "currency": "INR", "no_overdraft": True}
    call("POST", "/v1/accounts", {**account, "limits": [limit], "metadata": {"tier": 1}})
    call("POST", "/v1/accounts/batch", {"accounts": [{**account, "name": unique()}, {}]})
    call("PATCH", "/v1/accounts/{name}", {"ceiling": HUGE + "0", "fx": True}, wallet)
    call("POST", "/v1/currencies", {"code": "POINTS", "scale": 0})
    call("GET", "/v1/currencies/{code}", at="POINTS")
    call("POST", "/v1/metadata-keys", {"name": "order"})
    key = call("POST", "/v1/keys", {"principal": "auditor", "role": "reader"})
    call("POST", "/v1/keys/{id}/revoke", at=key["id"])
    call("POST", "/v1/console-links")

    call("POST", "/v1/entries", wire(bank, wallet, 1), dry_run="true")
    call("POST", "/v1/entries", wire(wallet, bank, 5), key="early", status=422)
    call("POST", "/v1/entries", wire(other, bank, 5, force=True))
    paid = call("POST", "/v1/entries", wire(bank, wallet, int(HUGE), metadata={"order": 1}))
    wrong = call("POST", "/v1/entries", wire(bank, wallet, 7, source={"type": "typo"}))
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
    for story in (send_events, take_payments, listen, move_in, keep_control, face_the_auditor):
        story(call, books, wallet)
    serve(*database.flags, "--role", "worker", "--sandbox")  # By now there is no webhook.
    reconcile(call, books, wallet)
    run_a_bank(call, books)
    for route in ROUTES:
        if route.method == "GET" and not route.parameter and ("GET", route.path) not in reached:
            call("GET", route.path, **({"prefix": wallet} if "totals" in route.path else {}))

    assert reached == {(route.method, route.path) for route in ROUTES}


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
    pair = [it.id for it in books.recon_items() if it.amount == 500]
    why = {"reason": "the same payment"}
    [matched, _] = call("POST", "/v1/matches", {"items": pair, **why})["items"]
    call("POST", "/v1/matches/{id}/undo", why, matched["match"])
    first, second, *_ = (it.id for it in books.cases())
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


def send_events(call, books, wallet):
    call("POST", "/v1/chart", example_chart("marketplace"))
    sale = event("payment.captured", order("4471"))
    call("POST", "/v1/events", {"type": sale["type"], "data": sale["data"]})
    call("POST", "/v1/events/batch", {"events": [sale, {}]})
    call("POST", "/v1/events/missing", {"ids": [sale["id"], "lost"]})
    trial = {"from": "2026-01-01", "chart": with_commission(example_chart("marketplace"), "6%", 2)}
    call("POST", "/v1/templates/{template}/replay", trial, sale["type"])
    messages = [{"position": "1", "text": "{"}]
    [unbooked] = call("POST", "/v1/events/ingest", {"source": "a", "messages": messages})[
        "unbooked"
    ]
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
    refund = call("POST", "/v1/payments/{id}/refunds", {"amount": 5}, paid)["id"]
    call("GET", "/v1/payments/{id}", at=paid)
    call("GET", "/v1/refunds/{id}", at=refund)
    for kind, id in (("payments", paid), ("refunds", refund)):
        call("POST", f"/v1/{kind}/{{id}}/settle", {"moved": True, "reason": "x"}, id, status=422)
    call("POST", "/v1/providers/{id}/webhook", {}, "sandbox", status=400)

    run = call("POST", "/v1/payout-runs", {"prefix": seller, "currency": "INR"})["id"]
    [payout] = call("GET", "/v1/payout-runs/{id}/payouts", at=run)["data"]
    call("GET", "/v1/payout-runs/{id}/payouts", at=run, format="csv")
    call("POST", "/v1/payout-runs/{id}/confirm", {"total": payout["amount"]}, run)
    call("POST", "/v1/payouts/{id}/return", {"reason": "no such account"}, payout["id"])
    call("GET", "/v1/payout-runs/{id}", at=run)
    for part in ("", "/entries"):
        call("GET", "/v1/payouts/{id}" + part, at=payout["id"])

    call("POST", "/v1/sandbox/incidents", {"payment_id": paid, "incident": "refunded", "amount": 1})
    settlement = call("POST", "/v1/sandbox/settlements", {"currency": "INR"})["id"]
    call("GET", "/v1/sandbox/report", settlement=settlement)
    call("GET", "/v1/sandbox/bank-statement", currency="INR")


def listen(call, books, wallet):
    low = call("POST", "/v1/monitors", {"account": wallet, "direction": "below", "threshold": 100})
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
    call("POST", "/v1/policy", {"covers": ["entries"]})
    own = call("POST", "/v1/entries", wire(books.bank, wallet, 1), status=202)["proposal_id"]
    call("GET", "/v1/proposals/{id}", at=own)
    call("POST", "/v1/proposals/{id}/reject", {"reason": "withdrawn"}, own)
    with pytest.raises(AwaitingApproval) as waiting:
        colleague.set_policy([])
    theirs = books.proposal(waiting.value.proposal_id)
    call("POST", "/v1/proposals/{id}/approve", {"hash": theirs.hash}, theirs.id)


def face_the_auditor(call, books, wallet):
    in_transit = books.open("in_transit", clearing=True)
    payout = books.deposit(in_transit, 30, reference="payout_81")
    call("GET", "/v1/accounts/{name}/open-items", at=in_transit)
    call("POST", "/v1/seals")
    for part in ("/seal", "/proof"):
        call("GET", "/v1/entries/{id}" + part, at=payout.id)
    number = call("POST", "/v1/gl-exports", {"through": "2021-12-31"})["number"]
    for format in ("csv", "json"):
        call("GET", "/v1/gl-exports/{number}", at=str(number), format=format)
    call("GET", "/v1/reports/safeguarding", liabilities=wallet, cash=books.bank)


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.handler.__name__)
def test_generated_requests_get_documented_answers(books, api, seeded, route):
    operation = api[route.path][route.method]
    strategies = [operation.as_strategy(GenerationMode.POSITIVE)]
    if route.query or route.body:
        strategies.append(operation.as_strategy(GenerationMode.NEGATIVE))
    known = seeded.get(route.path.split("/")[2], []) if route.parameter else []

    @settings(
        max_examples=15,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of(strategies), st.sampled_from([*known, None]))
    def check(case, existing):
        invalid = case.meta.generation.mode.is_negative
        if existing and not invalid:
            case.path_parameters[route.parameter] = existing
        response = case.call(headers={"Authorization": f"Bearer {books.api_key}"})
        case.validate_response(response, checks=CONFORMANCE)
        if invalid and sent_whole(case, response) and not refuses_an_item(response):
            case.validate_response(response, checks=[checks.negative_data_rejection])

    check()


def sent_whole(case, response):
    """A parameter that is an empty list leaves no trace in a URL, so it cannot be refused."""
    sent = parse_qs(urlsplit(response.request.url).query, keep_blank_values=True)
    return all(name in sent for name in case.query or {})


def refuses_an_item(response):
    is_batch = response.status_code == 200 and re.search(
        "/(batch|check)", response.request.path_url
    )
    return is_batch and any("error" in result for result in response.json()["results"])
