"""`Crossing`: one comparison with the clock, and the range of a column for which it changes as time passes."""

from collections.abc import Iterator
from typing import NamedTuple

import attrs

from materializer.language import tree
from materializer.language.sql import functions
from materializer.language.sql.nulls import is_null
from materializer.planning.clock.comparisons import CLOCK_NAME
from materializer.planning.conversion import MOMENT_PRECISION, microseconds_in
from materializer.planning.joins.binding import BoundPart
from materializer.planning.lowering.expressions import CannotLower, computed, yql
from materializer.planning.lowering.inversion import interval_microseconds
from materializer.planning.lowering.join_order import aliases_read
from materializer.planning.opaque import Computed, is_volatile
from materializer.planning.schema import Column, Type

_FIXED_UNITS = {"second": 1_000_000, "minute": 60_000_000, "hour": 3_600_000_000, "day": 86_400_000_000}
_FORMS = (
    "compare a column of a time type, perhaps with a literal interval added, with the present time, which may be"
    " shifted by an interval or cut by CAST or DATE_TRUNC: placed > CurrentUtcTimestamp() - INTERVAL '1' DAY.\n"
    "For this month, write placed >= DATE_TRUNC('month', NOW()); for COALESCE, ends IS NULL OR ends > NOW().\n"
    "For a time that is computed in another way, make it an output of a view of its own, and filter that"
)


class _RowSide(NamedTuple):
    """A column that is cut down to a multiple of `grain`, and then has `shift` added. Both are in microseconds."""

    column: tree.Column
    grain: int
    shift: int = 0


@attrs.frozen
class Crossing:
    """A comparison of one table's `column` with a `bound` that never falls as the clock rises.

    `grain` and `shift` are as in `_RowSide`. `shown` is the comparison.
    """

    alias: str
    column: Column
    grain: int
    shift: int
    bound: tree.Expression
    shown: Computed = attrs.field(eq=False)

    def bound_at(self, now: str) -> str:
        """YQL for the bound, if the clock has this value."""
        value = tree.Constant(f"Just({now})", position=self.bound.position)
        return yql(self.bound.rewritten(lambda node: value if isinstance(node, tree.Column) else node))

    def crossed(self, before: int, after: int) -> range:
        """The column's values for which it may have changed while the bound went so far, in microseconds."""
        if before == after:
            return range(0)
        first = -(-(min(before, after) - self.shift) // self.grain) * self.grain
        end = ((max(before, after) - self.shift) // self.grain + 1) * self.grain
        unit = microseconds_in(self.column.type)
        return range(first // unit, end // unit)


def crossings_of(part: BoundPart) -> Iterator[Crossing]:
    """It raises CannotLower for a comparison with the clock whose crossing rows no range holds."""
    clock = next((alias for alias, join in part.joins.items() if join.source.table == CLOCK_NAME), None)
    trees = (each.tree for each in part.part.opaques() if isinstance(each, Computed)) if clock else ()
    waiting = list(trees)
    while waiting:
        node = waiting.pop()
        if clock not in (read := aliases_read(node)):
            continue
        if tree.is_operation(node, *tree.MIRRORED) and {clock} in map(aliases_read, node.operands):
            if read != {clock} or not any(is_null(side, set()) for side in node.operands):
                yield _crossing(node, clock or "", part)
                waiting += (side for side in node.operands if aliases_read(side) != {clock})
        elif isinstance(node, tree.Column):
            raise _refusal(node)
        else:
            waiting += node.operands


def _refusal(node: tree.Expression) -> CannotLower:
    message = "no index can tell for which rows this comparison with the present time changes"
    return CannotLower("volatile-condition", node.position, message, _FORMS)


def _crossing(comparison: tree.Expression, clock: str, part: BoundPart) -> Crossing:
    value, bound = sorted(comparison.operands, key=lambda side: aliases_read(side) == {clock})
    side = _row_side(value, part)
    if side is None or not _never_falls(bound):
        raise _refusal(comparison)
    alias, name = side.column.alias, side.column.name
    return Crossing(
        alias, Column(name, part.cell_type((alias, name))), side.grain, side.shift, bound, computed(comparison)
    )


def _never_falls(bound: tree.Expression) -> bool:
    def is_constant(node: tree.Expression) -> bool:
        return not aliases_read(node) and not is_volatile(computed(node))

    match bound:
        case tree.Call("Unwrap", operands=(tree.Column(), _)):
            return True
        case tree.Cast(kind, operands=(time,)):
            return kind in MOMENT_PRECISION and _never_falls(time)
        case tree.Call(operands=(_, time, *_)) if functions.normal_name(bound) == "datetrunc":
            return _never_falls(time)
        case tree.Operation("+", operands=(interval, time)) if is_constant(interval):
            return _never_falls(time)
        case tree.Operation("+" | "-", operands=(time, interval)) if is_constant(interval):
            return _is_interval(interval) and _never_falls(time)
    return False


def _is_interval(constant: tree.Expression) -> bool:
    """A time less another is no time."""
    return any(
        isinstance(node, tree.Call) and "interval" in functions.normal_name(node) for node in constant.nodes()
    ) and not any(isinstance(node, tree.Call) and node.function in MOMENT_PRECISION for node in constant.nodes())


def _row_side(value: tree.Expression, part: BoundPart) -> _RowSide | None:
    def cut(time: tree.Expression, grain: int) -> _RowSide | None:
        inner = _row_side(time, part)
        return inner._replace(grain=max(grain, inner.grain)) if inner and inner.shift % grain == 0 else None

    match value:
        case tree.Column(alias, name) if (kind := part.cell_type((alias, name))).name in MOMENT_PRECISION:
            return _RowSide(value, microseconds_in(kind))
        case tree.Call("Ensure", operands=(time, *_)):
            return _row_side(time, part)
        case tree.Case(operands=(_, time, otherwise)) if is_null(otherwise, set()):  # As a subquery's value may be.
            return _row_side(time, part)
        case tree.Cast(target, operands=(time,)) if target in MOMENT_PRECISION:
            return cut(time, microseconds_in(Type(target)))
        case tree.Call(operands=(unit, time)) if functions.normal_name(value) == "datetrunc":
            grain = _FIXED_UNITS.get(functions.word_in(unit) or "")
            return cut(time, grain) if grain else None
        case tree.Operation("+", operands=(interval, time)) if not aliases_read(interval) and aliases_read(time):
            return _row_side(tree.operation("+", time, interval), part)
        case tree.Operation("+" | "-" as sign, operands=(time, interval)):
            inner = _row_side(time, part)
            length = interval_microseconds(interval)
            # YQL rounds the sum to the unit of the time's type.
            if inner and length is not None and length % inner.grain == 0:
                return inner._replace(shift=inner.shift + (length if sign == "+" else -length))
    return None
