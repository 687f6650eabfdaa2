"""`TableReader`: reading the rows that have some values, and never more than a few thousand."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import attrs

from materializer.database import Key, Rows
from materializer.database.paging import Read, fetch, nulls_of, numbered
from materializer.planning.access import Pager, best_access, leading, lookup
from materializer.planning.conversion import fits
from materializer.planning.groups.ordered_members import selector_filters
from materializer.planning.schema import Table

Row = Mapping[str, Any]
"""Wire values, by column."""


class TooMany(Exception):
    """More rows than a trace may read. With `unindexed` columns, no index leads to the wanted ones of a `source`."""

    def __init__(self, unindexed: Sequence[str] = (), source: str | None = None) -> None:
        self.unindexed = tuple(unindexed)
        self.source = source


def values_in(row: Row, columns: Iterable[str]) -> Key:
    return tuple(row[name] for name in columns)


def as_rows(result: Rows) -> list[Row]:
    names = [column.name for column in result.columns]
    return [dict(zip(names, row, strict=True)) for row in result.tuples()]


@attrs.frozen
class Wanted:
    """The rows that have one of these `values` in these `columns`. With no columns, that is all rows."""

    columns: tuple[str, ...] = ()
    values: frozenset[Key] = frozenset({()})

    @classmethod
    def like(cls, rows: Iterable[Row], columns: Sequence[str]) -> Self:
        return cls(tuple(columns), frozenset(values_in(row, columns) for row in rows))

    @property
    def rows(self) -> list[Row]:
        return [dict(zip(self.columns, each, strict=True)) for each in self.values]

    def accepts(self, row: Row) -> bool:
        return values_in(row, self.columns) in self.values

    def only(self, columns: Iterable[str]) -> "Wanted":
        """With no regard to any others."""
        return Wanted.like(self.rows, [name for name in columns if name in self.columns])

    def renamed(self, names: Mapping[str, str]) -> "Wanted":
        """The same for another table, which has some of the columns under these names."""
        old = {names[name]: name for name in self.columns if name in names}
        return Wanted(tuple(old), self.only(old.values()).values)

    def without_nulls(self) -> "Wanted":
        """With no regard to the columns in which NULL is wanted."""
        return self.only(name for at, name in enumerate(self.columns) if all(v[at] is not None for v in self.values))


def is_indexed(table: Table, columns: Sequence[str]) -> bool:
    return bool(leading(best_access(table, columns).order, columns))


@attrs.frozen
class TableReader:
    """The reads of one database. Each call is one attempt, and raises TooMany beyond `most` rows."""

    read: Read
    most: int

    async def rows(self, table: Table, wanted: Wanted, columns: Iterable[str]) -> list[Row]:
        """It lists keys first, so that a table's wide columns are read only for the rows that are wanted."""
        keys = await self.keys(table, wanted)
        if not keys:
            return []
        names = list(dict.fromkeys([*table.key, *columns]))
        found = as_rows(await fetch(self.read, lookup(table, table.key, names), keys, bounded=True))
        return sorted(found, key=lambda row: in_key_order(values_in(row, table.key)))

    async def keys(self, table: Table, wanted: Wanted) -> list[Key]:
        """Those of the wanted rows. If it is whole keys that are wanted, the table need not have them."""
        columns = table.select(wanted.columns)
        values = [each for each in wanted.values if all(map(fits, (column.type for column in columns), each))]
        if len(values) > self.most:
            raise TooMany
        wanted = Wanted(wanted.columns, frozenset(values))
        if not values or set(wanted.columns) == set(table.key):
            return [values_in(row, table.key) for row in wanted.rows]
        access = best_access(table, wanted.columns)
        by = wanted.only(leading(access.order, wanted.columns))
        names = list(dict.fromkeys([*table.key, *wanted.columns]))
        if len(by.values) == 1:
            [value] = by.values
            pager = Pager.of(table, names, selector_filters(table.select(by.columns), nulls_of(value)), access)
            [result] = await self.read(
                pager.variant(None).bounded, {**numbered("value", value), "limit": self.most + 1}
            )
        else:
            query = lookup(table, by.columns, names, tail=f"LIMIT {self.most + 1}")
            result = await fetch(self.read, query, list(by.values), bounded=True)
        if len(result) > self.most:
            raise TooMany(() if access.complete else wanted.columns)
        return [values_in(row, table.key) for row in as_rows(result) if wanted.accepts(row)]


def in_key_order(key: Key) -> list[tuple[bool, Any]]:
    return [(value is not None, value) for value in key]
