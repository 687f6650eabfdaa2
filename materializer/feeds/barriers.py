"""Waiting until consumers have committed every change that was made before now.

YDB gives no commit timestamp, so "now" is the timestamp of a marker row's record. A later barrier in a
partition proves that all earlier changes are in it, and a consumer commits only what is written.
"""

import collections
import contextlib
import math
import secrets
from collections.abc import Iterable
from typing import NamedTuple

import anyio
import attrs
import msgspec

from materializer.database import (
    MOST_UNCOMMITTED_BARRIERS,
    Batch,
    Database,
    Topic,
    TransientError,
    record_timestamp,
    retry,
)
from materializer.errors import DatabaseError
from materializer.feeds.awaited import AwaitedFeeds
from materializer.language.syntax import Input
from materializer.merging import Merger
from materializer.planning.yql import Query, quote
from materializer.store.control_tables import TEXT, ControlTables
from materializer.store.schema import MARKER_FEED
from materializer.tasks import Polling, gather

_LOOK_AGAIN_SECONDS = 3


class _Barrier(msgspec.Struct):
    """A barrier's message. `resolved` is a timestamp: a step and a transaction."""

    resolved: tuple[int, int] | None = None


class _Mark(NamedTuple):
    """The start of a wait: as a `step` of the feeds' clock, and as a time on ours."""

    step: int
    since: float


@attrs.frozen
class _Passed:
    """How far a consumer has got: to a `step`, or in a feed without barriers to a `moment` on our clock."""

    step: int = -1
    moment: float = -math.inf

    def covers(self, mark: _Mark) -> bool:
        return self.step >= mark.step or self.moment >= mark.since


@attrs.define
class _Passage:
    """What is known of one consumer in one feed. One wait at a time looks, and the others mostly need not."""

    turn: anyio.Lock = attrs.field(factory=anyio.Lock)
    passed: _Passed = _Passed()


def barrier_step(message: bytes) -> int:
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


def _end_of_changes(batch: Batch) -> int:
    """The offset after the batch's last record that is no barrier, or 0 if it has none. Lost ones may have been any."""
    first = batch.end - len(batch.messages)
    ends = (first + at + 1 for at in reversed(range(len(batch.messages))) if not barrier_step(batch.messages[at]))
    return next(ends, first if batch.lost else 0)


async def offsets_past(db: Database, table: str, feed: str, step: int) -> Topic:
    """One attempt: the topic, with the `end` of each partition at an offset that no earlier change is beyond."""
    return (await _goal_past(db, table, feed, step, without_barriers=False))[0]


async def _goal_past(db: Database, table: str, feed: str, step: int, *, without_barriers: bool) -> tuple[Topic, int]:
    """The same, with the last step of which that is true. A goal `without_barriers` is committed at once."""
    ends: dict[int, int] = {}
    barriers: list[int] = []
    starts: dict[int, int] = {}
    change_ends: dict[int, int] = {}
    looked_back = MOST_UNCOMMITTED_BARRIERS if without_barriers else 1  # The last may be just the barrier that we need.
    first = topic = await _topic(db, table, feed)
    while True:
        ends |= {partition.id: partition.end for partition in topic.partitions if not partition.active}
        offsets = {
            p.id: starts.get(p.id, max(p.start, p.end - looked_back)) for p in topic.partitions if p.id not in ends
        }
        if not offsets:
            partitions = tuple(attrs.evolve(p, end=ends[p.id]) for p in topic.partitions)
            return attrs.evolve(topic, partitions=partitions), min(barriers, default=step + 1) - 1
        change_ends = offsets | change_ends  # Whatever is not read may be a change.
        async with db.read_feed(table, feed, None, offsets=offsets) as session:
            with anyio.move_on_after(_LOOK_AGAIN_SECONDS):  # A partition that is split gets no more barriers.
                async for batch in session:
                    partition = batch.partition
                    starts[partition] = batch.end
                    change_ends[partition] = max(change_ends[partition], _end_of_changes(batch))
                    barrier = max(map(barrier_step, batch.messages), default=0)
                    if barrier > step and partition not in ends:
                        ends[partition] = change_ends[partition] if without_barriers else batch.end
                        barriers.append(barrier)
                    if ends.keys() >= offsets.keys():
                        break
        if not ends.keys() >= offsets.keys():
            topic = await _topic(db, table, feed)
            if topic.identity != first.identity:
                raise TransientError(f"The feed {table}/{feed} was created anew", "SCHEME_ERROR")


class Barriers:
    """The waits of one engine on one database's feeds. `awaited` has those that are under way.

    A feed without barriers proves nothing, so `grace_seconds` are waited in their place.
    """

    def __init__(
        self, tables: ControlTables, merger: Merger, grace_seconds: float, awaited: AwaitedFeeds | None = None
    ) -> None:
        self.awaited = awaited or AwaitedFeeds()
        self._tables = tables
        self._db = tables.db
        self._merger = merger
        self._grace_seconds = grace_seconds
        self._passages: dict[tuple[str, str, str], _Passage] = collections.defaultdict(_Passage)

    async def mark_now(self) -> int:
        """One attempt to place the present moment on the feeds' clock."""
        return await self._merger.result("marker", self._mark)

    async def _mark(self) -> int:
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
        mark = _Mark(await retry(self.mark_now), since)
        await gather(self._consumer_passes(item, consumer, mark) for item, consumer in inputs)

    async def _consumer_passes(self, item: Input, consumer: str, mark: _Mark) -> None:
        passage = self._passages[self._db.path(item.table), item.feed, consumer]
        async with passage.turn:
            if passage.passed.covers(mark):
                return
            passage.passed = await retry(lambda: self._await_commits(item, consumer, mark))

    async def _await_commits(self, item: Input, consumer: str, mark: _Mark) -> _Passed:
        """One attempt. It returns how far the consumer has got, which is as a rule beyond the mark."""
        goal, passed = await self._goal(item, mark)
        async for _ in Polling():
            topic = await retry(lambda: _topic(self._db, item.table, item.feed, consumer))
            if topic.identity != goal.identity:
                raise TransientError(f"The feed {item.table}/{item.feed} was created anew", "SCHEME_ERROR")
            committed = {partition.id: partition.committed for partition in topic.partitions}
            if all(committed.get(partition.id, partition.end) >= partition.end for partition in goal.partitions):
                break
        return passed

    async def _goal(self, item: Input, mark: _Mark) -> tuple[Topic, _Passed]:
        """One attempt at what `offsets_past` gives, also for a feed without barriers."""
        table = await self._db.describe_table(item.table)
        if table and (feed := table.feed(item.feed)) and feed.barrier_seconds:
            with self.awaited.awaiting(f"{item.table}/{item.feed}", usual_seconds=feed.barrier_seconds):
                topic, step = await _goal_past(self._db, item.table, item.feed, mark.step, without_barriers=True)
            return topic, _Passed(step=step)
        await anyio.sleep_until(mark.since + self._grace_seconds)
        moment = anyio.current_time() - self._grace_seconds
        return await _topic(self._db, item.table, item.feed), _Passed(moment=moment)
