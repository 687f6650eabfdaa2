"""A handler's dictionary checks: from the history since its position to units and scans."""

import functools
import math
from collections.abc import Iterable, Sequence

import anyio

from materializer.database import Key
from materializer.language.syntax import Input
from materializer.planning.walks import Walk
from materializer.store.history import History, HistoryEntry
from materializer.store.java_positions import Positions
from materializer.store.readers import ReaderTable, consumer_position
from materializer.tasks import Completion, Polling
from materializer.views.host import ViewHost
from materializer.views.lane import Trigger
from materializer.views.meters import Meter
from materializer.views.resolver import Resolver
from materializer.views.steps import RunningStep
from materializer.views.walker import Walker

_PAGE = 1000
_LOGGER_SECONDS = 20


def relevant_keys(entries: Iterable[HistoryEntry], walk: Walk) -> list[Key] | None:
    """The distinct keys of the entries that can matter to a walk's view. None if any row may have changed."""
    # A new row's entry lists its key columns, whatever else it holds. It leaves NULLs out, and so may list nothing.
    used = walk.used_columns.union(walk.table.key)
    all_null = (None,) * len(walk.table.key)
    keys: dict[Key, None] = {}
    for entry in entries:
        if entry.columns is None or entry.key == all_null or not used.isdisjoint(entry.columns):
            if entry.key is None:
                return None
            keys[entry.key] = None
    return list(keys)


class DictionaryCheck:
    """The reader of one BATCH input's history, for one handler."""

    def __init__(self, host: ViewHost, item: Input, resolver: Resolver, positions: Positions) -> None:
        self._settings = host.settings
        self._health = host.health
        self._readers = ReaderTable(host.store.main)
        self._feed_position = consumer_position(item, host.settings.dict_consumer, host.store.db.path)
        self._await_logger_until = anyio.current_time() + _LOGGER_SECONDS
        self._resolver = resolver
        self._positions = positions
        self._history = History(host.store, resolver.name, resolver.table)
        self._checking = anyio.Lock()

    async def run(self) -> None:
        while True:
            await self.check()
            await anyio.sleep(self._settings.dict_scan_seconds)

    async def has_unread(self) -> bool:
        entries, _ = await self._health.retry(lambda: self._history.read(self._cursor(), 1))
        return bool(entries)

    async def check(self) -> None:
        """Returns once all that the history holds is in the views, or is covered by a stored scan."""
        async with self._checking:
            await self._await_logger()
            while await self._read_some():
                pass

    def _cursor(self) -> Key | None:
        return self._history.cursor(self._positions.get(self._history.source))

    async def _await_logger(self) -> None:
        """Gives the logger some seconds to notice a new spelling of a table. The Java tool's never says that it has."""
        pauses = Polling()
        while anyio.current_time() < self._await_logger_until:
            await anext(pauses)
            if not await self._health.retry(
                lambda: self._readers.left_out(self._feed_position, [self._history.source])
            ):
                self._await_logger_until = 0

    async def _read_some(self) -> bool:
        """Handles at most `job.max.row.changes` entries, and says whether it stopped for that reason."""
        history = self._history
        left = self._settings.max_row_changes or math.inf
        start = cursor = self._cursor()
        completion = Completion()
        to_scan: dict[RunningStep, None] = {}
        while left > 0:
            size = int(min(left, _PAGE))
            entries, cursor = await self._health.retry(functools.partial(history.read, cursor, size))
            left -= len(entries)
            for walker in self._resolver.walkers:
                if entries and not await self._follow(walker, entries, completion):
                    to_scan[walker.view] = None
            if len(entries) < size:
                break
        for view in to_scan:
            await view.request_scan(f"the dictionary {history.source} has changed")
        await completion.finish()
        if cursor is not None and cursor != start:
            await self._health.retry(functools.partial(self._positions.set, history.source, history.position(cursor)))
        return left <= 0

    async def _follow(self, walker: Walker, entries: Sequence[HistoryEntry], completion: Completion) -> bool:
        """Queues the units that the entries lead to. False if it takes a scan to find them."""
        if (relevant := relevant_keys(entries, walker.walk)) is None:
            return False
        keys = await walker.keys_to_follow(relevant)
        if keys and not walker.walk.resolves_keys_cheaply:
            return False
        with Meter(self._health, walker.view.name, walker.walk.part, "filter", "").step(len(keys)):
            await walker.follow_keys(keys, completion, Trigger.BULK)
        return True
