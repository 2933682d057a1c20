# A `page` should wake someone, and a `ticket` can wait for the morning. Tune the thresholds.
# `runbook` is the alert's entry in Bahi's manual.

groups:
  - name: bahi-servers
    rules:
      - alert: BahiServerDown
        expr: up{job="bahi"} == 0 or absent(up{job="bahi"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: Prometheus cannot scrape {{ or $labels.instance "any server" }}
          runbook: docs/operating/runbook.md#bahiserverdown

      - alert: BahiNotReady
        # A load balancer sends an unready server no requests, so only its probes show the problem.
        expr: |
          sum without (route, status) (
            rate(bahi_http_request_seconds_count{route="get_readiness", status="503"}[2m])) > 0
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} is not ready to accept writes"
          runbook: docs/operating/runbook.md#bahinotready

      - alert: BahiRequestsFailing
        # Probes and scrapes are left out, since on a quiet ledger they are most of the requests.
        expr: |
          sum without (route, status) (rate(bahi_http_request_seconds_count{
            status=~"429|5..", route!~"get_health|get_readiness|get_metrics"}[5m]))
          / sum without (route, status) (rate(bahi_http_request_seconds_count{
            route!~"get_health|get_readiness|get_metrics"}[5m])) > 0.01
          or
          sum without (route, status) (rate(bahi_grpc_request_seconds_count{status=~"429|5.."}[5m]))
          / sum without (route, status) (rate(bahi_grpc_request_seconds_count[5m])) > 0.01
        for: 6m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} fails or sheds {{ $value | humanizePercentage }} of requests"
          runbook: docs/operating/runbook.md#bahirequestsfailing

      - alert: BahiCommitsSlow
        expr: histogram_quantile(0.99, rate(bahi_commit_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: page}
        annotations:
          summary: 1 commit in 100 on shard {{ $labels.shard }} takes {{ $value | humanizeDuration }}
          runbook: docs/operating/runbook.md#bahicommitsslow

      - alert: BahiQueueDeep
        expr: bahi_queued_requests > 1000
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} requests wait for shard {{ $labels.shard }} on {{ $labels.instance }}"
          runbook: docs/operating/runbook.md#bahiqueuedeep

      - alert: BahiTaskStopped
        expr: bahi_stopped_tasks > 0
        labels: {severity: page}
        annotations:
          summary: The task {{ $labels.task }} has died on {{ $labels.instance }}, and was started again
          runbook: docs/operating/runbook.md#bahitaskstopped

      - alert: BahiNoWorker
        # Every server has a queue for each shard, so the queues say which shards there are.
        expr: |
          count by (job, shard) (bahi_queued_requests)
          unless sum by (job, shard) (bahi_lease_held) > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No server does the background work of shard {{ $labels.shard }}
          runbook: docs/operating/runbook.md#bahinoworker

      - alert: BahiWorkFailing
        # The window is longer than the ten minutes after which the slowest work times out.
        expr: increase(bahi_work_failures_total[12m]) > 0
        for: 20m
        labels: {severity: page}
        annotations:
          summary: The work "{{ $labels.work }}" keeps failing on {{ $labels.instance }}
          runbook: docs/operating/runbook.md#bahiworkfailing

      - alert: BahiReplicaBehind
        expr: max without (instance) (bahi_replica_lag_seconds) > 60
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: The replica of shard {{ $labels.shard }} is {{ $value | humanizeDuration }} behind
          runbook: docs/operating/runbook.md#bahireplicabehind

  - name: bahi-clock
    rules:
      - alert: BahiClockWrong
        # Each server reads the clock every second, so this rises for as long as it is wrong.
        expr: increase(bahi_wrong_clock_readings_total[5m]) > 0
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} has stopped writes, because the clocks disagree"
          runbook: docs/operating/runbook.md#bahiclockwrong

      - alert: BahiHeadAhead
        expr: max without (instance) (bahi_head_ahead_seconds) > 0
        labels: {severity: ticket}
        annotations:
          summary: Shard {{ $labels.shard }} records entries {{ $value | humanizeDuration }} in the future
          runbook: docs/operating/runbook.md#bahiheadahead

      - alert: BahiEndOfDayWaiting
        expr: max without (instance) (bahi_end_of_day_waiting_days) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $value }} days wait for an operator to start their end-of-day runs"
          runbook: docs/operating/runbook.md#bahiendofdaywaiting

  - name: bahi-streams
    rules:
      - alert: BahiReaderBehind
        expr: max without (instance) (bahi_follower_lag_records) > 100000
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.name }} is {{ $value | humanize }} records behind on shard {{ $labels.shard }}"
          runbook: docs/operating/runbook.md#bahireaderbehind

      - alert: BahiKafkaBehind
        expr: max without (instance) (bahi_kafka_lag_seconds) > 300
        for: 2m
        labels: {severity: page}
        annotations:
          summary: The topic {{ $labels.topic }} is {{ $value | humanizeDuration }} behind
          runbook: docs/operating/runbook.md#bahikafkabehind

      - alert: BahiWebhookBehind
        expr: max without (instance) (bahi_webhook_pending) > 500
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} events wait for the webhook {{ $labels.webhook }}"
          runbook: docs/operating/runbook.md#bahiwebhookbehind

      - alert: BahiWebhookPaused
        expr: max without (instance) (bahi_paused_webhooks{by="bahi"}) > 0
        labels: {severity: ticket}
        annotations:
          summary: Bahi has paused {{ $value }} webhooks, which get no events
          runbook: docs/operating/runbook.md#bahiwebhookpaused

      - alert: BahiDeadLetters
        expr: max without (instance) (bahi_open_dead_letters) > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} events could not be booked, and wait for an operator"
          runbook: docs/operating/runbook.md#bahideadletters

  - name: bahi-books
    rules:
      - alert: BahiDrift
        expr: max without (instance) (bahi_check_findings{level="fault"}) > 0
        labels: {severity: page}
        annotations:
          summary: The checks find {{ $value }} faults on shard {{ $labels.shard }}
          runbook: docs/operating/runbook.md#bahidrift

      - alert: BahiSealLate
        expr: max without (instance) (bahi_unsealed_seconds > 2 * bahi_seal_interval_seconds)
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: A record of shard {{ $labels.shard }} has had no seal for {{ $value | humanizeDuration }}
          runbook: docs/operating/runbook.md#bahiseallate

      - alert: BahiSealingBlocked
        expr: bahi_sealing_blocked == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} refuses to seal shard {{ $labels.shard }}"
          runbook: docs/operating/runbook.md#bahisealingblocked

      - alert: BahiClearingOverdue
        expr: max without (instance) (bahi_overdue_clearing_seconds) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: An item on shard {{ $labels.shard }} has not cleared in {{ $value | humanizeDuration }}
          runbook: docs/operating/runbook.md#bahiclearingoverdue

      - alert: BahiCaseOverdue
        expr: max without (instance) (bahi_oldest_case_seconds and bahi_overdue_cases > 0)
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.source }} has an overdue case, and its oldest is {{ $value | humanizeDuration }} old"
          runbook: docs/operating/runbook.md#bahicaseoverdue

      - alert: BahiStatementLate
        # Friday's statement may come on Monday, and Monday may be a holiday.
        expr: max without (instance) (bahi_days_since_statement) > 4
        labels: {severity: ticket}
        annotations:
          summary: The statements of {{ $labels.source }} end {{ $value }} days ago
          runbook: docs/operating/runbook.md#bahistatementlate

  - name: bahi-sagas
    rules:
      - alert: BahiMoneyInTransit
        expr: max without (instance) (bahi_in_transit_seconds) > 300
        labels: {severity: page}
        annotations:
          summary: Shard {{ $labels.destination }} has not booked what {{ $labels.source }} decided {{ $value | humanizeDuration }} ago
          runbook: docs/operating/runbook.md#bahimoneyintransit

      - alert: BahiReserveStranded
        expr: max without (instance) (bahi_stranded_reserve_seconds) > 300
        labels: {severity: page}
        annotations:
          summary: Money on shard {{ $labels.destination }} stays reserved until {{ $labels.source }} answers
          runbook: docs/operating/runbook.md#bahireservestranded

      - alert: BahiSagaStuck
        expr: max without (instance) (bahi_stuck) > 0
        labels: {severity: page}
        annotations:
          summary: "{{ $value }} {{ $labels.table }} wait for an operator"
          runbook: docs/operating/runbook.md#bahisagastuck

      - alert: BahiSagaWaiting
        expr: max without (instance) (bahi_step_waiting_seconds > 900 unless bahi_stuck > 0)
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: A step of {{ $labels.table }} has been due for {{ $value | humanizeDuration }}
          runbook: docs/operating/runbook.md#bahisagawaiting

      - alert: BahiPartyFailing
        # A circuit stays open until a call is answered, so an unused one must not alert.
        expr: |
          bahi_circuit_open == 1
          and ignoring (outcome) increase(bahi_outside_calls_total{outcome="unanswered"}[10m]) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} gets no answer from {{ $labels.party }}"
          runbook: docs/operating/runbook.md#bahipartyfailing

      - alert: BahiGatewaySilent
        expr: max without (instance) (bahi_uncollected_transfer_seconds) > 300
        labels: {severity: page}
        annotations:
          summary: A transfer has waited {{ $value | humanizeDuration }} for the gateway of {{ $labels.rail }}
          runbook: docs/operating/runbook.md#bahigatewaysilent

      - alert: BahiTransferUnanswered
        expr: max without (instance) (bahi_unanswered_transfer_seconds) > 7200
        labels: {severity: ticket}
        annotations:
          summary: A transfer on {{ $labels.rail }} has had no outcome for {{ $value | humanizeDuration }}
          runbook: docs/operating/runbook.md#bahitransferunanswered
