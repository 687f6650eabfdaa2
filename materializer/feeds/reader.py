"""Reading one input's feed for as long as its job runs, and handing each batch on.

A frozen process keeps its partitions. Setting the consumer's offset throws it out only at its next read or commit, and
with a backlog there is none. So the owner reads such partitions without the consumer, and sets their offsets itself.
"""

import contextlib
import functools
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable

import anyio
import attrs
from anyio.abc import TaskGroup, TaskStatus

from materializer.batches import chunks
from materializer.config import JobSettings
from materializer.database import (
    Batch,
    ChangeRecords,
    Database,
    FeedSession,
    Partition,
    RecordDecoder,
    Topic,
    TransientError,
)
from materializer.feeds.partitions import StallWatch, settable_partitions
from materializer.health import Health, ReaderPlace
from materializer.language.syntax import Input
from materializer.restarts import Replan
from materializer.tasks import Completion, gather, task_group

_LOOK_SECONDS = 0.5
_RECORDS_PER_ROUND = 20_000
"""How many records of a stalled partition are applied between two settings of its offset."""
_STALLED_AT_ONCE = 4


@attrs.frozen
class RecordSink:
    """Where a feed's records go.

    `take` holds the completion until the records' work is written. `lost` returns once a scan is stored.
    `confirm` is one attempt to make sure that no later owner has taken over.
    """

    take: Callable[[ChangeRecords, Completion], Awaitable[None]]
    lost: Callable[[str], Awaitable[None]]
    confirm: Callable[[], Awaitable[None]] | None = None


