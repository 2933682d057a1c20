"""A transfer's timeline, from the customer's order to the network's statement."""

import pytest

from tests.features.banking.branch import IN_MUMBAI, Branch, example_bank
from tests.support.servers import Server, eventually


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    flags = (*database.flags, *IN_MUMBAI, "--sandbox")
    with Server(tmp_path_factory.mktemp("server"), *flags) as running:
        yield running


def test_a_transfer_is_followed_to_its_line_at_the_network(books, console, database):
    with Branch(books.url, database) as branch:
        payer = branch.open_bank(example_bank()).customer(100_000)
        transfer = branch.remit(payer, 25_000, reference="rent")
        eventually(lambda: branch.transfer(transfer.id).state == "completed")

    assert "In flight on imps 1 transfer" in console.open("/console").card("Money in transit")
    page = console.open("/console").follow("In flight on imps").follow("rent")
    assert "To Ravi, 50100, HDFC0000001" in page.text
    assert "its money is in suspense" in page.text

    books.sandbox_cycle("imps")
    books.set_source("imps", "bank", "network_settlement:imps")
    statement = {"file": ("imps.xml", books.sandbox_rail_statement("imps").encode())}
    file = console.open("/console/reconciliation").submit("upload", statement, source="imps")
    assert books.wait_for_file(file.path.rpartition("/")[2]).status == "done"

    page = console.open("/console/search", q=transfer.id)
    assert "The statement of imps shows -250.00 INR" in page.text
    assert "in suspense" not in page.text
