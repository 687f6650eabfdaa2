"""Totals that could not be computed. Such a one is stored as NULL, and must never be taken for that."""

from collections.abc import Mapping

import attrs

from materializer.language import tree
from materializer.language.sql.branches import Block, Grouping
from materializer.planning.conversion import holds
from materializer.planning.joins.lowered import Cell
from materializer.planning.schema import Table, Type


def fault_column(name: str) -> str:
    """The column of a grouping's totals that says why this one has no value, if computing that has failed."""
    return f"{name}_fault"


@attrs.frozen
class Faults:
    """The cells of a branch that may have failed. Those among the `sums` fail only by overflowing their type."""

    cells: frozenset[Cell]
    sums: Mapping[Cell, Type]

    @classmethod
    def of(cls, block: Block, tables: Mapping[str, Table]) -> "Faults":
        """`tables` are by alias."""
        types: dict[Cell, Type] = {}
        recomputed: set[Cell] = set()
        for each in block.tables():
            table = tables[each.alias]
            if each.grouping:
                types |= {(each.alias, c.name): c.type for c in table.columns if table.column(fault_column(c.name))}
            if isinstance(each.grouping, Grouping):
                recomputed |= {(each.alias, value.name) for value in each.grouping.recomputed}
                recomputed |= {(each.alias, value.name) for value in each.grouping.collected}
        return cls(frozenset(types), {cell: kind for cell, kind in types.items() if cell not in recomputed})

    def guarded(self, expression: tree.Expression) -> tree.Expression:
        """The expression, which now fails the rows that read such a total, so that they are parked."""
        return expression.rewritten(self._guarded)

    def _guarded(self, node: tree.Expression) -> tree.Expression:
        if not (isinstance(node, tree.Column) and (node.alias, node.name) in self.cells):
            return node
        fault = tree.Column(node.alias, fault_column(node.name), position=node.position)
        words = tree.Cast("String", operands=(fault,), position=node.position)
        reason = tree.call("COALESCE", words, tree.Text(b"", "s", position=node.position))
        return tree.call("Ensure", node, tree.operation("IS NULL", fault), reason)

    def may_hide_a_match(self, cell: Cell, sought: Type | None) -> bool:
        """Whether a look-up in this cell may miss a row. `sought` is the type of the bare column that it seeks.

        No look-up finds a failed total, so none can fail for it. But a sum beyond its type equals nothing within it.
        """
        return cell in self.cells and not (sought and cell in self.sums and holds(sought, self.sums[cell]))
