"""Lowering one view, with the questions that take the server: the types in a UNION ALL and in a document."""

import collections
from collections.abc import Awaitable, Callable, Mapping, Sequence

import attrs

from materializer.language import tree
from materializer.language.sql.branches import Branch
from materializer.language.sql.folding import fold
from materializer.language.syntax import Part, View
from materializer.language.tree import Statement
from materializer.planning.findings import Finding, stops_planning
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.lowered import LoweredPart
from materializer.planning.joins.source_checks import check_sources
from materializer.planning.joins.table_design import common_type
from materializer.planning.lowering import documents, parts
from materializer.planning.lowering.expressions import CannotLower
from materializer.planning.outputs import selectable
from materializer.planning.schema import Table, Type

WithTypes = Callable[[BoundPart, list[Finding]], Awaitable[BoundPart]]
"""Gives a part the types of its outputs, or else adds problems to the list."""


def checked_branches(sql: Statement, tables: Mapping[str, Table], found: list[Finding]) -> Sequence[Branch]:
    """The query's branches, unless a problem has been added to `found`. `tables` are its sources, by name."""
    present = {name: selectable(column.name for column in table.columns) for name, table in tables.items()}
    keys = {name: {each.name: each.type.optional for each in table.key_columns} for name, table in tables.items()}
    folded = fold(sql, None if sql.binding else present, keys)
    found += map(Finding, folded.problems)
    unknown = list(dict.fromkeys(parts.check_columns(folded.branches, tables)))
    found += map(_mended_by_a_deploy, unknown) if unknown and _fits_afresh(sql, present, tables) else unknown
    return folded.branches


async def typed_parts(
    view: View,
    branches: Sequence[Branch],
    tables: Mapping[str, Table],
    with_types: WithTypes,
    found: list[Finding],
    adapt: Callable[[LoweredPart], LoweredPart] = lambda part: part,
) -> list[BoundPart]:
    """The parts for some branches, unless a problem stops the planning. It may raise CannotLower."""
    branches = parts.with_union_literals(branches, tables)
    casts = await _union_casts(view, branches, tables, with_types, found)
    if stops_planning(found):
        return []
    pairs = zip(branches, casts, strict=True)
    branches = [await _with_json_types(view, branch, tables, own, with_types, found) for branch, own in pairs]
    if stops_planning(found):
        return []
    return await bound_parts(parts.lowered(view, branches, tables, casts, adapt), tables, with_types, found)


async def bound_parts(
    unbound: Sequence[Part], tables: Mapping[str, Table], with_types: WithTypes, found: list[Finding]
) -> list[BoundPart]:
    """The parts with the types of their outputs, unless a problem stops the planning."""
    found += [each for part in unbound for each in check_sources(part, tables)]
    if stops_planning(found):
        return []
    return [await with_types(BoundPart.of(part, tables), found) for part in unbound]


def _fits_afresh(sql: Statement, present: Mapping[str, Sequence[str]], tables: Mapping[str, Table]) -> bool:
    branches = fold(sql, present).branches
    return bool(branches) and not any(parts.check_columns(branches, tables))


def _mended_by_a_deploy(found: Finding) -> Finding:
    fix = "the view was deployed with that column: `materializer apply` rebuilds it for the tables as they are"
    return Finding(attrs.evolve(found.problem, fix=fix))


async def _types_of(
    view: View,
    branch: Branch,
    values: Sequence[tree.Expression],
    tables: Mapping[str, Table],
    casts: Mapping[int, Type],
    with_types: WithTypes,
    found: list[Finding],
) -> list[Type]:
    """The types of some values of a branch, unless a problem stops the planning."""
    if not values:
        return []
    bare = parts.lowered_part(view, parts.with_outputs(branch, values), "", tables, casts)
    part = await with_types(BoundPart.of(parts.unfiltered(bare), tables), found)
    return [] if stops_planning(found) else list(map(part.output_type, part.outputs))


async def _with_json_types(
    view: View,
    branch: Branch,
    tables: Mapping[str, Table],
    casts: Mapping[int, Type],
    with_types: WithTypes,
    found: list[Finding],
) -> Branch:
    """The branch, with the type of each value in its documents. No type depends on those within a document."""
    texts = [node for node in branch.nodes() if isinstance(node, tree.JsonText)]
    values = list(dict.fromkeys(node.operands[0] for node in texts))
    kinds = await _types_of(view, branch, values, tables, casts, with_types, found)
    if not kinds:
        return branch
    types = dict(zip(values, kinds, strict=True))

    def typed(node: tree.Expression) -> tree.Expression:
        with_operands = attrs.evolve(node, operands=tuple(map(typed, node.operands)))
        if not isinstance(with_operands, tree.JsonText):
            return with_operands
        kind = types[node.operands[0]]
        if not documents.has_json_form(kind.name):
            fix = "CAST it to a type that a column can have, or make JSON of it with Yson::SerializeJson"
            raise CannotLower("type-mismatch", node.position, f"a {kind.name} has no JSON form", fix)
        return attrs.evolve(with_operands, type=kind.name)

    outputs = tuple(attrs.evolve(each, expression=typed(each.expression)) for each in branch.outputs)
    return Branch(branch.block.rewritten(typed), outputs, branch.position)


async def _union_casts(
    view: View, branches: Sequence[Branch], tables: Mapping[str, Table], with_types: WithTypes, found: list[Finding]
) -> list[dict[int, Type]]:
    """For each branch, the columns of unions in which it must take another type.

    What reads a union is computed in each branch apart. With no cast, `x / 2` would round in one and not in the next.
    """
    types: list[dict[int, Type]] = []
    for branch in branches:
        values = parts.union_values(branch)
        kinds = await _types_of(view, branch, values, tables, {}, with_types, found)
        if stops_planning(found):
            return []
        types.append({value.column: kind for value, kind in zip(values, kinds, strict=True)})
    by_column = collections.defaultdict(list)
    for column, kind in (item for own in types for item in own.items() if item[1].name != "Null"):
        by_column[column].append(kind)
    common = {column: common_type(kinds) for column, kinds in by_column.items()}
    return [{at: common[at] for at, kind in own.items() if common.get(at, kind).name != kind.name} for own in types]
