"""SQL that parses and that no view can have. Each form is refused by its name, with a rewrite where there is one."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from materializer.errors import Position
from materializer.language import tree
from materializer.language.limits import MAX_NAMED_QUERIES
from materializer.language.sql import aggregates, calls, functions, grouping, windowing

_NO_EQUALITY = "a join needs an equality between a column of each side, so that a change can be looked up"
_ONE_VIEW_EACH = "write a GROUP BY for each level, and join them with UNION ALL"
_IN_A_DERIVED_TABLE = "compute it in a derived table"
_AGGREGATE_REWRITES = {
    "grouping": _ONE_VIEW_EACH,
    **dict.fromkeys(("first", "last"), "write MIN_BY(value, key) or MAX_BY(value, key)"),
    "groupconcat": "write STRING_AGG(value, ', ' ORDER BY ...)",
    "arrayagg": "write JSON_ARRAYAGG(value ORDER BY ...)",
}
_JOIN_REWRITES = {
    "RIGHT": "swap the tables, and write LEFT JOIN",
    "FULL": "write a LEFT JOIN b, then UNION ALL, then b LEFT JOIN a WHERE a's key IS NULL",
    "NATURAL": "name the columns with USING (...)",
    "ONLY": "write LEFT JOIN, and WHERE the joined table's key IS NULL",
    "ANTI": "write LEFT JOIN, and WHERE the joined table's key IS NULL",
}


class Refusal(NamedTuple):
    """A problem's parts."""

    code: str
    position: Position
    message: str
    fix: str | None = None


def _unsupported(position: Position, what: str, fix: str | None) -> Refusal:
    return Refusal("unsupported-sql", position, f"{what} is not supported", fix)


def refusals(query: tree.Query) -> Iterator[Refusal]:
    if query.recursive:
        yield _unsupported(query.recursive, "WITH RECURSIVE", "join the table to itself once for each level")
    if len(query.named) > MAX_NAMED_QUERIES:
        message = f"this WITH has more than {MAX_NAMED_QUERIES} queries"
        yield Refusal("too-complex", query.named[MAX_NAMED_QUERIES].position, message, "make some of them views")
    for named in query.named:
        yield from refusals(named.query)
    for term in query.terms:
        if term.operator not in ("UNION", "UNION ALL"):
            yield _unsupported(term.position, term.operator, "join the two queries instead")
        yield from refusals(term.body) if isinstance(term.body, tree.Query) else _of_select(term.body)
    for count in query.limit.expressions if query.limit else ():
        if not isinstance(count, tree.Integer) or count.value < 0:
            yield _unsupported(count.position, "a LIMIT or an OFFSET that is no plain number", None)
    for key in query.order_by if query.limit else ():
        yield from _of_expression(key, None)


def _of_select(select: tree.Select) -> Iterator[Refusal]:
    if not select.joins:
        yield _unsupported(select.position, "a SELECT without FROM", "keep its values in a table")
    for key in select.group_by.expressions if select.group_by else ():
        if isinstance(key, tree.Call) and functions.normal_name(key) in ("rollup", "cube"):
            yield _unsupported(key.position, key.function.upper(), _ONE_VIEW_EACH)
        else:
            yield from _of_expression(key, "GROUP BY")
    for having in select.having.expressions if select.having else ():
        yield from _of_expression(having, "HAVING")
    for item in select.items:
        if isinstance(item, tree.Item):
            yield from _of_expression(item.expression, None)
            if isinstance(item.expression, tree.Verbatim) and item.name is None:
                yield Refusal("syntax-error", item.position, "this output has no name", "add AS and a name")
    yield from _of_joins(select.joins)
    if select.where:
        yield from _of_expression(select.where, "WHERE")


