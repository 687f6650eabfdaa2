"""Slices of a main key with very many joined rows, each of which reads only its own share of them."""

from typing import Self

import attrs

from materializer.language.syntax import ColumnRef
from materializer.planning.access import Filter, KeyedQuery, Nulls, Pager, best_access
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.join import Join
from materializer.planning.joins.lowered import Nest, shape_of
from materializer.planning.joins.ownership import Claim
from materializer.planning.schema import Column, Table
from materializer.planning.yql import Query, quote


def _pager(table: Table, fixed: tuple[str, ...], outputs: tuple[str, ...] = ()) -> Pager:
    filters = [Filter(column.name, "=", f"value{at}", column.type) for at, column in enumerate(table.select(fixed))]
    return Pager.of(table, outputs, filters)


def _is_looked_up_by_unit(part: BoundPart, join: Join, unit: tuple[str, ...]) -> bool:
    """Whether the table is joined by columns of the unit alone, of the same types, and has an index on them."""
    if join.constants or join.computed_links or len(join.links) != len(join.columns):
        return False
    for own, (alias, column) in join.links:
        if alias != part.main.source.alias or column not in unit:
            return False
        if part.cell_type((alias, column)).name != part.cell_type((join.source.alias, own)).name:
            return False
    return best_access(join.table, join.columns).complete


def _copies_cursor(part: BoundPart, view_cursor: tuple[Column, ...], many: Join) -> bool:
    """Whether the view's cursor is a copy of the many side's, column for column and in the same types."""
    source = many.source
    cursor = _pager(many.table, many.columns).cursor
    wanted = [(ColumnRef(source.alias, column.name, position=source.position), column.type.name) for column in cursor]
    return [(part.outputs.get(column.name), column.type.name) for column in view_cursor] == wanted


@attrs.frozen(eq=False)
class Slices:
    """The queries that read one unit's rows a slice at a time.

    They need a part in which one joined table, the *many* side, multiplies the main row and ends the view's key.
    That table and the view then list a unit's rows in the same order, so one cursor serves both.
    `unit_positions` says which of the unit's values `rows` takes.
    """

    unit_positions: tuple[int, ...]
    _owned: Pager
    _part: BoundPart
    _unit: tuple[str, ...]
    _columns: tuple[Column, ...]
    _many: Join

    @classmethod
    def of(cls, part: BoundPart, claim: Claim, target: Table, columns: tuple[Column, ...]) -> Self | None:
        """The part's slices, or None if it is not of that shape."""
        multiplying = [join for join in part.joins.values() if join.multiplies]
        if len(multiplying) != 1 or not claim.locator or set(claim.unit) != set(part.main.table.key):
            return None
        [many] = multiplying
        # A LEFT JOIN would take a slice in which no partner passes for a row that has none at all.
        shape = shape_of(part.part).members
        if many.source.alias not in shape and Nest((many.source.alias,)) not in shape:
            return None
        if not _is_looked_up_by_unit(part, many, claim.unit):
            return None
        owned = _pager(target, tuple(claim.locator), target.key)
        if not _copies_cursor(part, owned.cursor, many):
            return None
        unit_positions = tuple(claim.unit.index(column) for _, (_, column) in many.links)
        return cls(unit_positions, owned, part, claim.unit, columns, many)

    def owned(self, after: Nulls | None) -> Pager:
        """The next `$limit` view keys with given locator values. The end of a slice, unlike a limit, stops no read."""
        return Pager.over(self._owned.variant(after), self._owned.cursor, self._owned.columns)

    def rows(self, after: Nulls | None) -> Query:
        """Two results: the next `$limit` cursors of the many side, and the view rows that come from those."""
        part = self._part
        table = self._many.table
        alias = self._many.source.alias
        cursors = _pager(table, self._many.columns).variant(after)
        page = _pager(table, self._many.columns, tuple(column.name for column in table.columns)).variant(after)
        substitutes = {alias: f"(\n{page.body.removesuffix(';')}\n) AS {quote(alias)}"}
        given = KeyedQuery(
            [column.type for column in part.main.table.select(self._unit)],
            lambda nulls: part.select(part.values_yql(self._columns), self._unit, nulls, substitutes=substitutes),
        ).plain
        return Query(f"{cursors.body}\n{given.body};", {**cursors.parameters, **given.parameters})
