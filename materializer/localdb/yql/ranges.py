"""Finds the key ranges outside which a condition cannot hold. The condition is still checked on each row."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from materializer.localdb.values import types
from materializer.localdb.values.keys import EVERYTHING, GREATEST, LEAST, Range, merge
from materializer.localdb.yql import bounds, comparison
from materializer.localdb.yql import syntax as s
from materializer.localdb.yql.bounds import Bound, BoundKind, Shape
from materializer.localdb.yql.code import Code, column, element, evaluator, literal, mapper, pack
from materializer.localdb.yql.context import Context
from materializer.localdb.yql.execution import Execution
from materializer.localdb.yql.expressions import compile_collection, compile_expression, listed_items
from materializer.localdb.yql.pushdown import Term

Box = dict[int, Range]
"""For some columns of the table, by position, the range of that column's values."""

_MAX_BOXES = 10_000
_MAX_SHAPES = 100
_OPPOSITES = {"=": ("<", ">"), "!=": ("=",), "<": (">=",), "<=": (">",), ">": ("<=",), ">=": ("<",)}
_MIRRORED = {"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_AFTER_NULL = (LEAST, GREATEST)


class Constraint(NamedTuple):
    """What a condition says of some columns.

    Rows lie in one of the `boxes`, each of which bounds all of `columns`. `shapes` are what a plan knows of them.
    """

    boxes: Callable[[Execution], list[Box]]
    columns: frozenset[int] = frozenset()
    shapes: Sequence[Shape] = ({},)


UNCONSTRAINED = Constraint(lambda _: [{}])


def constraint(terms: Sequence[Term], positions: Collection[int]) -> Constraint:
    """What the terms together say of the columns at these positions."""
    return _all_of([_Extractor(term.context, positions).constraint(term.node) for term in terms if positions])


def are_unbounded(ranges: Sequence[Range]) -> bool:
    """Whether the ranges hold all keys, or all but some in the middle, as those of `!=` do."""
    if len(ranges) < 2:
        return list(ranges) == [EVERYTHING]
    return ranges[0].low == _AFTER_NULL and ranges[-1].high == EVERYTHING.high


def key_ranges(boxes: Sequence[Box], positions: Sequence[int]) -> list[Range]:
    """The ranges of a key that hold the boxes.

    A range follows the key's columns for as long as each has one value, and one column further.
    """
    ranges = []
    for box in boxes:
        prefix: tuple[Any, ...] = ()
        low, high = EVERYTHING
        for position in positions:
            low, high = box.get(position, EVERYTHING)
            if len(low) != 1 or high != (*low, GREATEST):
                break
            prefix += low
            low, high = EVERYTHING
        ranges.append(Range(prefix + low, prefix + high))
    return merge(ranges)


def _intersection(left: Box, right: Box) -> Box | None:
    box = left | right
    for position in left.keys() & right.keys():
        box[position] = Range(
            max(left[position].low, right[position].low), min(left[position].high, right[position].high)
        )
        if box[position].low >= box[position].high:
            return None
    return box


def _all_of(parts: Sequence[Constraint]) -> Constraint:
    parts = [part for part in parts if part is not UNCONSTRAINED]
    if len(parts) < 2:
        return parts[0] if parts else UNCONSTRAINED

    def boxes(x: Execution) -> list[Box]:
        found = parts[0].boxes(x)
        for part in parts[1:]:
            others = part.boxes(x)
            if len(found) * len(others) <= max(_MAX_BOXES, len(found), len(others)):
                found = [box for one in found for other in others if (box := _intersection(one, other)) is not None]
        return found

    shapes = parts[0].shapes
    for part in parts[1:]:
        if len(shapes) * len(part.shapes) <= max(_MAX_SHAPES, len(shapes), len(part.shapes)):
            shapes = [bounds.intersection(one, other) for one in shapes for other in part.shapes]
    return Constraint(boxes, frozenset().union(*(part.columns for part in parts)), shapes)


def _any_of(parts: Sequence[Constraint]) -> Constraint:
    if UNCONSTRAINED in parts:
        return UNCONSTRAINED
    columns = frozenset.intersection(*(part.columns for part in parts))
    shapes = [shape for part in parts for shape in part.shapes]
    return Constraint(lambda x: [box for part in parts for box in part.boxes(x)], columns, shapes)


def _values(symbol: str, value: Any) -> Range:
    before = (value,)
    after = (value, GREATEST)
    if symbol == "=":
        return Range(before, after)
    if symbol in ("<", "<="):
        return Range(_AFTER_NULL, before if symbol == "<" else after)
    return Range(after if symbol == ">" else before, EVERYTHING.high)


def _is_comparable(value: Any) -> bool:
    return value is not None and value == value  # NaN is not


class _Extractor:
    """The translator of a condition on a table's rows into a constraint on the columns at `positions`."""

    def __init__(self, context: Context, positions: Collection[int]) -> None:
        self._context = context
        self._positions = positions

    def constraint(self, condition: s.Expression | None) -> Constraint:
        match condition:
            case s.Operation("AND" | "OR" as word, operands):
                return (_all_of if word == "AND" else _any_of)([self.constraint(operand) for operand in operands])
            case s.Operation(symbol, (left, right)) if symbol in _MIRRORED:
                return _all_of([self._compared(symbol, left, right), self._compared(_MIRRORED[symbol], right, left)])
            case s.Operation("!=", operands):
                return self._negated(s.Operation("=", operands))
            case s.Operation("NOT", (operand,)):
                return self._negated(operand)
            case s.Operation("IS NULL", (operand,)):
                return self._bounded("=", self._code(operand), literal(LEAST, types.NULL))
            case s.Operation("IS NOT NULL", (operand,)):
                return self._bounded(">", self._code(operand), literal(LEAST, types.NULL))
            case s.Operation("IN", (sought, collection)):
                return self._member(sought, collection)
            case s.Operation("LIKE", (text, s.Literal(bytes(pattern)) | s.Call(_, (s.Literal(bytes(pattern)),)))):
                prefix = pattern.partition(b"%")[0].partition(b"_")[0]
                return self._prefixed(self._code(text), literal(prefix, types.STRING)) if prefix else UNCONSTRAINED
            case s.Call(name, (text, start)) if name.lower() == "startswith":
                return self._prefixed(self._code(text), self._code(start))
        return UNCONSTRAINED

    def _negated(self, condition: s.Expression) -> Constraint:
        match condition:
            case s.Operation("AND" | "OR" as word, operands):
                return (_any_of if word == "AND" else _all_of)([self._negated(operand) for operand in operands])
            case s.Operation("NOT", (operand,)):
                return self.constraint(operand)
            case s.Operation("IS NULL" | "IS NOT NULL" as test, operands):
                return self.constraint(s.Operation("IS NOT NULL" if test == "IS NULL" else "IS NULL", operands))
            case s.Operation(symbol, operands) if symbol in _OPPOSITES:
                # With NaN, or with NULL inside a tuple, a comparison and its opposite can both fail.
                if not any(code.type.items or code.type.kind in types.FLOATS for code in map(self._code, operands)):
                    return _any_of([self.constraint(s.Operation(other, operands)) for other in _OPPOSITES[symbol]])
        return UNCONSTRAINED

    def _code(self, node: s.Expression) -> Code:
        return compile_expression(node, self._context)

    def _position(self, code: Code) -> int | None:
        return code.position if code.position in self._positions else None

    def _elements(self, node: s.Expression) -> list[Code] | None:
        return list(map(self._code, node.operands)) if isinstance(node, s.Operation) and node.operator == "()" else None

    def _compared(self, symbol: str, subject: s.Expression, other: s.Expression) -> Constraint:
        columns = self._elements(subject)
        bound = self._code(other)
        if not columns or bound.type.kind != "Tuple":
            return self._bounded(symbol, self._code(subject), bound)
        bounds = self._elements(other) or [element(bound, at) for at in range(len(columns))]
        pairs = list(zip(columns, bounds, strict=True))
        equal = [self._bounded("=", *pair) for pair in pairs]
        if symbol == "=":
            return _all_of(equal)
        symbols = [symbol[0]] * (len(pairs) - 1) + [symbol]
        return _any_of([_all_of([*equal[:at], self._bounded(symbols[at], *pair)]) for at, pair in enumerate(pairs)])

    def _bounded(self, symbol: str, subject: Code, bound: Code) -> Constraint:
        if self._position(subject) is None or bound.uses_row:
            return UNCONSTRAINED
        # If the column must be converted to be compared, its order is of no use.
        subject, bound = comparison.align(subject, bound)
        position = self._position(subject)
        value_of = evaluator(bound)
        if position is None:
            return UNCONSTRAINED

        def boxes(x: Execution) -> list[Box]:
            value = value_of(x)
            return [{position: _values(symbol, value)}] if _is_comparable(value) else []

        return Constraint(boxes, frozenset({position}), [{position: Bound.compared(symbol, bound)}])

    def _prefixed(self, subject: Code, prefix: Code) -> Constraint:
        if self._position(subject) is None or prefix.uses_row:
            return UNCONSTRAINED
        subject, prefix = comparison.align(subject, prefix)
        position = self._position(subject)
        start_of = evaluator(prefix)
        if position is None:
            return UNCONSTRAINED

        def boxes(x: Execution) -> list[Box]:
            start = start_of(x)
            return [] if start is None else [{position: Range((start,), (_successor(start),))}]

        shape = {position: Bound(BoundKind.PREFIX, f"[{bounds.shown(prefix)}", "n/a)")}
        return Constraint(boxes, frozenset({position}), [shape])

    def _member(self, sought: s.Expression, node: s.Expression) -> Constraint:
        whole = self._code(sought)
        collection = compile_collection(node, self._context, whole.type)
        if collection.uses_row or collection.type.kind != "List":
            return UNCONSTRAINED
        item = column(0, collection.type.items[0])
        columns = self._elements(sought)
        if columns and item.type.kind == "Tuple":
            pairs = [(subject, element(item, at)) for at, subject in enumerate(columns)]
        else:
            pairs = [(whole, item)]
        aligned = [comparison.align(*pair) for pair in pairs if self._position(pair[0]) is not None]
        values = {at: value for subject, value in aligned if (at := self._position(subject)) is not None}
        if not values:
            return UNCONSTRAINED
        items_of = evaluator(collection)
        values_of = mapper(pack(list(values.values())))

        def boxes(x: Execution) -> list[Box]:
            return [
                {position: _values("=", value) for position, value in zip(values, found, strict=True)}
                for found in set(values_of([(one,) for one in items_of(x) or ()], x))
                if all(map(_is_comparable, found))
            ]

        items = listed_items(node, self._context, whole.type)
        if items and len(items) <= _MAX_SHAPES:
            points = [Bound.compared("=", item) for item in items]
        else:
            points = [Bound(BoundKind.POINTS)]
        return Constraint(boxes, frozenset(values), [dict.fromkeys(values, point) for point in points])


def _successor(prefix: str | bytes) -> Any:
    """The first value after all that start with the prefix."""
    if isinstance(prefix, bytes):
        data = prefix.rstrip(b"\xff")
        return data[:-1] + bytes([data[-1] + 1]) if data else GREATEST
    text = prefix.rstrip("\U0010ffff")
    return text[:-1] + chr(ord(text[-1]) + 1) if text else GREATEST