def _of_joins(joins: Sequence[tree.Join]) -> Iterator[Refusal]:
    for join in joins:
        if isinstance(join.source, tuple):
            yield from _of_joins(join.source)
        elif isinstance(join.source, tree.NamedQuery):
            yield from refusals(join.source.query)
        if join.kind not in ("INNER", "LEFT", "CROSS"):
            rewrites = (_JOIN_REWRITES[word] for word in join.kind.split() if word in _JOIN_REWRITES)
            yield _unsupported(join.position, f"{join.kind} JOIN", next(rewrites, "write JOIN or LEFT JOIN"))
        elif join.kind != "CROSS" and not join.using and not _may_have_equality(join.on):
            yield _without_equality(join)
        if join.on:
            yield from _of_expression(join.on, "ON")


def _may_have_equality(on: tree.Expression | None) -> bool:
    """With ON TRUE, as after a comma, the equality may stand in WHERE."""
    return any(tree.is_operation(term, "=") or isinstance(term, tree.Constant) for term in tree.conjuncts(on))


def _without_equality(join: tree.Join) -> Refusal:
    fix = "write ON a.column = b.column"
    if join.on and tree.is_operation(join.on, "OR"):
        fix = "OR is not supported at the top of ON: write a UNION ALL part for each case"
    return Refusal("join-without-equality", join.on.position if join.on else join.position, _NO_EQUALITY, fix)


def _of_expression(expression: tree.Expression, place: str | None) -> Iterator[Refusal]:
    """`place` is the clause in which the expression stands, unless it is an output."""
    for node in expression.nodes():
        if isinstance(node, tree.Subquery):
            yield from refusals(node.query)
        elif isinstance(node, tree.Over):
            yield from _of_window(node, place)
        elif isinstance(node, calls.OverNamed):
            message = "no window of this name is in sight"
            yield Refusal("unknown-alias", node.position, message, "only a SELECT's outputs can use its WINDOW clause")
        elif tree.is_operation(node, calls.PAIR):
            yield Refusal("syntax-error", node.position, "only JSON_OBJECT takes a name before a value")
        elif isinstance(node, tree.Call) and functions.normal_name(node) == "any":
            yield _unsupported(node.position, "ANY", "write IN (...)")
        elif isinstance(node, tree.Call) and functions.is_aggregate(node):
            yield from _of_aggregate(node, place)
        elif isinstance(node, tree.Call) and (fault := functions.fault_of(node)):
            yield Refusal("bad-call", node.position, fault)


def _of_window(over: tree.Over, place: str | None) -> Iterator[Refusal]:
    if place or any(tree.has_node(each, tree.Over) for each in over.operands):
        message = f"a window function cannot stand in {place or 'another'}"
        yield Refusal("bad-grouping", over.position, message, _IN_A_DERIVED_TABLE)
    elif not windowing.is_supported(over):
        fix = "compute it with GROUP BY in a derived table, and join that"
        yield _unsupported(over.position, f"the window function {over.function}", fix)
    elif fault := windowing.fault_of(over):
        yield Refusal("bad-call", over.position, fault)


def _of_aggregate(call: tree.Call, place: str | None) -> Iterator[Refusal]:
    name = functions.normal_name(call)
    if place not in (None, "HAVING"):
        fix = "put the condition in HAVING" if place == "WHERE" else _IN_A_DERIVED_TABLE
        yield Refusal("bad-grouping", call.position, f"an aggregate cannot stand in {place}", fix)
    elif any(map(grouping.has_aggregate, call.operands)):
        fix = "compute the inner one in a derived table, and group that"
        yield Refusal("bad-grouping", call.position, "an aggregate cannot stand in another", fix)
    elif tree.has_node(call, tree.Over):
        yield Refusal(
            "bad-grouping", call.position, "a window function cannot stand in an aggregate", _IN_A_DERIVED_TABLE
        )
    elif name in _AGGREGATE_REWRITES:
        yield _unsupported(call.position, f"the aggregate {call.function}", _AGGREGATE_REWRITES[name])
    elif functions.order_of(call) and not aggregates.is_collected(call):
        yield _unsupported(call.position, f"ORDER BY in {call.function}", "write JSON_ARRAYAGG or STRING_AGG")
    elif fault := aggregates.fault_of(call):
        yield Refusal("bad-call", call.position, fault)
    if call.filter:
        yield from _of_expression(call.filter, "FILTER")
