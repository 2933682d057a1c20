"""What the books tell Prometheus."""

from prometheus_client import Counter, Gauge, Histogram

from bahi.domain.draft import Draft
from bahi.telemetry.gauges import LeasedGauge

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)

QUEUED = Gauge("bahi_queued_requests", "Requests that wait for the writer", ["shard"])
COMMIT_SECONDS = Histogram(
    "bahi_commit_seconds", "Time to write one batch", ["shard"], buckets=SECONDS
)
BATCHES = Counter("bahi_batches", "Batches that were written", ["shard", "decided_from"])
RECORDS = Counter("bahi_journal_records", "Journal records that this server has written")
REFUSALS = Counter("bahi_final_refusals", "Refusals that used up their key", ["code"])
FOLLOWER_LAG = LeasedGauge(
    "bahi_follower_lag_records",
    "Journal records that background work has yet to read",
    ["shard", "name"],
)
LEASE_HELD = Gauge(
    "bahi_lease_held", "1 if this server does the shard's background work", ["shard"]
)
STOPPED_TASKS = Gauge("bahi_stopped_tasks", "Deaths of a task in the last 5 minutes", ["task"])
WORK_FAILURES = Counter("bahi_work_failures", "Rounds of background work that failed", ["work"])
IN_TRANSIT_SECONDS = LeasedGauge(
    "bahi_in_transit_seconds",
    "Age of the oldest entry that one shard has decided, and another has not booked",
    ["source", "destination"],
)
STRANDED_SECONDS = LeasedGauge(
    "bahi_stranded_reserve_seconds",
    "How long past its deadline the oldest reserve is that one shard has made for another's entry",
    ["source", "destination"],
)
WRONG_CLOCK_READINGS = Counter(
    "bahi_wrong_clock_readings", "Readings of the clock that this server did not believe"
)
HEAD_AHEAD_SECONDS = Gauge(
    "bahi_head_ahead_seconds", "How far in the future a shard's last recorded time is", ["shard"]
)
LONG_POLLS = Gauge("bahi_long_polls", "Requests that wait for an event")
WEBHOOK_ATTEMPTS = Counter("bahi_webhook_attempts", "Requests to webhooks' endpoints", ["outcome"])
WEBHOOK_PENDING = Gauge("bahi_webhook_pending", "Deliveries in a webhook's queue", ["webhook"])
REPLICA_LAG_SECONDS = Gauge(
    "bahi_replica_lag_seconds", "Age of the oldest record that a shard's replica lacks", ["shard"]
)
KAFKA_LAG = Gauge(
    "bahi_kafka_lag_seconds", "Age of the oldest event that the brokers do not have", ["topic"]
)
OUTSIDE_CALLS = Counter("bahi_outside_calls", "Calls to providers and banks", ["party", "outcome"])
CIRCUIT_OPEN = Gauge("bahi_circuit_open", "1 while calls to a failing party wait", ["party"])
STUCK = LeasedGauge(
    "bahi_stuck", "Payments, transfers and the like that wait for an operator", ["table"]
)
WAITING_SECONDS = LeasedGauge(
    "bahi_step_waiting_seconds", "For how long the oldest unfinished step has been due", ["table"]
)


def count_commit(shard: str, draft: Draft, seconds: float) -> None:
    """Count a committed batch's records, its refusals and its duration."""
    COMMIT_SECONDS.labels(shard).observe(seconds)
    RECORDS.inc(len(draft.new_records))
    for refused in draft.new_refusals:
        REFUSALS.labels(refused.code).inc()
