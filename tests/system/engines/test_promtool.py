"""Prometheus accepts the rules, and each alert fires in its own trouble and ends with it."""

import json
import shutil
import subprocess
from itertools import accumulate

import pytest

from tests.support.alerts import FOLDER, RULES

CALM, TROUBLE = 60, 90  # Minutes. After the trouble, it is calm again.

# For each series, its value while all is well and in the trouble. A counter's is its rise in a
# minute. The calm values are as near to trouble as a sound ledger comes.
REQUESTS = "bahi_http_request_seconds_count"
CALLS = "bahi_grpc_request_seconds_count"
COMMITS = "bahi_commit_seconds_bucket"
STORIES = [
    ("BahiServerDown", {"up": (1, 0)}),
    (
        "BahiNotReady",
        {
            f'{REQUESTS} route="get_readiness",status="200"': (6, 0),
            f'{REQUESTS} route="get_readiness",status="503"': (0, 6),
        },
    ),
    (
        "BahiRequestsFailing",
        {
            f'{REQUESTS} route="post",status="201"': (100, 100),
            f'{REQUESTS} route="post",status="422"': (50, 0),
            f'{REQUESTS} route="post",status="503"': (1, 2),
            f'{REQUESTS} route="get_health",status="200"': (1000, 1000),
        },
    ),
    (
        "BahiRequestsFailing",
        {f'{CALLS} route="Post",status="200"': (9, 9), f'{CALLS} status="429"': (0, 1)},
    ),
    (
        "BahiCommitsSlow",
        {
            f'{COMMITS} le="0.5"': (995, 900),
            f'{COMMITS} le="1.0"': (1000, 1000),
            f'{COMMITS} le="+Inf"': (1000, 1000),
        },
    ),
    ("BahiQueueDeep", {"bahi_queued_requests": (500, 1500), "bahi_lease_held": (1, 1)}),
    ("BahiTaskStopped", {"bahi_stopped_tasks": (0, 1)}),
    ("BahiNoWorker", {"bahi_queued_requests": (0, 0), "bahi_lease_held": (1, 0)}),
    ("BahiNoWorker", {"bahi_queued_requests": (0, 0), "bahi_lease_held": (1, "_")}),
    ("BahiWorkFailing", {"bahi_work_failures_total": (0, 1)}),
    ("BahiReplicaBehind", {"bahi_replica_lag_seconds": (20, 90)}),
    ("BahiClockWrong", {"bahi_wrong_clock_readings_total": (0, 60)}),
    ("BahiHeadAhead", {"bahi_head_ahead_seconds": (0, 3_456_000)}),
    ("BahiEndOfDayWaiting", {"bahi_end_of_day_waiting_days": (0, 40)}),
    ("BahiReaderBehind", {"bahi_follower_lag_records": (5000, 200_000)}),
    ("BahiKafkaBehind", {"bahi_kafka_lag_seconds": (2, 400)}),
    ("BahiWebhookBehind", {"bahi_webhook_pending": (20, 1000)}),
    (
        "BahiWebhookPaused",
        {'bahi_paused_webhooks by="bahi"': (0, 1), 'bahi_paused_webhooks by="admin"': (1, 1)},
    ),
    ("BahiDeadLetters", {"bahi_open_dead_letters": (0, 1)}),
    (
        "BahiDrift",
        {
            'bahi_check_findings level="fault"': (0, 1),
            'bahi_check_findings level="warning"': (3, 3),
        },
    ),
    (
        "BahiSealLate",
        {"bahi_unsealed_seconds": (1900, 3700), "bahi_seal_interval_seconds": (1800, 1800)},
    ),
    ("BahiSealingBlocked", {"bahi_sealing_blocked": (0, 1)}),
    ("BahiClearingOverdue", {"bahi_overdue_clearing_seconds": (0, 90_000)}),
    (
        "BahiCaseOverdue",
        {"bahi_oldest_case_seconds": (90_000, 90_000), "bahi_overdue_cases": (0, 1)},
    ),
    ("BahiStatementLate", {"bahi_days_since_statement": (4, 5)}),
    ("BahiMoneyInTransit", {"bahi_in_transit_seconds": (20, 400)}),
    ("BahiReserveStranded", {"bahi_stranded_reserve_seconds": (20, 400)}),
    ("BahiSagaStuck", {"bahi_step_waiting_seconds": (500, 1000), "bahi_stuck": (0, 1)}),
    ("BahiSagaWaiting", {"bahi_step_waiting_seconds": (500, 1000), "bahi_stuck": (0, 0)}),
    (
        "BahiPartyFailing",
        {"bahi_circuit_open": (1, 1), 'bahi_outside_calls_total outcome="unanswered"': (0, 1)},
    ),
    ("BahiGatewaySilent", {"bahi_uncollected_transfer_seconds": (20, 400)}),
    ("BahiTransferUnanswered", {"bahi_unanswered_transfer_seconds": (3600, 8000)}),
]


def promtool(*arguments):
    assert shutil.which("promtool"), "these tests need promtool on the PATH"
    done = subprocess.run(["promtool", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def series(selector, calm, trouble):
    name, _, labels = selector.partition(" ")
    values = [calm] * CALM + [trouble] * TROUBLE + [calm] * CALM
    if name.endswith(("_total", "_count", "_bucket")):
        values = list(accumulate(values))
    return {
        "series": f'{name}{{job="bahi",instance="one",{labels}}}',
        "values": " ".join(map(str, values)),
    }


def firing(minute, alerts):
    return {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": f"{minute}m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts],
    }


def test_prometheus_accepts_the_settings_and_the_rules(tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "prometheus")
    (folder / "bahi.key").write_text("a-key")
    promtool("check", "config", folder / "prometheus.yml")


def test_each_alert_has_a_story():
    assert {alert for alert, _ in STORIES} == {rule["alert"] for rule in RULES}


@pytest.mark.parametrize(("alert", "story"), STORIES, ids=[alert for alert, _ in STORIES])
def test_an_alert_fires_alone_in_its_trouble_and_ends_with_it(tmp_path, alert, story):
    test = {
        "interval": "1m",
        "input_series": [series(name, *values) for name, values in {"up": (1, 1), **story}.items()],
        "promql_expr_test": [
            firing(CALM - 1, []),
            firing(CALM + TROUBLE - 1, [alert]),
            firing(CALM + TROUBLE + CALM - 1, []),
        ],
    }
    path = tmp_path / "test.yml"
    path.write_text(json.dumps({"rule_files": [str(FOLDER / "alerts.yml")], "tests": [test]}))
    promtool("test", "rules", path)
