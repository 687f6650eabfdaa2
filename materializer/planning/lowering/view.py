"""Lowering one view, with the one question that takes the server: the types of a UNION ALL that is read from."""

import collections
from collections.abc import Awaitable, Callable, Mapping, Sequence

import attrs

from materializer.language.sql.folding import Branch, fold
from materializer.language.syntax import Part, View
from materializer.language.tree import Statement
from materializer.planning.findings import Finding, stops_planning
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.table_design import common_type
from materializer.planning.lowering import parts
from materializer.planning.lowering.expressions import CannotLower
from materializer.planning.outputs import selectable
from materializer.planning.schema import Table, Type

WithTypes = Callable[[BoundPart, list[Finding]], Awaitable[BoundPart]]
"""Gives a part the types of its outputs, or else adds problems to the list."""


async def lower_view(
    view: View, sql: Statement, tables: Mapping[str, Table], with_types: WithTypes, found: list[Finding]
) -> list[Part]:
    """The view's parts, or none if a problem has been added to `found`. `tables` are its sources, by name."""
    present = {name: selectable(column.name for column in table.columns) for name, table in tables.items()}
    folded = fold(sql, None if sql.binding else present)
    found += map(Finding, folded.problems)
    unknown = list(dict.fromkeys(parts.check_columns(folded.branches, tables)))
    found += map(_mended_by_a_deploy, unknown) if unknown and _fits_afresh(sql, present, tables) else unknown
    if stops_planning(found):
        return []
    try:
        branches = parts.with_union_literals(folded.branches, tables)
        casts = await _union_casts(view, branches, tables, with_types, found)
        return [] if stops_planning(found) else parts.lowered(view, branches, tables, casts)
    except CannotLower as refusal:
        found.append(refusal.finding)
        return []


def _fits_afresh(sql: Statement, present: Mapping[str, Sequence[str]], tables: Mapping[str, Table]) -> bool:
    branches = fold(sql, present).branches
    return bool(branches) and not any(parts.check_columns(branches, tables))


def _mended_by_a_deploy(found: Finding) -> Finding:
    fix = "the view was deployed with that column: `materializer apply` rebuilds it for the tables as they are"
    return Finding(attrs.evolve(found.problem, fix=fix))


async def _union_casts(
    view: View, branches: Sequence[Branch], tables: Mapping[str, Table], with_types: WithTypes, found: list[Finding]
) -> list[dict[int, Type]]:
    """For each branch, the columns of unions in which it must take another type.

    What reads a union is computed in each branch apart. With no cast, `x / 2` would round in one and not in the next.
    """
    types: list[dict[int, Type]] = []
    for branch in branches:
        values = parts.union_values(branch)
        own = {}
        if values:
            bare = parts.lowered_part(view, parts.with_outputs(branch, values), "", tables, {})
            part = await with_types(BoundPart.of(parts.unfiltered(bare), tables), found)
            if stops_planning(found):
                return []
            own = {value.column: part.output_type(name) for value, name in zip(values, part.outputs, strict=True)}
        types.append(own)
    by_column = collections.defaultdict(list)
    for column, kind in (item for own in types for item in own.items() if item[1].name != "Null"):
        by_column[column].append(kind)
    common = {column: common_type(kinds) for column, kinds in by_column.items()}
    return [{at: common[at] for at, kind in own.items() if common.get(at, kind).name != kind.name} for own in types]
