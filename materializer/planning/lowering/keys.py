"""Deriving a plain view's key, and adding the columns of it that the outputs lack.

A query's result is a multiset, and a table holds each key once. So the key must tell which source rows a row comes
from: the main key, the part, and the key of each table of which a row may join several. Only primary keys count. A
unique index may come and go, and the view's key must not depend on that.
"""

from collections.abc import Callable, Sequence

import attrs

from materializer.language import tree
from materializer.language.syntax import ColumnRef, Expression, JoinKind, Number, Output, Part, String
from materializer.planning.conversion import MOMENT_PRECISION, TEXTS, digits
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.filters import unmatched_aliases
from materializer.planning.joins.join import literal_type
from materializer.planning.joins.lowered import Cell, LoweredPart
from materializer.planning.joins.ownership import equal_to_main_key
from materializer.planning.lowering.expressions import computed
from materializer.planning.outputs import ADDED_PREFIX
from materializer.planning.schema import Type

_Copies = Callable[[BoundPart, Cell], set[Cell]]
"""Gives the cells that equal one in every row of a part, with that one."""

_ZEROS = {"Bool": "false", "Uuid": "00000000-0000-0000-0000-000000000000", "Interval": "PT0S", "Interval64": "PT0S"}
_EPOCH_BY_PRECISION = ("1970-01-01", "1970-01-01T00:00:00Z", "1970-01-01T00:00:00Z")


def with_key(parts: Sequence[BoundPart], *, is_declared: bool) -> list[Part]:
    """The parts with their key. If the user has declared one, they get only the main key, which ownership needs."""
    design = _KeyDesign(parts)
    key = design.columns_for([_main_cells(part) for part in parts], _copies_of_main_key)
    if not is_declared:
        key += [design.part_column()] if len(parts) > 1 else []
        key += design.columns_for([_partner_cells(part) for part in parts], _equal_cells)
    return [
        attrs.evolve(
            part.part,
            outputs=(*part.part.outputs, *added),
            key=tuple(dict.fromkeys(key)),
            added=tuple(each.name for each in added),
        )
        for part, added in zip(parts, design.added, strict=True)
        if isinstance(part.part, LoweredPart)
    ]


def _main_cells(part: BoundPart) -> list[Cell]:
    return [(part.main.source.alias, name) for name in part.main.table.key]


def _partner_cells(part: BoundPart) -> list[Cell]:
    """The joined tables' key columns that their joins do not decide. An anti-join has no partner to tell apart."""
    absent = unmatched_aliases(part)
    joins = (join for alias, join in part.joins.items() if not join.is_main and alias not in absent)
    return [(join.source.alias, name) for join in joins for name in join.table.key if name not in join.columns]


def _copies_of_main_key(part: BoundPart, cell: Cell) -> set[Cell]:
    return {other for other, name in equal_to_main_key(part).items() if name == cell[1]}


def _equal_cells(part: BoundPart, cell: Cell) -> set[Cell]:
    equal = {cell}
    for alias, join in part.joins.items():
        if join.source.kind is JoinKind.INNER:
            equal |= {(alias, column) for column, linked in join.links if linked in equal}
    return equal


class _KeyDesign:
    """One key while it is put together. `added` has each part's new outputs."""

    def __init__(self, parts: Sequence[BoundPart]) -> None:
        self.added: list[list[Output]] = [[] for _ in parts]
        self._parts = parts
        self._names = set(parts[0].outputs)

    def columns_for(self, needed: Sequence[Sequence[Cell]], copies: _Copies) -> list[str]:
        """Columns that hold these cells of each part, in the order of the first part's."""
        left = [list(cells) for cells in needed]
        first_part: dict[Cell, str] = {}
        for name in self._parts[0].outputs:
            if held := self._held_by(name, left, copies):
                first_part[held[0]] = name
                for cells, cell in zip(left, held, strict=True):
                    cells.remove(cell)
        others = []
        while any(left):
            cells_of_column = self._take_alike(left)
            name = self._add_copy(cells_of_column)
            if cells_of_column[0]:
                first_part[cells_of_column[0]] = name
            else:
                others.append(name)
        return [*(first_part[cell] for cell in needed[0]), *others]

    def part_column(self) -> str:
        """A column with another constant in each part."""
        for name in self._parts[0].outputs:
            outputs = [part.outputs.get(name) for part in self._parts]
            literals = [each for each in outputs if isinstance(each, Number | String)]
            if len({each.value for each in literals}) == len(outputs) and len(set(map(literal_type, literals))) == 1:
                return name
        return self._add("part", [Number(at, position=part.part.position) for at, part in enumerate(self._parts, 1)])

    def _held_by(self, name: str, left: Sequence[Sequence[Cell]], copies: _Copies) -> list[Cell] | None:
        """The cell that this output holds in each part, if it holds one in all, and all have one type."""
        held = []
        types = set()
        for part, cells in zip(self._parts, left, strict=True):
            output = part.outputs.get(name)
            if not isinstance(output, ColumnRef):
                return None
            source = (output.alias, output.column)
            cell = next((cell for cell in cells if source in copies(part, cell)), None)
            if cell is None:
                return None
            held.append(cell)
            types |= {part.cell_type(source).name, part.cell_type(cell).name}
        return held if len(types) == 1 else None

    def _take_alike(self, left: Sequence[list[Cell]]) -> list[Cell | None]:
        """Takes the first cell that is left, and from each other part one of its type if there is one."""
        pairs = list(zip(self._parts, left, strict=True))
        kind = next(part.cell_type(cells[0]).name for part, cells in pairs if cells)
        taken = [next((cell for cell in cells if part.cell_type(cell).name == kind), None) for part, cells in pairs]
        for cells, cell in zip(left, taken, strict=True):
            if cell:
                cells.remove(cell)
        return taken

    def _add_copy(self, cells: Sequence[Cell | None]) -> str:
        pairs = list(zip(self._parts, cells, strict=True))
        first, (alias, column) = next((part, cell) for part, cell in pairs if cell)
        kind = first.cell_type((alias, column))
        values = [
            ColumnRef(*cell, position=part.joins[cell[0]].source.position) if cell else _filler(kind, part)
            for part, cell in pairs
        ]
        # By the table and not its alias, so that renaming an alias is no rebuild.
        table = first.joins[alias].table.path.rpartition("/")[2]
        stem = column.removeprefix(ADDED_PREFIX) if column.startswith(ADDED_PREFIX) else f"{table}_{column}"
        return self._add(stem if len(pairs) == 1 else "key", values)

    def _add(self, stem: str, values: Sequence[Expression]) -> str:
        stem = ADDED_PREFIX + "".join(each if each.isascii() and each.isalnum() else "_" for each in stem)[:200]
        name = stem
        number = 1
        while name in self._names:
            number += 1
            name = f"{stem}_{number}"
        self._names.add(name)
        for added, value in zip(self.added, values, strict=True):
            added.append(Output(value, name, position=value.position))
        return name


def _filler(kind: Type, part: BoundPart) -> Expression:
    """A constant for a key column that a part has no use for. A NULL there would cost the look-up by key."""
    if kind.family == "Decimal":
        before, scale = digits(kind)
        literal = f"Decimal('0', {before + scale}, {scale})"
    elif kind.name in MOMENT_PRECISION:
        literal = f"{kind.name}('{_EPOCH_BY_PRECISION[MOMENT_PRECISION[kind.name]]}')"
    else:
        literal = f"{kind.name}('{'' if kind.name in TEXTS else _ZEROS.get(kind.name, '0')}')"
    return computed(tree.Constant(literal, position=part.part.position))
