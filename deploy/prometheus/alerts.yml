groups:
  - name: affectscope
    rules:
      - alert: ToneDrifted
        # Every replica reports the store's count, so a sum would multiply it.
        expr: max by (risk, kind) (affectscope_alerts_open) > 0
        labels: {severity: warning}
        annotations:
          summary: "Open alerts on {{ $labels.risk }} ({{ $labels.kind }}): {{ $value }}. See /dashboard."

      - alert: DriftChecksFail
        expr: sum(increase(affectscope_drift_check_failures_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A check for drift did not finish. See the replicas' logs.

      - alert: WebhookUndelivered
        expr: max(affectscope_webhook_pending) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Alerts have waited half an hour for the webhook.

      - alert: ReplicaDown
        expr: up{job="affectscope"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is down, or refuses Prometheus's key."

      - alert: ServiceDown
        expr: absent(up{job="affectscope"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica answers Prometheus.

      - alert: RequestsFail
        expr: >-
          sum(rate(affectscope_requests_total{status=~"5..", route!~"/health/.*|/metrics"}[5m]))
          / sum(rate(affectscope_requests_total{route!~"/health/.*|/metrics"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail."

      - alert: FirstTokenSlow
        expr: >-
          histogram_quantile(0.95,
          sum by (le) (rate(affectscope_time_to_first_token_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One reply in twenty waits over 5 seconds for its first token.

      - alert: ExchangesWaiting
        expr: sum(affectscope_exchanges_waiting) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Exchanges that wait on disk for the store: {{ $value }}. Check PostgreSQL."

      - alert: ExchangesNotRecorded
        expr: >-
          sum(increase(affectscope_exchanges_lost_total[10m])
          + increase(affectscope_exchanges_unstored_total[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Replies go out that the store will never get. See the replicas' logs.
