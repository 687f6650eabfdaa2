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
from materializer.language.syntax import Input
from materializer.planning.yql import Query
from materializer.store.context import Context
from materializer.store.schema import MARKER_FEED, TEXT
from materializer.tasks import gather, polling

_LOOK_AGAIN_SECONDS = 3


class _Barrier(msgspec.Struct):
    resolved: tuple[int, int] | None = None


def _barrier_step(message: bytes) -> int:
    with contextlib.suppress(msgspec.DecodeError, ValueError, RecursionError):
        if b'"resolved"' in message and (resolved := msgspec.json.decode(message, type=_Barrier).resolved):
            return resolved[0]
    return 0


async def _topic(db: Database, table: str, feed: str, consumer: str | None = None) -> Topic:
    """A feed that is missing may be added again, so that is only a reason to wait."""
    try:
        if topic := await db.describe_topic(table, feed, consumer):
            return topic
    except DatabaseError as error:
        if error.status not in ("SCHEME_ERROR", "NOT_FOUND"):
            raise
    raise TransientError(f"There is no feed {table}/{feed}, or it lacks its consumer", "SCHEME_ERROR")


async def mark_now(context: Context) -> int:
    """One attempt to place the present moment on the feeds' clock."""
    db, name, path = context.db, secrets.token_hex(12), context.control_path(context.db, "markers")
    table = context.control_table(db, "markers")
    ends = {partition.id: partition.end for partition in (await _topic(db, path, MARKER_FEED)).partitions}
    # A blind write is stamped with its shard's own time, which may lag. A snapshot's read brings that up to date.
    async with db.snapshot() as snapshot:
        await snapshot.read(Query(f"SELECT id FROM {table} WHERE id = $id;", {"id": TEXT}), {"id": name})
    await db.write(Query(f"UPSERT INTO {table} (id) VALUES ($id);", {"id": TEXT}), {"id": name})
    await db.write(Query(f"DELETE FROM {table} WHERE id = $id;", {"id": TEXT}), {"id": name})
    with context.awaited_feeds.awaiting(f"{path}/{MARKER_FEED}"):
        async with db.read_feed(path, MARKER_FEED, None, offsets=ends) as session:
            async for batch in session:
                for key, (step, _) in filter(None, map(record_timestamp, batch.messages)):
                    if key == [name]:
                        return step
                if batch.lost:
                    break
    raise TransientError("The marker's record was dropped before it was read", "UNAVAILABLE")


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


async def complete_offsets(context: Context, table: str, feed: str, step: int, since: float) -> Topic:
    """One attempt. Without barriers nothing can be proved, so a grace period from `since` stands in for them."""
    db = context.db
    described = await db.describe_table(table)
    if described and (known := described.feed(feed)) and known.barrier_seconds:
        with context.awaited_feeds.awaiting(f"{table}/{feed}", usual_seconds=known.barrier_seconds):
            return await offsets_past(db, table, feed, step)
    await anyio.sleep_until(since + context.settings.grace_seconds)
    return await _topic(db, table, feed)


async def consumers_pass_now(context: Context, inputs: Iterable[tuple[Input, str]]) -> None:
    """Waits, through any outage, for each input's consumer."""
    since, step = anyio.current_time(), await retry(lambda: mark_now(context))

    async def passes(item: Input, consumer: str) -> None:
        goal = await complete_offsets(context, item.table, item.feed, step, since)
        async for _ in polling():
            topic = await retry(lambda: _topic(context.db, item.table, item.feed, consumer))
            if topic.identity != goal.identity:
                raise TransientError(f"The feed {item.table}/{item.feed} was created anew", "SCHEME_ERROR")
            committed = {partition.id: partition.committed for partition in topic.partitions}
            if all(committed.get(partition.id, partition.end) >= partition.end for partition in goal.partitions):
                return

    await gather(retry(functools.partial(passes, item, consumer)) for item, consumer in inputs)
