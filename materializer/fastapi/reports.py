"""Status and metrics, cut down to the views that a router was given."""

import copy
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import attrs
from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.metrics import MetricWrapperBase

from materializer.cluster.status import Status
from materializer.metrics import Metrics
from materializer.replica import Replica


def status_report(
    status: Status | None, views: Collection[str], replicas: Mapping[str, Replica[Any]]
) -> dict[str, Any]:
    """The answer of `/status`. It has no error texts, queries or parked keys: they can hold the data of any view."""
    report: dict[str, Any] = {
        "replicas": {
            name: {
                "solid": each.solid,
                "lag_seconds": each.lag,
                "rows": len(each) if each.loaded else None,
                "filled": each.filled,
            }
            for name, each in replicas.items()
        }
    }
    if status is not None:
        report["database_answers"] = status.error is None
        report["views"] = {
            name: {
                "handler": handler.name,
                "state": handler.state,
                "here": handler.here,
                "lag_seconds": handler.lag_seconds,
                "cause": handler.cause,
                "kept": view.unkept is None,
                "filled": view.filled,
                "parked": view.parked,
                "scan": view.scan and view.scan.state,
            }
            for handler in status.handlers.values()
            for name, view in handler.views.items()
            if name in views
        }
        report["deliveries"] = {
            name: {
                "view": each.view,
                "state": each.state,
                "stage": each.stage,
                "rows_done": each.rows_done,
                "rows_total": each.rows_total,
                "lag_seconds": each.lag_seconds,
                "cause": each.cause,
                "parked": each.parked,
            }
            for name, each in status.deliveries.items()
            if each.view in views
        }
    return report


@attrs.frozen(eq=False)
class _Collected:
    """A collector of metrics that have been gathered already."""

    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def _of_engine(metrics: Metrics, views: Collection[str]) -> Iterator[Metric]:
    for metric in vars(metrics).values():
        if not isinstance(metric, MetricWrapperBase):
            continue
        for family in metric.collect():
            shown = copy.copy(family)
            shown.samples = [s for s in family.samples if "target" not in s.labels or s.labels["target"] in views]
            yield shown


def _of_replicas(replicas: Mapping[str, Replica[Any]]) -> Iterator[Metric]:
    solid = GaugeMetricFamily("ydbmv_replica_solid", "1 while the replica is solid", labels=["replica"])
    lag = GaugeMetricFamily("ydbmv_replica_lag_seconds", "Time since it was known to be current", labels=["replica"])
    rows = GaugeMetricFamily("ydbmv_replica_rows", "Rows that it holds", labels=["replica"])
    for name, replica in replicas.items():
        solid.add_metric([name], replica.solid)
        if replica.loaded:
            lag.add_metric([name], replica.lag or 0)
            rows.add_metric([name], len(replica))
    yield from (solid, lag, rows)


def metrics_text(metrics: Metrics | None, views: Collection[str], replicas: Mapping[str, Replica[Any]]) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Collected([*(_of_engine(metrics, views) if metrics else ()), *_of_replicas(replicas)]))
    return generate_latest(registry)
