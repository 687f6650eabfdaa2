"""The first rows of partitions: what a LIMIT takes, or a condition on a rank."""

from collections.abc import Iterator, Sequence

import attrs

from materializer.language import tree
from materializer.language.sql import grouping
from materializer.language.sql.branches import (
    RANKS,
    Block,
    Branch,
    CannotFold,
    Output,
    Table,
    Top,
    Windowed,
    WindowFunction,
    Windowing,
)
from materializer.language.sql.windowing import windowed


def with_tops(block: Block) -> Block:
    """The block, with each windowing cut down to the first rows where a condition on a rank takes no others."""

    def cut(member: Table | Block) -> Table | Block:
        if isinstance(member, Block):
            return with_tops(member)
        source = member.grouping
        if not isinstance(source, Windowing) or not all(map(_needs_no_later_row, source.functions)):
            return member
        ranks = {tree.Column(member.alias, f.name, position=f.position): f.function for f in source.functions}
        tops = [
            Top(rank, max(most, 0))
            for term in block.conditions
            for column, most in _upper_bounds(term)
            if isinstance(rank := ranks.get(column), Windowed) and rank in RANKS
        ]
        top = min(filter(None, [source.top, *tops]), key=lambda top: (RANKS.index(top.rank), top.count), default=None)
        return attrs.evolve(member, grouping=attrs.evolve(source, top=top))

    return Block(tuple(map(cut, block.members)), block.conditions)


def _needs_no_later_row(function: WindowFunction) -> bool:
    frame = function.frame
    is_first_value = function.function is Windowed.NTH_VALUE and function.number == 1 and frame.start is None
    looks_back = frame.end is not None and frame.end <= 0 and frame.unit is tree.FrameUnit.ROWS
    return function.function in RANKS or looks_back or (is_first_value and not frame.end)


def _upper_bounds(term: tree.Expression) -> Iterator[tuple[tree.Column, int]]:
    match term:
        case tree.Operation(operator, operands=(tree.Integer() as number, tree.Column() as column)) if (
            operator in tree.MIRRORED
        ):
            yield from _upper_bounds(tree.operation(tree.MIRRORED[operator], column, number))
        case tree.Operation("<", operands=(tree.Column() as column, tree.Integer(bound))):
            yield column, bound - 1
        case tree.Operation("<=" | "=" | "BETWEEN", operands=(tree.Column() as column, *_, tree.Integer(bound))):
            yield column, bound
        case tree.Operation("IN", operands=(tree.Column() as column, *values)):
            numbers = [each.value for each in values if isinstance(each, tree.Integer)]
            if len(numbers) == len(values):
                yield column, max(numbers)


def counts_of(limit: tree.Clause) -> tuple[int, int]:
    """The number of rows that it takes, and the number that it skips."""
    count, offset, *_ = (*(each.value for each in limit.expressions if isinstance(each, tree.Integer)), 0)
    return count, offset


def without_brackets(query: tree.Query) -> tree.Query:
    """`(SELECT ... ORDER BY x) LIMIT 2` as the one query that it is."""
    [first, *others] = query.terms
    inner = without_brackets(first.body) if isinstance(first.body, tree.Query) and not others else None
    if inner is None:
        return query
    if inner.limit or (inner.named and query.named):
        if not query.limit or query.order_by:
            return query
        at = first.position
        source = tree.Join("CROSS", tree.NamedQuery(inner, None, position=at), position=at)
        everything = tree.Select(items=(tree.Star(None, position=at),), joins=(source,), position=at)
        return attrs.evolve(query, terms=(attrs.evolve(first, body=everything),))
    return attrs.evolve(
        inner, named=inner.named or query.named, order_by=query.order_by or inner.order_by, limit=query.limit
    )


def with_sort_items(query: tree.Query) -> tuple[tree.Query, int]:
    """The query, sorted only by its outputs' names and positions, and the number of outputs that were added for that.

    An added one is at a negative position, from the end. It raises CannotFold.
    """
    [first, *others] = query.terms
    select = first.body if isinstance(first.body, tree.Select) and not others else None
    items = [item for item in select.items if isinstance(item, tree.Item)] if select else []
    names = {item.name or item.expression.name for item in items if isinstance(item.expression, tree.Name)}
    names |= {item.name for item in items if item.name}
    added: list[tree.Item] = []
    order = []
    keys = query.order_by
    if not keys and select and not select.distinct and not grouping.is_grouped(select):
        at = select.position
        keys = (tree.Sorted(False, True, operands=(tree.SourceOrder(position=at),), position=at),)
    for key in keys:
        [value] = key.operands
        is_name = isinstance(value, tree.Name) and value.qualifier is None and (select is None or value.name in names)
        if isinstance(value, tree.Integer) and value.value < 1:
            raise _no_output(value)
        if not is_name and not isinstance(value, tree.Integer):
            if select is None or (select.distinct and not _is_selected(value, select)):
                message = "after DISTINCT or UNION, rows can only be sorted by their outputs"
                raise CannotFold("bad-subquery", value.position, message, "give an output's name, or its position")
            added.insert(0, tree.Item(value, None, position=value.position))
            value = tree.Integer(-len(added), position=value.position)
        order.append(attrs.evolve(key, operands=(value,)))
    if select:
        first = attrs.evolve(first, body=attrs.evolve(select, items=(*select.items, *added)))
    return attrs.evolve(query, terms=(first, *others), order_by=tuple(order)), len(added)


def _is_selected(value: tree.Expression, select: tree.Select) -> bool:
    """A star may hold any column."""
    has_star = isinstance(value, tree.Name) and all(
        isinstance(item, tree.Star) and not item.qualifier for item in select.items
    )
    wanted = grouping.canonical(value)
    return has_star or any(
        isinstance(i, tree.Item) and grouping.canonical(i.expression) == wanted for i in select.items
    )


def _no_output(key: tree.Expression) -> CannotFold:
    return CannotFold("unknown-column", key.position, "the query has no such output to sort by")


def limited(
    branches: Sequence[Branch], order: Sequence[tree.Sorted], limit: tree.Clause, added: int, links: int, alias: str
) -> Branch:
    """The first rows of a query that `with_sort_items` has given, for each value of its `links`."""
    at = limit.position
    written = len(branches[0].outputs) - added - links

    def position_of(key: tree.Expression) -> int:
        if isinstance(key, tree.Integer) and key.value <= written:
            return key.value - 1 if key.value > 0 else written + added + key.value
        names = [each.name for each in branches[0].outputs[:written]]
        if isinstance(key, tree.Name) and key.name in names:
            return names.index(key.name)
        raise _no_output(key)

    def numbered(branch: Branch) -> Branch:
        values = [each.expression for each in branch.outputs]
        keys = tuple(attrs.evolve(key, operands=(values[position_of(key.operands[0])],)) for key in order)
        place = Output(None, tree.Over("ROW_NUMBER", 0, tree.Frame(), operands=keys, position=at), at)
        return attrs.evolve(branch, outputs=(place, *branch.outputs[:written], *branch.outputs[written + added :]))

    rows = windowed(list(map(numbered, branches)), links, alias)
    place, *outputs = rows.outputs
    count, offset = counts_of(limit)
    top = with_tops(Block(rows.block.members, (tree.operation("<=", place.expression, count + offset),)))
    skipping = (tree.operation(">", place.expression, offset),) if offset else ()
    return Branch(Block(top.members, skipping), tuple(outputs), rows.position, place.expression)
