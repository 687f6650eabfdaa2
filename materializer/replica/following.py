"""Following a YDB table: note the feed's end offsets, load the rows, then read again those that the feed names.

A record's image is never used, since it may be older than what a load has seen. Reads take turns, and each sees
all that was committed before it began. So a row only ever moves forward.
"""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Sequence, Set

import anyio

from materializer.batches import chunks
from materializer.database import Database, FeedSession, Key, RecordDecoder, Topic, TransientError
from materializer.database.user_keys import wire_keys
from materializer.errors import ConfigError, DatabaseError
from materializer.feeds.barriers import Barriers, offsets_past
from materializer.planning.schema import Feed, Table
from materializer.replica import keeping
from materializer.replica.keeping import Intake, Keeper
from materializer.replica.shapes import Wanted
from materializer.replica.tables import PAGE, TableReader, describe, no_feed, suitable_feeds
from materializer.store.rebuild_status import CHANGING_TABLES, read_rebuild
from materializer.store.store import Store
from materializer.tasks import background

_WAITING_KEYS = 5000
_LOOKUP_KEYS = 1000
_BEATS_PER_SCHEMA_CHECK = 5
_BARRIER_SECONDS = 10


def _again(reason: str) -> TransientError:
    return TransientError(reason, "UNAVAILABLE")


