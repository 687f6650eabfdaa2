# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: lag that lasts, across a takeover, and not a spike
    interval: 1m
    input_series:
      - {series: 'ydbmv_lag_seconds{job="materializer", instance="a", handler="h"}', values: 120x2 stale}
      - {series: 'ydbmv_lag_seconds{job="materializer", instance="b", handler="h"}', values: _x3 120x5 1}
      - {series: 'ydbmv_lag_seconds{job="materializer", instance="a", handler="spike"}', values: 0x3 900 900 0x5}
    alert_rule_test:
      - {eval_time: 4m, alertname: MaterializerLag}
      - eval_time: 5m
        alertname: MaterializerLag
        exp_alerts:
          - exp_labels: {severity: warning, job: materializer, handler: h}
            exp_annotations: {summary: Handler h is 2m 0s behind, runbook: "docs/runbook.md#lag"}
      - {eval_time: 9m, alertname: MaterializerLag}

  - name: no owner, whether processes stand by or are gone, and not after a takeover
    interval: 1m
    input_series:
      - {series: 'ydbmv_handler_active{job="materializer", instance="a", handler="idle"}', values: 0x9}
      - {series: 'ydbmv_handler_active{job="materializer", instance="a", handler="gone"}', values: 1 1 stale}
      - {series: 'ydbmv_handler_active{job="materializer", instance="a", handler="moved"}', values: 1 1 stale}
      - {series: 'ydbmv_handler_active{job="materializer", instance="b", handler="moved"}', values: 0 0 0 1x6}
      - {series: 'ydbmv_handler_active{job="materializer", instance="c", handler="moved"}', values: 0x9}
    alert_rule_test:
      - {eval_time: 1m, alertname: MaterializerNoOwner}
      - eval_time: 4m
        alertname: MaterializerNoOwner
        exp_alerts:
          - exp_labels: {severity: critical, job: materializer, handler: idle}
            exp_annotations: {summary: No process runs handler idle, runbook: "docs/runbook.md#no-owner"}
          - exp_labels: {severity: critical, job: materializer, handler: gone}
            exp_annotations: {summary: No process runs handler gone, runbook: "docs/runbook.md#no-owner"}

  - name: down only when every process is
    interval: 1m
    input_series:
      - {series: 'up{job="materializer", instance="a"}', values: 0x9}
      - {series: 'up{job="materializer", instance="b"}', values: 1x4 0x4}
    alert_rule_test:
      - {eval_time: 4m, alertname: MaterializerDown}
      - eval_time: 7m
        alertname: MaterializerDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No materializer process can be scraped, runbook: "docs/runbook.md#no-owner"}

  - name: blocked, though some scrapes fall in an attempt to resume
    interval: 15s
    input_series:
      - {series: 'ydbmv_handler_blocked{job="materializer", handler="h"}', values: 1 1 1 1 0 1 1 1 0 1 0x20}
      - {series: 'ydbmv_handler_blocked{job="materializer", handler="brief"}', values: 1 0x30}
    alert_rule_test:
      - eval_time: 2m
        alertname: MaterializerBlocked
        exp_alerts:
          - exp_labels: {severity: critical, job: materializer, handler: h}
            exp_annotations: {summary: A schema or permission error stops handler h, runbook: "docs/runbook.md#blocked"}
      - {eval_time: 5m, alertname: MaterializerBlocked}

  - name: keys that stay parked
    interval: 1m
    input_series:
      - {series: 'ydbmv_parked_keys{job="materializer", handler="h", target="v"}', values: 3x10}
      - {series: 'ydbmv_parked_keys{job="materializer", handler="h", target="mended"}', values: 1x5 0x5}
    alert_rule_test:
      - {eval_time: 9m, alertname: MaterializerParkedKeys}
      - eval_time: 10m
        alertname: MaterializerParkedKeys
        exp_alerts:
          - exp_labels: {severity: warning, job: materializer, handler: h, target: v}
            exp_annotations: {summary: 3 keys of view v cannot be written, runbook: "docs/runbook.md#parked-keys"}

  - name: half of the retention is used, and not a retention that is merely short
    interval: 1m
    input_series:
      - {series: 'ydbmv_lag_seconds{job="materializer", handler="h", topic="/db/t/feed"}', values: 79200x5}
      - {series: 'ydbmv_retention_headroom_seconds{job="materializer", handler="h", topic="/db/t/feed"}', values: 7200x5}
      - {series: 'ydbmv_lag_seconds{job="materializer", handler="h", topic="/db/short/feed"}', values: 1x5}
      - {series: 'ydbmv_retention_headroom_seconds{job="materializer", handler="h", topic="/db/short/feed"}', values: 599x5}
    alert_rule_test:
      - eval_time: 2m
        alertname: MaterializerRetentionHeadroom
        exp_alerts:
          - exp_labels: {severity: critical, job: materializer, handler: h, topic: /db/t/feed}
            exp_annotations:
              summary: /db/t/feed drops unread records in 2h 0m 0s
              runbook: docs/runbook.md#retention-headroom

  - name: new findings of the sampler, even before the first scrape, and not old ones
    interval: 1m
    input_series:
      - {series: 'ydbmv_sampler_findings_total{job="materializer", handler="h", target="old"}', values: 5x80}
      - {series: 'ydbmv_sampler_findings_total{job="materializer", handler="h", target="v"}', values: 0x38 1x41}
      - {series: 'ydbmv_sampler_findings_total{job="materializer", handler="h", target="born"}', values: _x38 2x42}
    alert_rule_test:
      - eval_time: 40m
        alertname: MaterializerSamplerFindings
        exp_alerts:
          - exp_labels: {severity: warning, job: materializer, handler: h, target: v}
            exp_annotations: {summary: The sampler found wrong rows in view v, runbook: "docs/runbook.md#sampler-findings"}
          - exp_labels: {severity: warning, job: materializer, handler: h, target: born}
            exp_annotations: {summary: The sampler found wrong rows in view born, runbook: "docs/runbook.md#sampler-findings"}
      - {eval_time: 75m, alertname: MaterializerSamplerFindings}

  - name: a feed that stays near its write limit, and not one that has a burst
    interval: 1m
    input_series:
      - {series: 'ydbmv_feed_write_load_ratio{job="materializer", handler="h", topic="/db/t/feed"}', values: 0.8x7}
      - {series: 'ydbmv_feed_write_load_ratio{job="materializer", handler="h", topic="/db/u/feed"}', values: 0.1x4 0.9x2}
    alert_rule_test:
      - eval_time: 6m
        alertname: MaterializerFeedNearLimit
        exp_alerts:
          - exp_labels: {severity: warning, job: materializer, topic: /db/t/feed}
            exp_annotations:
              summary: /db/t/feed is at 80% of its write limit
              runbook: docs/runbook.md#feed-near-its-limit

  - name: a delivery's job raises a delivery's alerts, and no handler's
    interval: 1m
    input_series:
      - {series: 'ydbmv_lag_seconds{job="materializer", handler="ydbmv$delivery:late"}', values: 120x9}
      - {series: 'ydbmv_handler_blocked{job="materializer", handler="ydbmv$delivery:stuck"}', values: 1x9}
      - {series: 'ydbmv_handler_active{job="materializer", handler="ydbmv$delivery:gone"}', values: 1 1 stale}
      - {series: 'ydbmv_handler_active{job="materializer", instance="a", handler="ydbmv$delivery:moved"}', values: 1 1 stale}
      - {series: 'ydbmv_handler_active{job="materializer", instance="b", handler="ydbmv$delivery:moved"}', values: 0 0 0 1x6}
    alert_rule_test:
      - eval_time: 6m
        alertname: MaterializerDeliveryLag
        exp_alerts:
          - exp_labels: {severity: warning, job: materializer, delivery: late}
            exp_annotations:
              summary: Delivery late is 2m 0s behind
              runbook: docs/runbook.md#a-delivery-is-behind
      - eval_time: 6m
        alertname: MaterializerDeliveryNoOwner
        exp_alerts:
          - exp_labels: {severity: critical, job: materializer, delivery: gone}
            exp_annotations:
              summary: No process runs delivery gone
              runbook: docs/runbook.md#a-delivery-is-behind
      - eval_time: 6m
        alertname: MaterializerDeliveryBlocked
        exp_alerts:
          - exp_labels: {severity: critical, job: materializer, delivery: stuck}
            exp_annotations:
              summary: A schema or permission error stops delivery stuck
              runbook: docs/runbook.md#a-delivery-is-behind
      - {eval_time: 6m, alertname: MaterializerLag}
      - {eval_time: 6m, alertname: MaterializerNoOwner}
      - {eval_time: 6m, alertname: MaterializerBlocked}

  - name: a receiver that is down, and one that only refuses some keys
    interval: 1m
    input_series:
      - {series: 'ydbmv_delivery_failures_total{job="materializer", delivery="down"}', values: 0+20x10}
      - {series: 'ydbmv_delivery_changes_total{job="materializer", delivery="down"}', values: 7x10}
      - {series: 'ydbmv_delivery_failures_total{job="materializer", delivery="picky"}', values: 0+3x10}
      - {series: 'ydbmv_delivery_changes_total{job="materializer", delivery="picky"}', values: 0+3x10}
      - {series: 'ydbmv_delivery_parked_keys{job="materializer", delivery="picky"}', values: 3x10}
      - {series: 'ydbmv_delivery_parked_keys{job="materializer", delivery="down"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 2m, alertname: MaterializerReceiverDown}
      - eval_time: 6m
        alertname: MaterializerReceiverDown
        exp_alerts:
          - exp_labels: {severity: critical, job: materializer, delivery: down}
            exp_annotations:
              summary: The receiver of delivery down fails every call
              runbook: docs/runbook.md#a-delivery-is-behind
      - {eval_time: 9m, alertname: MaterializerDeliveryParkedKeys}
      - eval_time: 10m
        alertname: MaterializerDeliveryParkedKeys
        exp_alerts:
          - exp_labels: {severity: warning, job: materializer, delivery: picky}
            exp_annotations:
              summary: The receiver of delivery picky refuses 3 keys
              runbook: docs/runbook.md#a-receiver-refuses-keys
