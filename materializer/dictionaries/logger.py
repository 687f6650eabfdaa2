"""The dictionary logger, which copies the BATCH feeds of all handlers into the history."""

import functools
import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import anyio
import attrs

from materializer.batches import chunks
from materializer.config import JobSettings
from materializer.database import ChangeRecords, Key, RecordDecoder, Topic
from materializer.definitions.inspection import Inspector
from materializer.definitions.lookup import DICTIONARY_JOB, batch_inputs
from materializer.errors import DatabaseError
from materializer.feeds.reader import FeedReader, RecordSink
from materializer.health import Health
from materializer.language.syntax import Definitions, Handler, Input
from materializer.planning.schema import Table
from materializer.restarts import Replan
from materializer.store.handlers import HandlerTable
from materializer.store.history import History, HistoryEntry
from materializer.store.java_positions import read_positions
from materializer.store.readers import ReaderTable, consumer_position
from materializer.store.scripts import may_have_batch_inputs, parse_if_known
from materializer.store.store import Store
from materializer.tasks import Completion, task_group
from materializer.tuning import JobIntervals


class LoggedFeed(NamedTuple):
    """A BATCH input's table and feed. The description has only what stays the same while the feed does."""

    table: Table
    topic: Topic


def _history_mark(store: Store) -> str:
    """What the table `readers` lists for a feed that is logged into this store's history."""
    return f"into {store.db.path(store.history_table)}"


async def check_history_is_logged(store: Store, handler: Handler, dictionary_consumer: str) -> None:
    """Raises an error if the logger writes another table. The handler's views would go stale with no sign of it."""
    for item in (item for item in handler.inputs if item.batch):
        position = consumer_position(item, dictionary_consumer, store.db.path)
        is_logged_elsewhere = await ReaderTable(store.main).left_out(position, [_history_mark(store)])
        if is_logged_elsewhere and await HandlerTable(store).is_running(DICTIONARY_JOB):
            raise DatabaseError(
                f"{DICTIONARY_JOB} does not log {item.table} {_history_mark(store)}: "
                "give every process that shares its lock the same job.dict.hist.table",
                "SCHEME_ERROR",
            )


@attrs.frozen
class Dictionaries:
    """The BATCH inputs to log. A database has one logger, so they are those of `definitions` and of stored scripts."""

    store: Store
    inspector: Inspector
    health: Health
    definitions: Definitions

    async def scripts(self) -> list[Definitions]:
        stored = (row.definitions for row in (await HandlerTable(self.store).read()).values())
        scripts = [await parse_if_known(text) for text in stored if may_have_batch_inputs(text)]
        return [self.definitions, *filter(None, scripts)]

    async def feeds(self) -> dict[Input, LoggedFeed]:
        """One attempt to describe the feeds. One that cannot be read is logged as an error, and left out."""
        feeds = {}
        for item in dict.fromkeys(item for script in await self.scripts() for item in batch_inputs(script)):
            inspection = await self.inspector.inspect_dictionary(item)
            for problem in inspection.errors:
                self.health.log(logging.ERROR, f"cannot log {item.table}: {problem.message}", repeats=problem.message)
            if not inspection.errors:
                topic = attrs.evolve(inspection.topics[item], partitions=(), consumers=(), important=())
                feeds[item] = LoggedFeed(inspection.tables[self.store.db.path(item.table)], topic)
        return feeds


def oldest_needed(
    history: History, handlers: Iterable[Handler], positions: Mapping[tuple[str, str], str]
) -> Key | None:
    """The cursor before which a history may be trimmed, if there is one.

    Every reader holds it back: one that has no position yet, and one that only a position shows.
    """
    table = history.source
    readers = {each.name for each in handlers if any(item.batch and item.table == table for item in each.inputs)}
    readers |= {job for (job, name), position in positions.items() if name == table and history.cursor(position)}
    cursors = [history.cursor(positions.get((job, table))) for job in readers]
    return min(filter(None, cursors)) if cursors and all(cursors) else None


class DictionaryLogger:
    """One run of the logger over some `feeds`. It ends with Replan when they change."""

    def __init__(
        self, dictionaries: Dictionaries, feeds: dict[Input, LoggedFeed], settings: JobSettings, intervals: JobIntervals
    ) -> None:
        self._dictionaries = dictionaries
        self._store = dictionaries.store
        self._health = dictionaries.health
        self._feeds = feeds
        self._settings = settings
        self._intervals = intervals
        self._next_number = int(time.time() * 1000) * 100
        self._appending = anyio.Lock()  # Two appends to one history would only abort each other.
        self._histories = {item: History(self._store, item.table, feed.table) for item, feed in feeds.items()}

    async def run(self, started: Callable[[], None]) -> None:
        spellings: dict[tuple[str, str], list[Input]] = {}
        for item, feed in self._feeds.items():
            spellings.setdefault((feed.table.path, item.feed), []).append(item)
        async with task_group() as group:
            for items in spellings.values():
                await self._health.retry(functools.partial(self._mark_gaps, items))
                await group.start(self._feed_reader(items).run)
            started()
            if self._settings.dict_trim:
                group.start_soon(self._trim_for_ever)
            while True:
                await anyio.sleep(self._intervals.check_dictionary_feeds)
                if await self._health.retry(self._dictionaries.feeds) != self._feeds:
                    raise Replan("the dictionaries have changed")

    def _feed_reader(self, items: Sequence[Input]) -> FeedReader:
        """The reader of one feed, which logs it under each of the spellings of its table in these inputs."""
        histories = [self._histories[item] for item in items]
        table, topic = self._feeds[items[0]]

        async def take(records: ChangeRecords, _: Completion) -> None:
            await self._append(histories, list(map(HistoryEntry, records.keys, records.changed)))

        async def lost(_: str) -> None:
            await self._append(histories, [HistoryEntry(None)])

        decoder = RecordDecoder(table, (), compare=True)
        consumer = self._settings.dict_consumer
        return FeedReader(
            self._store.db, self._health, items[0], consumer, topic, decoder, RecordSink(take, lost), self._settings
        )

    async def _mark_gaps(self, items: Sequence[Input]) -> None:
        """Logs that any row may have changed, where the feed went into another table or under other spellings."""
        readers = ReaderTable(self._store.main)
        mark = _history_mark(self._store)
        position = consumer_position(items[0], self._settings.dict_consumer, self._store.db.path)
        names = [mark, *(item.table for item in items)]
        left_out = await readers.left_out(position, names)
        with_gaps = [self._histories[item] for item in items if left_out & {mark, item.table}]
        await self._append(with_gaps, [HistoryEntry(None)])
        await self._store.db.write(*readers.setting({position: names}))

    async def _append(self, histories: Sequence[History], entries: Sequence[HistoryEntry]) -> None:
        async with self._appending:
            for history in histories:
                for some in chunks(entries, self._settings.upsert_batch):
                    await self._health.retry(functools.partial(history.append, some, self._next_number))
                    self._next_number += len(some)

    async def _trim_for_ever(self) -> None:
        while True:
            await self._trim()
            await anyio.sleep(min(self._intervals.trim_history, self._settings.dict_scan_seconds))

    async def _trim(self) -> None:
        scripts = await self._health.retry(self._dictionaries.scripts)
        handlers = [handler for script in scripts for handler in script.handlers.values()]
        positions = await self._health.retry(lambda: read_positions(self._store))
        for history in self._histories.values():
            if oldest := oldest_needed(history, handlers, positions):
                while await self._health.retry(functools.partial(history.trim, oldest)):
                    pass
