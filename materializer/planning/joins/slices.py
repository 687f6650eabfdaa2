"""Slices of a main key with very many joined rows, each of which reads only its own share of them."""

from typing import Self

import attrs

from materializer.language.syntax import ColumnRef
from materializer.planning.access import Filter, KeyedQuery, Nulls, Pager, best_access
from materializer.planning.joins.binding import BoundPart, Join
from materializer.planning.joins.ownership import Claim
from materializer.planning.schema import Column, Table
from materializer.planning.yql import Query, quote


def _pager(table: Table, fixed: tuple[str, ...], outputs: tuple[str, ...] = ()) -> Pager:
    filters = [Filter(column.name, "=", f"value{at}", column.type) for at, column in enumerate(table.select(fixed))]
    return Pager.of(table, outputs, filters)


@attrs.frozen(eq=False)
class Slices:
    """For a part in which one joined table, the *many* side, multiplies the main row and ends the view's key.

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
    def of(cls, part: BoundPart, held: Claim, target: Table, columns: tuple[Column, ...]) -> Self | None:
        multiplying = [join for join in part.joins.values() if join.source.on and not join.is_unique_on(join.columns)]
        if len(multiplying) != 1 or not held.locator or set(held.unit) != set(part.main.table.key):
            return None
        [many], main = multiplying, part.main.source.alias
        by_unit = len(many.links) == len(many.columns) and all(
            cell[0] == main
            and cell[1] in held.unit
            and part.cell_type(cell).name == part.cell_type((many.source.alias, own)).name
            for own, cell in many.links
        )
        if many.constants or not by_unit or not best_access(many.table, many.columns).complete:
            return None
        owned, joined = _pager(target, tuple(held.locator), target.key), _pager(many.table, many.columns)
        copied = [(part.outputs.get(column.name), column.type.name) for column in owned.cursor]
        position = many.source.position
        if copied != [(ColumnRef(many.source.alias, c.name, position=position), c.type.name) for c in joined.cursor]:
            return None
        return cls(tuple(held.unit.index(cell[1]) for _, cell in many.links), owned, part, held.unit, columns, many)

    def owned(self, after: Nulls | None) -> Pager:
        """The next `$limit` view keys with given locator values. The end of a slice, unlike a limit, stops no read."""
        return Pager.over(self._owned.variant(after), self._owned.cursor, self._owned.columns)

    def rows(self, after: Nulls | None) -> Query:
        """Two results: the next `$limit` cursors of the many side, and the view rows that come from those."""
        part, table, alias = self._part, self._many.table, self._many.source.alias
        cursors = _pager(table, self._many.columns).variant(after)
        page = _pager(table, self._many.columns, tuple(column.name for column in table.columns)).variant(after)
        stand_ins = {alias: f"(\n{page.body.removesuffix(';')}\n) AS {quote(alias)}"}
        given = KeyedQuery(
            [column.type for column in part.main.table.select(self._unit)],
            lambda nulls: part.select(part.values_yql(self._columns), self._unit, nulls, stand_ins=stand_ins),
        ).plain
        return Query(f"{cursors.body}\n{given.body};", {**cursors.parameters, **given.parameters})
