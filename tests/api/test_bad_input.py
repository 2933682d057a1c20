"""Anything malformed or past a limit gets a 4xx that names the cause, and moves nothing."""

import json

import pytest

from tests.support.bookkeeper import unique, wire


def nested(levels):
    return '{"a":' * levels + "1" + "}" * levels


def refusal_of(answer, status=400):
    assert answer.status_code == status, answer.text
    assert answer.headers["Content-Type"] == "application/problem+json"
    assert len(answer.content) < 1000
    return answer.json()["detail"]


@pytest.mark.parametrize(
    "amount",
    [
        *("10.0", "1e1", "0", "-0", "true", "null", "[10]", "1" + "0" * 36),
        *('"१०"', '"10.00"', '" 10"', '"10\\n"', '"+10"', '"1_0"', '""', '"NaN"', '"0"'),
        '10, "amount": 10',
    ],
)
def test_an_amount_is_a_whole_number_and_nothing_like_one(books, amount):
    wallet = books.wallet()
    body = json.dumps(wire(books.bank, wallet, 10)).replace('"amount": 10', f'"amount": {amount}')

    assert "amount" in refusal_of(books.send("/v1/entries", body.encode()))
    assert books.posted(wallet) == 0


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        ('"memo": "x"', "unknown field `memo`"),
        ('"kind": "a\\u0000"', "kind must not contain a NUL"),
        ('"metadata": {"a\\u0000": 1}', "metadata must not contain a NUL"),
        ('"reference": "\\ud800"', "not valid JSON"),
        ('"reference": ""', "reference must be 1 to 255 bytes"),
        (f'"reference": "{"é" * 128}"', "reference must be 1 to 255 bytes"),
        ('"metadata": []', "metadata"),
        ('"metadata": {"a": NaN}', "not valid JSON"),
        (f'"metadata": {{"a": "{"x" * 4096}"}}', "the limit is 4096"),
        (f'"source": {nested(9)}', "source is nested deeper than 8"),
        (f'"metadata": {nested(100_000)}', "not valid JSON"),
        (f'"metadata": {{"a": {"9" * 100_000}}}', "not valid JSON"),
        ('"metadata": {"a": 1e99999999999999999999}', "not valid JSON"),
        ('"effective_at": "2026-03-01T10:00:00"', "effective_at must be a time with an offset"),
        ('"effective_at": "2026-03-01"', "effective_at must be a time with an offset"),
        ('"effective_at": "2026-02-30T10:00:00Z"', "effective_at is not a real time"),
        ('"effective_at": "2026-02-03T10:00:00+99:00"', "effective_at"),
        ('"mode": "later"', "mode"),
        ('"expected_versions": {"a b": 1}', "expected_versions"),
        (f'"{"x" * 100_000}": 1', "unknown field"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_field_is_named(books, field, cause):
    body = f"{json.dumps(wire(books.bank, books.wallet(), 10))[:-1]}, {field}}}"
    assert cause in refusal_of(books.send("/v1/entries", body.encode()))


def test_metadata_at_its_limits_is_accepted(books):
    body = wire(books.bank, books.wallet(), 1, metadata={"a": "x" * (4096 - len('{"a":""}'))})
    assert books.send("/v1/entries", {**body, "source": json.loads(nested(8))}).status_code == 200


@pytest.mark.parametrize("path", ["/v1/entries", "/v1/entries/batch", "/v1/accounts"])
@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"null", b"\xff\xfe", b"{}{}", b"[" * 10**6],
    ids=lambda case: case[:5],
)
def test_a_body_must_be_one_json_object(books, path, body):
    refusal_of(books.send(path, body))


def test_a_batch_cannot_say_two_things(books):
    body = b'{"atomic": true, "atomic": false, "entries": []}'
    assert "atomic" in refusal_of(books.send("/v1/entries/batch", body))


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(("path", "limit"), [("entries", 2**20), ("entries/batch", 8 * 2**20)])
def test_a_body_past_its_routes_limit_is_too_large(books, chunked, path, limit):
    entry = wire(books.bank, books.wallet(), 1)
    body = json.dumps(entry if path == "entries" else {"entries": []}).encode()

    def send(size):
        padded = body.ljust(size)
        content = iter([padded[:100], padded[100:]]) if chunked else padded
        return books.http.post(
            f"/v1/{path}", content=content, headers={"Idempotency-Key": unique()}
        )

    for _ in range(3):
        assert f"{limit} bytes" in refusal_of(send(limit + 1), 413)
        assert send(limit).status_code == 200


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("limit=0", "limit"),
        ("limit=1001", "limit"),
        (f"limit={2**64}", "limit"),
        ("limit=ten", "limit"),
        ("limit=1&limit=2", "twice"),
        ("refrence=x", "unknown query parameter `refrence`"),
        ("reference=%00", "NUL"),
        ("reference=%ff", "UTF-8"),
        ("reference=", "empty"),
        ("order=newest", "order"),
        ("from=2026-03-02&to=2026-02-01", "to must not be before from"),
        ("metadata_key=a", "metadata_value"),
    ],
)
def test_a_bad_query_is_named(books, query, cause):
    assert cause in refusal_of(books.http.get(f"/v1/entries?{query}"))


def test_a_wrong_path_or_method_is_a_problem_like_any_other(books):
    refusal_of(books.http.get("/v1/entries/%00"))
    refusal_of(books.http.get("/v1/accounts/%ff/balance"))
    refusal_of(books.http.get("/v1/ledger?x=1"))
    refusal_of(books.http.get("/v2/entries"), 404)

    answer = books.http.delete("/v1/entries/je_1")
    assert (refusal_of(answer, 405), answer.headers["Allow"]) == (
        "'/v1/entries/je_1' takes GET, HEAD",
        "GET, HEAD",
    )
