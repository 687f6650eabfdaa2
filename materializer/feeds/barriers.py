"""Waiting until consumers have committed every change that was made before now.

YDB gives no commit timestamp, so "now" is the timestamp of a marker row's record. A later barrier in a
partition proves that all earlier changes are in it, and a consumer commits only what is written.
"""

import contextlib
import functools
import secrets
from collections.abc import Iterable

import anyio
import attrs
import msgspec

from materializer.database import Database, Topic, TransientError, record_timestamp, retry
from materializer.errors import DatabaseError
from materializer.feeds.awaited import AwaitedFeeds
from materializer.language.syntax import Input
from materializer.planning.yql import Query, quote
from materializer.store.control_tables import TEXT, ControlTables
from materializer.store.schema import MARKER_FEED
from materializer.tasks import Polling, gather

_LOOK_AGAIN_SECONDS = 3


class _Barrier(msgspec.Struct):
    """A barrier's message. `resolved` is a timestamp: a step and a transaction."""

    resolved: tuple[int, int] | None = None


def _barrier_step(message: bytes) -> int:
    with contextlib.suppress(msgspec.DecodeError, ValueError, RecursionError):
        if b'"resolved"' in message and (resolved := msgspec.json.decode(message, type=_Barrier).resolved):
            return resolved[0]
    return 0


async def _topic(db: Database, table: str, feed: str, consumer: str | None = None) -> Topic:
    """A feed's description. One that is missing may be added again, so that is only a reason to wait."""
    try:
        if topic := await db.describe_topic(table, feed, consumer):
            return topic
    except DatabaseError as error:
        if error.status not in ("SCHEME_ERROR", "NOT_FOUND"):
            raise
    raise TransientError(f"There is no feed {table}/{feed}, or it lacks its consumer", "SCHEME_ERROR")


async def offsets_past(db: Database, table: str, feed: str, step: int) -> Topic:
    """One attempt: the topic, with the `end` of each partition at an offset that no earlier change is beyond."""
    ends: dict[int, int] = {}
    starts: dict[int, int] = {}
    first = topic = await _topic(db, table, feed)
    while True:
        ends |= {partition.id: partition.end for partition in topic.partitions if not partition.active}
        # The last record may be just the barrier that we need.
        offsets = {p.id: starts.get(p.id, max(p.start, p.end - 1)) for p in topic.partitions if p.id not in ends}
        if not offsets:
            return attrs.evolve(topic, partitions=tuple(attrs.evolve(p, end=ends[p.id]) for p in topic.partitions))
        async with db.read_feed(table, feed, None, offsets=offsets) as session:
            with anyio.move_on_after(_LOOK_AGAIN_SECONDS):  # A partition that is split gets no more barriers.
                async for batch in session:
                    starts[batch.partition] = batch.end
                    if any(_barrier_step(message) > step for message in batch.messages):
                        ends.setdefault(batch.partition, batch.end)
                    if ends.keys() >= offsets.keys():
                        break
        if not ends.keys() >= offsets.keys():
            topic = await _topic(db, table, feed)
            if topic.identity != first.identity:
                raise TransientError(f"The feed {table}/{feed} was created anew", "SCHEME_ERROR")


class Barriers:
    """The waits of one engine on its main database's feeds. `awaited` has those that are under way.

    A feed without barriers proves nothing, so `grace_seconds` are waited in their place.
    """

    def __init__(self, tables: ControlTables, grace_seconds: float) -> None:
        self.awaited = AwaitedFeeds()
        self._tables = tables
        self._db = tables.db
        self._grace_seconds = grace_seconds

    async def mark_now(self) -> int:
        """One attempt to place the present moment on the feeds' clock."""
        db = self._db
        name = secrets.token_hex(12)
        path = self._tables.path("markers")
        table = quote(path)
        ends = {partition.id: partition.end for partition in (await _topic(db, path, MARKER_FEED)).partitions}
        # A blind write is stamped with its shard's own time, which may lag. A snapshot's read brings that up to date.
        async with db.snapshot() as snapshot:
            await snapshot.read(Query(f"SELECT id FROM {table} WHERE id = $id;", {"id": TEXT}), {"id": name})
        await db.write(Query(f"UPSERT INTO {table} (id) VALUES ($id);", {"id": TEXT}), {"id": name})
        await db.write(Query(f"DELETE FROM {table} WHERE id = $id;", {"id": TEXT}), {"id": name})
        with self.awaited.awaiting(f"{path}/{MARKER_FEED}"):
            async with db.read_feed(path, MARKER_FEED, None, offsets=ends) as session:
                async for batch in session:
                    for key, (step, _) in filter(None, map(record_timestamp, batch.messages)):
                        if key == [name]:
                            return step
                    if batch.lost:
                        break
        raise TransientError("The marker's record was dropped before it was read", "UNAVAILABLE")

    async def consumers_pass_now(self, inputs: Iterable[tuple[Input, str]]) -> None:
        """Waits, through any outage, until each input's consumer has committed all that was written before now."""
        since = anyio.current_time()
        step = await retry(self.mark_now)
        await gather(retry(functools.partial(self._consumer_passes, *each, step, since)) for each in inputs)

    async def _consumer_passes(self, item: Input, consumer: str, step: int, since: float) -> None:
        goal = await self._complete_offsets(item, step, since)
        async for _ in Polling():
            topic = await retry(lambda: _topic(self._db, item.table, item.feed, consumer))
            if topic.identity != goal.identity:
                raise TransientError(f"The feed {item.table}/{item.feed} was created anew", "SCHEME_ERROR")
            committed = {partition.id: partition.committed for partition in topic.partitions}
            if all(committed.get(partition.id, partition.end) >= partition.end for partition in goal.partitions):
                return

    async def _complete_offsets(self, item: Input, step: int, since: float) -> Topic:
        """One attempt at what `offsets_past` gives, also for a feed without barriers."""
        table = await self._db.describe_table(item.table)
        if table and (feed := table.feed(item.feed)) and feed.barrier_seconds:
            with self.awaited.awaiting(f"{item.table}/{item.feed}", usual_seconds=feed.barrier_seconds):
                return await offsets_past(self._db, item.table, item.feed, step)
        await anyio.sleep_until(since + self._grace_seconds)
        return await _topic(self._db, item.table, item.feed)
