"""Splitting a grouped SELECT in two: the `Grouping` of its rows, and what it computes from that one's result."""

import collections
from collections.abc import Callable, Mapping, Sequence

import attrs

from materializer.errors import Position
from materializer.language import tree
from materializer.language.sql import functions
from materializer.language.sql.branches import MEMBER, Aggregate, Branch, Function, Grouping, Output, Recomputed

GROUP_PREFIX = "_mv_group"
"""What the names of a grouping's keys start with. One that the view does not select is added under its name."""

_LEAVES = (tree.Column, tree.Matched, tree.Alternative)
_BY_NAME = {"count": Function.COUNT, "sum": Function.SUM, "avg": Function.AVG, "min": Function.MIN, "max": Function.MAX}
_EXTREMES_BY = {"minby": Function.MIN, "maxby": Function.MAX}
_ANY_VALUE = ("some", "somevalue", "anyvalue")
_LOGICAL = {"booland": "=", "every": "=", "boolor": ">"}
_OF_SAMPLES = ("stddev", "stddevsample", "stddevsamp", "stddevs", "variance", "variancesample", "varsamp", "vars")
_FOLDED_ARITIES = {
    **dict.fromkeys((*_BY_NAME, *_ANY_VALUE, *_LOGICAL, "countif"), 1),
    **dict.fromkeys((*_EXTREMES_BY, "sumif", "avgif"), 2),
}


def has_aggregate(expression: tree.Expression) -> bool:
    return any(isinstance(node, tree.Call) and functions.is_aggregate(node) for node in expression.nodes())


def is_grouped(select: tree.Select) -> bool:
    items = (item.expression for item in select.items if isinstance(item, tree.Item))
    return bool(select.group_by or select.having) or any(map(has_aggregate, items))


def fault_of_aggregate(call: tree.Call) -> str | None:
    """What is wrong with the arguments of an aggregate that is folded, and so never reaches the server."""
    name = functions.normal_name(call)
    arity = _FOLDED_ARITIES.get(name)
    if arity is None or len(call.operands) == arity or (name == "count" and not call.operands and not call.is_distinct):
        return None
    return f"{call.function} takes {'one value' if arity == 1 else 'two values'}"


def without_filter(call: tree.Call) -> tree.Call:
    """An aggregate with its FILTER moved into the argument whose NULLs it skips."""
    if call.filter is None:
        return call
    operands = list(call.operands) or [tree.Constant("true", position=call.position)]
    at = 1 if functions.normal_name(call).endswith("by") and len(operands) > 1 else 0
    operands[at] = _only_if(call.filter, operands[at])
    return attrs.evolve(call, operands=tuple(operands), filter=None)


def _only_if(condition: tree.Expression, value: tree.Expression | None = None) -> tree.Expression:
    """The value, or else true, where the condition holds, and NULL elsewhere."""
    at = (value or condition).position
    operands = (condition, value or tree.Constant("true", position=at), tree.Constant("NULL", position=at))
    return tree.Case(operands=operands, position=at)


def _presence(value: tree.Expression) -> tree.Expression:
    """True where the value is not NULL, and NULL elsewhere. A count stores no more of its argument."""
    is_null = tree.Operation("IS NULL", operands=(value,), position=value.position)
    return _only_if(tree.Operation("NOT", operands=(is_null,), position=value.position))


def _null_for_one_value(node: tree.Expression) -> tree.Expression:
    """A sample's variance or deviation as in standard SQL. YQL's own is NaN for a single value."""
    if not (isinstance(node, tree.Call) and functions.normal_name(node) in _OF_SAMPLES and len(node.operands) == 1):
        return node
    at = node.position
    count = attrs.evolve(node, function="COUNT")
    return _only_if(tree.Operation(">", operands=(count, tree.Integer(1, position=at)), position=at), node)


def _canonical(expression: tree.Expression) -> tree.Expression:
    """The expression in a form that is equal however its built-ins are spelt."""

    def canonical(node: tree.Expression) -> tree.Expression:
        if isinstance(node, tree.Call) and "::" not in node.function:
            return attrs.evolve(node, function=functions.normal_name(node))
        return node

    return expression.rewritten(canonical)


def _reads_members(expression: tree.Expression) -> bool:
    return any(isinstance(node, _LEAVES) for node in expression.nodes())


def _is_recomputed(node: tree.Expression) -> bool:
    """Whether it reads members only in aggregates that cannot be folded, and in one at least.

    It is then recomputed as a whole, since what such an aggregate gives, a list for one, may not fit in a column.
    """
    found = False
    waiting = [node]
    while waiting:
        node = waiting.pop()
        if isinstance(node, tree.Call) and functions.is_aggregate(node):
            if _is_folded(node):
                return False
            found = True
        elif isinstance(node, _LEAVES):
            return False
        else:
            waiting += node.operands
    return found


def _is_folded(call: tree.Call) -> bool:
    name = functions.normal_name(call)
    if name not in _FOLDED_ARITIES:
        return False
    # A tuple can be neither stored nor indexed.
    containers = (each for each in call.operands if isinstance(each, tree.Call))
    return not any(functions.normal_name(each) in ("astuple", "asstruct", "aslist") for each in containers)


