"""Making a branch compare its columns with the view's stored clock, and not with the server's.

Nodes' clocks differ, so a query could see an earlier time than the one before it, and bring back a row for good.
"""

import attrs

from materializer.language import tree
from materializer.language.sql import functions
from materializer.language.sql.branches import Block, Branch, Table, fresh_name
from materializer.language.sql.grouping import reads_row
from materializer.planning import schema

CLOCK_NAME = "the clock"
"""The name by which branches read it. No real table has a space in its name."""
NOW = "now"
CLOCK = schema.Table(
    "",
    (
        schema.Column("id", schema.Type("Int32")),
        schema.Column(NOW, schema.Type("Timestamp")),
        schema.Column("position", schema.Type("Timestamp")),
    ),
    ("id",),
)
"""Its one row has the `id` 0. All rows that had crossed by `position` have been written."""

_NOT_STARTED = b"the clock of the view has not been started"


def reads_clock(expression: tree.Expression) -> bool:
    return any(map(functions.is_clock, expression.nodes()))


def compares_with_clock(node: tree.Expression) -> bool:
    is_comparison = tree.is_operation(node, *tree.MIRRORED, "BETWEEN")
    return is_comparison and reads_clock(node) and (reads_row(node) or has_typed_null(node))


def has_typed_null(expression: tree.Expression) -> bool:
    """That is what stands for a column in the part for the rows that have no partner."""
    casts = (node for node in expression.nodes() if isinstance(node, tree.Cast))
    return any(cast.operands == (tree.constant(None, cast.position),) for cast in casts)


def with_stored_clock(branch: Branch) -> Branch:
    """The branch, with the clock joined to it if it compares a value of its rows with the present time."""
    if not any(map(compares_with_clock, branch.nodes())):
        return branch
    at = branch.position
    table = Table(CLOCK_NAME, fresh_name("clock", {each.alias for each in branch.block.tables()}), at)

    def stored(node: tree.Expression) -> tree.Expression:
        if not isinstance(node, tree.Call) or not functions.is_clock(node):
            return node
        now = tree.call(
            "Unwrap", tree.Column(table.alias, NOW, position=node.position), tree.Text(_NOT_STARTED, "s", position=at)
        )
        kind = functions.CLOCK_TYPES[functions.normal_name(node)]
        return tree.Cast(kind, operands=(now,), position=node.position)

    def compared(node: tree.Expression) -> tree.Expression:
        if not compares_with_clock(node):
            return node
        terms = [node]
        if tree.is_operation(node, "BETWEEN"):
            value, least, most = node.operands
            terms = [tree.operation(">=", value, least), tree.operation("<=", value, most)]
        return tree.all_of([_apart(each).rewritten(stored) if compares_with_clock(each) else each for each in terms])

    branch = branch.rewritten(compared)
    first, *others = branch.block.members
    clock = Block((table,), (tree.operation("=", tree.Column(table.alias, "id", position=at), 0),))
    return attrs.evolve(branch, block=Block((first, clock, *others), branch.block.conditions))


def _apart(comparison: tree.Expression) -> tree.Expression:
    """An age that is compared with an interval, such as `now - placed < i`, as a time against the clock."""
    assert isinstance(comparison, tree.Operation)
    age, interval = comparison.operands
    operator = comparison.operator
    if not reads_clock(age):
        age, interval, operator = interval, age, tree.MIRRORED[operator]
    if not tree.is_operation(age, "-") or len(age.operands) != 2 or reads_row(interval) or reads_clock(interval):
        return comparison
    later, earlier = age.operands
    if reads_clock(later) and not reads_row(later):
        return tree.operation(tree.MIRRORED[operator], earlier, tree.operation("-", _exact(later), interval))
    if reads_clock(earlier) and not reads_row(earlier):
        return tree.operation(operator, later, tree.operation("+", _exact(earlier), interval))
    return comparison


def _exact(time: tree.Expression) -> tree.Expression:
    """YQL would round a Date and an interval to a day."""
    return tree.Cast("Timestamp", operands=(time,), position=time.position)
