"""The FROM clause. Sources are joined from left to right, and a joined row is its two sides end to end."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs

from materializer.localdb.status import invalid
from materializer.localdb.tables.table import Table
from materializer.localdb.values import types
from materializer.localdb.values.types import Row, Type
from materializer.localdb.yql import comparison, explain, join_limit, pushdown
from materializer.localdb.yql import syntax as s
from materializer.localdb.yql.code import Code, mapper, strict
from materializer.localdb.yql.context import Context, Field, Scope
from materializer.localdb.yql.execution import Execution, Planned, Producer, Relation
from materializer.localdb.yql.expressions import compile_expression
from materializer.localdb.yql.joined_source import JoinedSource, used_positions
from materializer.localdb.yql.scans import JoinedValue, Lookup, TableRead
from materializer.localdb.yql.sources import Input, plan_input, plan_joined_input

_PADS_LEFT = ("RIGHT", "FULL", "EXCLUSION")
_PADS_RIGHT = ("LEFT", "FULL", "EXCLUSION")
_KEEPS_ONLY_LEFT = ("LEFT SEMI", "LEFT ONLY")
_KEEPS_ONLY_RIGHT = ("RIGHT SEMI", "RIGHT ONLY")
_BY_LOOKUP = ("INNER", "LEFT", "LEFT SEMI", "LEFT ONLY", "RIGHT SEMI")
_MATCHES_BOTH_SIDES = ("INNER", "LEFT SEMI", "RIGHT SEMI")


class _Equality(NamedTuple):
    """One equality of a join, as written: `left` is over the rows so far, and `right` over the new source's own."""

    left: Code
    right: Code

    @property
    def aligned(self) -> tuple[Code, Code]:
        return comparison.align_members(self.left, self.right)


@attrs.frozen
class _Step:
    """One join: the columns so far, the new source, and the equalities between them."""

    kind: str
    left: tuple[Field, ...]
    right: Input
    keys: Sequence[_Equality]


class FromClause:
    """The sources of a SELECT, and their joins.

    Its columns are known at once. How it reads depends on the WHERE, which needs those columns to be compiled.
    """

    def __init__(self, select: s.Select, context: Context) -> None:
        self._select = select
        no_source = Input(None, Relation((), (), lambda _: [()]))
        plan = plan_joined_input if select.joins else plan_input
        self._first = plan(select.source, context) if select.source else no_source
        self._steps: list[_Step] = []
        self._padded: set[str | None] = set()  # sources whose columns an outer join may fill with NULL
        aliases = [self._first.alias]
        fields = self._first.fields()
        for join in select.joins:
            right = plan(join.source, context)
            if right.alias is None or aliases[0] is None:
                raise invalid("JOIN: missing correlation name for source")
            if right.alias in aliases:
                raise invalid(f"JOIN: duplicate correlation name found: {right.alias}")
            self._steps.append(_Step(join.kind, fields, right, _equalities(join, aliases, fields, right, context)))
            if join.kind in _PADS_LEFT:
                self._padded.update(aliases)
            if join.kind in _PADS_RIGHT:
                self._padded.add(right.alias)
            fields = _joined_fields(join.kind, fields, right)
            aliases.append(right.alias)
        self._inputs = [self._first, *(step.right for step in self._steps)]
        self.scope = Scope(fields)
        self._context = context.over(self.scope)

    def open(self, where: s.Expression | None) -> TableRead | Planned:
        """Rows among which are all that pass `where`. A lone table is given unread, so that its order can be used."""
        if self._steps:
            return self._open_joins(where)
        origin = self._first.origin
        if not isinstance(origin, Table):
            return Planned(origin.rows, origin.plan)
        terms = [pushdown.Term(where, self._context)] if where else []
        used = used_positions(self._first, [*self._expressions_from(0), self._select.where])
        return TableRead(self._context.compilation, origin, self._first.view, terms, used)

    def _open_joins(self, where: s.Expression | None) -> Planned:
        own_fields = {one.alias: one.own_fields() for one in self._inputs if one.alias not in self._padded}
        pushed = pushdown.push_down(where, self._context, own_fields, pushdown.equal_columns(self._equal_pairs()))
        named = [*self._expressions_from(0), self._select.where]
        computing = set(self._sources_under_expressions())
        first, *others = (
            JoinedSource(
                one,
                pushed.terms.get(one.alias, ()),
                used_positions(one, named),
                self._context.compilation,
                has_computed_key=one.alias in computing,
            )
            for one in self._inputs
        )
        # Without `where`, nothing of the WHERE was moved, and all its columns are needed after the joins.
        remaining = pushed.remaining if where else [self._select.where]
        stored = [
            self._used_types(step.left, [*self._expressions_from(number), *remaining])
            for number, step in enumerate(self._steps)
        ]
        result = self._first_join(first, others[0], stored[0])
        for step, right, columns in zip(self._steps[1:], others[1:], stored[1:], strict=True):
            result = _joined(step, result, right, columns)
        return result

    def _sources_under_expressions(self) -> Iterator[str | None]:
        """YDB adds each expression in an ON to the rows of the source that it reads, before any of the joins."""
        for step in self._steps:
            for left, right in step.keys:
                if left.position is None:
                    yield from (step.left[at].source for at in left.positions)
                if right.position is None:
                    yield step.right.alias

    def _first_join(self, first: JoinedSource, right: JoinedSource, stored: dict[int, Type]) -> Planned:
        step = self._steps[0]
        if step.kind == "LEFT SEMI" and (flipped := _flipped(step, self._first, first, right)):
            return flipped
        return _joined(step, first.all_rows(), right, {} if _is_bare(first, step) else stored)

    def _expressions_from(self, number: int) -> list[s.Expression | s.Star | None]:
        """All that the query evaluates from one join on, apart from its WHERE."""
        select = self._select
        joins = select.joins[number:]
        return [
            *(join.on for join in joins),
            *(s.Name(name) for join in joins for name in join.using),
            *select.items,
            *select.group_by,
            select.having,
            *(key.value for key in select.order_by),
        ]

    def _used_types(self, fields: Sequence[Field], nodes: Sequence[s.Expression | s.Star | None]) -> dict[int, Type]:
        used = set()
        for source in self._inputs:
            own = source.fields()
            used |= {(source.alias, own[at].name) for at in used_positions(source, nodes)}
        return {at: field.code.type for at, field in enumerate(fields) if (field.source, field.name) in used}

    def _equal_pairs(self) -> Iterator[tuple[pushdown.Column, pushdown.Column]]:
        """The columns that hold the very same value in every joined row."""
        for step in self._steps:
            if step.kind not in _MATCHES_BOTH_SIDES:
                continue
            for left, right in step.keys:
                if left.position is None or right.position is None:
                    continue
                one = step.left[left.position]
                other = step.right.fields()[right.position]
                alike = left.type.required == right.type.required and left.type.kind not in types.FLOATS
                if alike and self._padded.isdisjoint({one.source, other.source}):
                    yield (one.source, one.name), (other.source, other.name)


