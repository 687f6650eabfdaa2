"""Splitting a SELECT with windows into `Windowing`s, and what it computes from their result."""

import collections
from collections.abc import Sequence

import attrs

from materializer.errors import Position
from materializer.language import tree
from materializer.language.sql import aggregates, functions, grouping
from materializer.language.sql.branches import (
    RANKS,
    Block,
    Branch,
    Function,
    Output,
    SortColumn,
    Table,
    Windowed,
    WindowFunction,
    Windowing,
    fresh_name,
)

_PREFIX = "_mv_"
"""A view that does not select one of the members' key columns gets it under the same name."""
_RESERVED_ENDS = ("_order", "_fault")
"""Planning adds columns that are named so."""
_WHOLE = tree.Frame(None, None)
_OF_PLACES = {each.name.lower().replace("_", ""): each for each in (*RANKS, Windowed.PERCENT_RANK, Windowed.CUME_DIST)}
_SPREADS = {
    **dict.fromkeys(aggregates.OF_SAMPLES, Windowed.VAR_SAMP),
    **dict.fromkeys(("varpop", "variancepopulation", "stddevpop", "stddevpopulation"), Windowed.VAR_POP),
}
_ARITIES = {
    **dict.fromkeys(_OF_PLACES, (0,)),
    **dict.fromkeys(("ntile", "firstvalue", "lastvalue", *_SPREADS), (1,)),
    **dict.fromkeys(("lag", "lead"), (1, 2, 3)),
    "nthvalue": (2,),
}
_NUMBERS = {"ntile": (0, 1), "nthvalue": (1, 1), "lag": (1, 0), "lead": (1, 0)}
"""The position of the argument that must be a literal, and its least value."""


def _as_call(over: tree.Over) -> tree.Call:
    return tree.Call(over.function, operands=over.arguments, position=over.position)


def is_supported(over: tree.Over) -> bool:
    return functions.normal_name(call := _as_call(over)) in _ARITIES or aggregates.is_folded(call)


def fault_of(over: tree.Over) -> str | None:
    """What is wrong with the arguments of a supported window function."""
    name = functions.normal_name(call := _as_call(over))
    if name not in _ARITIES:
        return aggregates.fault_of(call)
    if over.arity not in _ARITIES[name]:
        return f"the number of arguments of {over.function} is {' or '.join(map(str, _ARITIES[name]))}"
    at, least = _NUMBERS.get(name, (over.arity, 0))
    if any(not isinstance(each, tree.Integer) or each.value < least for each in over.arguments[at : at + 1]):
        return f"argument {at + 1} of {over.function} is a literal number, {least} or more"
    return None


def has_windows(select: tree.Select) -> bool:
    return any(tree.has_node(item.expression, tree.Over) for item in select.items if isinstance(item, tree.Item))


def windowed(branches: Sequence[Branch], links: int, alias: str) -> Branch:
    """The branch that has a column for each window function of these. Their last outputs, `links`, partition too."""
    while over := next((node for node in branches[0].nodes() if isinstance(node, tree.Over)), None):
        branches = [_with_first_window(branches, links, alias, over.position)]
    return branches[0]


def _with_first_window(branches: Sequence[Branch], links: int, alias: str, position: Position) -> Branch:
    """Other windows are left, over the result of the first."""
    members = []
    for branch in branches:
        window = next(node.window for node in branch.nodes() if isinstance(node, tree.Over))
        linked = [each.expression for each in branch.outputs[len(branch.outputs) - links :]]
        splitter = _Splitter(linked, window, alias)
        outputs = tuple(attrs.evolve(each, expression=splitter.lifted(each.expression)) for each in branch.outputs)
        members.append(attrs.evolve(branch, outputs=splitter.member_outputs(position)))
    table = Table("windows", alias, position, splitter.windowing(members, position))
    return Branch(Block((table,), ()), outputs, branches[0].position)


