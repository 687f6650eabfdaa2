"""Probes of time on the feeds: barriers, the marker, and whether a record can outrun its write."""

import contextlib
from collections.abc import AsyncIterator

from materializer.config import FeedSettings
from materializer.database import record_timestamp
from materializer.database.paging import fetch, reader
from materializer.doctor.feed_tables import FEED, ONE_PARTITION, FeedTable, messages_of, new_feed_table
from materializer.doctor.probe import Failed, Probe, expect, waiting
from materializer.doctor.probes.delivery import DELIVERY
from materializer.doctor.scratch import Scratch, upsert_into
from materializer.doctor.views import new_fence
from materializer.feeds.barriers import offsets_past
from materializer.planning.access import lookup
from materializer.tasks import Polling, task_group

_MARKERS = 5
_WRITES = 20
_A_SAMPLE = "A sample can show this fault, but cannot rule it out"


async def await_barriers(source: FeedTable, step: int) -> None:
    """Waits until every partition has a barrier that is later than `step`."""
    with waiting(source.scratch, "Not every partition got a barrier"):
        await offsets_past(source.scratch.db, source.path, FEED, step)


async def _time_of_record(scratch: Scratch, messages: AsyncIterator[bytes], key: int) -> int:
    """Reads on to the record with this key, and returns its time."""
    with waiting(scratch, "A write's record did not arrive with a timestamp"):
        while (stamped := record_timestamp(await anext(messages))) is None or stamped[0] != [key]:
            pass
    assert stamped is not None
    return stamped[1][0]


async def _barriers(scratch: Scratch) -> str:
    source = await new_feed_table(scratch, "barriers", FeedSettings())
    await scratch.upsert(source.table, (1, "one"))
    async with await source.reading() as session:
        step = await _time_of_record(scratch, messages_of(session), 1)
    await await_barriers(source, step)
    return f"One that is later than a write arrives in each of {len((await source.topic()).partitions)} partitions"


async def _write_times(scratch: Scratch) -> str:
    source = await new_feed_table(scratch, "idle", FeedSettings(partitions=2))
    await await_barriers(source, 0)
    before = {partition.id: partition.written_at for partition in (await source.topic()).partitions}
    with waiting(scratch, "Barriers did not move the last write time of every partition"):
        async for _ in Polling():
            if all(partition.written_at > before[partition.id] for partition in (await source.topic()).partitions):
                break
    return "Barriers move each partition's last write time"


async def _marker(scratch: Scratch) -> str:
    await scratch.control_tables("markers")
    source = await new_feed_table(scratch, "marked", ONE_PARTITION)
    # With the fence, a write spans two tables. So it gets the coordinator's time, and not that of a shard that lags.
    fence = await new_fence(scratch, source.path)
    async with await source.reading() as session, contextlib.aclosing(messages_of(session)) as messages:
        for number in range(_MARKERS):
            await fence.write([upsert_into(source.table)], {"rows": [(number, "earlier")]})
            with waiting(scratch, "The marker's record did not arrive"):
                marked = await scratch.resources.barriers.mark_now()
            written = await _time_of_record(scratch, messages, number)
            expect(marked >= written, f"A marker is stamped {written - marked} ms before a write that preceded it")
    return f"None of {_MARKERS} markers is older than the write before it. {_A_SAMPLE}"


async def _visibility(scratch: Scratch) -> str:
    source = await new_feed_table(scratch, "visible", ONE_PARTITION)
    read = reader(scratch.db, scratch.limits.wait_seconds)
    by_key = lookup(source.table, ["id"], ["id"])
    async with await source.reading() as session, contextlib.aclosing(messages_of(session)) as messages:
        for number in range(_WRITES):
            # The write's answer is not awaited, since it comes only once the row is visible.
            async with task_group() as group:
                group.start_soon(scratch.upsert, source.table, (number, "new"))
                await _time_of_record(scratch, messages, number)
                if not len(await fetch(read, by_key, [(number,)])):
                    raise Failed("A record was in the feed before its row could be read")
    return f"Each of {_WRITES} rows could be read as soon as its record was. {_A_SAMPLE}"


PROBES = (
    Probe(
        "barriers",
        _barriers,
        "`caught_up()`, `verify` and rebuilds would time out."
        " Set job.feed.barrier_seconds = 0, and waits then rely on a grace period.",
        needs=DELIVERY,
    ),
    Probe(
        "stalled feeds",
        _write_times,
        "`status` would call a sound feed stalled. Views stay right: go by the lag that it shows instead.",
        needs=DELIVERY,
    ),
    Probe(
        "marker",
        _marker,
        "`caught_up()` could return before a change is in the views, or never. Use `sync_rows()` to read your own"
        " writes, and check the health of the database's coordinators.",
        needs=DELIVERY,
    ),
    Probe(
        "visibility",
        _visibility,
        "A view's row could stay outdated until its next change. Set job.sampler.rate, or run `verify --repair`"
        " regularly, and check the health of the database's coordinators and mediators.",
        needs=DELIVERY,
    ),
)
