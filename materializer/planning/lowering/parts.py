"""From the branches of a folded query to parts. This is the one place where plain SQL meets the kinds of view."""

import collections
from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs

from materializer.language import tree
from materializer.language.sql import branches as folded
from materializer.language.sql.branches import Branch, Rewrite, with_members
from materializer.language.syntax import ColumnRef, Equality, JoinKind, Opaque, Output, Part, Source, View
from materializer.language.words import DEFAULT_PART
from materializer.planning import opaque
from materializer.planning.findings import Finding
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.from_clause import TooManyJoins
from materializer.planning.joins.lowered import Cell, ComputedLink, LoweredPart, Nest, with_conditions_only_in
from materializer.planning.joins.source_checks import check_column
from materializer.planning.lowering import keys
from materializer.planning.lowering.expressions import CannotLower, computed, lowered_output
from materializer.planning.lowering.faults import Faults
from materializer.planning.lowering.join_order import Arranged, Placed, arranged
from materializer.planning.lowering.literals import TypeOf, in_one_type, with_typed_literals
from materializer.planning.schema import Table, Type


def check_columns(branches: Sequence[Branch], tables: Mapping[str, Table]) -> Iterator[Finding]:
    """The columns that the tables lack. `tables` are by name, and one that is not among them is passed over."""
    for branch in with_members(branches):
        by_alias = {each.alias: None if each.grouping else tables.get(each.name) for each in branch.block.tables()}
        for node in branch.nodes():
            if isinstance(node, tree.Column) and (table := by_alias[node.alias]):
                for found in check_column(ColumnRef(node.alias, node.name, position=node.position), table):
                    yield _of_an_output(found, node.name, branch)


def _of_an_output(unknown: Finding, name: str, branch: Branch) -> Finding:
    """An unknown column's problem, with other advice if it is the name of a computed output."""
    if any(each.name == name and not isinstance(each.expression, tree.Column) for each in branch.outputs):
        fix = f"the output {name} is not in sight here: repeat its expression, or compute it in a derived table"
        return Finding(attrs.evolve(unknown.problem, fix=fix))
    return unknown


def with_union_literals(branches: Sequence[Branch], tables: Mapping[str, Table]) -> list[Branch]:
    """The branches, with each literal in a column of a UNION ALL in the type that the other parts give that column."""
    columns: dict[object, list[tuple[tree.Expression, TypeOf]]] = collections.defaultdict(list)
    for branch in branches:
        type_of = _typing(branch, tables)
        for output in branch.outputs:
            columns[output.name].append((output.expression, type_of))
        for node in union_values(branch):
            columns[node.column].append((node.operands[0], type_of))
    typed = {
        (column, value): adapted
        for column, values in columns.items()
        for (value, _), adapted in zip(values, in_one_type(values), strict=True)
        if adapted is not value
    }

    def in_union(node: tree.Expression) -> tree.Expression:
        if isinstance(node, tree.Alternative) and (adapted := typed.get((node.column, node.operands[0]))):
            return attrs.evolve(node, operands=(adapted,))
        return node

    def rewritten(branch: Branch) -> Branch:
        values = (
            typed.get((each.name, each.expression), each.expression).rewritten(in_union) for each in branch.outputs
        )
        outputs = (attrs.evolve(each, expression=value) for each, value in zip(branch.outputs, values, strict=True))
        return Branch(branch.block.rewritten(lambda each: each.rewritten(in_union)), tuple(outputs), branch.position)

    return list(map(rewritten, branches) if typed else branches)


def _typing(branch: Branch, tables: Mapping[str, Table]) -> TypeOf:
    by_alias = {each.alias: tables[each.name] for each in branch.block.tables()}
    return lambda column: by_alias[column.alias].select((column.name,))[0].type


def union_values(branch: Branch) -> list[tree.Alternative]:
    """The branch's values for the columns of the unions that it reads from."""
    return list({node.column: node for node in branch.nodes() if isinstance(node, tree.Alternative)}.values())


def with_outputs(branch: Branch, values: Sequence[tree.Expression]) -> Branch:
    outputs = (folded.Output(f"value{at}", value, value.position) for at, value in enumerate(values))
    return attrs.evolve(branch, outputs=tuple(outputs))


def unfiltered(part: Part) -> Part:
    return attrs.evolve(with_conditions_only_in(part, lambda _: False), where=None)


