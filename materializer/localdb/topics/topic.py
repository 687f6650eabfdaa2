"""The topic of one changefeed: partitions, consumers, barriers and retention."""

import asyncio
import random
import time
import zlib
from collections.abc import Sequence
from typing import Protocol

import attrs
import msgspec

from materializer.localdb.clock import Clock
from materializer.localdb.disk import Disk
from materializer.localdb.namespace import Entry, Namespace
from materializer.localdb.options import Options
from materializer.localdb.rights import Right
from materializer.localdb.shard_clocks import ShardClocks
from materializer.localdb.status import Status, YdbError
from materializer.localdb.topics.partition import HASH_SPACE, Partition, PartitionLayout
from materializer.localdb.topics.quota import WriteQuota

SPACE = "topics"
DEFAULT_RETENTION = 24 * 3600.0
DEFAULT_MAX_PARTITIONS = 50

_MAX_RETENTION = 30 * 24 * 3600.0
_CATCH_UP_SECONDS = 1.0


@attrs.define
class Consumer:
    """A named set of read positions. Times are in seconds, `read_from` since 1970."""

    name: str
    important: bool = False
    read_from: float = 0
    availability_period: float | None = None
    codecs: list[int] = attrs.Factory(list)
    attributes: dict[str, str] = attrs.Factory(dict)
    committed: dict[int, int] = attrs.Factory(dict)  # by partition id


@attrs.define
class TopicSettings:
    """What is stored about a topic besides its records."""

    layouts: list[PartitionLayout]
    retention: float
    barrier_interval: float | None
    auto_partitioning: bool
    consumers: dict[str, Consumer] = attrs.Factory(dict)
    shards: int = 1  # of the table
    min_partitions: int = 1  # this and the next count only with auto-partitioning
    max_partitions: int = DEFAULT_MAX_PARTITIONS


@attrs.frozen
class TopicContext:
    """The parts of the server that all topics use."""

    options: Options
    disk: Disk
    clock: Clock
    shard_clocks: ShardClocks
    namespace: Namespace


class TopicReader(Protocol):
    """A stream that reads a topic, as the topic sees it."""

    def wake(self) -> None:
        """There may be something new to send."""

    def topic_changed(self, topic: "Topic") -> None:
        """Partitions or consumers have changed, or the topic was dropped."""


