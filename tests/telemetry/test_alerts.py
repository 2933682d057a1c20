"""The alert rules name what servers really serve, and the runbook has real commands for each."""

import re
import shlex

import grpc
import pytest
from confluent_kafka import Producer

from bahi.cli.main import app
from tests.features.banking.branch import IN_MUMBAI, Branch, example_bank
from tests.features.payments.shop import Shop
from tests.features.reconciliation.desk import Desk, charge
from tests.support.alerts import RULES
from tests.support.bookkeeper import Bookkeeper
from tests.support.checkout import ROOT
from tests.support.manual import examples
from tests.support.parties.receivers import Receiver
from tests.support.servers import eventually

pytestmark = pytest.mark.own_shards

RUNBOOK = (ROOT / "docs/operating/runbook.md").read_text()
ENTRIES = dict(re.findall(r"^### (\w+)\n(.*?)(?=^#|\Z)", RUNBOOK, re.MULTILINE | re.DOTALL))


def selectors(rule):
    """Each metric of Bahi's in its expression, with the labels that it selects by."""
    found = re.findall(r"\b(bahi_\w+)(?:\{(.*?)\})?", rule["expr"], re.DOTALL)
    return [(name, set(re.findall(r'(\w+)[=!~]+"', labels))) for name, labels in found]


@pytest.fixture
def servers(serve, cluster, tmp_path):
    """An API server and a worker, on two shards, that have used every feature once."""
    database = cluster.sibling(shards=2)
    kafka = Producer({"test.mock.num.brokers": 1, "log_level": 3})  # The broker lives as long.
    [broker] = kafka.list_topics(timeout=30).brokers.values()
    (tmp_path / "kafka").write_text(f"bootstrap.servers = {broker.host}:{broker.port}")
    flags = [*database.flags, *IN_MUMBAI, "--sandbox", "--allow-private-webhooks"]
    publishing = ["--kafka-topic", "ledger", "--kafka-config", str(tmp_path / "kafka")]
    replica = ["--replica-database", database.url()]
    api = serve(*flags, "--role", "api", "--grpc-port", "0", *replica)
    worker = serve(*flags, "--role", "worker", *publishing)

    shop = Shop(api.url, database)
    shop.sell(shop.open("seller"))
    Desk(shop, tmp_path).with_provider().report(charge("pay_1", 500))
    Branch(api.url, database).open_bank(example_bank())
    address = re.findall(r"gRPC service is at (\S+)", api.log)[-1]
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        channel.unary_unary("/bahi.v1.Ledger/GetBalance").future(b"").exception()
    with Receiver() as receiver:
        shop.add_webhook(receiver.url)
        yield [shop, Bookkeeper(worker.url)]
        worker.stop()


def test_what_the_rules_name_is_served_and_what_is_served_is_in_the_manual(servers):
    def served():
        return {sample.name: set(sample.labels) for server in servers for sample in server.scrape()}

    named = {name for rule in RULES for name, _ in selectors(rule)}
    assert len(named) > 20
    try:
        eventually(lambda: named <= served().keys(), 60)
    finally:
        labels_of = served()
        assert named - labels_of.keys() == set()

    for rule in RULES:
        shown = set(re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"])) - {"instance"}
        for name, selected in selectors(rule):
            assert selected | shown <= labels_of[name], rule["alert"]

    manual = (ROOT / "docs/reference/metrics.md").read_text()
    own = [name for name in labels_of if name.startswith("bahi_") and not name.endswith("_created")]
    families = {re.sub("_(bucket|count|sum)$", "", name) for name in own}
    assert [name for name in families if f"`{name}`" not in manual] == []


def test_each_alert_has_its_entry_in_the_runbook():
    assert list(ENTRIES) == [rule["alert"] for rule in RULES]
    for rule in RULES:
        assert (
            rule["annotations"]["runbook"] == f"docs/operating/runbook.md#{rule['alert'].lower()}"
        )


def test_the_command_line_takes_each_command_of_the_runbook():
    commands = re.findall(r"`bahi\s([^`]+)`", RUNBOOK)
    assert len(commands) > len(RULES)
    for command in commands:
        _, _, words = app.parse_commands(shlex.split(command))
        assert words != shlex.split(command), command
        app.parse_args(shlex.split(command), exit_on_error=False)


def test_the_runbooks_query_runs(cluster):
    [query] = examples("docs/operating/runbook.md", "sql")
    assert "active" in [row["state"] for row in cluster.query(query)]
