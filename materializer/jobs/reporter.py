"""What an owner tells the world: its row in the table `handlers`, and the gauges."""

import collections
import contextlib
import logging
from collections.abc import Callable

import anyio
import attrs
from prometheus_client import Gauge

from materializer.dictionaries.logger import DICTIONARY_JOB, batch_inputs
from materializer.errors import DatabaseError
from materializer.feeds.lag import measure_lag
from materializer.health import Health
from materializer.jobs.handler import RunningHandler
from materializer.language.syntax import Definitions, Input
from materializer.store.context import Context
from materializer.store.handlers import Registry, Report
from materializer.tasks import background

REPORT_SECONDS = 2
_MEASURE_SECONDS = 5


def consumed_inputs(context: Context, definitions: Definitions, job: str) -> dict[Input, str]:
    """The feeds that a job's views depend on, each with its consumer."""
    dictionary = context.settings.dict_consumer
    if job == DICTIONARY_JOB:
        return dict.fromkeys(batch_inputs(definitions), dictionary)
    handler = definitions.handlers[job]
    return {item: dictionary if item.batch else handler.consumer for item in handler.inputs}


class Reporter:
    def __init__(
        self, context: Context, health: Health, definitions: Definitions, handler: Callable[[], RunningHandler | None]
    ) -> None:
        self._context = context
        self._health = health
        self._definitions = definitions
        self._handler = handler
        self._registry = Registry(context)
        self._lags: collections.deque[tuple[float, float]] = collections.deque(maxlen=4)
        self._gauges: set[tuple[Gauge, tuple[str, ...]]] = set()
        self._reported: tuple[object, float] = None, 0
        self._last_lag: dict[Input, tuple[float, float, float | None]] = {}  # When, the lag, and the headroom.

    async def run(self) -> None:
        self._reported = None, 0
        try:
            async with background(self._measure_for_ever):
                while True:
                    state = self._health.state
                    with contextlib.suppress(DatabaseError):
                        await self.report()
                    with anyio.move_on_after(REPORT_SECONDS):
                        await self._health.changed.until(lambda: self._health.state is not state)  # noqa: B023
        finally:
            # Only the owner speaks for a job, or an alert would fire on a standby's last value.
            for gauge, labels in self._gauges:
                gauge.remove(*labels)
            self._gauges.clear()
            self._lags.clear()
            self._last_lag.clear()
            metrics = self._context.metrics
            for gauge in (metrics.queued, metrics.lanes, metrics.queue_limit) * (self._health.name != DICTIONARY_JOB):
                gauge.labels(self._health.name).set(0)

    @property
    def lag(self) -> float:
        """The latest that was measured."""
        return self._lags[-1][1] if self._lags else 0

    def current(self) -> Report:
        health, handler, change = self._health, self._handler(), None
        if len(self._lags) > 1:
            (start, before), (end, after) = self._lags[0], self._lags[-1]
            change = (after - before) / (end - start)
        return Report(
            owner=self._context.lock_data,
            state=health.state,
            retrying=health.retrying,
            last_error=health.last_error,
            last_error_at=health.last_error_at,
            queued=handler.queued if handler else 0,
            fan_outs=tuple(sorted(handler.fanning_out)) if handler else (),
            slowest_query=health.slowest_query(),
            pending={view: problem.message for view, problem in handler.choice.pending.items()} if handler else {},
            lag_change=change,
        )

    async def report(self) -> None:
        metrics, settings, name, report = (
            self._context.metrics,
            self._context.settings,
            self._health.name,
            self.current(),
        )
        if name != DICTIONARY_JOB:
            metrics.lanes.labels(name).set(settings.lanes)
            metrics.queue_limit.labels(name).set(settings.queue_size)
            metrics.queued.labels(name).set(report.queued)
        if handler := self._handler():
            for gauge, labels in [each for each in self._gauges if each[0] is metrics.parked]:
                if labels[1] not in handler.views:  # A shadow's last count would keep an alert firing.
                    self._gauges.remove((gauge, labels))
                    gauge.remove(*labels)
            for view in handler.views.values():
                count = 0 if view.parking.is_empty else await view.parking.table.count()
                self._set(metrics.parked, (name, view.name), count)
        # Small changes in the timings are not worth a write of their own.
        slow, trend = report.slowest_query, report.lag_change
        gist = (
            attrs.evolve(report, slowest_query=None, lag_change=None),
            slow and round(slow.p99_seconds),
            round(trend or 0, 1),
        )
        if gist != self._reported[0] or anyio.current_time() - self._reported[1] > 2.5 * REPORT_SECONDS:
            await self._registry.report(name, report)
            self._reported = gist, anyio.current_time()

    def _set(self, gauge: Gauge, labels: tuple[str, ...], value: float) -> None:
        self._gauges.add((gauge, labels))
        gauge.labels(*labels).set(value)

    async def _measure_for_ever(self) -> None:
        while True:
            handler = self._handler()
            definitions = handler.choice.inspection.definitions if handler else self._definitions
            inputs = consumed_inputs(self._context, definitions, self._health.name)
            lags = [await self._measure(item, consumer) for item, consumer in inputs.items()]
            self._lags.append((anyio.current_time(), max(lags, default=0)))
            await anyio.sleep(_MEASURE_SECONDS)

    async def _measure(self, item: Input, consumer: str) -> float:
        """While a feed cannot be asked, its lag is taken to grow with the clock, and its headroom to shrink."""
        db, metrics, now = self._context.db, self._context.metrics, anyio.current_time()
        labels = (self._health.name, consumer, db.path(f"{item.table}/{item.feed}"))
        self._last_lag.setdefault(item, (now, 0, None))
        with contextlib.suppress(DatabaseError):
            handler = self._handler()
            table = handler.choice.inspection.tables.get(db.path(item.table)) if handler else None
            status = await measure_lag(db, item, consumer, table)
            if status.write_load is not None:
                self._set(metrics.write_load, labels, status.write_load)
            if status.warning:
                self._health.log(logging.WARNING, status.warning, repeats=labels)
            if status.lag_seconds is not None and status.headroom_seconds is not None:
                self._last_lag[item] = now, status.lag_seconds, status.headroom_seconds
        at, lag, headroom = self._last_lag[item]
        if headroom is not None:
            self._set(metrics.headroom, labels, max(0, headroom - (now - at)))
        self._set(metrics.lag, labels, lag + now - at)
        return lag + now - at
