"""GROUP BY and aggregation. A group's row holds its key and then its aggregates."""

from collections import defaultdict

import attrs

from materializer.localdb.status import invalid, unsupported
from materializer.localdb.values.types import Row
from materializer.localdb.yql import comparison
from materializer.localdb.yql import syntax as s
from materializer.localdb.yql.aggregates import aggregate, is_aggregate
from materializer.localdb.yql.code import column, evaluator, mapper, pack
from materializer.localdb.yql.context import Context, Field, Scope
from materializer.localdb.yql.execution import Execution, Producer
from materializer.localdb.yql.expressions import compile_expression


def aggregate_calls(select: s.Select) -> list[s.Call]:
    nodes = [*select.items, select.having, *(key.value for key in select.order_by)]
    found = (inner for node in nodes if isinstance(node, s.Expression) for inner in s.walk(node))
    return list(dict.fromkeys(node for node in found if isinstance(node, s.Call) and is_aggregate(node)))


def with_key_labels(select: s.Select, context: Context) -> Context:
    """The context with the column that each `GROUP BY expression AS name` adds, which WHERE can already see."""
    labels = {
        key.name: compile_expression(key.value, context) for key in select.group_by if isinstance(key, s.Labelled)
    }
    return context.over(attrs.evolve(context.scope, labels=labels))


def _key_field(node: s.Expression, number: int, context: Context) -> Field:
    if isinstance(node, s.Labelled):
        return Field(None, node.name, context.scope.labels[node.name])
    if isinstance(node, s.Call) and node.function.upper() in ("ROLLUP", "CUBE", "HOP", "SESSIONWINDOW"):
        raise unsupported(f"GROUP BY {node.function}")
    code = compile_expression(node, context)
    if not code.uses_row:
        raise invalid("Unable to GROUP BY constant expression")
    return next((field for field in context.scope.fields if field.code is code), Field(None, f"group{number}", code))


def group(select: s.Select, context: Context, source: Producer) -> tuple[Scope, Producer]:
    keys = [_key_field(node, number, context) for number, node in enumerate(select.group_by)]
    for key in keys:
        comparison.require_comparable(key.code.type)
    calls = aggregate_calls(select)
    aggregates = [
        aggregate(call, [compile_expression(argument, context) for argument in call.arguments], grouped=bool(keys))
        for call in calls
    ]
    keys_of = mapper(pack([key.code for key in keys]))
    arguments = [mapper(one.argument) for one in aggregates]
    settings_of = evaluator(pack([pack(one.settings) for one in aggregates]))

    def rows(x: Execution) -> list[Row]:
        found = source(x)
        groups: dict[Row, list[Row]] = defaultdict(list) if keys else {(): found}
        if keys:
            for key, row in zip(keys_of(found, x), found, strict=True):
                groups[key].append(row)
        results = []
        settings = settings_of(x)
        for key, members in groups.items():
            for one, values_of, given in zip(aggregates, arguments, settings, strict=True):
                values = [value for value in values_of(members, x) if value is not None]
                key += (one.reduce(values, *given) if values else one.empty,)
            results.append(key)
        return results

    scope = Scope(
        tuple(attrs.evolve(key, code=column(at, key.code.type)) for at, key in enumerate(keys)),
        aggregates={call: column(len(keys) + at, aggregates[at].type) for at, call in enumerate(calls)},
        ungrouped=context.scope.fields,
    )
    return scope, rows
