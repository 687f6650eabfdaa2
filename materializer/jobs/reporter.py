"""`Reporter`: what an owner tells others, in its row of the table `handlers` and in its gauges."""

import contextlib
from collections.abc import Callable
from typing import Generic

import anyio
import attrs

from materializer.errors import DatabaseError
from materializer.health import Health
from materializer.jobs.kinds import Activity, JobKind, W
from materializer.jobs.lag_monitor import LagMonitor
from materializer.store.handlers import HandlerTable, OwnerReport
from materializer.store.store import Store
from materializer.tasks import background

_INTERVALS_BETWEEN_EQUAL_REPORTS = 2.5


def _gist(report: OwnerReport) -> object:
    """What counts as a change in a report. Small changes in its timings are not worth a write of their own."""
    slow = report.slowest_query
    without_timings = attrs.evolve(report, slowest_query=None, lag_change=None)
    return without_timings, slow and round(slow.p99_seconds), round(report.lag_change or 0, 1)


class Reporter(Generic[W]):
    """The writer of one job's reports. `work` gives its running work, if any, and `owner` is its lock's holder."""

    def __init__(
        self,
        kind: JobKind[W],
        work: Callable[[], W | None],
        health: Health,
        lag: LagMonitor,
        store: Store,
        owner: str,
        interval: float,
    ) -> None:
        self._kind = kind
        self._work = work
        self._health = health
        self._lag = lag
        self._table = HandlerTable(store)
        self._merger = store.merger
        self._owner = owner
        self._interval = interval
        self._written_gist: object = None
        self._repeat_at = 0.0

    async def run(self) -> None:
        """Reports now and then, and at each change of state, for as long as this process is the owner."""
        self._written_gist = None
        try:
            async with background(lambda: self._lag.run(lambda: self._kind.feeds(self._work()))):
                while True:
                    condition = self._condition()
                    with contextlib.suppress(DatabaseError):
                        await self.report()
                    with anyio.CancelScope(deadline=self._merger.next_tick(self._interval)):
                        await self._health.changed.until(lambda: self._condition() != condition)  # noqa: B023
        finally:
            self._kind.withdraw_metrics()

    def _condition(self) -> object:
        return self._health.state, self._health.blocked_views

    def current(self) -> OwnerReport:
        health = self._health
        work = self._work()
        activity = self._kind.activity(work) if work else Activity()
        return OwnerReport(
            owner=self._owner,
            state=health.state,
            retrying=health.retrying,
            last_error=health.last_error,
            last_error_at=health.last_error_at,
            queued=activity.queued,
            fan_outs=activity.fan_outs,
            slowest_query=health.queries.slowest(),
            pending=activity.unadopted,
            lag_change=self._lag.change(),
            blocked=dict(health.blocked_views),
            unfit=activity.unfit,
            follows_deployment=True,
        )

    async def report(self) -> None:
        """One attempt."""
        report = self.current()
        await self._kind.publish_metrics(self._work())
        if anyio.current_time() >= self._repeat_at or _gist(report) != self._written_gist:
            await self._table.report(self._health.name, report)
            self._written_gist = _gist(report)
            # All the process's jobs then repeat theirs together, in one query.
            self._repeat_at = self._merger.next_tick(_INTERVALS_BETWEEN_EQUAL_REPORTS * self._interval)
