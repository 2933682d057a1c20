"""The client's records and the reference pages are what `make generate` would write today."""

import copy
import sys
import types

import msgspec
import pytest

from bahi.api.openapi import openapi_document
from bahi.client import models, requests
from bahi.client.charts import Corrections
from bahi.client.events import Event
from bahi.client.session import convert
from bahi.client.transfers import ScheduleOptions
from bahi.client.webhooks import WebhookChanges
from bahi.server.features import ROUTES
from tools import client_records, generate

DOCUMENT = openapi_document(ROUTES)
SCHEMAS = DOCUMENT["components"]["schemas"]


def test_what_is_generated_is_up_to_date():
    stale = [path.name for path, text in generate.generated().items() if path.read_text() != text]
    assert stale == [], "run `make generate`, and commit what it changes"


def test_a_field_that_the_server_gains_goes_last_and_breaks_no_program(monkeypatch):
    newer = copy.deepcopy(DOCUMENT)
    schemas = newer["components"]["schemas"]
    name = {"type": "string", "description": "As the bank has it"}
    schemas["Beneficiary"] = {"properties": {"name": name}, "required": ["name"]}
    payout = schemas["PayoutWithHistory"]
    added = {"beneficiary": {"$ref": "#/components/schemas/Beneficiary"}}
    payout["properties"] = added | payout["properties"]
    payout["required"].append("beneficiary")

    source = client_records.generate(newer)[client_records.CLIENT / "payouts.py"]
    monkeypatch.setitem(sys.modules, "payouts", payouts := types.ModuleType("payouts"))
    exec(source, vars(payouts))

    as_before = payouts.Payout("po_1", "run_1", "seller:7", "paid", "INR", 500, None, "en_1", None)
    assert (as_before.id, as_before.beneficiary) == ("po_1", None)
    answer = msgspec.to_builtins(as_before) | {"beneficiary": {"name": "Clay Kiln"}}
    assert convert(answer, payouts.Payout).beneficiary == payouts.Beneficiary("Clay Kiln")
    assert "name: str  # As the bank has it." in source


def test_a_newer_servers_fields_and_values_are_tolerated():
    answer = {"direction": "sideways", "per": "fortnight", "kind": None, "colour": "red"}
    limit = convert(answer | {"max_amount": str(10**30), "max_count": None}, models.Limit)
    assert limit == models.Limit("sideways", "fortnight", None, 10**30, None)


@pytest.mark.parametrize(
    ("options", "schema", "arguments"),
    [
        (requests.NewLimit, "NewLimit", ""),
        (requests.NewAccount, "NewAccount", ""),
        (requests.AccountChanges, "AccountChange", ""),
        (requests.EntryItem, "NewEntry", ""),
        (requests.CaptureOptions, "NewCapture", ""),
        (requests.AdjustOptions, "NewAmendment", ""),
        (requests.RefundOptions, "NewRefund", ""),
        (requests.VoidOptions, "NewVoid", "reason"),
        (requests.ReversalOptions, "NewReversal", "reason"),
        (ScheduleOptions, "NewSchedule", "start transfer postings"),
        (WebhookChanges, "WebhookChanges", ""),
        (Corrections, "NewCorrections", ""),
        (Event, "EventItem", ""),
    ],
)
def test_a_methods_keywords_are_the_fields_of_its_request(options, schema, arguments):
    keywords = {*options.__annotations__, *arguments.split()} - {"idempotency_key"}
    assert keywords == set(SCHEMAS[schema]["properties"])


def test_a_time_has_its_format_whatever_its_name():
    assert SCHEMAS["Note"]["properties"]["at"]["format"] == "date-time"
    scans = SCHEMAS["ShardChecks"]["properties"]["patrols"]["additionalProperties"]
    assert {"type": "string", "format": "date-time"} in scans["anyOf"]
