"""A table as one transaction sees it: at its snapshot, with its own writes, and under its locks."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterator

from materializer.localdb.tables.changes import Batch
from materializer.localdb.tables.store import Ordering, Store
from materializer.localdb.tables.table import Table
from materializer.localdb.values.keys import Key, Range
from materializer.localdb.values.types import Row


class Locks:
    """What a transaction has read, whether or not there were rows."""

    def __init__(self) -> None:
        self.prefixes: dict[tuple[Ordering, int], set[Key]] = defaultdict(set)
        self.ranges: set[tuple[Ordering, Range]] = set()

    def cover(self, row: Row) -> bool:
        return any(
            ordering.entry_of(row)[:length] in prefixes for (ordering, length), prefixes in self.prefixes.items()
        ) or any(low <= ordering.entry_of(row) < high for ordering, (low, high) in self.ranges)


class TableView:
    """A table as one transaction sees it.

    The table holds only the latest rows. Where the transaction sees something else, a key is `_overlaid` and read from
    `_overlay`. The overlay is brought up to date by a read, so a transaction that only writes pays nothing for it.
    """

    def __init__(self, table: Table, snapshot: int, *, locking: bool) -> None:
        self.table = table
        self.batches: list[Batch] = []
        self.snapshot = snapshot
        self.was_read = False
        self._locks = Locks() if locking else None
        self._overlaid: set[Key] = set()
        self._overlay: Store | None = None
        self._version_seen = snapshot
        self._batches_seen = 0

    def scan(self, ordering: Ordering, bounds: Range, reverse: bool = False) -> Iterator[Row]:
        self._catch_up()
        if self._locks:
            self._locks.ranges.add((ordering, bounds))
        return self._scan(ordering, bounds, reverse)

    def look_up(self, ordering: Ordering, prefixes: Collection[Key]) -> list[Row]:
        """The rows that start with any of these prefixes, which are distinct and equally long."""
        if not prefixes:
            return []
        self._catch_up()
        length = len(next(iter(prefixes)))
        if self._locks:
            self._locks.prefixes[ordering, length].update(prefixes)
        if ordering is self.table.primary and length == len(ordering.positions):
            return list(filter(None, map(self._row if self._overlaid else self.table.store.rows.get, prefixes)))
        return [row for prefix in prefixes for row in self._scan(ordering, Range.of_prefix(prefix), False)]

    def is_on_one_shard(self) -> bool:
        """Whether all that was done here concerns one shard. A synchronous index has shards of its own."""
        if any(not index.asynchronous for index in self.table.indexes.values()):
            return False
        if not self.table.shard_bounds:
            return True
        return not self.was_read and len({self.table.shard_of(row) for b in self.batches for row in b.rows}) == 1

    def locks_broken(self) -> bool:
        if self._locks is None or not (self._locks.prefixes or self._locks.ranges):
            return False
        changes = self.table.changes_since(self.snapshot)
        return any(self._locks.cover(row) for _, sent, old, new in changes for row in (old, new or old or sent) if row)

    def _row(self, key: Key) -> Row | None:
        return (self._overlay if self._overlay and key in self._overlaid else self.table.store).rows.get(key)

    def _scan(self, ordering: Ordering, bounds: Range, reverse: bool) -> Iterator[Row]:
        latest = self.table.store.scan(ordering, bounds, reverse)
        if self._overlay is None:
            return latest
        key_of = self.table.primary.entry_of
        unchanged = (row for row in latest if key_of(row) not in self._overlaid)
        own = self._overlay.scan(ordering, bounds, reverse)
        return iter(heapq.merge(unchanged, own, key=ordering.entry_of, reverse=reverse))

    def _catch_up(self) -> None:
        self.was_read = True
        history = self.table.history
        if history and history[-1].version > self._version_seen:
            for key, _, old, _ in self.table.changes_since(self._version_seen):
                if key not in self._overlaid:
                    self._put_in_overlay(key, old)
            self._version_seen = history[-1].version
        for batch in self.batches[self._batches_seen :]:
            for key, _, _, new in batch.changes(self.table.primary.entry_of, self._row):
                self._put_in_overlay(key, new)
        self._batches_seen = len(self.batches)

    def _put_in_overlay(self, key: Key, row: Row | None) -> None:
        if self._overlay is None:
            self._overlay = Store(self.table.primary, self.table.indexes.values())
        self._overlaid.add(key)
        self._overlay.put(key, row)
