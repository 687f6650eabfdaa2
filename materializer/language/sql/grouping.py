"""Splitting a grouped SELECT in two: the `Grouping` of its rows, and what it computes from that one's result."""

import collections
from collections.abc import Callable, Mapping, Sequence

import attrs

from materializer.errors import Position
from materializer.language import tree
from materializer.language.sql import aggregates, functions
from materializer.language.sql.branches import (
    MEMBER,
    Aggregate,
    Branch,
    Collected,
    Fetched,
    Function,
    Grouping,
    Output,
    Recomputed,
    SortColumn,
)

GROUP_PREFIX = "_mv_group"
"""What the names of a grouping's keys start with. One that the view does not select is added under its name."""
ONLY_GROUP = f"{GROUP_PREFIX}0"
"""The key, always 0, of a grouping that has none of its own."""

LEAVES = (tree.Column, tree.Matched, tree.Alternative)
"""The nodes by which an expression reads its branch's row."""
_NEVER_RECOMPUTED = (Fetched, tree.Outer, tree.Over, tree.Sorted, tree.JsonText, tree.Document)
"""The nodes that a query over the members alone cannot compute."""


def has_aggregate(expression: tree.Expression) -> bool:
    return any(isinstance(node, tree.Call) and functions.is_aggregate(node) for node in expression.nodes())


def is_grouped(select: tree.Select) -> bool:
    items = (item.expression for item in select.items if isinstance(item, tree.Item))
    return bool(select.group_by or select.having) or any(map(has_aggregate, items))


def _null_for_one_value(node: tree.Expression) -> tree.Expression:
    """A sample's variance or deviation as in standard SQL. YQL's own is NaN for a single value."""
    if not (
        isinstance(node, tree.Call) and functions.normal_name(node) in aggregates.OF_SAMPLES and len(node.operands) == 1
    ):
        return node
    return tree.only_if(tree.operation(">", attrs.evolve(node, function="COUNT"), 1), node)


def canonical(expression: tree.Expression) -> tree.Expression:
    """The expression in a form that is equal however its built-ins are spelt."""

    def respelt(node: tree.Expression) -> tree.Expression:
        if isinstance(node, tree.Call) and "::" not in node.function:
            return attrs.evolve(node, function=functions.normal_name(node))
        return node

    return expression.rewritten(respelt)


def reads_row(expression: tree.Expression) -> bool:
    """A bare word between `#[` and `]#` may be a column."""
    return tree.has_node(expression, *LEAVES, tree.Verbatim)


def _is_recomputed(node: tree.Expression) -> bool:
    """Whether it reads members only in aggregates that the server must compute, and in one at least.

    It is then recomputed as a whole, since what such an aggregate gives, a list for one, may not fit in a column.
    """
    found = False
    waiting = [node]
    while waiting:
        node = waiting.pop()
        if isinstance(node, tree.Call) and functions.is_aggregate(node):
            if aggregates.is_folded(node) or aggregates.is_collected(node):
                return False
            found = True
        elif isinstance(node, (*LEAVES, *_NEVER_RECOMPUTED)) or functions.is_clock(node):
            return False
        else:
            waiting += node.operands
    return found