class Topic:
    """The topic of one feed.

    Barriers and expiry run on a timer only while somebody reads. Otherwise the next use catches up on them.
    """

    def __init__(self, entry: Entry, table: Entry, settings: TopicSettings, context: TopicContext) -> None:
        self.entry = entry
        self.table = table
        self.settings = settings
        self.dropped = False
        self.barriers_paused = False  # as during an initial scan
        self.barrier_writes = 0  # as YDB makes them: from every shard to every partition, at every interval
        self.readers: list[TopicReader] = []
        self._disk = context.disk
        self._clock = context.clock
        self._shard_clocks = context.shard_clocks
        self._options = context.options
        self._namespace = context.namespace
        self._last_barrier_step = context.clock.last.step
        self._next_expiry = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self.partitions = [self._open(layout) for layout in settings.layouts]

    @property
    def path(self) -> str:
        return self.entry.path

    @property
    def write_bytes_per_second(self) -> int:
        return self._options.limits.feed_bytes_per_second

    @property
    def consumers(self) -> dict[str, Consumer]:
        return self.settings.consumers

    def publish(self, key: bytes, record: bytes) -> None:
        """Add a change record. `key` is any stable encoding of the row's key; it picks the partition.

        Call this inside the `disk.transaction()` that stores the commit's rows.
        """
        # Spread the bits of the checksum, whose top ones hardly differ between short, similar keys.
        key_hash = zlib.crc32(key) * 0x9E3779B1 % HASH_SPACE
        for partition in self.partitions:
            if partition.takes(key_hash):
                partition.append(record, key_hash)
                for holder in partition.holds:
                    holder()
                break
        if time.monotonic() >= self._next_expiry:
            self.expire_old_records()

    def backlog(self) -> tuple[int, int]:
        """The records, and their bytes, that count against the table's limit for undelivered changes."""
        waiting = self.partitions if self._options.feed_quota else []
        return sum(p.written_end - p.end for p in waiting), sum(p.undelivered_bytes() for p in waiting)

    def add_consumer(self, name: str, *, important: bool = False, read_from: float = 0) -> None:
        self.alter(add=[Consumer(name, important, read_from)])

    def drop_consumer(self, name: str) -> None:
        self.alter(drop=[name])

    def set_retention(self, seconds: float) -> None:
        self.alter(retention=seconds)

    def alter(
        self,
        *,
        add: Sequence[Consumer] = (),
        drop: Sequence[str] = (),
        replace: Sequence[Consumer] = (),
        retention: float | None = None,
    ) -> None:
        """Make all of these changes, or refuse and make none."""
        self._namespace.require(self.entry, Right.ALTER_SCHEMA)
        consumers = self._consumers_after(add, drop, replace)
        if retention is not None:
            check_retention(retention)
            self.settings.retention = retention
        self.settings.consumers = consumers
        self.save()
        self.announce_change()

    def committed(self, consumer: str, partition: Partition) -> int:
        return self.consumers[consumer].committed.get(partition.id, 0)

    def commit(self, consumer: str, partition: Partition, offset: int) -> None:
        self.consumers[consumer].committed[partition.id] = offset
        self.save()

    def unfinished_parents(self, consumer: str, partition: Partition) -> list[int]:
        """The parents in which, or above which, the consumer has records left to commit."""
        parents = (self.partitions[parent] for parent in partition.layout.parents)
        return [
            parent.id
            for parent in parents
            if max(self.committed(consumer, parent), parent.start) < parent.written_end
            or self.unfinished_parents(consumer, parent)
        ]

    def split(self, parent: Partition) -> None:
        """Close a partition and hand its keys to two new ones. As in YDB, its end never moves again."""
        low, high = parent.layout.hashes
        middle = (low + high) // 2
        for hashes in (low, middle), (middle, high):
            layout = PartitionLayout(len(self.partitions), hashes, parents=[parent.id])
            parent.layout.children.append(layout.id)
            self.settings.layouts.append(layout)
            self.partitions.append(self._open(layout))
            self.partitions[-1].holds = list(parent.holds)
        with self._disk.transaction():
            held_back = parent.withdraw_undelivered() if parent.holds else []
            for record, key_hash in held_back:
                for child in self.partitions[-2:]:
                    if key_hash is None or child.takes(key_hash):
                        child.append(record, key_hash)
            parent.deliver_all()
            self.save()
        self.announce_change()

    def catch_up(self) -> None:
        """Write the barrier that is due, and drop the records that are too old."""
        self._write_barrier()
        self.expire_old_records()

    def expire_old_records(self) -> None:
        self._next_expiry = time.monotonic() + _CATCH_UP_SECONDS
        if self.expire(time.time()):
            self.announce_change()  # A parent that lost its last records no longer holds back its children.

    def expire(self, now: float, *, protect: bool = True) -> int:
        """Drop what has outlived retention at this Unix time and no consumer protects. Return how many records."""
        dropped = 0
        with self._disk.transaction():
            for partition in self.partitions:
                keep_from = partition.first_offset_since(now - self.settings.retention)
                if protect:
                    keep_from = min(keep_from, self._first_protected(partition, now))
                if keep_from > partition.start:
                    dropped += keep_from - partition.start
                    partition.discard_below(keep_from)
            if dropped:
                self.save()
        return dropped

    def attach(self, reader: TopicReader) -> None:
        self.readers.append(reader)
        if self._timer is None:
            self._catch_up_periodically()

    def detach(self, reader: TopicReader) -> None:
        self.readers.remove(reader)
        if not self.readers and self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def wake_readers(self) -> None:
        for reader in list(self.readers):
            reader.wake()

    def announce_change(self) -> None:
        for reader in list(self.readers):
            reader.topic_changed(self)

    def save(self) -> None:
        if self._disk.durable:
            self._disk.put(SPACE, str(self.entry.id).encode(), msgspec.json.encode(self.settings))

    def erase(self) -> None:
        self.dropped = True
        self._disk.delete(SPACE, str(self.entry.id).encode())
        for partition in self.partitions:
            partition.erase()
        self.announce_change()

    def _consumers_after(
        self, add: Sequence[Consumer], drop: Sequence[str], replace: Sequence[Consumer]
    ) -> dict[str, Consumer]:
        """The consumers that these changes would leave, or a refusal. The topic stays as it is."""
        consumers = dict(self.consumers)
        for name in drop:
            if consumers.pop(name, None) is None:
                raise YdbError(Status.NOT_FOUND, f"some consumers in drop_consumers are missing already: '{name}'")
        for consumer in add:
            if not consumer.name or "/" in consumer.name or "|" in consumer.name:
                raise YdbError(Status.BAD_REQUEST, f"consumer '{consumer.name}' has an illegal name")
            if consumer.name in consumers:
                raise YdbError(Status.ALREADY_EXISTS, f"Duplicate consumer name {consumer.name}")
            if consumer.important:
                consumer.committed = {partition.id: partition.start for partition in self.partitions}
            consumers[consumer.name] = consumer
        for consumer in replace:
            if consumer.name not in consumers:
                raise YdbError(Status.NOT_FOUND, f"consumer '{consumer.name}' in alter_consumers is missing")
            consumers[consumer.name] = consumer
        for consumer in consumers.values():
            if consumer.important and consumer.availability_period:
                raise YdbError(
                    Status.BAD_REQUEST, f"Consumer '{consumer.name}' is important and has an availability_period"
                )
        return consumers

    def _open(self, layout: PartitionLayout) -> Partition:
        lateness = random.Random(f"{self._options.seed} {self.path} {layout.id}").uniform(1, 1.5)
        space = f"records/{self.entry.id}/{layout.id}"
        quota = WriteQuota(self._options.limits) if self._options.feed_quota else None
        return Partition(layout, self._disk, space, self._options.cdc_delay * lateness, quota, self.wake_readers)

    def _first_protected(self, partition: Partition, now: float) -> int:
        """The first offset that a consumer keeps from expiring, or else the partition's end."""
        first = partition.end
        for consumer in self.consumers.values():
            unread = self.committed(consumer.name, partition)
            if consumer.important:
                first = min(first, unread)
            elif consumer.availability_period:
                available = partition.first_offset_since(now - consumer.availability_period)
                first = min(first, max(unread, available))
        return first

    def _barrier_milliseconds(self) -> int | None:
        if not self.settings.barrier_interval:
            return None
        seconds = self._options.barrier_interval or self.settings.barrier_interval
        return round(1000 * seconds)

    def _write_barrier(self) -> None:
        interval = self._barrier_milliseconds()
        if interval is None or self.barriers_paused:
            return
        step = self._shard_clocks.barrier_limit(self.table.id) // interval * interval
        if step <= self._last_barrier_step:
            return
        intervals = step // interval - self._last_barrier_step // interval
        active = [partition for partition in self.partitions if partition.active]
        self.barrier_writes += intervals * self.settings.shards * len(active)
        self._last_barrier_step = step
        self._shard_clocks.advance(self.table.id, step)
        with self._disk.transaction():
            self._clock.tick()  # From here on no commit can get a smaller step.
            for partition in active:
                partition.append(b'{"resolved":[%d,0]}' % step)

    def _catch_up_periodically(self) -> None:
        self.catch_up()
        wait = _CATCH_UP_SECONDS
        if interval := self._barrier_milliseconds():
            wait = min(wait, (interval - time.time() * 1000 % interval) / 1000)
        self._timer = asyncio.get_running_loop().call_later(wait, self._catch_up_periodically)


def check_retention(seconds: float) -> None:
    if not 0 < seconds <= _MAX_RETENTION:
        raise YdbError(Status.BAD_REQUEST, f"Invalid retention period: it must be from 1 to {_MAX_RETENTION:.0f}s")
