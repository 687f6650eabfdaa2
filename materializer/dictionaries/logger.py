"""The job `ydbmv$dictionary`, which copies the BATCH feeds of all handlers into the history."""

import functools
import logging
import time
from collections.abc import Callable, Sequence

import anyio
import attrs

from materializer.batches import chunks
from materializer.database import RecordDecoder, Records, Topic
from materializer.definitions.inspection import inspect_dictionaries
from materializer.definitions.readers import Readership, consumer_position
from materializer.errors import DatabaseError
from materializer.feeds.reader import FeedReader, Sink
from materializer.health import Health
from materializer.language.syntax import Definitions, Handler, Input
from materializer.planning.schema import Table
from materializer.store.context import Context
from materializer.store.fences import Replan
from materializer.store.handlers import Registry, is_running
from materializer.store.history import Change, History
from materializer.store.java_positions import read_positions
from materializer.store.scripts import parse_stored
from materializer.tasks import Ticket, task_group

DICTIONARY_JOB = "ydbmv$dictionary"

_TRIM_SECONDS = 60
_WATCH_SECONDS = 5


def batch_inputs(definitions: Definitions) -> list[Input]:
    return list(dict.fromkeys(item for each in definitions.handlers.values() for item in each.inputs if item.batch))


async def _scripts(context: Context, definitions: Definitions) -> list[Definitions]:
    """There is one logger in a database, so it also serves the handlers that run from other scripts."""
    stored = (row.definitions for row in (await Registry(context).read()).values())
    return [definitions, *[await parse_stored(text) for text in stored if text and " AS BATCH" in text]]


def _history_mark(context: Context) -> str:
    return f"into {context.db.path(context.settings.dict_hist_table)}"


async def check_history_is_logged(context: Context, handler: Handler) -> None:
    """A logger that writes another table would leave this handler's views stale with no sign of it."""
    for item in (item for item in handler.inputs if item.batch):
        position = consumer_position(context, item, context.settings.dict_consumer)
        if await Readership(context).left_out(position, [_history_mark(context)]) and await is_running(
            context, DICTIONARY_JOB, await Registry(context).row(DICTIONARY_JOB)
        ):
            raise DatabaseError(
                f"{DICTIONARY_JOB} does not log {item.table} {_history_mark(context)}: "
                "give every process that shares its lock the same job.dict.hist.table",
                "SCHEME_ERROR",
            )


async def _feeds_to_log(context: Context, health: Health, definitions: Definitions) -> dict[Input, tuple[Table, Topic]]:
    feeds = {}
    for item in dict.fromkeys(item for each in await _scripts(context, definitions) for item in batch_inputs(each)):
        inspection = await inspect_dictionaries(context, definitions, [item])
        for problem in inspection.errors:
            health.log(logging.ERROR, f"cannot log {item.table}: {problem.message}", repeats=problem.message)
        if not inspection.errors:
            topic = attrs.evolve(inspection.topics[item], partitions=(), consumers=(), important=())
            feeds[item] = inspection.tables[context.db.path(item.table)], topic
    return feeds


class Logger:
    def __init__(
        self, context: Context, health: Health, definitions: Definitions, feeds: dict[Input, tuple[Table, Topic]]
    ) -> None:
        self._context = context
        self._health = health
        self._definitions = definitions
        self._feeds = feeds
        self._number = int(time.time() * 1000) * 100
        self._appending = anyio.Lock()  # Two appends to one history would only abort each other.
        self._histories = {item: History(context, item.table, table) for item, (table, _) in feeds.items()}

    @classmethod
    async def open(cls, context: Context, health: Health, definitions: Definitions) -> "Logger":
        return cls(context, health, definitions, await _feeds_to_log(context, health, definitions))

    async def run(self, started: Callable[[], None]) -> None:
        context, health, spellings = self._context, self._health, dict[tuple[str, str], list[Input]]()
        for item, (table, _) in self._feeds.items():
            spellings.setdefault((table.path, item.feed), []).append(item)
        async with task_group() as group:
            for items in spellings.values():
                histories, (table, topic) = [self._histories[item] for item in items], self._feeds[items[0]]
                sink = Sink(functools.partial(self._log, histories), functools.partial(self._log_loss, histories))
                decoder, consumer = RecordDecoder(table, (), compare=True), context.settings.dict_consumer
                await health.retry(functools.partial(self._mark_gaps, items))
                await group.start(FeedReader(context, health, items[0], consumer, topic, decoder, sink).run)
            started()
            if context.settings.dict_trim:
                group.start_soon(self._trim_for_ever)
            while True:
                await anyio.sleep(_WATCH_SECONDS)
                if await health.retry(lambda: _feeds_to_log(context, health, self._definitions)) != self._feeds:
                    raise Replan("the dictionaries have changed")

    async def _mark_gaps(self, items: Sequence[Input]) -> None:
        """While the feed was logged into another table, or under other spellings, this history missed changes."""
        context, readership, mark = self._context, Readership(self._context), _history_mark(self._context)
        position = consumer_position(context, items[0], context.settings.dict_consumer)
        names = [mark, *(item.table for item in items)]
        left_out = await readership.left_out(position, names)
        await self._append([self._histories[item] for item in items if left_out & {mark, item.table}], [Change(None)])
        await context.db.write(*readership.setting({position: names}))

    async def _trim_for_ever(self) -> None:
        while True:
            await self._trim()
            await anyio.sleep(min(_TRIM_SECONDS, self._context.settings.dict_scan_seconds))

    async def _log(self, histories: Sequence[History], records: Records, _: Ticket) -> None:
        await self._append(histories, list(map(Change, records.keys, records.changed)))

    async def _log_loss(self, histories: Sequence[History], _: str) -> None:
        await self._append(histories, [Change(None)])

    async def _append(self, histories: Sequence[History], changes: Sequence[Change]) -> None:
        async with self._appending:
            for history in histories:
                for some in chunks(changes, self._context.settings.upsert_batch):
                    await self._health.retry(functools.partial(history.append, some, self._number))
                    self._number += len(some)

    async def _trim(self) -> None:
        """Every reader holds the history back: one that has no position yet, and one that only a position shows."""
        scripts = await self._health.retry(lambda: _scripts(self._context, self._definitions))
        handlers = [handler for script in scripts for handler in script.handlers.values()]
        positions = await self._health.retry(lambda: read_positions(self._context))
        for item, history in self._histories.items():
            readers = {each.name for each in handlers if any(i.batch and i.table == item.table for i in each.inputs)}
            readers |= {job for (job, table), at in positions.items() if table == item.table and history.cursor(at)}
            cursors = [history.cursor(positions.get((name, item.table))) for name in readers]
            if cursors and all(cursors):
                oldest = min(cursor for cursor in cursors if cursor)
                while await self._health.retry(functools.partial(history.trim, oldest)):
                    pass