def _joined_fields(kind: str, left: tuple[Field, ...], right: Input) -> tuple[Field, ...]:
    if kind in _KEEPS_ONLY_LEFT:
        return left
    if kind in _KEEPS_ONLY_RIGHT:
        return right.fields()
    sides = (left, kind in _PADS_LEFT), (right.fields(len(left)), kind in _PADS_RIGHT)
    return tuple(
        attrs.evolve(field, code=field.code.typed(field.code.type.optional)) if padded else field
        for fields, padded in sides
        for field in fields
    )


def _source_of(side: s.Expression, aliases: Sequence[str | None]) -> str:
    nodes = list(s.walk(side))
    qualifiers = [node.target for node in nodes if isinstance(node, s.Member) and isinstance(node.target, s.Name)]
    if sum(isinstance(node, s.Name) and "::" not in node.name for node in nodes) > len(qualifiers):
        raise invalid("JOIN: column requires correlation name")
    names = {qualifier.name for qualifier in qualifiers}
    if unknown := names.difference(aliases):
        raise invalid(f"JOIN: unknown correlation name: {min(unknown)}")
    if len(names) != 1:
        raise invalid("JOIN: each equality predicate argument must depend on exactly one JOIN input")
    return names.pop()


def _check_condition(join: s.Join) -> None:
    has_condition = join.on is not None or bool(join.using)
    if join.kind == "CROSS" and has_condition:
        raise invalid("Cross join should not have ON or USING expression")
    if join.kind != "CROSS" and not has_condition:
        raise invalid("Expected ON or USING expression")


