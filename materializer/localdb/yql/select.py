"""SELECT and UNION, clause by clause in the order in which they apply."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from materializer.localdb.status import invalid
from materializer.localdb.values import types
from materializer.localdb.values.types import Row
from materializer.localdb.yql import bounds, coercion, comparison, explain, grouping, projection
from materializer.localdb.yql import syntax as s
from materializer.localdb.yql.code import Code, column, evaluator, literal, mapper, selector
from materializer.localdb.yql.context import Context, Scope
from materializer.localdb.yql.execution import Execution, Planned, Producer, Relation
from materializer.localdb.yql.expressions import compile_condition, compile_expression
from materializer.localdb.yql.joins import FromClause
from materializer.localdb.yql.scans import TableRead

SortKeys = Sequence[tuple[Code, bool]]
Window = Callable[[Execution], slice]


def plan_query(query: s.Query, context: Context, *, top_level: bool = False) -> Relation:
    if isinstance(query, s.Union):
        return _union(query, context)
    return _grouped(query, context, top_level) if _is_grouped(query) else _plain(query, context, top_level)


def _is_grouped(select: s.Select) -> bool:
    grouped = bool(select.group_by or grouping.aggregate_calls(select))
    if select.having and not grouped:
        raise invalid("HAVING with meaning GROUP BY () should be with aggregation function.")
    return grouped


def _plain(select: s.Select, context: Context, top_level: bool) -> Relation:
    sources = FromClause(select, context)
    context = context.over(sources.scope)
    where = compile_condition(select.where, context) if select.where else None
    outputs = projection.outputs(select, context, qualified=top_level and bool(select.joins))
    source = sources.open(select.where)
    if isinstance(source, TableRead) and not select.distinct:
        keys = _sort_keys(select, context, outputs)
        directions = {descending for _, descending in keys}
        keeps_order = not keys or where is None or source.filters_in_order(where.positions)
        if len(directions) <= 1 and keeps_order and source.is_sorted_by([code.position for code, _ in keys]):
            rows, plan = _read_in_order(source, where, select, context, reverse=True in directions)
            return _explained(_projected(select, context, outputs, rows), plan, attrs.evolve(select, order_by=()))
    rows, plan = _all_rows(source)
    return _explained(_finish(select, context, outputs, _filtered(rows, where)), plan, select)


def _grouped(select: s.Select, context: Context, top_level: bool) -> Relation:
    sources = FromClause(select, context)
    context = grouping.with_key_labels(select, context.over(sources.scope))
    where = compile_condition(select.where, context) if select.where else None
    source, plan = _all_rows(sources.open(None if context.scope.labels and _reads_labels(select) else select.where))
    scope, rows = grouping.group(select, context, _filtered(source, where))
    context = context.over(scope)
    rows = _filtered(rows, compile_condition(select.having, context) if select.having else None)
    outputs = projection.outputs(select, context, qualified=top_level and bool(select.joins))
    return _explained(_finish(select, context, outputs, rows), plan, select)


def _explained(relation: Relation, plan: explain.PlanNode, select: s.Select) -> Relation:
    """The relation with its plan: that of its source, under a stage for each clause."""
    stages = {
        "Filter": select.where,
        "Aggregate": select.distinct or _is_grouped(select),
        "TopSort" if select.limit else "Sort": select.order_by,
        "Limit": select.limit,
    }
    for name, clause in stages.items():
        if clause:
            plan = explain.PlanNode(name, [plan])
    return attrs.evolve(relation, plan=plan)


def _reads_labels(select: s.Select) -> bool:
    labels = {s.Name(key.name) for key in select.group_by if isinstance(key, s.Labelled)}
    return select.where is not None and not labels.isdisjoint(s.walk(select.where))


def _finish(select: s.Select, context: Context, outputs: dict[str, Code], rows: Producer) -> Relation:
    if select.distinct:
        rows = _distinct(projection.project(rows, list(outputs.values())), [code.type for code in outputs.values()])
        places = {code.source: column(at, code.type) for at, code in enumerate(outputs.values())}
        kept = [attrs.evolve(f, code=places[f.code.source]) for f in context.scope.fields if f.code.source in places]
        outputs = {name: places[code.source] for name, code in outputs.items()}
        context = context.over(Scope(tuple(kept)))
    if keys := _sort_keys(select, context, outputs):
        rows = _sorted(rows, keys)
    if window := _window(select, context):
        rows = _sliced(rows, window)
    return _projected(select, context, outputs, rows)


def _projected(select: s.Select, context: Context, outputs: dict[str, Code], rows: Producer) -> Relation:
    width = None if select.distinct or context.scope.ungrouped else len(context.scope.fields)
    codes = list(outputs.values())
    rows = projection.project(rows, codes, width)
    literals = {at: code for at, code in enumerate(codes) if code.is_literal}
    return Relation(tuple(outputs), tuple(code.type for code in codes), rows, bool(select.order_by), literals)


def _all_rows(source: TableRead | Planned) -> Planned:
    return source.all_rows() if isinstance(source, TableRead) else source


def _filtered(source: Producer, condition: Code | None) -> Producer:
    if condition is None:
        return source
    keep = selector(condition)
    return lambda x: keep(source(x), x)


def _sliced(source: Producer, window: Window) -> Producer:
    return lambda x: source(x)[window(x)]


def _read_in_order(
    table: TableRead, where: Code | None, select: s.Select, context: Context, *, reverse: bool
) -> Planned:
    window = _window(select, context)
    if window is None or select.limit is None:
        rows, plan = table.all_rows(reverse)
        return Planned(_filtered(rows, where), plan)
    shown = "n/a" if select.offset else bounds.shown(compile_expression(select.limit, context))
    rows, plan = table.first_rows(selector(where) if where else None, lambda x: window(x).stop, shown, reverse)
    return Planned(_sliced(rows, window), plan)


def _sort_keys(select: s.Select, context: Context, outputs: dict[str, Code]) -> SortKeys:
    context = context.over(attrs.evolve(context.scope, labels=outputs))
    keys = []
    for key in select.order_by:
        if isinstance(key.value, s.Literal):
            raise invalid("Unable to ORDER BY constant expression")
        keys.append((compile_expression(key.value, context), key.descending))
    return keys


def _sorted(source: Producer, keys: SortKeys) -> Producer:
    passes = [(mapper(comparison.sort_key(code)), descending) for code, descending in reversed(keys)]

    def rows(x: Execution) -> list[Row]:
        found = list(source(x))
        x.rng.shuffle(found)  # Ties come in no particular order.
        for values_of, descending in passes:
            values = values_of(found, x)
            found = [found[at] for at in sorted(range(len(found)), key=values.__getitem__, reverse=descending)]
        return found

    return rows


def _count(node: s.Expression | None, context: Context) -> Callable[[Execution], Any]:
    code = compile_expression(node, context.over(Scope())) if node else literal(None, types.NULL)
    return evaluator(coercion.convert(code, types.UINT64.optional))


def _window(select: s.Select, context: Context) -> Window | None:
    if select.limit is None:
        return None
    limit_of = _count(select.limit, context)
    offset_of = _count(select.offset, context)

    def window(x: Execution) -> slice:
        limit = limit_of(x)
        offset = offset_of(x) or 0
        return slice(offset, sys.maxsize if limit is None else min(offset + limit, sys.maxsize))

    return window


def _distinct(source: Producer, column_types: Sequence[types.Type]) -> Producer:
    for of in column_types:
        comparison.require_comparable(of)
    return lambda x: list(dict.fromkeys(source(x)))


def _union(union: s.Union, context: Context) -> Relation:
    """Compile a UNION. Columns match by name, and one that a part lacks is NULL there."""
    parts = [plan_query(part, context) for part in union.parts]
    names = tuple(dict.fromkeys(name for part in parts for name in part.names))
    columns = [
        coercion.unify(
            [
                column(at := part.names.index(name), part.types[at])
                if name in part.names
                else literal(None, types.NULL)
                for part in parts
            ]
        )
        for name in names
    ]
    sources = [
        projection.project(part.rows, [codes[at] for codes in columns], len(part.names))
        for at, part in enumerate(parts)
    ]
    column_types = tuple(codes[0].type for codes in columns)

    def rows(x: Execution) -> list[Row]:
        return [row for source in sources for row in source(x)]

    plan = explain.PlanNode("Union", [part.plan for part in parts])
    return Relation(names, column_types, _distinct(rows, column_types) if union.distinct else rows, plan=plan)
