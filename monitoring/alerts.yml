# Each rule drops `instance`, so that an alert outlasts a takeover by another process.
# A delivery's job has a handler's metrics, as `ydbmv$delivery:<name>`, and rules of its own at the end.
groups:
  - name: materializer
    rules:
      - alert: MaterializerLag
        expr: max by (job, handler) (ydbmv_lag_seconds{handler!~"ydbmv[$]delivery:.+"}) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Handler {{ $labels.handler }} is {{ $value | humanizeDuration }} behind"
          runbook: docs/runbook.md#lag

      # A handler whose only process has died has no series left, so the rule remembers it for an hour.
      - alert: MaterializerNoOwner
        expr: >-
          max by (job, handler) (max_over_time(ydbmv_handler_active{handler!~"ydbmv[$]delivery:.+"}[1h]))
          unless max by (job, handler) (ydbmv_handler_active) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No process runs handler {{ $labels.handler }}"
          runbook: docs/runbook.md#no-owner

      - alert: MaterializerDown
        expr: absent(up{job="materializer"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No materializer process can be scraped
          runbook: docs/runbook.md#no-owner

      # A blocked handler keeps trying, and a scrape may fall in such an attempt.
      - alert: MaterializerBlocked
        expr: max by (job, handler) (max_over_time(ydbmv_handler_blocked{handler!~"ydbmv[$]delivery:.+"}[1m])) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A schema or permission error stops handler {{ $labels.handler }}"
          runbook: docs/runbook.md#blocked

      - alert: MaterializerParkedKeys
        expr: max by (job, handler, target) (ydbmv_parked_keys) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} keys of view {{ $labels.target }} cannot be written"
          runbook: docs/runbook.md#parked-keys

      # Lag and headroom add up to the retention period, so this is half of it, however long it is.
      - alert: MaterializerRetentionHeadroom
        expr: min by (job, handler, topic) (ydbmv_retention_headroom_seconds <= ydbmv_lag_seconds)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.topic }} drops unread records in {{ $value | humanizeDuration }}"
          runbook: docs/runbook.md#retention-headroom

      - alert: MaterializerFeedNearLimit
        expr: max by (job, topic) (ydbmv_feed_write_load_ratio) >= 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topic }} is at {{ $value | humanizePercentage }} of its write limit"
          runbook: docs/runbook.md#feed-near-its-limit

      # increase() misses what a new series was born with.
      - alert: MaterializerSamplerFindings
        expr: >-
          sum by (job, handler, target) (
            increase(ydbmv_sampler_findings_total[30m]) > 0
            or (ydbmv_sampler_findings_total > 0 unless ydbmv_sampler_findings_total offset 30m)
          )
        labels: {severity: warning}
        annotations:
          summary: "The sampler found wrong rows in view {{ $labels.target }}"
          runbook: docs/runbook.md#sampler-findings

      - alert: MaterializerDeliveryLag
        expr: >-
          max by (job, delivery) (label_replace(
            ydbmv_lag_seconds{handler=~"ydbmv[$]delivery:.+"}, "delivery", "$1", "handler", ".+:(.+)"
          )) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Delivery {{ $labels.delivery }} is {{ $value | humanizeDuration }} behind"
          runbook: docs/runbook.md#a-delivery-is-behind

      - alert: MaterializerDeliveryNoOwner
        expr: >-
          max by (job, delivery) (label_replace(
            max_over_time(ydbmv_handler_active{handler=~"ydbmv[$]delivery:.+"}[1h])
            unless on (job, handler) ydbmv_handler_active == 1,
            "delivery", "$1", "handler", ".+:(.+)"
          ))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No process runs delivery {{ $labels.delivery }}"
          runbook: docs/runbook.md#a-delivery-is-behind

      - alert: MaterializerDeliveryBlocked
        expr: >-
          max by (job, delivery) (label_replace(
            max_over_time(ydbmv_handler_blocked{handler=~"ydbmv[$]delivery:.+"}[1m]),
            "delivery", "$1", "handler", ".+:(.+)"
          )) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A schema or permission error stops delivery {{ $labels.delivery }}"
          runbook: docs/runbook.md#a-delivery-is-behind

      # A receiver that only refuses some keys takes another row after each refusal.
      - alert: MaterializerReceiverDown
        expr: >-
          sum by (job, delivery) (rate(ydbmv_delivery_failures_total[2m])) > 0
          unless sum by (job, delivery) (rate(ydbmv_delivery_changes_total[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The receiver of delivery {{ $labels.delivery }} fails every call"
          runbook: docs/runbook.md#a-delivery-is-behind

      - alert: MaterializerDeliveryParkedKeys
        expr: max by (job, delivery) (ydbmv_delivery_parked_keys) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The receiver of delivery {{ $labels.delivery }} refuses {{ $value }} keys"
          runbook: docs/runbook.md#a-receiver-refuses-keys
