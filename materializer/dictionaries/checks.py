"""A handler's dictionary checks: from the history since its position to keys and sweeps."""

import functools
from collections.abc import Sequence

import anyio

from materializer.definitions.readers import Readership, consumer_position
from materializer.health import Health
from materializer.language.syntax import Input
from materializer.store.context import Context
from materializer.store.history import Change, History
from materializer.store.java_positions import Positions
from materializer.tasks import Ticket, polling
from materializer.views.meters import Meter
from materializer.views.resolver import Resolver, Walker
from materializer.views.running import RunningView

_PAGE = 1000
_LOGGER_SECONDS = 20


class DictionaryCheck:
    def __init__(self, context: Context, health: Health, item: Input, resolver: Resolver, positions: Positions) -> None:
        self._feed = consumer_position(context, item, context.settings.dict_consumer)
        self._logger_due = anyio.current_time() + _LOGGER_SECONDS
        self._context = context
        self._health = health
        self._resolver = resolver
        self._positions = positions
        self._history = History(context, resolver.name, resolver.table)
        self._checking = anyio.Lock()
        # A new row's entry lists its key columns, whatever else it holds.
        self._used = {
            each: each.walk.part.used_columns(each.walk.alias) | set(resolver.table.key) for each in resolver.walkers
        }

    async def run(self) -> None:
        while True:
            await self.check()
            await anyio.sleep(self._context.settings.dict_scan_seconds)

    async def has_unread(self) -> bool:
        cursor = self._history.cursor(self._positions.get(self._history.source))
        return bool((await self._health.retry(lambda: self._history.read(cursor, 1)))[0])

    async def check(self) -> None:
        async with self._checking:
            await self._await_logger()
            while await self._read_some():
                pass

    async def _await_logger(self) -> None:
        """It takes a few seconds to notice a new spelling of a table. The Java tool's never says that it has."""
        pauses, readership = polling(), Readership(self._context)
        while anyio.current_time() < self._logger_due:
            await anext(pauses)
            if not await self._health.retry(lambda: readership.left_out(self._feed, [self._history.source])):
                self._logger_due = 0

    async def _read_some(self) -> bool:
        """Handles at most `job.max.row.changes` rows, and says whether it stopped for that reason."""
        history, left = self._history, self._context.settings.max_row_changes or float("inf")
        start = cursor = history.cursor(self._positions.get(history.source))
        ticket, to_sweep = Ticket(), dict[RunningView, None]()
        while left > 0:
            size = int(min(left, _PAGE))
            changes, cursor = await self._health.retry(functools.partial(history.read, cursor, size))
            left -= len(changes)
            for walker in self._resolver.walkers:
                if changes and not await self._refresh(walker, changes, ticket):
                    to_sweep[walker.view] = None
            if len(changes) < size:
                break
        for view in to_sweep:
            await view.scanner.sweep(f"the dictionary {history.source} has changed")
        await ticket.finish()
        if cursor is not None and cursor != start:
            await self._health.retry(functools.partial(self._positions.set, history.source, history.position(cursor)))
        return left <= 0

    async def _refresh(self, walker: Walker, changes: Sequence[Change], ticket: Ticket) -> bool:
        """False if that takes a sweep."""
        used, walk = self._used[walker], walker.walk
        nameless = (None,) * len(walk.table.key)  # An entry leaves NULLs out, so this new row's may list nothing.
        relevant = [c.key for c in changes if c.columns is None or c.key == nameless or not used.isdisjoint(c.columns)]
        keys = await walker.hinting([key for key in dict.fromkeys(relevant) if key is not None])
        if None in relevant or (keys and not walk.resolves_keys_cheaply):
            return False
        with Meter(self._context.metrics, self._health, walker.view.name, walk.part.part.alias, "filter", "").step(
            len(keys)
        ):
            await walker.follow_keys(keys, ticket, bulk=True)
        return True
