"""Reading one table: by ranges of its key or an index, or by lookups for a join."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from materializer.localdb.status import Status, YdbError
from materializer.localdb.tables.store import Ordering
from materializer.localdb.tables.table import Table
from materializer.localdb.values import types
from materializer.localdb.values.keys import Key
from materializer.localdb.values.types import BOOL, Row, Type
from materializer.localdb.yql import explain, ranges
from materializer.localdb.yql.bounds import KeyBounds
from materializer.localdb.yql.code import BatchFunction, Code, mapper, strict
from materializer.localdb.yql.context import Compilation
from materializer.localdb.yql.execution import Execution, Planned
from materializer.localdb.yql.pushdown import Term

Lookup = Callable[[Sequence[Row], Execution], list[Row]]


class JoinedValue(NamedTuple):
    """What a join compares a column with: its type as written, and its code in the column's own form."""

    type: Type
    code: Code


def _leading(ordering: Ordering, columns: Collection[int]) -> list[int]:
    return list(itertools.takewhile(columns.__contains__, ordering.positions))


def _can_look_up(value: Type, column: Type) -> bool:
    kinds = value.kind, column.kind
    return (
        value.required == column.required
        or set(kinds) <= types.NUMBERS
        or kinds == ("Utf8", "String")
        or value.kind == "Null"
    )


