"""One table: its committed rows, its feeds, and the recent past that open snapshots need."""

import bisect
from collections import deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from materializer.localdb.clock import VirtualTimestamp
from materializer.localdb.disk import Disk
from materializer.localdb.namespace import Entry
from materializer.localdb.options import DATABASE
from materializer.localdb.protos import table_pb
from materializer.localdb.status import Status, YdbError
from materializer.localdb.tables.changes import Batch, Change
from materializer.localdb.tables.columns import Column, RowCodec
from materializer.localdb.tables.definition import is_building
from materializer.localdb.tables.records import RecordWriter
from materializer.localdb.tables.store import Ordering, Store
from materializer.localdb.topics.quota import MAX_WAITING_BYTES, MAX_WAITING_RECORDS
from materializer.localdb.topics.topic import Topic
from materializer.localdb.values import wire
from materializer.localdb.values.keys import Key, picker
from materializer.localdb.values.types import Row


class Commit(NamedTuple):
    """The changes that one batch made to a table, and the version that they gave it."""

    version: int
    changes: list[Change]


class Table:
    """A table under one definition, with its committed rows.

    Its layout never changes: ALTER makes a new object and retires this one, which aborts those who still use it. A
    version is the `txid` of a tick of the clock. Without `rows`, the rows are read from disk. A store is taken over as
    it is, so its columns and indexes must be those described.
    """

    def __init__(
        self,
        entry: Entry,
        description: table_pb.DescribeTableResult,
        disk: Disk,
        defined_at: int,
        rows: Store | Iterable[Row] | None = None,
    ) -> None:
        self.entry = entry
        self.description = description
        self.defined_at = defined_at
        self.retired = False
        self.columns = tuple(map(Column.described_by, description.columns))
        self.positions = {column.name: at for at, column in enumerate(self.columns)}
        self.key = tuple(self.positions[name] for name in description.primary_key)
        self.primary = Ordering("", self.key, self.key)
        self.indexes = {index.name: self._ordering(index) for index in description.indexes if not is_building(index)}
        self.shard_bounds: list[Key] = [wire.read_typed(bound)[1] for bound in description.shard_key_bounds]
        self.history: deque[Commit] = deque()
        self._disk = disk
        self._row_space = f"rows/{entry.id}"
        self._serial_space = f"serials/{entry.id}"
        self._row_codec = RowCodec(self.columns)
        self._key_codec = RowCodec(picker(self.key)(self.columns))
        self._key_values = picker(self.key)
        self._feeds: list[tuple[RecordWriter, Topic]] = []
        self.serials = {name.decode(): int(last) for name, last in disk.items(self._serial_space)}
        if rows is None:
            rows = (self._row_codec.decode(data) for _, data in disk.items(self._row_space))
        self.store = rows if isinstance(rows, Store) else Store(self.primary, self.indexes.values(), rows)

    @property
    def name(self) -> str:
        return self.entry.path.removeprefix(f"{DATABASE}/")

    @property
    def column_store(self) -> bool:
        return self.description.store_type == table_pb.STORE_TYPE_COLUMN

    def shard_of(self, row: Row) -> int:
        return bisect.bisect_right(self.shard_bounds, self.primary.entry_of(row))

    def connect_feeds(self, topics: Mapping[str, Topic]) -> None:
        feeds = self.description.changefeeds
        self._feeds = [(RecordWriter(feed, self.columns, self.key), topics[feed.name]) for feed in feeds]

    def is_overloaded(self) -> bool:
        """Whether so many changes wait for its feeds that it takes no more writes."""
        backlogs = [topic.backlog() for _, topic in self._feeds]
        return (
            sum(records for records, _ in backlogs) >= MAX_WAITING_RECORDS
            or sum(size for _, size in backlogs) >= MAX_WAITING_BYTES
        )

    def publish_all_rows(self, topic: Topic, stamp: VirtualTimestamp) -> None:
        writer = next(writer for writer, other in self._feeds if other is topic)
        for row in self.store.rows.values():
            topic.publish(self._encoded_key(row), writer.scan_record(row, stamp))

    def next_serial(self, column: Column) -> int:
        """Take the next value of a serial column. As with a sequence, a rollback does not give it back."""
        assert column.sequence is not None
        value = column.sequence.after(self.serials.get(column.name))
        if value is None:
            raise YdbError(Status.SCHEME_ERROR, f"The sequence of column {column.name} has no more values")
        self.serials[column.name] = value
        self._disk.put(self._serial_space, column.name.encode(), b"%d" % value)
        return value

    def apply(self, batch: Batch, stamp: VirtualTimestamp, version: int, oldest_snapshot: int | None) -> None:
        """Store and publish committed writes. Call this inside `disk.transaction()`."""
        changes = []
        for change in batch.changes(self.primary.entry_of, self.store.rows.get):
            key, _, _, new = change
            self.store.put(key, new)
            changes.append(change)
        if self._feeds or self._disk.durable:
            for change in changes:
                _, sent, _, new = change
                encoded_key = self._encoded_key(sent)
                if self._disk.durable:
                    self._save(encoded_key, new)
                for writer, topic in self._feeds:
                    topic.publish(encoded_key, writer.record(batch, change, stamp))
        self.history.append(Commit(version, changes))
        while self.history and (oldest_snapshot is None or self.history[0].version <= oldest_snapshot):
            self.history.popleft()

    def changes_since(self, version: int) -> list[Change]:
        """The changes committed after a version, oldest first."""
        return [change for commit in self.history if commit.version > version for change in commit.changes]

    def save_all(self) -> None:
        if self._disk.durable:
            for row in self.store.rows.values():
                self._save(self._encoded_key(row), row)
            for name, last in self.serials.items():
                self._disk.put(self._serial_space, name.encode(), b"%d" % last)

    def erase(self) -> None:
        self._disk.clear(self._row_space)
        self._disk.clear(self._serial_space)

    def _save(self, key: bytes, row: Row | None) -> None:
        if row is None:
            self._disk.delete(self._row_space, key)
        else:
            self._disk.put(self._row_space, key, self._row_codec.encode(row))

    def _encoded_key(self, row: Row) -> bytes:
        return self._key_codec.encode(self._key_values(row))

    def _ordering(self, index: table_pb.TableIndexDescription) -> Ordering:
        return Ordering(
            index.name,
            [self.positions[name] for name in index.index_columns],
            self.key,
            unique=index.HasField("global_unique_index"),
            asynchronous=index.HasField("global_async_index"),
        )
