"""The metrics of one kind of step, with its labels bound once."""

import contextlib
import functools
import time
from collections.abc import Iterator, Mapping

from prometheus_client import Histogram

from materializer.database import Rows
from materializer.database.paging import Read
from materializer.health import Health
from materializer.planning.yql import Query


class Meter:
    """The metrics of one step of one part of a view.

    `kind` is the Java tool's `type` label: sync, grabKeys, transform or filter.
    """

    def __init__(self, health: Health, view: str, part: str, kind: str, source: str) -> None:
        self._metrics = metrics = health.metrics
        self._health = health
        self._labels = (health.name, view, part, kind, source)
        self._done = metrics.processed.labels(*self._labels, "all")
        self._failed = metrics.processing_errors.labels(*self._labels, "all")
        self._sql_seconds: dict[str, Histogram] = {}

    @functools.cached_property
    def _seconds(self) -> Histogram:
        """A histogram costs much to make, and many a step never runs."""
        return self._metrics.processing_seconds.labels(*self._labels, "all")

    @contextlib.contextmanager
    def step(self, keys: int) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        except Exception:
            self._failed.inc(keys)
            raise
        else:
            self._done.inc(keys)
        finally:
            self._seconds.observe(time.monotonic() - start)

    @contextlib.contextmanager
    def statement(self, action: str, query: Query) -> Iterator[None]:
        start = time.monotonic()
        with self._health.queries.timing(query.text):
            yield
        if action not in self._sql_seconds:
            self._sql_seconds[action] = self._metrics.sql_seconds.labels(*self._labels, action)
        self._sql_seconds[action].observe(time.monotonic() - start)

    def timed(self, action: str, read: Read) -> Read:
        async def timed_read(query: Query, values: Mapping[str, object]) -> list[Rows]:
            with self.statement(action, query):
                return await read(query, values)

        return timed_read