def lowered(
    view: View,
    branches: Sequence[Branch],
    tables: Mapping[str, Table],
    casts: Sequence[Mapping[int, Type]],
    adapt: Callable[[LoweredPart], LoweredPart] = lambda part: part,
) -> list[Part]:
    """The view's parts. `casts` has, for each branch, the types that its `union_values` must be given.

    Each part passes through `adapt` before the key is derived.
    """
    names = [DEFAULT_PART] if len(branches) == 1 else [f"part{number + 1}" for number in range(len(branches))]
    parts: list[Part] = [
        adapt(lowered_part(view, branch, name, tables, own))
        for branch, name, own in zip(branches, names, casts, strict=True)
    ]
    if not view.sql or not view.is_plain:
        return parts
    return keys.with_key([BoundPart.of(part, tables) for part in parts], is_declared=bool(view.sql.key))


def lowered_part(
    view: View, branch: Branch, name: str, tables: Mapping[str, Table], casts: Mapping[int, Type]
) -> LoweredPart:
    """It raises CannotLower."""
    by_alias = {each.alias: tables[each.name] for each in branch.block.tables()}
    type_of = _typing(branch, tables)

    def prepared(expression: tree.Expression) -> tree.Expression:
        plain = expression.rewritten(lambda node: _without_alternative(node, casts))
        return with_typed_literals(plain, type_of)

    order = arranged(branch.block.rewritten(prepared), by_alias)
    placed = list(order.tables())
    without_matches = _replacing_matches(placed)
    faults = Faults.of(branch.block, by_alias)

    def finished(expression: tree.Expression) -> tree.Expression:
        return faults.guarded(without_matches(expression))

    outputs = [
        Output(
            lowered_output(finished(prepared(o.expression)), is_async=not view.is_plain),
            o.name or "",
            position=o.position,
        )
        for o in branch.outputs
    ]
    part = LoweredPart(
        name,
        tuple(outputs),
        tuple(_source(each, order) for each in placed),
        computed(finished(tree.all_of(order.conditions))) if order.conditions else None,
        shape=Nest(_nest(order, finished).members),
        links={p.table.alias: tuple(e.way for e in p.lookups if isinstance(e.way, ComputedLink)) for p in placed},
        gates=_gates(placed, faults),
        position=branch.position,
    )
    _check_conditions(part, view)
    _check_size(BoundPart.of(part, tables))
    return part


def _without_alternative(node: tree.Expression, casts: Mapping[int, Type]) -> tree.Expression:
    if not isinstance(node, tree.Alternative):
        return node
    if node.column in casts:
        return tree.Cast(casts[node.column].name, operands=node.operands, position=node.position)
    return node.operands[0]


def _gates(placed: Sequence[Placed], faults: Faults) -> dict[Cell, Opaque]:
    """For each total that is sought in another table, the condition that fails if it has no value for a fault."""
    lookups = (lookup for each in placed for lookup in each.lookups)
    sought = ((cell, each.term.position) for each in lookups if (cell := each.sought) and cell in faults.cells)
    return {cell: computed(faults.guarded(tree.is_not_null(tree.Column(*cell, position=at)))) for cell, at in sought}


def _replacing_matches(placed: Sequence[Placed]) -> Rewrite:
    """A table has been matched just if a column by which it is joined is not NULL."""
    columns = {each.table.alias: each.lookups[0].column for each in placed if each.lookups}

    def replaced(node: tree.Expression) -> tree.Expression:
        if not isinstance(node, tree.Matched):
            return node
        return tree.is_not_null(tree.Column(node.alias, columns[node.alias], position=node.position))

    return lambda expression: expression.rewritten(replaced)


def _source(placed: Placed, order: Arranged) -> Source:
    if placed is order.members[0]:
        kind = JoinKind.MAIN
    else:
        kind = JoinKind.INNER if any(placed is member for member in order.members) else JoinKind.LEFT
    on = tuple(each.way for each in placed.lookups if isinstance(each.way, Equality))
    return Source(placed.table.name, placed.table.alias, kind, on, position=placed.table.position)


def _nest(order: Arranged, finished: Rewrite) -> Nest:
    members = (_nest(each, finished) if isinstance(each, Arranged) else each.table.alias for each in order.members)
    return Nest(tuple(members), tuple(computed(finished(term)) for term in order.conditions))


def _check_conditions(part: LoweredPart, view: View) -> None:
    for condition in (*part.shape.all_conditions(), *filter(None, [part.where])):
        if view.is_plain and opaque.is_volatile(condition):
            message = "this condition changes by itself, and no index can tell for which rows"
            fix = (
                "compare a column of a time type with the present time, as in"
                " placed > CurrentUtcTimestamp() - INTERVAL '1' DAY; or filter when reading the view"
            )
            raise CannotLower("volatile-condition", condition.position, message, fix)


def _check_size(part: BoundPart) -> None:
    try:
        part.select(["1"])
    except TooManyJoins:
        message = "too many LEFT JOINs here have conditions that depend on each other's tables"
        raise CannotLower("too-complex", part.part.position, message, "make a part of it a view of its own") from None
