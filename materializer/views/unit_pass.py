"""`UnitPass`: the stage of a scan that reconciles all the units of one source, a page at a time."""

from materializer.database import Key
from materializer.health import Health
from materializer.tasks import RateLimit, task_group
from materializer.view_kinds.protocol import Route, UnitPage, UnitSource
from materializer.views.extra_row_search import PassStep
from materializer.views.lane import Trigger
from materializer.views.owned_steps import OwnedStep

_PAGE = 3600
"""A little less than a batch for each lane, by default. Shares are uneven, and the page waits for a second batch."""


class UnitPass:
    """A pass that lists the next page while the lanes work on this one. A unit that comes meanwhile has a hint."""

    def __init__(
        self, health: Health, view: str, of: OwnedStep, route: Route, source: UnitSource, limit: RateLimit
    ) -> None:
        self._health = health
        self._view = view
        self._of = of
        self._route = route
        self._source = source
        self._limit = limit
        self._ahead: UnitPage | None = None

    async def step(self, cursor: Key | None) -> PassStep:
        """Reconciles the page after `cursor`, which is that of the last step if there was one."""
        size = self._limit.page_size(_PAGE)
        found, self._ahead = self._ahead, None
        if found is None or found.rows_read > size:  # At a lowered rate, a page of the old size might take minutes.
            found = await self._list(cursor, size)
        async with task_group() as group:
            group.start_soon(self._of.lanes.reconcile, self._route, found.units, Trigger.CHECK)
            if found.following is not None:
                self._ahead = await self._list(found.following, size)
        metrics = self._health.metrics
        labels = (self._health.name, self._view, self._source.name)
        metrics.scanned.labels(*labels).inc(found.rows_read)
        metrics.scan_delay.labels(*labels).inc(await self._limit.spend(found.rows_read) * 1000)
        return PassStep(found.rows_read, (), found.following, finished=found.following is None)

    async def _list(self, cursor: Key | None, size: int) -> UnitPage:
        return await self._health.retry(lambda: self._source.units(self._of.reader, cursor, size), self._view)
