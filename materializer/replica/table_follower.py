"""Following a YDB table: note the feed's end offsets, load the rows, then read again those that the feed names.

A record's image is never used, since it may be older than what a load has seen. Reads take turns, and each sees
all that was committed before it began. So a row only ever moves forward.
"""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

import anyio

from materializer.batches import chunks
from materializer.database import Database, FeedSession, Key, RecordDecoder, Topic, TransientError
from materializer.database.user_keys import wire_keys
from materializer.errors import ConfigError, DatabaseError
from materializer.feeds.barriers import offsets_past
from materializer.jobs.resources import Resources
from materializer.language.syntax import View
from materializer.planning.schema import Feed, Table
from materializer.replica.fill_watch import FillWatch
from materializer.replica.fills import FillReader
from materializer.replica.follower import Follower, PendingUpdate
from materializer.replica.shapes import RowOptions
from materializer.replica.tables import TableReader, describe_row_table, is_being_swapped, no_feed, suitable_feeds
from materializer.tasks import background

_WAITING_KEYS = 5000
_LOOKUP_KEYS = 1000
_BEATS_PER_SCHEMA_CHECK = 5


def _passing_fault(reason: str) -> TransientError:
    return TransientError(reason, "UNAVAILABLE")


class _Growth(NamedTuple):
    """A partition's end offset, and when it was first seen."""

    end: int
    seen_at: float