class TableRead:
    """A table under some terms, which only bound what is read: the caller still checks them on each row.

    `view` is an index's name, empty for the primary key, or None to let the terms pick an index. `used` are the
    columns that the query needs.
    """

    def __init__(
        self, compilation: Compilation, table: Table, view: str | None, terms: Sequence[Term], used: Collection[int]
    ) -> None:
        self._compilation = compilation
        self._table = table
        self._terms = terms
        self._used = used
        if view and view not in table.indexes:
            raise YdbError(Status.SCHEME_ERROR, f"Required global index not found, index name: {view}")
        self._named = table.indexes[view] if view else table.primary
        keyed = {*table.key, *(position for index in table.indexes.values() for position in index.columns)}
        self._constraint = ranges.constraint(terms, keyed)
        self._ordering = self._named if view is not None else self._best_ordering()
        self._lost_lookup = False
        compilation.reads_async_index |= self._named.asynchronous

    def is_sorted_by(self, positions: Sequence[int | None]) -> bool:
        """Whether rows come in the order of these columns.

        Before 2025, YDB does not see that a column which the condition fixes may be left out of ORDER BY.
        """
        wanted = list(positions)
        given = list(self._ordering.positions)
        return wanted[: len(given)] == given[: len(wanted)]

    def filters_in_order(self, positions: Collection[int]) -> bool:
        """Whether a filter on these columns leaves the rows sorted, so that ORDER BY with LIMIT can stop the read.

        The look-ups that follow an index lose its order, and YDB moves a filter below them only if it needs nothing
        but the index's key (`CanPushFlatMap`).
        """
        ordering = self._ordering
        return self._held_by(ordering).issuperset(self._used) or set(positions).issubset(ordering.positions)

    def all_rows(self, reverse: bool = False) -> Planned:
        def rows(x: Execution) -> list[Row]:
            found = list(self._stream(x, reverse, stops_early=False))
            x.usage.rows_read[self._table.name] += len(found)
            return found

        return Planned(rows, self._plan_range_read("", reverse))

    def first_rows(
        self, keep: BatchFunction | None, count: Callable[[Execution], int], shown_count: str, reverse: bool
    ) -> Planned:
        """Read until `count` rows have passed the filter."""

        def rows(x: Execution) -> list[Row]:
            wanted = count(x)
            stream = self._stream(x, reverse, stops_early=True)
            found: list[Row] = []
            x.usage.rows_read[self._table.name] += 0
            while chunk := list(itertools.islice(stream, wanted - len(found))):
                x.usage.rows_read[self._table.name] += len(chunk)
                found += keep(chunk, x) if keep else chunk
            return found

        return Planned(rows, self._plan_range_read(shown_count, reverse))

    def lookup(
        self, joined: Mapping[int, JoinedValue], left: explain.PlanNode, *, joining: bool
    ) -> tuple[Lookup, explain.PlanNode] | None:
        """Reads the rows that may match some left rows, given the left's value for some of this table's columns.

        None unless those columns extend the prefix, of the key or the named index, that the terms fix.
        """
        table = self._table
        ordering = self._named
        bounds = self._bounds(ordering)
        fixed = ordering.positions[: bounds.fixed]
        extension = _leading(ordering, {*joined, *fixed})[len(fixed) :]
        if table.column_store or not all(_can_look_up(joined[at].type, table.columns[at].type) for at in extension):
            return None
        if not extension or not bounds.allow_lookup:
            names_rows = len(fixed) == len(ordering.positions)
            self._lost_lookup = not names_rows and any(at in joined for at in (*fixed, *extension))
            return None
        self._compilation.reads.append((table, ordering.name, "Lookup"))
        prefixes_of = self._prefixes(fixed, extension, joined)

        def rows(left: Sequence[Row], x: Execution) -> list[Row]:
            found = x.transaction.view(table).look_up(ordering, prefixes_of(left, x))
            x.usage.rows_read[table.name] += len(found)
            return found

        by = self._names([*fixed, *extension])
        plan = explain.lookup(self._path(ordering), by, self._columns_in(ordering), left, joining=joining)
        return rows, self._with_main_table(ordering, plan, joining=joining)

    def _prefixes(
        self, fixed: Sequence[int], extension: Sequence[int], joined: Mapping[int, JoinedValue]
    ) -> Callable[[Sequence[Row], Execution], list[Key]]:
        """The distinct key prefixes to look up: each point of the fixed columns, and then a left row's values."""
        shared = [at for at in fixed if at in joined and _can_look_up(joined[at].type, self._table.columns[at].type)]
        parts = [joined[at].code for at in (*shared, *extension)]
        values_of = mapper(strict("(" + "{}, " * len(parts) + ")", BOOL, *parts))
        boxes_of = ranges.constraint(self._terms, fixed).boxes

        def prefixes(left: Sequence[Row], x: Execution) -> list[Key]:
            found: list[Key] = list(filter(None, dict.fromkeys(values_of(left, x))))
            if not fixed:
                return found
            points = {tuple(box[at].low[0] for at in fixed): box for box in boxes_of(x)}
            wanted = {point: tuple(box[at].low[0] for at in shared) for point, box in points.items()}
            split = len(shared)
            return [point + values[split:] for point in points for values in found if values[:split] == wanted[point]]

        return prefixes

    def _bounds(self, ordering: Ordering) -> KeyBounds:
        return KeyBounds.of(self._constraint.shapes, ordering.positions)

    def _best_ordering(self) -> Ordering:
        bounded = self._constraint.columns
        if self._table.key[0] in bounded:
            return self._table.primary
        usable = [self._table.primary, *(index for index in self._table.indexes.values() if not index.asynchronous)]
        return max(usable, key=lambda ordering: len(_leading(ordering, bounded)))

    def _stream(self, x: Execution, reverse: bool, *, stops_early: bool) -> Iterator[Row]:
        view = x.transaction.view(self._table)
        found = ranges.key_ranges(self._constraint.boxes(x), self._ordering.positions)
        if not stops_early and (self._lost_lookup or ranges.are_unbounded(found)):
            x.usage.scanned.add(self._table.name)
        scans = (view.scan(self._ordering, bounds, reverse) for bounds in (found[::-1] if reverse else found))
        return itertools.chain.from_iterable(scans)

    def _plan_range_read(self, limit: str, reverse: bool) -> explain.PlanNode:
        ordering = self._ordering
        bounds = self._bounds(ordering)
        self._compilation.reads.append((self._table, ordering.name, "Scan" if bounds.ranges else "FullScan"))
        key = self._names(ordering.positions)
        columns = self._columns_in(ordering)
        plan = explain.range_read(self._path(ordering), key, bounds, columns, limit=limit, reverse=reverse)
        return self._with_main_table(ordering, plan, joining=False)

    def _with_main_table(self, ordering: Ordering, plan: explain.PlanNode, *, joining: bool) -> explain.PlanNode:
        """The plan, followed by a lookup in the table if the index does not cover all the columns used."""
        primary = self._table.primary
        if self._held_by(ordering).issuperset(self._used):
            return plan
        key = self._names(primary.positions)
        return explain.lookup(self._path(primary), key, self._columns_in(primary), plan, joining=joining)

    def _held_by(self, ordering: Ordering) -> set[int]:
        for index in self._table.description.indexes:
            if index.name == ordering.name:
                return {*ordering.positions, *map(self._table.positions.__getitem__, index.data_columns)}
        return set(range(len(self._table.columns)))

    def _columns_in(self, ordering: Ordering) -> list[str]:
        held = self._held_by(ordering)
        needed = self._used if held.issuperset(self._used) else {*self._used, *self._table.key}
        return sorted(self._names(held.intersection(needed)))

    def _names(self, positions: Collection[int]) -> list[str]:
        return [self._table.columns[at].name for at in positions]

    def _path(self, ordering: Ordering) -> str:
        path = self._table.entry.path
        return f"{path}/{ordering.name}/indexImplTable" if ordering.name else path