class Splitter:
    """The splitting of one branch of a grouped SELECT. Its result will have the `alias`.

    The branches of one SELECT differ only within `Alternative` nodes, so all are split alike.
    """

    def __init__(self, keys: Sequence[tree.Expression], alias: str) -> None:
        self._alias = alias
        self._outputs: dict[str, tree.Expression] = {}
        self._grouped: dict[tree.Expression, str] = {}
        self._arguments: dict[tree.Expression, str] = {}
        self._aggregates: dict[Aggregate, Aggregate] = {}
        self._recomputed: dict[tree.Expression, Recomputed] = {}
        self._counts: collections.Counter[str] = collections.Counter()
        self._sizes = {key.size for key in keys}
        # A constant tells no groups apart. It counts only alone, since of no rows there is then no group.
        varying = [key for key in keys if _reads_members(key)] or keys[:1]
        self._keys = tuple(dict.fromkeys(map(self._group_output, varying)))

    def grouping(self, members: Sequence[Branch], position: Position) -> Grouping:
        carried = tuple(name for name in self._grouped.values() if name not in self._keys)
        aggregates = tuple(self._aggregates.values())
        return Grouping(
            tuple(members), self._keys, carried, aggregates, tuple(self._recomputed.values()), position=position
        )

    def member_outputs(self) -> tuple[Output, ...]:
        """What the members must give for all that has been `lifted`."""
        return tuple(Output(name, value, value.position) for name, value in self._outputs.items())

    def lifted(self, node: tree.Expression) -> tree.Expression:
        """An output or a term of HAVING, over the columns of the grouping's result."""
        if node.size in self._sizes and _reads_members(node) and (name := self._grouped.get(_canonical(node))):
            return self._column(name, node)
        if _is_recomputed(node):
            return self._column(self._recomputed_column(node), node)
        if isinstance(node, tree.Call) and functions.is_aggregate(node):
            return self._folded(node, cast=None)
        if isinstance(node, _LEAVES):
            return self._column(self._group_output(node), node)
        if isinstance(node, tree.Cast) and isinstance(call := node.operands[0], tree.Call) and _is_folded(call):
            return attrs.evolve(node, operands=(self._folded(call, cast=node.type),))
        return attrs.evolve(node, operands=tuple(map(self.lifted, node.operands))) if node.operands else node

    def _column(self, name: str, node: tree.Expression) -> tree.Column:
        return tree.Column(self._alias, name, position=node.position)

    def _new_name(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}{self._counts[stem]}"

    def _output(self, known: dict[tree.Expression, str], stem: str, value: tree.Expression) -> str:
        canonical = _canonical(value)
        if canonical not in known:
            known[canonical] = self._new_name(stem)
            self._outputs[known[canonical]] = value
        return known[canonical]

    def _group_output(self, value: tree.Expression) -> str:
        return self._output(self._grouped, GROUP_PREFIX, value)

    def _argument(self, value: tree.Expression) -> str:
        return self._output(self._arguments, "value", value)

    def _recomputed_column(self, node: tree.Expression) -> str:
        def over_members(node: tree.Expression) -> tree.Expression:
            if isinstance(node, _LEAVES):
                return tree.Column(MEMBER, self._argument(node), position=node.position)
            return _null_for_one_value(attrs.evolve(node, operands=tuple(map(over_members, node.operands))))

        canonical = _canonical(node)
        if canonical not in self._recomputed:
            self._recomputed[canonical] = Recomputed(self._new_name("recomputed"), over_members(node))
        return self._recomputed[canonical].name

    def _aggregate(
        self,
        call: tree.Call,
        function: Function,
        argument: tree.Expression | None,
        by: tree.Expression | None = None,
        *,
        is_distinct: bool = False,
        cast: str | None = None,
    ) -> tree.Column:
        unnamed = Aggregate(
            "",
            function,
            self._argument(argument) if argument else None,
            self._argument(by) if by else None,
            is_distinct,
            cast,
            written=call.function.upper(),
            position=call.position,
        )
        if unnamed not in self._aggregates:
            self._aggregates[unnamed] = attrs.evolve(unnamed, name=self._new_name(function.name.lower()))
        return self._column(self._aggregates[unnamed].name, call)

    def _folded(self, call: tree.Call, cast: str | None) -> tree.Expression:
        """A folded aggregate in terms of the five functions. DISTINCT changes only a count, a sum and an average."""
        name = functions.normal_name(call)
        if not call.operands:
            return self._aggregate(call, Function.COUNT, None)
        value, *more = call.operands
        if name in ("sumif", "avgif"):
            name = name.removesuffix("if")
            value = _only_if(more[0], value)
        if name in _EXTREMES_BY:
            return self._aggregate(call, _EXTREMES_BY[name], value, more[0])
        if name in _ANY_VALUE:
            return self._aggregate(call, Function.MIN, value, _presence(value))
        if name in _LOGICAL:
            return self._logical(call, _LOGICAL[name], value)
        if name == "countif":
            return self._aggregate(call, Function.COUNT, _only_if(value), is_distinct=call.is_distinct)
        function = _BY_NAME[name]
        if function in (Function.MIN, Function.MAX):
            return self._aggregate(call, function, value)
        if function is Function.COUNT and not call.is_distinct:
            value = _presence(value)
        narrowed = cast if function is Function.SUM else None
        return self._aggregate(call, function, value, is_distinct=call.is_distinct, cast=narrowed)

    def _logical(self, call: tree.Call, operator: str, value: tree.Expression) -> tree.Expression:
        """BOOL_AND or BOOL_OR, from two counts. As in standard SQL, and unlike in YQL, they skip NULL."""
        at = call.position
        zero = tree.Integer(0, position=at)
        known = self._aggregate(call, Function.COUNT, _presence(value))
        true = self._aggregate(call, Function.COUNT, _only_if(value))
        result = tree.Operation(operator, operands=(true, known if operator == "=" else zero), position=at)
        return _only_if(tree.Operation(">", operands=(known, zero), position=at), result)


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
