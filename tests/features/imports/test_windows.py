"""Windows over HTTP, and imports that are cut short."""

import signal
import subprocess
from functools import partial

import pytest
from msgspec.structs import replace

from bahi.client import errors
from bahi.client.imports import ControlTotal, controls_of
from tests.features.imports.old_system import OldSystem
from tests.support.bookkeeper import Bookkeeper, at_once, codes, unique, wire
from tests.support.faults.proxy import Proxy
from tests.support.servers import BAHI, environment, eventually

pytestmark = [pytest.mark.long, pytest.mark.one_shard]

ENTRIES = 4500


def past(payer, payee, amount):
    return wire(payer, payee, amount, id=unique(), effective_at="2021-02-01T00:00:00Z")


def declared(books, items, kind="history"):
    return books.declare_import(kind, "journal", [controls_of(items)]).id


def long_history(old, books):
    wallet, stem = books.wallet(), unique()
    rows = [f"{stem}-{n},2021-02-01,{books.bank},{wallet},0.01" for n in range(ENTRIES)]
    return wallet, old.file("entry,date,debit_account,credit_account,amount", *rows)


def start_import(old, file):
    command = [*BAHI, "import", "history", str(file)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=environment(**old.variables), text=True, **pipes)


def test_a_window_is_applied_only_if_it_is_the_one_declared(books):
    wallet = books.wallet()
    items = [past(books.bank, wallet, 5), past(books.bank, wallet, 7)]
    right = controls_of(items)
    for field, wrong in {
        "checksum": "0" * 64,
        "items": 3,
        "totals": [ControlTotal("INR", 5, 5)],
    }.items():
        id = books.declare_import("history", "journal", [replace(right, **{field: wrong})]).id
        with pytest.raises(errors.InvalidRequest, match=f"differs in its {field}"):
            books.apply_window(id, 1, items)
        assert books.get_import(id).status == "unfinished"
    assert books.posted(wallet) == 0

    id = declared(books, items)
    with pytest.raises(errors.NotFound):
        books.apply_window(id, 2, items)
    assert books.apply_window(id, 1, items) == ["new", "new"]
    assert books.apply_window(id, 1, items) == ["present", "present"]
    assert books.declare_import("history", "another name", [right]).id == id
    [window] = books.import_windows(id)
    assert (window.items, window.totals, window.refused) == (2, [ControlTotal("INR", 12, 12)], 0)


def test_the_server_refuses_what_is_no_entry_whatever_the_client_let_pass(books):
    wallet = books.wallet()
    uneven, empty, nan = (past(books.bank, wallet, 5) for _ in range(3))
    uneven["postings"][0]["amount"] = 6
    empty["postings"] = []
    nan["postings"][0]["amount"] = "NaN"
    checked = books.check_import("history", [uneven, empty, nan, past(books.bank, wallet, 5)])
    assert codes(checked) == ["unbalanced", "invalid_request", "invalid_request", "ok"]

    assert codes(books.apply_window(declared(books, [uneven]), 1, [uneven])) == ["unbalanced"]
    for items in ([empty], [past(books.bank, wallet, 5)] * 2):
        with pytest.raises(errors.InvalidRequest):
            books.apply_window(declared(books, items), 1, items)
    with pytest.raises(errors.InvalidRequest, match="1000"):
        books.check_import("history", [uneven] * 1001)
    assert books.posted(wallet) == 0


def test_importing_needs_an_operator_who_reaches_every_account(books):
    items = [past(books.bank, books.wallet(), 5)]
    id = declared(books, items)

    def answers(caller):
        calls = [
            partial(caller.look_up_accounts, [books.bank]),
            partial(caller.check_import, "history", items),
            partial(declared, caller, items),
            partial(caller.apply_window, id, 1, items),
            partial(caller.get_import, id),
            lambda: list(caller.imports()),
            lambda: list(caller.import_windows(id)),
        ]
        return set(codes(at_once(calls)))

    assert answers(books.acting_as("reader")) == {"forbidden"}
    assert answers(books.acting_as("service")) == {"forbidden"}
    assert answers(books.acting_as("operator", prefixes=[books.bank])) == {"forbidden"}
    operator = books.acting_as("operator")
    assert answers(operator) == {"ok"}
    with pytest.raises(errors.Forbidden, match="force"):
        operator.apply_window(id, 1, items, force=True)


def test_importers_that_race_post_each_entry_once(books):
    wallet = books.wallet(ceiling=100)
    items = [past(books.bank, wallet, 10) for _ in range(20)]
    id = declared(books, items)
    with Bookkeeper(books.url, deadline_s=60) as patient:
        calls = [partial(patient.apply_window, id, 1, items, force=n % 2 == 1) for n in range(6)]
        assert codes(at_once(calls)) == ["ok"] * 6
        assert patient.apply_window(id, 1, items, force=True).count("present") == 20
    assert books.posted(wallet) == 200


def test_an_import_that_is_killed_resumes(books, tmp_path):
    old = OldSystem(tmp_path, books)
    wallet, file = long_history(old, books)
    with start_import(old, file) as importer:
        eventually(lambda: books.posted(wallet), seconds=120)
        importer.kill()
    cut_short = next(books.imports())
    assert cut_short.status == "unfinished"

    answer = old.bahi(f"import history {file} --json")
    assert answer["id"] == cut_short.id
    assert 0 < answer["present"] == ENTRIES - answer["new"] < ENTRIES
    assert books.posted(wallet) == ENTRIES
    assert f"{cut_short.id} history {file.name} complete 4,500 0 5 of 5" in old.bahi("import list")


def test_an_import_rides_out_a_server_that_is_killed(serve, new_database, tmp_path):
    server = serve(*new_database.flags)
    with Bookkeeper(server.url, deadline_s=30) as books:
        old = OldSystem(tmp_path, books)
        wallet, file = long_history(old, books)
        with start_import(old, file) as importer:
            eventually(lambda: books.posted(wallet), seconds=120)
            server.stop(signal.SIGKILL)
            assert "Waiting for the ledger" in importer.stderr.readline()
            server.start()
            assert "4,500 entries imported." in importer.stdout.read()
        assert importer.returncode == 0
        assert books.posted(wallet) == ENTRIES
    new_database.audit()


def test_a_window_whose_answer_is_lost_is_posted_once(books, tmp_path):
    wallet = books.wallet()
    with Proxy(int(books.url.rpartition(":")[2])) as proxy:
        old = OldSystem(tmp_path, Bookkeeper(f"http://127.0.0.1:{proxy.port}"))
        proxy.lose_reply_to("POST /v1/imports/imp_")
        file = old.file("account,balance", f"{wallet},5")
        assert "1 balance imported" in old.bahi(f"import balances {file} --as-of 2024-03-31")
    assert books.posted(wallet) == 500