class Splitter:
    """The splitting of one branch of a grouped SELECT. Its result will have the `alias`.

    The branches of one SELECT differ only within `Alternative` nodes, so all are split alike. If its reader
    `stands_in_for_empty_groups`, each aggregate gets a column of its own, whose value of no rows is known.
    """

    def __init__(
        self, keys: Sequence[tree.Expression], alias: str, *, stands_in_for_empty_groups: bool = False
    ) -> None:
        self._recomputes_expressions = not stands_in_for_empty_groups
        self._collected: dict[Collected, Collected] = {}
        self._alias = alias
        self._outputs: dict[str, tree.Expression] = {}
        self._grouped: dict[tree.Expression, str] = {}
        self._arguments: dict[tree.Expression, str] = {}
        self._aggregates: dict[Aggregate, Aggregate] = {}
        self._recomputed: dict[tree.Expression, Recomputed] = {}
        self._counts: collections.Counter[str] = collections.Counter()
        self._sizes = {key.size for key in keys}
        # A constant tells no groups apart. It counts only alone, since of no rows there is then no group.
        varying = [key for key in keys if reads_row(key)] or keys[:1]
        self._keys = tuple(dict.fromkeys(map(self._group_output, varying)))

    def grouping(self, members: Sequence[Branch], position: Position) -> Grouping:
        carried = tuple(name for name in self._grouped.values() if name not in self._keys)
        results = (tuple(self._aggregates.values()), tuple(self._recomputed.values()), tuple(self._collected.values()))
        return Grouping(tuple(members), self._keys, carried, *results, position=position)

    def member_outputs(self) -> tuple[Output, ...]:
        """What the members must give for all that has been `lifted`."""
        return tuple(Output(name, value, value.position) for name, value in self._outputs.items())

    def lifted(self, node: tree.Expression) -> tree.Expression:
        """An output or a term of HAVING, over the columns of the grouping's result."""
        if node.size in self._sizes and reads_row(node) and (name := self._grouped.get(canonical(node))):
            return self._column(name, node)
        is_aggregate = isinstance(node, tree.Call) and functions.is_aggregate(node)
        if (is_aggregate or self._recomputes_expressions) and _is_recomputed(node):
            return self._column(self._recomputed_column(node), node)
        if isinstance(node, tree.Call) and is_aggregate:
            return self._collected_column(node) if aggregates.is_collected(node) else self._folded(node, cast=None)
        if isinstance(node, LEAVES):
            return self._column(self._group_output(node), node)
        if (
            isinstance(node, tree.Cast)
            and isinstance(call := node.operands[0], tree.Call)
            and aggregates.is_folded(call)
        ):
            return attrs.evolve(node, operands=(self._folded(call, cast=node.type),))
        return attrs.evolve(node, operands=tuple(map(self.lifted, node.operands))) if node.operands else node

    def _column(self, name: str, node: tree.Expression) -> tree.Column:
        return tree.Column(self._alias, name, position=node.position)

    def _new_name(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}{self._counts[stem]}"

    def _output(self, known: dict[tree.Expression, str], stem: str, value: tree.Expression) -> str:
        key = canonical(value)
        if key not in known:
            known[key] = self._new_name(stem)
            self._outputs[known[key]] = value
        return known[key]

    def _group_output(self, value: tree.Expression) -> str:
        return self._output(self._grouped, GROUP_PREFIX, value)

    def _argument(self, value: tree.Expression) -> str:
        return self._output(self._arguments, "value", value)

    def _recomputed_column(self, node: tree.Expression) -> str:
        def over_members(node: tree.Expression) -> tree.Expression:
            is_row_value = not has_aggregate(node) and any(map(functions.is_clock, node.nodes()))
            if is_row_value or isinstance(node, (*LEAVES, *_NEVER_RECOMPUTED)):
                return tree.Column(MEMBER, self._argument(node), position=node.position)
            return _null_for_one_value(attrs.evolve(node, operands=tuple(map(over_members, node.operands))))

        key = canonical(node)
        if key not in self._recomputed:
            self._recomputed[key] = Recomputed(self._new_name("recomputed"), over_members(node))
        return self._recomputed[key].name

    def _collected_column(self, call: tree.Call) -> tree.Column:
        text, *others = call.operands
        argument = self._argument(text)
        separator = next((each.value for each in others if isinstance(each, tree.Text)), None)
        keys = functions.order_of(call)
        order = tuple(
            SortColumn(self._argument(each.operands[0]), each.is_descending, each.nulls_first) for each in keys
        )
        unnamed = Collected("", argument, separator, order, call.is_distinct, position=call.position)
        if unnamed not in self._collected:
            self._collected[unnamed] = attrs.evolve(unnamed, name=self._new_name("collected"))
        return self._column(self._collected[unnamed].name, call)

    def _folded(self, call: tree.Call, cast: str | None) -> tree.Expression:
        def column(basic: aggregates.Basic) -> tree.Column:
            unnamed = Aggregate(
                "",
                basic.function,
                self._argument(basic.argument) if basic.argument else None,
                self._argument(basic.by) if basic.by else None,
                basic.is_distinct,
                cast if basic.function is Function.SUM else None,
                written=call.function.upper(),
                position=call.position,
            )
            if unnamed not in self._aggregates:
                self._aggregates[unnamed] = attrs.evolve(unnamed, name=self._new_name(basic.function.name.lower()))
            return self._column(self._aggregates[unnamed].name, call)

        return aggregates.in_basic_terms(call, column)


def distinct_rows(branches: Sequence[Branch], position: Position) -> Grouping:
    """The grouping that has each row of these branches once."""
    names = [f"{GROUP_PREFIX}{at}" for at in range(1, len(branches[0].outputs) + 1)]

    def renamed(branch: Branch) -> Branch:
        outputs = (attrs.evolve(output, name=name) for output, name in zip(branch.outputs, names, strict=True))
        return attrs.evolve(branch, outputs=tuple(outputs))

    return Grouping(tuple(map(renamed, branches)), tuple(names), position=position)


def with_aliases_replaced(
    having: tree.Expression, aliases: Mapping[str, tree.Expression], is_a_sources: Callable[[str], bool]
) -> tree.Expression:
    """HAVING, with the expression of each output that it names outside an aggregate, unless a source's is meant."""
    if isinstance(having, tree.Name) and having.qualifier is None and having.name in aliases:
        return having if is_a_sources(having.name) else aliases[having.name]
    if isinstance(having, tree.Call) and functions.is_aggregate(having):
        return having
    return attrs.evolve(
        having, operands=tuple(with_aliases_replaced(each, aliases, is_a_sources) for each in having.operands)
    )
