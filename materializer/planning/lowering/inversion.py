"""The expressions by which a table can be joined: those from whose value the column can be found again.

A change on either side of a join must find its partners by a look-up. YDB has no index on an expression, so that takes
the inverse. The inverse may give too much, which only costs a look-up, but never too little.
"""

import decimal
import re
from collections.abc import Callable, Sequence

import attrs

from materializer.language import tree
from materializer.language.sql import functions
from materializer.planning import time_buckets
from materializer.planning.conversion import INTEGERS, MOMENT_PRECISION, TEXTS, as_lookup_key, holds, microseconds_in
from materializer.planning.joins.lowered import ComputedLink
from materializer.planning.lowering.expressions import computed, yql
from materializer.planning.lowering.literals import TypeOf
from materializer.planning.schema import Type

_NARROW_MOMENTS = {"Date", "Datetime", "Timestamp"}
_DURATION = re.compile(r"-?P(?:(\d+)W)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d{1,6})?)S)?)?")
_SECONDS_IN = (7 * 86_400, 86_400, 3600, 60, 1)


@attrs.frozen
class Invertible:
    """An expression over one column.

    Attributes:
        type: Its type, as far as comparing it goes.
        undo: From the YQL and the type of a value that it equals, to YQL for the column's value.
        span: If many moments give one value: `undo` gives the first, and all lie within so many microseconds.
    """

    expression: tree.Expression
    column: tree.Column
    type: Type
    undo: Callable[[str, Type], str]
    span: int | None = None

    @property
    def is_column(self) -> bool:
        return isinstance(self.expression, tree.Column)

    def of(self, value: str) -> str:
        """YQL for the expression, with this in its column's place."""
        stand_in = tree.Constant(value, position=self.column.position)
        return yql(self.expression.rewritten(lambda node: stand_in if isinstance(node, tree.Column) else node))


def computed_link(equality: tree.Expression, own: Invertible, other: Invertible) -> ComputedLink | None:
    """The link that joins the table of `own`. Unless that is a bare column, the equality must still be checked."""
    kinds = {own.type.name, other.type.name}
    are_alike = len(kinds) == 1 or any(kinds <= set(group) for group in (INTEGERS, TEXTS, MOMENT_PRECISION))
    if own.span or not are_alike:  # A join cannot look a range up.
        return None
    return ComputedLink(
        own.column.name,
        (other.column.alias, other.column.name),
        forward=lambda value: own.undo(other.of(value), other.type),
        backward=lambda value: other.undo(own.of(value), own.type),
        span=other.span,
        shown=computed(equality).text,
    )


def invertible(node: tree.Expression, type_of: TypeOf) -> Invertible | None:
    if isinstance(node, tree.Column):
        kind = type_of(node)
        return Invertible(node, node, kind, lambda value, given: as_lookup_key(value, given, kind))
    varying = [each for each in node.operands if any(isinstance(below, tree.Column) for below in each.nodes())]
    inner = invertible(varying[0], type_of) if len(varying) == 1 else None
    if inner is None or inner.span:
        return None
    if isinstance(node, tree.Cast):
        return _cast(node, inner)
    if isinstance(node, tree.Call):
        return _truncation(node, inner)
    if tree.is_operation(node, "||"):
        return _affixes(node, inner)
    if tree.is_operation(node, "+", "-") and len(node.operands) == 2:
        return _sum(node, inner) or _shift(node, inner)
    return None


def _cast_back(inner: Invertible) -> Callable[[str, Type], str]:
    return lambda value, _: f"CAST({value} AS {inner.type.name})"


def _cast(cast: tree.Cast, inner: Invertible) -> Invertible | None:
    """Text has many spellings of one number, so a cast from it to anything but other text has no inverse."""
    source = inner.type.name
    target = Type(cast.type)
    if not inner.is_column:
        return None
    is_exact = holds(inner.type, target) or {source, target.name} <= set(INTEGERS)
    if is_exact or (target.name in TEXTS and source in (*INTEGERS, *TEXTS, "Uuid")):
        return Invertible(cast, inner.column, target, _cast_back(inner))
    if {source, target.name} <= _NARROW_MOMENTS:
        return Invertible(cast, inner.column, target, _cast_back(inner), microseconds_in(target))
    return None


def _truncation(call: tree.Call, inner: Invertible) -> Invertible | None:
    if functions.normal_name(call) != "datetrunc" or not inner.is_column or inner.type.name not in _NARROW_MOMENTS:
        return None
    span = time_buckets.UNITS[functions.word_in(call.operands[0]) or ""]
    return Invertible(call, inner.column, Type("Timestamp"), _cast_back(inner), span)


def _affixes(concatenation: tree.Expression, inner: Invertible) -> Invertible | None:
    at = concatenation.operands.index(inner.expression)
    before = _length(concatenation.operands[:at])
    after = _length(concatenation.operands[at + 1 :])
    if before is None or after is None or inner.type.name not in TEXTS:
        return None

    def undo(value: str, _: Type) -> str:
        text = f"CAST({value} AS String)"
        return inner.undo(f"Substring({text}, {before}u, Length({text}) - {before + after}u)", Type("String"))

    return Invertible(concatenation, inner.column, Type("String"), undo)


def _length(nodes: Sequence[tree.Expression]) -> int | None:
    """In bytes, if they are all strings."""
    texts = [node.value for node in nodes if isinstance(node, tree.Text)]
    return sum(map(len, texts)) if len(texts) == len(nodes) else None


def _sum(operation: tree.Expression, inner: Invertible) -> Invertible | None:
    """Integers wrap, in whichever type YQL adds them. The inverse wraps too, so it need not know that type."""
    left, right = operation.operands
    constant = right if left is inner.expression else left
    if not isinstance(constant, tree.Integer) or inner.type.name not in INTEGERS:
        return None

    def undo(value: str, _: Type) -> str:
        total = f"BITCAST({value} AS Uint64)"
        amount = f"{constant.value % 2**64}ul"
        if tree.is_operation(operation, "+"):
            operand = f"{total} - {amount}"
        else:
            operand = f"{total} + {amount}" if constant is right else f"{amount} - {total}"
        return inner.undo(f"BITCAST({operand} AS {inner.type.name})", inner.type)

    return Invertible(operation, inner.column, inner.type, undo)


def _shift(operation: tree.Expression, inner: Invertible) -> Invertible | None:
    """A moment and an interval. YQL rounds their sum to the moment's unit, so only whole units can be undone."""
    left, interval = operation.operands
    length = interval_microseconds(interval)
    if left is not inner.expression or inner.type.name not in _NARROW_MOMENTS:
        return None
    if length is None or length % microseconds_in(inner.type):
        return None
    back = "-" if tree.is_operation(operation, "+") else "+"

    def undo(value: str, _: Type) -> str:
        return inner.undo(f"(CAST({value} AS {inner.type.name}) {back} {yql(interval)})", inner.type)

    return Invertible(operation, inner.column, inner.type, undo)


def interval_microseconds(node: tree.Expression) -> int | None:
    """The length of a literal interval."""
    if not isinstance(node, tree.Call) or functions.normal_name(node) != "interval" or len(node.operands) != 1:
        return None
    text = (functions.word_in(node.operands[0]) or "").upper()[:100]
    if (match := _DURATION.fullmatch(text)) is None:
        return None
    seconds = sum(decimal.Decimal(count or 0) * each for count, each in zip(match.groups(), _SECONDS_IN, strict=True))
    return int(seconds * 1_000_000) * (-1 if text.startswith("-") else 1)
