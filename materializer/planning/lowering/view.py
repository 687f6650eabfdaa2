"""Lowering one view, with the one question that takes the server: the types of a UNION ALL that is read from."""

import collections
from collections.abc import Awaitable, Callable, Mapping, Sequence

import attrs

from materializer.language.sql.branches import Branch
from materializer.language.sql.folding import fold
from materializer.language.syntax import Part, View
from materializer.language.tree import Statement
from materializer.planning.findings import Finding, stops_planning
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.lowered import LoweredPart
from materializer.planning.joins.source_checks import check_sources
from materializer.planning.joins.table_design import common_type
from materializer.planning.lowering import parts
from materializer.planning.outputs import selectable
from materializer.planning.schema import Table, Type

WithTypes = Callable[[BoundPart, list[Finding]], Awaitable[BoundPart]]
"""Gives a part the types of its outputs, or else adds problems to the list."""


def checked_branches(sql: Statement, tables: Mapping[str, Table], found: list[Finding]) -> Sequence[Branch]:
    """The query's branches, unless a problem has been added to `found`. `tables` are its sources, by name."""
    present = {name: selectable(column.name for column in table.columns) for name, table in tables.items()}
    folded = fold(sql, None if sql.binding else present)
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
