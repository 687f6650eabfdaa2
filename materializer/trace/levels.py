"""A level's totals or windows, computed afresh from members that are held in memory."""

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from materializer.database import Key
from materializer.database.paging import Read
from materializer.language.sql.branches import MEMBER, Order, SortColumn
from materializer.planning.groups.plan import GroupPlan, recomputing
from materializer.planning.schema import Table
from materializer.planning.windows.plan import WindowPlan
from materializer.planning.yql import Query, quote
from materializer.trace.reading import Row, values_in
from materializer.view_kinds.groups.collecting import Collection
from materializer.view_kinds.groups.reading import GroupReader
from materializer.view_kinds.groups.summaries import Outcome
from materializer.view_kinds.sort_keys import sort_key
from materializer.view_kinds.windows.functions import Windows


class Outranked(NamedTuple):
    """A member that is beyond its partition's top, and its rank there."""

    member: Row
    rank: int


def _by(members: Sequence[Row], columns: Sequence[str]) -> dict[Key, list[Row]]:
    found = collections.defaultdict(list)
    for member in members:
        found[values_in(member, columns)].append(member)
    return found


def _bytes_in(order: Order, table: Table) -> Callable[[Row], bytes]:
    of_values = sort_key(order, table.columns)
    return lambda member: of_values(tuple(member.get(column.name) for column in table.columns))


def _in_order(members: Sequence[Row], order: Order, table: Table) -> list[Row]:
    """As an index has them, in which the table's key breaks ties."""
    return sorted(members, key=_bytes_in((*order, *(SortColumn(name, False, True) for name in table.key)), table))


async def totals_of(plan: GroupPlan, members: Sequence[Row], compute: Read) -> list[Row]:
    reader = GroupReader(plan)
    design = plan.design
    groups = _by(members, [column.name for column in design.keys])
    if plan.level.has_one_row:
        groups.setdefault((0,), [])
    recomputed = await _recomputed(plan, members, compute) if plan.recomputed and groups else {}
    folded = [column.name for column in design.member_columns]
    totals: list[Row] = []
    for group, own in groups.items():
        outcomes = dict(recomputed.get(group, {}))
        for collected in design.collected:
            collection = Collection(collected, 0)
            collection.take(
                [(each[collected.argument],) for each in _in_order(own, collected.order, plan.tables.members)]
            )
            outcomes[collected.name] = collection.outcome()
        summary = reader.arithmetic.summary([values_in(each, folded) for each in own])
        totals.append(dict(zip((c.name for c in plan.columns), reader.row(group, summary, outcomes), strict=True)))
    return totals


async def _recomputed(plan: GroupPlan, members: Sequence[Row], compute: Read) -> Mapping[Key, Mapping[str, Outcome]]:
    keys = plan.design.keys
    read = (each.column for expression in plan.recomputed.values() for each in expression.reads)
    names = tuple(dict.fromkeys([*(column.name for column in keys), *read, *filter(None, [plan.level.source_row])]))
    body = recomputing(plan.level, keys, plan.recomputed, f"AS_TABLE($members) AS {quote(MEMBER)}")
    query = Query(f"{body};", {"members": plan.tables.members.select(names)})
    [result] = await compute(query, {"members": [values_in(each, names) for each in members]})
    width = len(keys)
    return {row[:width]: dict(zip(plan.recomputed, map(Outcome, row[width:]), strict=True)) for row in result.tuples()}


def windows_of(plan: WindowPlan, members: Sequence[Row]) -> tuple[list[Row], list[Outranked]]:
    """`members` are whole partitions."""
    design = plan.design
    table = plan.tables.members
    windows = Windows(design, table.select(plan.members.columns))
    bytes_of = _bytes_in(design.windowing.order, table)
    rows: list[Row] = []
    outranked: list[Outranked] = []
    for partition in _by(members, [column.name for column in design.partition]).values():
        ordered = _in_order(partition, design.windowing.order, table)
        filled = ({**each, design.sort: bytes_of(each)} if design.sort else each for each in ordered)
        values = [values_in(each, plan.members.columns) for each in filled]
        rows += (dict(zip((c.name for c in plan.columns), row, strict=True)) for row in windows.rows(values))
        if top := design.windowing.top:
            ranked = zip(ordered, windows.places(values).ranks(top.rank), strict=True)
            outranked += (Outranked(member, rank) for member, rank in ranked if rank > top.count)
    return rows, outranked