def _equalities(
    join: s.Join, aliases: Sequence[str | None], left: tuple[Field, ...], right: Input, context: Context
) -> list[_Equality]:
    _check_condition(join)
    left_context = context.over(Scope(left))
    right_context = context.over(Scope(right.fields()))
    if join.using and len(aliases) > 1:
        raise invalid("Multi-way JOINs should be connected with ON clause instead of USING clause")
    pairs = [(left_context.scope.column(name), right_context.scope.column(name)) for name in join.using]
    for equality in s.conjuncts(join.on):
        if not isinstance(equality, s.Operation) or equality.operator != "=":
            raise invalid("JOIN ON expression must be a conjunction of equality predicates")
        sides = {_source_of(side, [*aliases, right.alias]): side for side in equality.operands}
        if len(sides) == 1:
            raise invalid("JOIN: different correlation names are required for joined tables")
        if right.alias not in sides:
            raise invalid("JOIN ON equality predicate must have one of its arguments from the rightmost source")
        own = compile_expression(sides.pop(str(right.alias)), right_context)
        pairs.append((compile_expression(sides.popitem()[1], left_context), own))
    return [_Equality(*pair) for pair in pairs]


def _is_bare(left: JoinedSource, step: _Step) -> bool:
    """Whether the left side is a parameter as it was sent, which YDB need not store."""
    return left.is_bare_parameter and all(equality.left.position is not None for equality in step.keys)


def _lookup(step: _Step, left: explain.PlanNode, right: JoinedSource) -> tuple[Lookup, explain.PlanNode] | None:
    if step.kind not in _BY_LOOKUP:
        return None
    joined = {at: JoinedValue(key.left.type, key.aligned[0]) for key in step.keys for at in key.right.positions}
    return right.lookup(joined, left, joining=step.kind != "RIGHT SEMI")


def _joined(step: _Step, left: Planned, right: JoinedSource, stored: dict[int, Type]) -> Planned:
    """The rows of one join, by lookups if it can.

    `stored` are the left side's columns that count against the limit of a look-up join.
    """
    if found := _lookup(step, left.plan, right):
        lookup, plan = found
        return Planned(_join(step, join_limit.limited(left.rows, stored), lookup), plan)
    rows, plan = right.all_rows()
    return Planned(_join(step, left.rows, lambda _, x: rows(x)), explain.join(step.kind, left.plan, plan))


def _flipped(step: _Step, left_input: Input, left: JoinedSource, right: JoinedSource) -> Planned | None:
    """A LEFT SEMI JOIN as lookups into its left table, which YDB tries first."""
    keys = [_Equality(equality.right, equality.left) for equality in step.keys]
    flipped = _Step("RIGHT SEMI", step.right.fields(), left_input, keys)
    if not _lookup(flipped, explain.CONSTANT, left):
        return None
    stored = {at: flipped.left[at].code.type for key in keys for at in key.left.positions}
    return _joined(flipped, right.all_rows(), left, {} if _is_bare(right, flipped) else stored)


def _key(parts: Sequence[Code]) -> Code:
    """The code of a join's key, which is NULL if any part is."""
    return parts[0] if len(parts) == 1 else strict("(" + "{}, " * len(parts) + ")", types.BOOL, *parts)


def _join(step: _Step, left_rows: Producer, right_rows: Lookup) -> Producer:
    kind = step.kind
    aligned = [equality.aligned for equality in step.keys]
    left_keys_of, right_keys_of = (mapper(_key([pair[side] for pair in aligned])) for side in (0, 1))
    no_left = (None,) * len(step.left)
    no_right = (None,) * len(step.right.fields())
    unmatched = [no_right] if kind in _PADS_RIGHT else []

    def rows(x: Execution) -> list[Row]:
        left = left_rows(x)
        right = right_rows(left, x)
        left_keys = left_keys_of(left, x)
        right_keys = right_keys_of(right, x)
        if kind in _KEEPS_ONLY_LEFT:
            return _filtered(left, left_keys, right_keys, matched=kind == "LEFT SEMI")
        if kind in _KEEPS_ONLY_RIGHT:
            return _filtered(right, right_keys, left_keys, matched=kind == "RIGHT SEMI")
        if kind == "EXCLUSION":
            joined = [row + no_right for row in _filtered(left, left_keys, right_keys, matched=False)]
        else:
            groups = defaultdict(list)
            for key, row in zip(right_keys, right, strict=True):
                groups[key].append(row)
            groups.pop(None, None)
            partners = groups.get
            joined = [
                row + other for key, row in zip(left_keys, left, strict=True) for other in partners(key, unmatched)
            ]
        if kind in _PADS_LEFT:
            joined += [no_left + row for row in _filtered(right, right_keys, left_keys, matched=False)]
        return joined

    return rows


def _filtered(rows: list[Row], keys: list[object], other_keys: list[object], *, matched: bool) -> list[Row]:
    others = set(other_keys) - {None}
    return [row for key, row in zip(keys, rows, strict=True) if (key in others) == matched]
