"""`Lookout`: an owner's watch on the tables, feeds and records that its handler was started on."""

import functools
from collections.abc import Awaitable, Callable, Hashable, Mapping
from typing import TypeVar

import anyio

from materializer.database import BRIEFLY, TransientError, retry
from materializer.definitions.handler_plan import HandlerPlan
from materializer.dictionaries.logger import check_history_is_logged
from materializer.restarts import Replan
from materializer.store.views import read_rows_together
from materializer.tasks import RateLimit, task_group
from materializer.views.host import ViewHost
from materializer.views.running import OwnedView

T = TypeVar("T")


class Lookout:
    """The checks of one run of a handler. Each raises Replan if something has changed.

    YDB describes one table or feed at a time, and tells nobody of a change. So all of a process's handlers share
    their routine looks, and keep to one `pace`.
    """

    def __init__(
        self,
        host: ViewHost,
        plan: HandlerPlan,
        views: Mapping[str, OwnedView],
        interval: float,
        pace: RateLimit,
        *,
        reads_feeds: bool,
    ) -> None:
        self._host = host
        self._store = host.store
        self._plan = plan
        self._views = views
        self._interval = interval
        self._pace = pace
        self._reads_feeds = reads_feeds
        self._planned_at = anyio.current_time()

    async def run(self) -> None:
        async with task_group() as group:
            group.start_soon(self._repeat, functools.partial(self._check_schemas, is_routine=True))
            group.start_soon(self._repeat, functools.partial(self._check_records, take_back=False))

    async def check_now(self) -> None:
        """One attempt to look at everything afresh. A view that another handler has taken is taken back."""
        await self._check_schemas(is_routine=False)
        await self._check_records(take_back=True)

    async def _repeat(self, check: Callable[[], Awaitable[None]]) -> None:
        while True:
            await self._store.merger.tick(self._interval)
            await self._host.health.retry(check)

    async def _check_schemas(self, *, is_routine: bool) -> None:
        main = self._store.db
        look = self._routine_look if is_routine else self._store.merger.result
        await self._check_destinations_answer()
        tables = {(main, table.path): table for table in self._plan.tables.values()}
        tables |= {(view.reader.table_db, view.plan.target.path): view.plan.target for view in self._views.values()}
        for (db, path), table in tables.items():
            if await look(("table", db, path), functools.partial(db.describe_table, path)) != table:
                raise Replan(f"the table {path} has changed")
        for item, known in self._plan.topics.items():
            describe = functools.partial(main.describe_topic, item.table, item.feed)
            topic = await look(("feed", main.path(item.table), item.feed), describe)
            if topic is None or topic.identity != known.identity:
                raise Replan(f"the feed {item.table}/{item.feed} was dropped")

    async def _routine_look(self, key: Hashable, describe: Callable[[], Awaitable[T]]) -> T:
        """Another handler's recent look will do, unless that is older than what it is compared with."""
        calls_made = 0

        async def counted() -> T:
            nonlocal calls_made
            calls_made += 1
            return await describe()

        since = max(self._planned_at, anyio.current_time() - self._interval / 2)
        description = await self._store.merger.result(key, counted, since=since)
        if calls_made:
            await self._pace.spend(calls_made)
        return description

    async def _check_destinations_answer(self) -> None:
        """Raises Replan if one of several databases stays silent, so that its views do not hold the others up."""
        by_database = {view.reader.table_db: view for view in self._views.values()}
        for db, view in by_database.items():
            if db is not self._store.db and len(by_database) > 1:
                try:
                    await retry(functools.partial(db.describe_table, view.name), BRIEFLY)
                except TransientError as error:
                    raise Replan(f"the destination of {view.name} does not answer: {error}") from None

    async def _check_records(self, *, take_back: bool) -> None:
        views = list(self._views.values())
        rows = await read_rows_together(self._store, [view.stored for view in views])
        for view, row in zip(views, rows, strict=True):
            await view.check_row(row, self._plan, take_back=take_back)
        if self._reads_feeds:
            await check_history_is_logged(self._store, self._plan.handler, self._host.settings.dict_consumer)