class TableFollower(Follower):
    """The follower of a table in `db`, or of those of its rows whose keys start with `prefix`.

    `view` is the table's definition, if the process has one.
    """

    def __init__(
        self,
        resources: Resources,
        db: Database,
        name: str,
        view: View | None,
        options: RowOptions,
        prefix: Sequence[object],
    ) -> None:
        super().__init__(name, options, resources.tuning.replicas)
        self._store = resources.store
        self._barriers = resources.barriers
        self._db = db
        self._prefix = prefix
        self._prefix_columns: tuple[str, ...] | None = None
        self._reader: TableReader
        self._feed: Feed
        self._origin: tuple[object, ...] | None = None  # What the offsets belong to; None if a load is due.
        self._feed_name = ""
        self._offsets: dict[int, int] = {}  # The keys of all earlier records are read, or are among those to read.
        self._last_growth: dict[int, _Growth] = {}
        self._keys_to_read: set[Key] = set()
        self._read_lock = anyio.Lock(fast_acquire=True)
        # Requests to catch up are numbered: those for some keys, and those for all the rows.
        self._keys_asked = 0
        self._keys_served = 0
        self._all_asked = 0
        self._all_served = 0
        fills = FillReader(self._store, db, name, view)
        self._fill_watch = FillWatch(self, lambda: fills.read(self._reader.table))

    def request_look_at_fill(self) -> Callable[[], bool]:
        return self._fill_watch.request_look()

    def request_catch_up(self, keys: Sequence[object] | None) -> Callable[[], bool]:
        if keys is None:
            self._all_asked += 1
            number = self._all_asked
            self.changed.notify()
            return lambda: self._all_served >= number
        self._keys_to_read.update(self._reader.within_prefix(wire_keys(self._reader.table, keys)))
        self._keys_asked += 1
        number = self._keys_asked
        self.changed.notify()
        return lambda: self._keys_served >= number

    async def follow(self) -> None:
        try:
            topic = await self._prepare()
            unread = self._unread_offsets(topic)
            async with (
                self._db.read_feed(self.name, self._feed.name, None, offsets=unread) as session,
                background(
                    functools.partial(self._collect_keys, session),
                    self._read_changed_rows,
                    self._serve_catch_ups,
                    self._fill_watch.run,
                ),
            ):
                await self._measure_lag(topic.identity, unread.keys())
        except Exception as error:
            if not isinstance(error, TransientError):
                self._origin = None  # A column that was dropped and added again has lost its values with no record.
            raise

    def _unread_offsets(self, topic: Topic) -> dict[int, int]:
        """The offset to go on from, in each partition that has or may get more records."""
        offsets = self._offsets
        return {p.id: offsets.get(p.id, 0) for p in topic.partitions if p.active or offsets.get(p.id, 0) < p.end}

    def _new_reader(self, table: Table) -> TableReader:
        columns = table.key[: len(self._prefix)]
        if self._prefix_columns not in (None, columns):
            raise ConfigError(
                f"The key of {self.name} no longer starts with ({', '.join(self._prefix_columns or ())}), "
                "so the replica's prefix would choose other rows"
            )
        return TableReader(self._db, self.name, table, self.options, self._prefix)

    async def _prepare(self) -> Topic:
        """Loads the rows, unless the feed still has every record since the last one that was read."""
        table = await describe_row_table(self._db, self.name)
        reader = self._new_reader(table)
        if not (feeds := suitable_feeds(table)):
            is_swapping = await is_being_swapped(self._store.tables_in(self._db), self.name)
            if is_swapping or suitable_feeds(await describe_row_table(self._db, self.name)):
                raise _passing_fault(f"a rebuild is swapping {self.name}")
            raise no_feed(self.name, table)
        feed = next((each for each in feeds if each.name == self._feed_name), feeds[0])
        if (topic := await self._db.describe_topic(self.name, feed.name)) is None:
            raise _passing_fault(f"the feed {self.name}/{feed.name} was dropped")
        self._reader = reader
        self._feed = feed
        self._feed_name = feed.name
        self._prefix_columns = table.key[: len(self._prefix)]
        origin = (reader.form, feed.name, topic.identity)
        if origin != self._origin or self._has_lost_records(topic):
            self._origin = None
            self._offsets = {p.id: p.end for p in topic.partitions}
            self._keys_to_read.clear()
            self._last_growth.clear()
            fill = await self._fill_watch.look()
            await self._load()
            self._fill_watch.note_loaded(fill)
            self._origin = origin
        self._offsets = {p.id: self._offsets.get(p.id, 0) for p in topic.partitions}
        return topic

    def _has_lost_records(self, topic: Topic) -> bool:
        gone = self._offsets.keys() - {p.id for p in topic.partitions}
        return bool(gone) or any(not p.start <= self._offsets.get(p.id, 0) <= p.end for p in topic.partitions)

    async def _load(self) -> None:
        async with self._read_lock:
            all_asked = self._all_asked
            pending = PendingUpdate(self, self._reader.shape, whole=True)
            async for rows in self._reader.pages(pending.shape, self.tuning.page_rows):
                pending.add(rows)
            await self._check_table()  # The pages must all have come from the one table.
            await pending.commit()
            self._all_served = all_asked
            self.changed.notify()

    async def _check_table(self) -> None:
        """Raises unless the table and its feed are still those that it follows."""
        table = await describe_row_table(self._db, self.name)
        if self._new_reader(table).form != self._reader.form:
            raise _passing_fault(f"the table {self.name} has changed")
        if self._feed not in suitable_feeds(table):
            raise _passing_fault(f"the feed {self.name}/{self._feed.name} has changed")

    async def _collect_keys(self, session: FeedSession) -> None:
        decoder = RecordDecoder(self._reader.table, ())
        async for batch in session:
            records = decoder.decode(batch.messages)
            if batch.lost or records.unreadable:
                self._origin = None
                what = "dropped records before they were read" if batch.lost else "has a record that cannot be read"
                raise _passing_fault(f"the feed {self.name}/{self._feed.name} {what}")
            self._keys_to_read.update(self._reader.within_prefix(records.keys))
            self._offsets[batch.partition] = batch.end
            self.changed.notify()
            await self.changed.until(lambda: len(self._keys_to_read) < _WAITING_KEYS)

    async def _read_changed_rows(self) -> None:
        while True:
            await self.changed.until(lambda: self._keys_to_read or self._keys_served < self._keys_asked)
            async with self._read_lock:
                asked = self._keys_asked
                keys = list(self._keys_to_read)
                self._keys_to_read = set()
                self.changed.notify()
                try:
                    pending = PendingUpdate(self, self._reader.shape, whole=False)
                    for some in chunks(keys, _LOOKUP_KEYS):
                        pending.add(*await self._reader.look_up(some, pending.shape))
                    if keys and not self.storage.items:
                        await self._fill_watch.before_first_rows()
                    await pending.commit()
                except BaseException:
                    self._keys_to_read.update(keys)
                    raise
            self._keys_served = asked
            self.changed.notify()

    async def _reach(self, topic: Topic) -> None:
        """Waits until the rows reflect every record before the topic's end offsets."""
        await self.changed.until(lambda: all(self._offsets.get(p.id, 0) >= p.end for p in topic.partitions))
        await self.changed.until(self.request_catch_up(()))

    async def _measure_lag(self, identity: str, reading: Set[int]) -> None:
        """Confirms the rows at each heartbeat, so that a silent stream or a stalled feed shows as lag that grows."""
        feed = self._feed
        for beat in itertools.count(1):
            moment = time.monotonic()
            topic = await self._db.describe_topic(self.name, feed.name)
            if topic is None or topic.identity != identity:
                raise _passing_fault(f"the feed {self.name}/{feed.name} was dropped")
            if self._unread_offsets(topic).keys() - reading:  # New ones, or a closed one whose last records came late.
                raise _passing_fault(f"a partition of {self.name}/{feed.name} was split")
            self._note_growth(topic, moment)
            complete_at = self._complete_at(topic, moment)
            await self._reach(topic)
            self.confirm(complete_at)
            await anyio.sleep(self.tuning.heartbeat_seconds)
            if beat % _BEATS_PER_SCHEMA_CHECK == 0:
                await self._check_table()

    def _note_growth(self, topic: Topic, moment: float) -> None:
        for partition in topic.partitions:
            last = self._last_growth.get(partition.id)
            if last is None or last.end != partition.end:
                self._last_growth[partition.id] = _Growth(partition.end, moment)

    def _complete_at(self, topic: Topic, described_at: float) -> float:
        """The latest moment at which the feed is known to have been getting its records."""
        if not self._feed.barrier_seconds or self._feed.state != "ENABLED":
            return described_at
        # Every partition gets barriers, so one that has stopped growing is not getting its records either.
        due = (self._last_growth[p.id].seen_at + 2 * self._feed.barrier_seconds for p in topic.partitions if p.active)
        return min((described_at, *due))

    async def _serve_catch_ups(self) -> None:
        """Serves the requests to catch up on all the rows.

        A barrier proves that nothing is on its way. Where there is none to wait for, a fresh load does.
        """
        while True:
            await self.changed.until(lambda: self._all_served < self._all_asked)
            asked = self._all_asked
            if topic := await self._offsets_of_the_present():
                await self._reach(topic)
                await self._check_table()
                self._all_served = asked
                self.changed.notify()
            else:
                await self._load()

    async def _offsets_of_the_present(self) -> Topic | None:
        """The feed's end offsets once it has all that is committed by now, or None if a load is the better way."""
        barrier_is_near = self._feed.state == "ENABLED" and 0 < self._feed.barrier_seconds < self.tuning.barrier_seconds
        # One page is read sooner than the next barrier comes. Markers are kept in the main database only.
        if len(self.storage.items) < self.tuning.page_rows or not barrier_is_near or self._db is not self._store.db:
            return None
        with anyio.move_on_after(self.tuning.barrier_seconds), contextlib.suppress(DatabaseError):
            topic = await offsets_past(self._db, self.name, self._feed.name, await self._barriers.mark_now())
            return topic if self._origin and topic.identity == self._origin[-1] else None
        return None