class TableKeeper(Keeper):
    def __init__(
        self, store: Store, barriers: Barriers, db: Database, name: str, wanted: Wanted, prefix: Sequence[object]
    ) -> None:
        super().__init__(name, wanted)
        self._control = store
        self._barriers = barriers
        self._db = db
        self._prefix = prefix
        self._prefix_columns: tuple[str, ...] | None = None
        self._table: TableReader
        self._feed: Feed
        self._origin: tuple[object, ...] | None = None  # What the offsets belong to; None if a load is due.
        self._feed_name = ""
        self._offsets: dict[int, int] = {}  # The keys of all earlier records are read, or are in `_stale`.
        self._grew: dict[int, tuple[int, float]] = {}  # Each partition's end offset, and when it was first seen.
        self._stale: set[Key] = set()
        self._turn = anyio.Lock(fast_acquire=True)
        self._keys_asked = self._keys_served = 0
        self._all_asked = self._all_served = 0

    def ask(self, keys: Sequence[object] | None) -> Callable[[], bool]:
        if keys is None:
            self._all_asked = number = self._all_asked + 1
            self.changed.notify()
            return lambda: self._all_served >= number
        self._stale.update(self._table.within_prefix(wire_keys(self._table.table, keys)))
        self._keys_asked = number = self._keys_asked + 1
        self.changed.notify()
        return lambda: self._keys_served >= number

    async def follow(self) -> None:
        try:
            topic = await self._prepare()
            unread = self._unread(topic)
            async with (
                self._db.read_feed(self.name, self._feed.name, None, offsets=unread) as session,
                background(functools.partial(self._listen, session), self._refresh, self._serve_catch_ups),
            ):
                await self._watch(topic.identity, unread.keys())
        except Exception as error:
            if not isinstance(error, TransientError):
                self._origin = None  # A column that was dropped and added again has lost its values with no record.
            raise

    def _unread(self, topic: Topic) -> dict[int, int]:
        """The offset to go on from, in each partition that has or may get more records."""
        offsets = self._offsets
        return {p.id: offsets.get(p.id, 0) for p in topic.partitions if p.active or offsets.get(p.id, 0) < p.end}

    def _reader(self, table: Table) -> TableReader:
        columns = table.key[: len(self._prefix)]
        if self._prefix_columns not in (None, columns):
            raise ConfigError(
                f"The key of {self.name} no longer starts with ({', '.join(self._prefix_columns or ())}), "
                "so the replica's prefix would choose other rows"
            )
        return TableReader(self._db, self.name, table, self.wanted, self._prefix)

    async def _prepare(self) -> Topic:
        """Loads the rows, unless the feed still has every record since the last one that was read."""
        table = await describe(self._db, self.name)
        reader = self._reader(table)
        if not (feeds := suitable_feeds(table)):
            if await self._is_being_swapped() or suitable_feeds(await describe(self._db, self.name)):
                raise _again(f"a rebuild is swapping {self.name}")
            raise no_feed(self.name, table)
        feed = next((each for each in feeds if each.name == self._feed_name), feeds[0])
        if (topic := await self._db.describe_topic(self.name, feed.name)) is None:
            raise _again(f"the feed {self.name}/{feed.name} was dropped")
        self._table, self._feed, self._feed_name = reader, feed, feed.name
        self._prefix_columns = table.key[: len(self._prefix)]
        origin = (reader.form, feed.name, topic.identity)
        if origin != self._origin or self._has_lost_records(topic):
            self._origin, self._offsets = None, {p.id: p.end for p in topic.partitions}
            self._stale.clear()
            self._grew.clear()
            await self._load()
            self._origin = origin
        self._offsets = {p.id: self._offsets.get(p.id, 0) for p in topic.partitions}
        return topic

    async def _is_being_swapped(self) -> bool:
        try:
            rebuild = await read_rebuild(self._control.tables_in(self._db), self.name)
        except DatabaseError as error:
            if error.status != "UNAUTHORIZED":
                raise
            return False
        return rebuild is not None and rebuild.phase in CHANGING_TABLES

    def _has_lost_records(self, topic: Topic) -> bool:
        gone = self._offsets.keys() - {p.id for p in topic.partitions}
        return bool(gone) or any(not p.start <= self._offsets.get(p.id, 0) <= p.end for p in topic.partitions)

    async def _load(self) -> None:
        async with self._turn:
            all_asked = self._all_asked
            intake = Intake(self, self._table.shape, whole=True)
            async for rows in self._table.pages(intake.shape):
                intake.add(rows)
            await self._check_table()  # The pages must all have come from the one table.
            await intake.commit()
            self._all_served = all_asked
            self.changed.notify()

    async def _check_table(self) -> None:
        table = await describe(self._db, self.name)
        if self._reader(table).form != self._table.form:
            raise _again(f"the table {self.name} has changed")
        if self._feed not in suitable_feeds(table):
            raise _again(f"the feed {self.name}/{self._feed.name} has changed")

    async def _listen(self, session: FeedSession) -> None:
        decoder = RecordDecoder(self._table.table, ())
        async for batch in session:
            records = decoder.decode(batch.messages)
            if batch.lost or records.unreadable:
                self._origin = None
                what = "dropped records before they were read" if batch.lost else "has a record that cannot be read"
                raise _again(f"the feed {self.name}/{self._feed.name} {what}")
            self._stale.update(self._table.within_prefix(records.keys))
            self._offsets[batch.partition] = batch.end
            self.changed.notify()
            await self.changed.until(lambda: len(self._stale) < _WAITING_KEYS)

    async def _refresh(self) -> None:
        while True:
            await self.changed.until(lambda: self._stale or self._keys_served < self._keys_asked)
            async with self._turn:
                asked, keys, self._stale = self._keys_asked, list(self._stale), set()
                self.changed.notify()
                try:
                    intake = Intake(self, self._table.shape, whole=False)
                    for some in chunks(keys, _LOOKUP_KEYS):
                        intake.add(*await self._table.look_up(some, intake.shape))
                    await intake.commit()
                except BaseException:
                    self._stale.update(keys)
                    raise
            self._keys_served = asked
            self.changed.notify()

    async def _reach(self, topic: Topic) -> None:
        """Waits until the rows reflect every record before the topic's end offsets."""
        await self.changed.until(lambda: all(self._offsets.get(p.id, 0) >= p.end for p in topic.partitions))
        await self.changed.until(self.ask(()))

    async def _watch(self, identity: str, reading: Set[int]) -> None:
        """The heartbeat: a silent stream or a stalled feed shows as lag that grows."""
        feed, grew = self._feed, self._grew
        for beat in itertools.count(1):
            moment = time.monotonic()
            topic = await self._db.describe_topic(self.name, feed.name)
            if topic is None or topic.identity != identity:
                raise _again(f"the feed {self.name}/{feed.name} was dropped")
            if self._unread(topic).keys() - reading:  # New ones, or a closed one whose last records came late.
                raise _again(f"a partition of {self.name}/{feed.name} was split")
            grew |= {p.id: (p.end, moment) for p in topic.partitions if p.id not in grew or p.end != grew[p.id][0]}
            if feed.barrier_seconds and feed.state == "ENABLED":
                # Every partition gets barriers, so one that has stopped growing is not getting its records either.
                due = (grew[p.id][1] + 2 * feed.barrier_seconds for p in topic.partitions if p.active)
                moment = min((moment, *due))
            await self._reach(topic)
            self.confirm(moment)
            await anyio.sleep(keeping.HEARTBEAT_SECONDS)
            if beat % _BEATS_PER_SCHEMA_CHECK == 0:
                await self._check_table()

    async def _serve_catch_ups(self) -> None:
        """A barrier proves that nothing is on its way. Where there is none to wait for, a fresh load does."""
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
        barrier_is_near = self._feed.state == "ENABLED" and 0 < self._feed.barrier_seconds < _BARRIER_SECONDS
        # One page is read sooner than the next barrier comes. Markers are kept in the main database only.
        if len(self.storage.items) < PAGE or not barrier_is_near or self._db is not self._control.db:
            return None
        with anyio.move_on_after(_BARRIER_SECONDS), contextlib.suppress(DatabaseError):
            topic = await offsets_past(self._db, self.name, self._feed.name, await self._barriers.mark_now())
            return topic if self._origin and topic.identity == self._origin[-1] else None
        return None
