"""The OpenAPI document is valid, and the server does what it says."""

import json
import re
from functools import partial
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks
from schemathesis.specs.openapi.definitions import OPENAPI_31_VALIDATOR

from bahi.server.features import ROUTES
from tests.support.bookkeeper import Bookkeeper, unique
from tests.support.routes.tour import SERVER_FLAGS, WORKER_FLAGS, tour
from tests.support.servers import Server
from tests.support.sizes import size

CONFORMANCE = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), *database.flags, *SERVER_FLAGS) as running:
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
    ids = [
        operation["operationId"]
        for path in document["paths"].values()
        for operation in path.values()
    ]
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
        admitted = [
            request
            for request in requests
            if not http.get(request[0], params=request[1]).is_client_error
        ]

    assert requests
    assert admitted == []


def test_every_operation_succeeds_with_the_answer_that_is_described(books, api, serve, database):
    reached = set()

    def call(method, path, body=None, at=None, key=None, status=200, needs=None, **query):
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

    tour(call, books, partial(serve, *database.flags, *WORKER_FLAGS))
    assert reached == {(route.method, route.path) for route in ROUTES}


@pytest.mark.long
@pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.handler.__name__)
def test_generated_requests_get_documented_answers(books, api, seeded, route):
    operation = api[route.path][route.method]
    strategies = [operation.as_strategy(GenerationMode.POSITIVE)]
    if route.query or route.body:
        strategies.append(operation.as_strategy(GenerationMode.NEGATIVE))
    known = seeded.get(route.path.split("/")[2], []) if route.parameter else []

    @settings(
        max_examples=size(15, thorough=100),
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