class _Splitter:
    """The splitting of one branch at one window. The members give only columns, and what the window itself reads."""

    def __init__(self, links: Sequence[tree.Expression], window: Sequence[tree.Expression], alias: str) -> None:
        self._alias = alias
        self._window = list(map(grouping.canonical, window))
        self._outputs: dict[tree.Expression, Output] = {}
        self._taken: set[str] = set()
        self._carried: dict[str, None] = {}
        self._functions: dict[WindowFunction, WindowFunction] = {}
        self._counts: collections.Counter[str] = collections.Counter()
        varying = [each for each in window if grouping.reads_row(each) or tree.has_node(each, tree.Outer)]
        partition = [*links, *(each for each in varying if not isinstance(each, tree.Sorted))]
        self._partition = {grouping.canonical(each): self._output(each) for each in partition}
        self._order = tuple(
            SortColumn(self._output(each.operands[0]), each.is_descending, each.nulls_first)
            for each in varying
            if isinstance(each, tree.Sorted)
        )

    def windowing(self, members: Sequence[Branch], position: Position) -> Windowing:
        partition = tuple(self._partition.values())
        own = tuple(self._functions.values())
        return Windowing(tuple(members), partition, self._order, tuple(self._carried), own, position=position)

    def member_outputs(self, position: Position) -> tuple[Output, ...]:
        return tuple(self._outputs.values()) or (Output(f"{_PREFIX}row", tree.constant(True, position), position),)

    def lifted(self, node: tree.Expression) -> tree.Expression:
        """An output, over the columns of the windowing's result."""
        if self._is_ours(node):
            return self._function(node, cast=None)
        if isinstance(node, tree.Cast) and self._is_ours(node.operands[0]):
            return attrs.evolve(node, operands=(self._function(node.operands[0], cast=node.type),))
        if isinstance(node, (*grouping.LEAVES, tree.Verbatim)) or grouping.canonical(node) in self._partition:
            name = self._output(node)
            self._carried[name] = None
            return tree.Column(self._alias, name, position=node.position)
        return attrs.evolve(node, operands=tuple(map(self.lifted, node.operands)))

    def _is_ours(self, node: tree.Expression) -> bool:
        return isinstance(node, tree.Over) and list(map(grouping.canonical, node.window)) == self._window

    def _output(self, value: tree.Expression) -> str:
        key = grouping.canonical(value)
        if key not in self._outputs:
            stem = value.name.removeprefix(_PREFIX) if isinstance(value, tree.Column) else "value"
            stem += "_" if stem.endswith(_RESERVED_ENDS) else ""
            self._outputs[key] = Output(fresh_name(_PREFIX + stem, self._taken), value, value.position)
        return self._outputs[key].name or ""

    def _function(self, over: tree.Expression, cast: str | None) -> tree.Expression:
        assert isinstance(over, tree.Over)
        at = over.position
        call = _as_call(over)
        name = functions.normal_name(call)
        number = next((each.value for each in over.arguments[1:2] if isinstance(each, tree.Integer)), 1)

        def column(
            function: Windowed | Function,
            argument: tree.Expression | None = None,
            by: tree.Expression | None = None,
            frame: tree.Frame = over.frame,
            number: int = 1,
        ) -> tree.Column:
            outputs = (self._output(argument) if argument else None, self._output(by) if by else None)
            narrowed = cast if function is Function.SUM else None
            unnamed = WindowFunction(
                "", function, frame, *outputs, number, narrowed, written=over.function.upper(), position=at
            )
            if unnamed not in self._functions:
                self._counts[name] += 1
                self._functions[unnamed] = attrs.evolve(unnamed, name=f"{name}{self._counts[name]}")
            return tree.Column(self._alias, self._functions[unnamed].name, position=at)

        match name, over.arguments:
            case _, () if name in _OF_PLACES:
                return column(_OF_PLACES[name], frame=_WHOLE)
            case "ntile", (tree.Integer(tiles),):
                return column(Windowed.NTILE, frame=_WHOLE, number=tiles)
            case "firstvalue" | "nthvalue", (value, *_):
                return column(Windowed.NTH_VALUE, value, number=number)
            case "lastvalue", (value,):
                return column(Windowed.LAST_VALUE, value)
            case "lag" | "lead", (value, *others):
                distance = -number if name == "lag" else number
                neighbour = tree.Frame(distance, distance, tree.FrameUnit.ROWS)
                found = column(Windowed.NTH_VALUE, value, frame=neighbour)
                if not others[1:]:
                    return found
                has_one = tree.operation(">", column(Function.COUNT, frame=neighbour), 0)
                return tree.Case(operands=(has_one, found, self.lifted(others[1])), position=at)
            case _, (value,) if name in _SPREADS:
                variance = column(_SPREADS[name], tree.Cast("Double", operands=(value,), position=at))
                return tree.call("Math::Sqrt", variance) if name.startswith("stddev") else variance
        return aggregates.in_basic_terms(call, lambda basic: column(basic.function, basic.argument, basic.by))
