"""Probes of taking a feed over from a reader that has not let go of it."""

import contextlib

import anyio

from materializer.database import Partition
from materializer.doctor.feed_tables import CONSUMER, FEED, ONE_PARTITION, FeedTable, new_feed_table
from materializer.doctor.probe import DO_NOT_RELY, Probe, expect, waiting
from materializer.doctor.probes.delivery import DELIVERY
from materializer.doctor.scratch import Scratch
from materializer.errors import DatabaseError
from materializer.tasks import Polling

_RECORDS = 3


async def _with_records(scratch: Scratch, stem: str) -> FeedTable:
    source = await new_feed_table(scratch, stem, ONE_PARTITION, consumer=True)
    await scratch.upsert(source.table, *((number, "unread") for number in range(_RECORDS)))
    with waiting(scratch, "The records did not arrive"):
        async for _ in Polling():
            if (await _partition(source)).end >= _RECORDS:
                break
    return source


async def _partition(source: FeedTable) -> Partition:
    return (await source.topic(CONSUMER)).partitions[0]


async def _await_reader(source: FeedTable) -> Partition:
    with waiting(source.scratch, "The consumer's description did not name its reader"):
        async for _ in Polling():
            if (partition := await _partition(source)).read_session:
                break
    return partition


async def _eviction(scratch: Scratch) -> str:
    source = await _with_records(scratch, "evicted")
    async with scratch.db.read_feed(source.path, FEED, CONSUMER) as session:
        with waiting(scratch, "The consumer got no records"):
            batch = await anext(session)
        held = await _await_reader(source)
        await scratch.db.commit_offset(source.path, FEED, CONSUMER, held.id, held.committed)
        batch.done()
        # The server ends the session at that commit, unless it takes the commit or ignores it.
        with anyio.move_on_after(scratch.limits.wait_seconds / 4), contextlib.suppress(DatabaseError):
            async for _ in session:
                pass
    committed = (await _partition(source)).committed
    expect(committed == held.committed, "A reader could still commit after its offset was set")
    async with scratch.db.read_feed(source.path, FEED, CONSUMER) as session:
        with waiting(scratch, "The next reader got no records"):
            batch = await anext(session)
    expect(batch.start == held.committed and not batch.lost, "The next reader did not begin at the offset")
    return "A reader whose offset was set can commit no more, and the next one begins there"


async def _frozen_reader(scratch: Scratch) -> str:
    source = await _with_records(scratch, "frozen")
    # It takes no batch, so it soon has no credit, as a frozen process with a backlog has none.
    async with scratch.db.read_feed(source.path, FEED, CONSUMER, credit=1):
        held = await _await_reader(source)
        async with source.reading_from({held.id: held.committed}) as session:
            with waiting(scratch, "The held partition was not read without the consumer"):
                async for batch in session:
                    expect(not batch.lost, "Records were skipped")
                    if batch.end >= held.end:
                        break
        await scratch.db.commit_offset(source.path, FEED, CONSUMER, held.id, held.end)
        with waiting(scratch, "The offset of the held partition did not move"):
            async for _ in Polling():
                if (await _partition(source)).committed == held.end:
                    break
    return "Its partition can be read without the consumer, and its offset set"


PROBES = (
    Probe(
        "eviction",
        _eviction,
        f"After a takeover, the former owner could make changes be skipped. {DO_NOT_RELY}",
        needs=DELIVERY,
    ),
    Probe(
        "frozen reader",
        _frozen_reader,
        "While a former owner hangs, its views would stand still. Have hung processes killed, as by `run --health`.",
        needs=DELIVERY,
    ),
)
