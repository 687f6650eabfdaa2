"""`LagMonitor`: an owner's measurements of its feeds, for its gauges, its reports and the pace of its rebuilds."""

import collections
import contextlib
import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import anyio
import attrs

from materializer.database import Database
from materializer.errors import DatabaseError
from materializer.feeds.lag import InputStatus, measure_lag
from materializer.gauges import GaugeSeries
from materializer.health import Health, ReaderPlace, State
from materializer.jobs.kinds import ConsumedFeed
from materializer.language.syntax import Input

_MEASUREMENTS_KEPT = 4
_SECONDS_TO_CATCH_UP = 0.5
_MOST_SKIPPED = 24
"""An idle feed is still measured now and then, since its retention may change."""
_LAG_OF_A_BARRIER = 1
"""A lag below this many seconds may be that of a barrier alone, and counts as none."""
_NEGLIGIBLE_LOAD = 0.01


class _Measurement(NamedTuple):
    """A feed's lag and the time until its unread records are dropped, as they were `at` one moment."""

    at: float
    lag: float
    headroom: float | None


@attrs.frozen
class _Calm:
    """A feed that had no lag and no load to speak of, with its reader's `place` at the last look."""

    place: ReaderPlace
    times_skipped: int = 0

    def goes_on(self, place: ReaderPlace, *, has_barriers: bool) -> bool:
        """Whether the feed has brought nothing since, though it works, so that the server has no news of it."""
        before = self.place
        if place.busy_batches != before.busy_batches or place.offsets.keys() != before.offsets.keys():
            return False
        is_alive = not has_barriers or all(place.offsets[each] > before.offsets[each] for each in place.offsets)
        return is_alive and self.times_skipped < _MOST_SKIPPED


def _is_calm(status: InputStatus) -> bool:
    has_no_lag = status.lag_seconds is not None and status.lag_seconds < _LAG_OF_A_BARRIER
    return has_no_lag and bool(status.headroom_seconds) and (status.write_load or 0) < _NEGLIGIBLE_LOAD


class LagMonitor:
    """The recent lag of one job, which is that of its slowest feed."""

    def __init__(self, db: Database, health: Health, interval: float) -> None:
        self._db = db
        self._health = health
        self._interval = interval
        self._times_and_lags: collections.deque[tuple[float, float]] = collections.deque(maxlen=_MEASUREMENTS_KEPT)
        self._last: dict[Input, _Measurement] = {}
        self._calm: dict[Input, _Calm] = {}
        self._gauges = GaugeSeries()

    def latest(self) -> float:
        return self._times_and_lags[-1][1] if self._times_and_lags else 0

    def change(self) -> float | None:
        """The seconds of lag gained per second, of late."""
        if len(self._times_and_lags) < 2:
            return None
        start, before = self._times_and_lags[0]
        end, after = self._times_and_lags[-1]
        return (after - before) / (end - start)

    async def run(self, feeds: Callable[[], Sequence[ConsumedFeed]]) -> None:
        try:
            # Measuring costs a stream for each partition with unread records, as all have after a stop.
            with anyio.move_on_after(self._interval):
                await self._health.changed.until(lambda: self._health.state is not State.STARTING)
                await anyio.sleep(_SECONDS_TO_CATCH_UP)
            while True:
                lags = [await self._measure(feed) for feed in feeds()]
                self._times_and_lags.append((anyio.current_time(), max(lags, default=0)))
                await anyio.sleep(self._interval)
        finally:
            self._gauges.clear()
            self._times_and_lags.clear()
            self._last.clear()
            self._calm.clear()

    async def _measure(self, feed: ConsumedFeed) -> float:
        """A feed's lag. While it cannot be asked, that is taken to grow with the clock, and its headroom to shrink."""
        item = feed.item
        metrics = self._health.metrics
        labels = (self._health.name, feed.consumer, self._db.path(f"{item.table}/{item.feed}"))
        now = anyio.current_time()
        reader = self._health.readers.get(labels)
        place = reader() if reader else None
        if self._stays_calm(feed, place):
            self._last[item] = self._last[item]._replace(at=now, lag=0)
            self._gauges.set(metrics.lag, labels, 0)
            return 0
        self._last.setdefault(item, _Measurement(now, 0, None))
        with contextlib.suppress(DatabaseError):
            status = await measure_lag(self._db, item, feed.consumer, feed.table)
            if status.write_load is not None:
                self._gauges.set(metrics.write_load, labels, status.write_load)
            if status.warning:
                self._health.log(logging.WARNING, status.warning, repeats=labels)
            if status.lag_seconds is not None and status.headroom_seconds is not None:
                self._last[item] = _Measurement(now, status.lag_seconds, status.headroom_seconds)
            if place and _is_calm(status):
                self._calm[item] = _Calm(place)
        last = self._last[item]
        age = now - last.at
        if last.headroom is not None:
            self._gauges.set(metrics.headroom, labels, max(0, last.headroom - age))
        self._gauges.set(metrics.lag, labels, last.lag + age)
        return last.lag + age

    def _stays_calm(self, feed: ConsumedFeed, place: ReaderPlace | None) -> bool:
        calm = self._calm.pop(feed.item, None)
        described = feed.table.feed(feed.item.feed) if feed.table else None
        if calm and place and described and calm.goes_on(place, has_barriers=bool(described.barrier_seconds)):
            self._calm[feed.item] = _Calm(place, calm.times_skipped + 1)
        return feed.item in self._calm