class FeedReader:
    """The reader of one feed. If it is `shared`, other processes read some of the partitions as the same consumer."""

    def __init__(
        self,
        db: Database,
        health: Health,
        item: Input,
        consumer: str,
        topic: Topic,
        decoder: RecordDecoder,
        sink: RecordSink,
        settings: JobSettings,
        *,
        shared: bool = False,
        is_owner: bool = True,
    ) -> None:
        self._db = db
        self._health = health
        self._item = item
        self._consumer = consumer
        self._identity = topic.identity
        self._decoder = decoder
        self._sink = sink
        self._shared = shared
        self._is_owner = is_owner
        # Another reader that is alive is given as long to commit as its lock would take to expire.
        self._stall_seconds = settings.coordination_timeout * 2 if shared else _LOOK_SECONDS
        self._session: FeedSession | None = None
        self._slots = anyio.Semaphore(settings.cdc_threads, fast_acquire=True)
        self._name = f"{item.table}/{item.feed}"
        self._scanned_up_to: dict[int, int] = {}
        self._active_partitions: set[int] = set()
        self._busy_batches = 0
        self._labels = (health.name, consumer, db.path(self._name))
        self._records_read = health.metrics.records_read.labels(*self._labels)

    async def run(self, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Reads until it is cancelled. It has started once the feed is open."""
        async with task_group() as group, contextlib.aclosing(self._batches(task_status)) as batches:
            if self._is_owner:
                group.start_soon(self._read_stalled_partitions)
            self._health.readers[self._labels] = self._place
            try:
                async for batch in batches:
                    await self._dispatch(batch, batch.done, group, on_idle=batch.pass_over)
            finally:
                self._health.readers.pop(self._labels, None)

    def _place(self) -> ReaderPlace | None:
        offsets = self._session.offsets_if_done() if self._session else None
        if offsets and self._active_partitions and offsets.keys() >= self._active_partitions:
            return ReaderPlace(offsets, self._busy_batches)
        return None

    async def _dispatch(
        self, batch: Batch, on_done: Callable[[], None], group: TaskGroup, on_idle: Callable[[], None] | None = None
    ) -> None:
        async def hand_on() -> None:
            try:
                await self._hand_on(batch, records, Completion(on_done))
            finally:
                self._slots.release()

        records = self._decode(batch)
        if records.keys or records.dropped or records.unreadable or batch.lost:
            self._busy_batches += 1
            await self._slots.acquire()
            group.start_soon(hand_on)
        else:
            batch.messages.clear()
            (on_idle or on_done)()  # Barriers alone, which are all that an idle feed has.

    async def _batches(self, task_status: TaskStatus[None]) -> AsyncGenerator[Batch]:
        """Opens one read session after another. A new one repeats whatever was not committed."""
        item = self._item
        first = True
        evict = True
        with self._health.failures() as failures:
            while True:
                try:
                    await self._look_before_reading(evict=evict and not self._shared)
                    async with self._db.read_feed(item.table, item.feed, self._consumer) as session:
                        # The feed may have been created anew since the last look.
                        self._note_partitions(await self._describe(with_offsets=False))
                        if first:
                            first = False
                            task_status.started()
                        evict = False
                        failures.end()
                        self._session = session
                        async for batch in session:
                            yield batch
                except TransientError as error:
                    self._session = None
                    # Never after the server's own word, or two readers of one consumer would evict each other for ever.
                    evict |= error.status in ("CLIENT_TIMEOUT", "CONNECTION_LOST")
                    await failures.pause_after(error)

    async def _describe(self, *, with_offsets: bool = True) -> Topic:
        topic = await self._db.describe_topic(
            self._item.table, self._item.feed, self._consumer if with_offsets else None
        )
        if topic is None or topic.identity != self._identity:
            raise Replan(f"the feed {self._name} was dropped")
        return topic

    def _note_partitions(self, topic: Topic) -> None:
        self._active_partitions = {partition.id for partition in topic.partitions if partition.active}

    async def _look_before_reading(self, *, evict: bool) -> None:
        partitions = (await self._describe()).partitions
        for partition in partitions:
            if partition.committed < partition.start:
                await self._lost(partition.id, partition.start)
        evicted: set[int] = set()
        # From now on an earlier owner, or a session of ours that went quiet, can commit nothing more.
        while evict and (
            held := [p for p in settable_partitions(partitions) if p.read_session and p.id not in evicted]
        ):
            for partition in held:
                await self._set_offset(partition.id, max(partition.committed, partition.start))
                evicted.add(partition.id)
            partitions = (await self._describe()).partitions  # A parent may be finished now.

    async def _set_offset(self, partition: int, offset: int) -> None:
        await self._db.commit_offset(self._item.table, self._item.feed, self._consumer, partition, offset)

    async def _advance_offset(self, partition: int, offset: int) -> None:
        """One attempt to move an offset forward. It looks first, since the partition's reader may have come back."""
        if any(
            p.id == partition and p.committed < offset for p in settable_partitions((await self._describe()).partitions)
        ):
            await self._set_offset(partition, offset)

    async def _read_stalled_partitions(self) -> None:
        watch = StallWatch(self._stall_seconds)
        pause = _LOOK_SECONDS
        while True:
            await anyio.sleep(pause)
            pause = max(_LOOK_SECONDS, self._stall_seconds / 4)
            session = self._session
            if session is None:
                continue
            if session.open_partitions >= self._active_partitions:
                await session.partitions_changed.wait()
                continue
            topic = await self._health.retry(self._describe)
            self._note_partitions(topic)
            stalled = watch.stalled(topic.partitions, session.partitions, anyio.current_time())
            for some in chunks(stalled, _STALLED_AT_ONCE):
                await gather(self._read_in_readers_place(partition, watch) for partition in some)
            if stalled:
                pause = 0.05
            elif watch.is_watching:
                pause = min(pause, 2 * _LOOK_SECONDS)

    async def _read_in_readers_place(self, partition: Partition, watch: StallWatch) -> None:
        """Applies the next records of a partition that its reader has left waiting."""
        message = f"taking partition {partition.id} of {self._name} from a reader that commits nothing"
        self._health.log(logging.WARNING, message, repeats=message)
        if partition.committed < partition.start:
            await self._lost(partition.id, partition.start)
        applied = await self._health.retry(functools.partial(self._apply_directly, partition))
        if self._sink.confirm:
            # Records that need no write under this plan may need one under a later owner's.
            await self._health.retry(self._sink.confirm)
        await self._health.retry(functools.partial(self._advance_offset, partition.id, applied))
        watch.moved_by_us(partition.id, applied)

    async def _apply_directly(self, partition: Partition) -> int:
        """One attempt to apply some of the partition's records. It returns the offset before which all is written."""
        item = self._item
        offset = max(partition.committed, partition.start)
        goal = min(partition.end, offset + _RECORDS_PER_ROUND)
        written = Completion()
        reading = self._db.read_feed(item.table, item.feed, None, offsets={partition.id: offset})
        async with task_group() as group, reading as session:
            # A break ends the round early, and what was read until then still counts.
            with contextlib.suppress(TransientError):
                while offset < goal:
                    batch = await anext(session)
                    written.hold()
                    await self._dispatch(batch, written.release, group)
                    offset = batch.end
        await written.finish()
        return offset

    async def _lost(self, partition: int, first_kept: int) -> None:
        if first_kept > self._scanned_up_to.get(partition, 0):
            reason = f"the feed {self._name} dropped records before they were read"
            self._health.log(logging.WARNING, reason, repeats=reason)
            await self._sink.lost(reason)
            self._scanned_up_to[partition] = max(first_kept, self._scanned_up_to.get(partition, 0))

    def _decode(self, batch: Batch) -> ChangeRecords:
        start = time.monotonic()
        records = self._decoder.decode(batch.messages)
        self._records_read.inc(len(batch.messages))
        if records.keys:
            self._health.metrics.parse_seconds.labels(*self._labels).observe(time.monotonic() - start)
        return records

    async def _hand_on(self, batch: Batch, records: ChangeRecords, completion: Completion) -> None:
        metrics = self._health.metrics
        labels = self._labels
        count = len(batch.messages)
        start = time.monotonic()
        batch.messages.clear()  # The batch lives until its work is done, which may take long.
        if batch.lost:
            await self._lost(batch.partition, batch.end - count)
        if records.unreadable:
            metrics.parse_errors.labels(*labels).inc(records.unreadable)
            reason = f"the feed {self._name} has a record that cannot be read"
            self._health.log(logging.WARNING, f"{reason}, in partition {batch.partition}", repeats=reason)
            await self._sink.lost(reason)
        if records.keys or records.dropped:
            await self._sink.take(records, completion)
            metrics.records_submitted.labels(*labels).inc(len(records.keys))
            metrics.submit_seconds.labels(*labels).observe(time.monotonic() - start)
        completion.release()
