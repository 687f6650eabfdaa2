"""Rows in memory, sorted by the primary key and by each index."""

from collections.abc import Iterable, Iterator, Sequence

from sortedcontainers import SortedList

from materializer.localdb.values.keys import Key, Range, key_picker, picker
from materializer.localdb.values.types import Row


class Ordering:
    """The primary key, whose name is empty, or an index: its own columns and then the rest of the key."""

    def __init__(
        self, name: str, columns: Sequence[int], key: Sequence[int], *, unique: bool = False, asynchronous: bool = False
    ) -> None:
        self.name = name
        self.columns = tuple(columns)
        self.unique = unique
        self.asynchronous = asynchronous
        self.positions = tuple(dict.fromkeys([*columns, *key]))
        self.entry_of = key_picker(self.positions)
        self.key_of_entry = picker([self.positions.index(position) for position in key])


class Store:
    """A set of rows, which can be read by key or scanned in any of its orderings."""

    def __init__(self, primary: Ordering, indexes: Iterable[Ordering], rows: Iterable[Row] = ()) -> None:
        self.rows = {primary.entry_of(row): row for row in rows}
        self._keys = SortedList(self.rows)
        self._indexes = {
            index.name: (index.entry_of, SortedList(map(index.entry_of, self.rows.values()))) for index in indexes
        }

    def put(self, key: Key, row: Row | None) -> None:
        """Set the row of a key; None erases it."""
        old = self.rows.get(key)
        if row is None:
            if old is not None:
                del self.rows[key]
                self._keys.remove(key)
                for entry_of, entries in self._indexes.values():
                    entries.remove(entry_of(old))
            return
        self.rows[key] = row
        if old is None:
            self._keys.add(key)
            for entry_of, entries in self._indexes.values():
                entries.add(entry_of(row))
            return
        for entry_of, entries in self._indexes.values():
            before = entry_of(old)
            after = entry_of(row)
            if before != after:
                entries.remove(before)
                entries.add(after)

    def scan(self, ordering: Ordering, bounds: Range, reverse: bool = False) -> Iterator[Row]:
        if not ordering.name:
            return map(self.rows.__getitem__, self._keys.irange(*bounds, (True, False), reverse))
        entries = self._indexes[ordering.name][1].irange(*bounds, (True, False), reverse)
        return map(self.rows.__getitem__, map(ordering.key_of_entry, entries))
