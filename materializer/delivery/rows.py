"""`ViewRows`: reading a view's present rows by their keys, as changes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from materializer.database import Database, Key, ResultTooLarge, Rows, python_values, to_python
from materializer.database.batch_size import BatchSize
from materializer.database.paging import fetch, page, reader
from materializer.delivery.receiver import ReceiverFailure, RowChange
from materializer.planning.access import Pager, lookup
from materializer.planning.schema import Column, Table, Type
from materializer.replica.shapes import RowOptions
from materializer.store.deliveries import TypedKey
from materializer.store.parked import type_names


class Reading(NamedTuple):
    """The changes of some keys, and the errors of those whose rows cannot be made."""

    changes: dict[TypedKey, RowChange[Any]]
    unfit: dict[TypedKey, str]

    @property
    def covered(self) -> int:
        return len(self.changes) + len(self.unfit)


def columns_of(types: str) -> list[Column]:
    return [Column("", Type(name)) for name in types.split()]


def shown(key: TypedKey) -> tuple[Any, ...]:
    """The key as the receiver gets it."""
    return python_values(columns_of(key.types), key.values)


class ViewRows:
    """The queries for one description of a view's table. Each method is one attempt."""

    def __init__(
        self, db: Database, name: str, table: Table, options: RowOptions, most_bytes: int, query_seconds: float
    ) -> None:
        self.table = table
        self.key_types = type_names(table.key_columns)
        self._names = options.choose_columns(name, [column.name for column in table.columns])
        self._make_row = options.make_row
        self._most_bytes = most_bytes
        self._size = BatchSize(2 * most_bytes)
        self._read = reader(db, query_seconds)
        outputs = tuple(dict.fromkeys((*table.key, *self._names)))
        self._selected = table.select(outputs)
        self._places = [(outputs.index(column.name), column.type) for column in table.select(self._names)]
        self._lookup = lookup(table, table.key, outputs)
        self._key_lookup = lookup(table, table.key, table.key)
        self._pager = Pager.of(table)

    @property
    def columns(self) -> tuple[str, ...]:
        """The names and types of what the receiver gets."""
        return tuple(f"{column.name} {column.type.name}" for column in self.table.select(self._names))

    def typed(self, keys: Sequence[Key]) -> list[TypedKey]:
        return [TypedKey(self.key_types, key) for key in keys]

    def is_former(self, key: TypedKey) -> bool:
        """Whether the key is of an earlier table, whose key had other types. It has no row."""
        return key.types != self.key_types

    async def keys_after(self, cursor: Key | None, limit: int) -> tuple[list[TypedKey], Key | None]:
        keys, following = await page(self._read, self._pager, cursor, limit)
        return self.typed(keys), following

    async def absent(self, keys: Sequence[TypedKey]) -> list[TypedKey]:
        """Those of the keys that have no row."""
        rows = await fetch(self._read, self._key_lookup, self._askable(keys))
        present = set(self.typed(rows.tuples()))
        return [key for key in keys if key not in present]

    async def read(self, keys: Sequence[TypedKey], version: int) -> Reading:
        """Covers the first of the keys, and as many more as fit in a batch."""
        keys, rows = await self._fetch_some(keys)
        width = len(self.table.key)
        found = {row[:width]: (row, len(data)) for row, data in zip(rows.tuples(), rows.encoded, strict=True)}
        key_columns = self.table.key_columns
        reading = Reading({}, {})
        room = self._most_bytes
        for key in keys:
            is_former = self.is_former(key)
            row, size = (not is_former and found.get(key.values)) or (None, len(repr(key.values)))
            room -= size
            if room < 0 and reading.covered:
                break
            try:
                made = None if row is None else self._row_of(row)
            except Exception as error:
                reading.unfit[key] = str(ReceiverFailure("making the row", error))
            else:
                values = shown(key) if is_former else python_values(key_columns, key.values)
                reading.changes[key] = RowChange(values, made, version)
        return reading

    def _askable(self, keys: Sequence[TypedKey]) -> list[Key]:
        return [key.values for key in keys if not self.is_former(key)]

    async def _fetch_some(self, keys: Sequence[TypedKey]) -> tuple[Sequence[TypedKey], Rows]:
        while True:
            some = keys[: self._size.within(len(keys))]
            try:
                rows = await fetch(self._read, self._lookup, self._askable(some), bounded=True)
            except ResultTooLarge as error:
                self._size.note_too_large(len(some), error)
                continue
            if len(rows):
                rows.check_fit(self._selected)  # The table may have been swapped since it was described.
            self._size.note(len(some), rows)
            return some, rows

    def _row_of(self, row: Key) -> Any:
        return self._make_row((*(to_python(kind, row[at]) for at, kind in self._places), self._names))
