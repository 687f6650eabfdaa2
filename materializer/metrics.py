"""Prometheus metrics. Those that the Java tool has keep its names, labels and buckets."""

from collections.abc import Sequence
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

_SECONDS = (
    0.05,
    0.1,
    0.15,
    0.2,
    0.25,
    0.5,
    0.75,
    *range(1, 16),
    *range(20, 51, 5),
    75,
    *range(100, 401, 50),
    500,
    1000,
)
_MILLIS = (1, 2, 5, 7, 10, 15, 20, 25, 30, 40, 50, 75, *range(100, 201, 25), 250, 500, 1000, 2000, 5000)

_HANDLER = ("handler",)
_FEED = ("handler", "consumer", "topic")
_VIEW = ("handler", "target")
_DELIVERY = ("delivery", "target")
_PART = (*_VIEW, "alias")
_STEP = (*_PART, "type", "source", "action")

_Metric = TypeVar("_Metric", Counter, Gauge, Histogram)


class Metrics:
    """The metrics of one engine. Without a `registry` they are kept, but not exported."""

    def __init__(self, registry: CollectorRegistry | None) -> None:
        def add(kind: type[_Metric], name: str, meaning: str, labels: Sequence[str], **options: Any) -> _Metric:
            # A registry refuses a name twice, and a host may give one registry to several engines.
            known = getattr(registry, "_names_to_collectors", {}).get(f"ydbmv_{name}")
            if isinstance(known, kind):
                return known
            return kind(f"ydbmv_{name}", meaning, labels, registry=registry, **options)

        def timing(name: str, meaning: str, labels: Sequence[str]) -> Histogram:
            return add(Histogram, name, meaning, labels, buckets=_SECONDS)

        self.active = add(Gauge, "handler_active", "1 while this process runs the handler", _HANDLER)
        self.retrying = add(Gauge, "handler_locked", "1 while the handler retries a failure", _HANDLER)
        self.blocked = add(Gauge, "handler_blocked", "1 while a schema or permission error stops it", _HANDLER)
        self.paused = add(Gauge, "handler_paused", "1 while an operator has paused it", _HANDLER)
        self.lanes = add(Gauge, "handler_threads", "Lanes of each view", _HANDLER)
        self.queued = add(Gauge, "handler_queue_size", "Keys that wait for a lane", _HANDLER)
        self.queue_limit = add(Gauge, "handler_queue_limit", "Keys that may wait for a lane", _HANDLER)
        self.queue_wait = add(
            Histogram, "handler_queue_wait_millis", "Waits on a full queue", _HANDLER, buckets=_MILLIS
        )

        self.records_read = add(Counter, "cdc_records_read", "Feed messages received", _FEED)
        self.records_submitted = add(Counter, "cdc_records_submitted", "Feed records parsed and passed on", _FEED)
        self.parse_errors = add(Counter, "cdc_parse_errors", "Feed messages that did not parse", _FEED)
        self.parse_seconds = timing("cdc_parse_seconds", "Parsing a batch of messages", _FEED)
        self.submit_seconds = timing("cdc_submit_seconds", "Queueing a batch of messages", _FEED)
        self.lag = add(Gauge, "lag_seconds", "Age of the oldest change that is not in the views", _FEED)
        self.headroom = add(Gauge, "retention_headroom_seconds", "Time until unread records are dropped", _FEED)
        self.write_load = add(Gauge, "feed_write_load_ratio", "Share of a partition's write limit in use", _FEED)

        self.scanned = add(Counter, "scan_records_submitted", "Keys scanned", _PART)
        self.scan_delay = add(Counter, "scan_delay_millis", "Time that the rate limit held scans back", _PART)
        self.scan_active = add(Gauge, "scan_active", "1 while a scan runs", _VIEW)
        self.scan_progress = add(Gauge, "scan_progress_ratio", "Estimated share of the scan that is done", _VIEW)

        self.processed = add(Counter, "processing_records", "Keys of successful steps", _STEP)
        self.processing_errors = add(Counter, "processing_errors", "Keys of failed steps, at every attempt", _STEP)
        self.processing_seconds = timing("processing_seconds", "Duration of a step", _STEP)
        self.sql_seconds = timing("sql_seconds", "Duration of a successful statement", _STEP)

        self.rebuild_phase = add(Gauge, "rebuild_phase", "1 for the phase that a rebuild is in", (*_VIEW, "phase"))
        self.rebuild_done = add(Gauge, "rebuild_rows_done", "Rows done in a rebuild's present phase", _VIEW)
        self.rebuild_total = add(Gauge, "rebuild_rows_estimated", "Rows estimated for that phase", _VIEW)
        self.rebuild_rate = add(Gauge, "rebuild_rows_per_second", "A rebuild's recent rate", _VIEW)
        self.rebuild_eta = add(Gauge, "rebuild_eta_seconds", "Estimated time until the phase ends", _VIEW)

        self.view_blocked = add(Gauge, "view_blocked", "1 while a view is blocked, and its handler goes on", _VIEW)
        self.parked = add(Gauge, "parked_keys", "Keys set aside because their rows cannot be written", _VIEW)
        self.sampled = add(Counter, "sampler_rows", "Rows that the sampler has checked", _VIEW)
        self.sampler_findings = add(Counter, "sampler_findings", "Wrong rows that the sampler found", (*_VIEW, "kind"))

        self.delivered = add(Counter, "delivery_changes", "Changes that the receiver has taken", _DELIVERY)
        self.delivery_failures = add(Counter, "delivery_failures", "Calls of the receiver that raised", _DELIVERY)
        self.delivery_seconds = timing("delivery_seconds", "Duration of a call of the receiver", _DELIVERY)
        self.delivery_gaps = add(Counter, "delivery_gaps", "Starts from the beginning, but the first", _DELIVERY)
        self.delivery_filling = add(Gauge, "delivery_filling", "1 until every row has been handed over", _DELIVERY)
        self.delivery_parked = add(Gauge, "delivery_parked_keys", "Keys that the receiver refuses", _DELIVERY)

    def forget(self, handler: str, view: str) -> None:
        """Removes the series of a view's work. Each rebuild's shadow has a name of its own, so they would pile up."""
        for metric in self.scan_active, self.scan_progress, self.sampled:
            _remove_series(metric, _VIEW, handler, view)
        _remove_series(self.sampler_findings, (*_VIEW, "kind"), handler, view)
        for metric in self.scanned, self.scan_delay:
            _remove_series(metric, _PART, handler, view)
        for step_metric in self.processed, self.processing_errors, self.processing_seconds, self.sql_seconds:
            _remove_series(step_metric, _STEP, handler, view)


def _remove_series(metric: Counter | Gauge | Histogram, label_names: Sequence[str], handler: str, view: str) -> None:
    samples = (sample for family in metric.collect() for sample in family.samples)
    for labels in {tuple(sample.labels[name] for name in label_names) for sample in samples}:
        if labels[:2] == (handler, view):
            metric.remove(*labels)
