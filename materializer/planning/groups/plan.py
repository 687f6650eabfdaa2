"""`GroupPlan`: the plan of the step that keeps a level's totals from its members."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs

from materializer.language import tree
from materializer.language.sql import functions
from materializer.language.sql.branches import MEMBER
from materializer.language.syntax import View
from materializer.planning.access import (
    Access,
    KeyedQuery,
    Nulls,
    Pager,
    best_access,
    column_of,
    index_orders,
    keyed_source,
    lookup,
    named,
    select,
)
from materializer.planning.groups.levels import Level
from materializer.planning.groups.ordered_members import OrderedMembers, index_in_order, selector_filters, sort_columns
from materializer.planning.groups.totals import COUNTED, Extreme, TotalsDesign
from materializer.planning.notices import Notices, delete_of, upsert_of
from materializer.planning.opaque import Computed, pasted
from materializer.planning.plan import Dependencies, Statement, Traits, ViewPlan
from materializer.planning.schema import Column, Index, Table, Type
from materializer.planning.yql import Query, quote
from materializer.tuning import PlanLimits

DELTA_COLUMNS = (Column("group_key", Type("Utf8")), Column("id", Type("Utf8")), Column("delta", Type("String")))

_UNREPEATABLE = ("list", "median", "percentile", "mode", "top", "bottom", "histogram", "random", "udaf", "by")
"""Parts of the names of aggregates whose result may depend on the order in which the rows are read."""

_Rows = Callable[[Sequence[str]], str]
"""Gives the SELECT of some columns of the members of the groups in `$keys`."""


@attrs.frozen
class LevelTables:
    """The helper tables of one level."""

    members: Table
    deltas: Table
    totals: Table
    notices: Table


def selector_columns(design: TotalsDesign, members: Table) -> tuple[Column, ...]:
    """The columns by which the members that count in one group are found."""
    return (*design.keys, *filter(None, [members.column(COUNTED)]))


def member_indexes(design: TotalsDesign, members: Table, recomputed_from: Sequence[str]) -> tuple[Index, ...]:
    """An index for each order in which a group's members are read, unless the table's own key has that order."""
    selector = tuple(column.name for column in selector_columns(design, members))
    orders = {f"by_{each.by.name}": (*selector, each.by.name) for each in design.extremes if each.by}
    covers = {"by_group": list(recomputed_from)}
    sorts = sort_columns([each.order for each in design.collected])
    for each in design.collected:
        name = f"by_{sorts.get(each.order, 'group')}"
        orders[name] = (*selector, sorts[each.order]) if each.order else selector
        covers.setdefault(name, []).append(each.argument)
    if recomputed_from or not orders or any(each.by is None for each in design.extremes):
        orders["by_group"] = selector
    return tuple(
        index
        for name, columns in orders.items()
        for index in index_in_order(members, name, columns, covers.get(name, ()))
    )


def recomputing(level: Level, keys: Sequence[Column], expressions: Mapping[str, Computed], members: str) -> str:
    """A SELECT of each group's keys and recomputed values, from a source of members under the alias `MEMBER`."""
    values = [f"{pasted(expression)} AS {quote(name)}" for name, expression in expressions.items()]
    conditions = [column_of(MEMBER, level.source_row)] if level.source_row else []
    if level.has_one_row:
        return select([f"0 AS {quote(keys[0].name)}", *values], [members], conditions)
    grouped = ", ".join(column_of(MEMBER, column.name) for column in keys)
    return select(
        [*named(MEMBER, (column.name for column in keys)), *values], [members], conditions, f"GROUP BY {grouped}"
    )


class GroupPlan(ViewPlan):
    """The plan of a level's totals. Its unit is a group, which is also the key of its table.

    Attributes:
        selector: The members' columns that hold a group, and with SKIP_DELETES whether the member counts.
        keeps_empty_groups: Whether a group's row stays once it has no members.
        members_of: The query from selectors to members, in the design's `member_columns`. It stops beyond `most_rows`.
        groups: Pages of the members' groups. One that has many members is listed many times, but in one page.
        standings: The query from groups, each after its JSON, to their deltas and then their totals.
        recompute: The query from selectors to groups with their recomputed values, if there are such.
        collecting: For each aggregate that is collected, the queries for its members.
    """

    def __init__(
        self,
        view: View,
        level: Level,
        design: TotalsDesign,
        tables: LevelTables,
        recomputed: Mapping[str, Computed],
        limits: PlanLimits,
        *,
        keeps_empty_groups: bool,
    ) -> None:
        volatile = frozenset(name for name in recomputed if is_unrepeatable(recomputed[name]))
        traits = Traits(
            volatile_columns=volatile,
            approximate_columns=frozenset(recomputed),
            takes_ranges=False,
            units_cover_table=True,
        )
        natural = attrs.evolve(tables.totals, columns=design.columns)
        super().__init__(view, tables.totals, natural, Dependencies((), frozenset(), ()), (), traits)
        self.level = level
        self.design = design
        self.tables = tables
        self.recomputed = recomputed
        self.keeps_empty_groups = keeps_empty_groups or level.has_one_row
        self.most_rows = limits.most_rows
        self.most_in_a_snapshot = limits.most_members_in_a_snapshot
        self.selector = selector_columns(design, tables.members)
        self._selector_names = tuple(column.name for column in self.selector)
        self._group_access = self._access(None)

        names = [column.name for column in design.member_columns]
        self.members_of = self._keyed(lambda rows: f"{rows(names)}\nLIMIT {self.most_rows + 1};")
        self.groups = Pager(self._group_access.source("t"), design.keys)
        self.recompute = self._keyed(self._recomputing) if recomputed else None
        self.standings = KeyedQuery([each.type for each in (DELTA_COLUMNS[0], *design.keys)], self._standings)
        self.add_deltas = upsert_of(tables.deltas, "deltas", DELTA_COLUMNS)
        self.delete_deltas = delete_of(tables.deltas, "folded")
        self.notices = Notices(tables.notices, level.table_name)
        sorts = sort_columns([each.order for each in design.collected])
        self.collecting = {
            each: OrderedMembers(tables.members, self.selector, sorts.get(each.order), [each.argument], self.most_rows)
            for each in design.collected
        }
        self.member_pages = functools.cache(self._member_pages)
        self.seek = functools.cache(self._seek)

    def _access(self, extreme: Extreme | None) -> Access:
        """The way to a group's members in the order of an extreme, or in any order."""
        members = self.tables.members
        wanted = self._selector_names
        if extreme:
            wanted = tuple(dict.fromkeys([*wanted, *(column.name for column in extreme.ranked)]))
        fitting = {index: order for index, order in index_orders(members).items() if order[: len(wanted)] == wanted}
        index = min(fitting, key=lambda name: (name is not None, name != "by_group"))
        return Access(members, index, fitting[index], complete=True)

    def _keyed(self, body: Callable[[_Rows], str]) -> KeyedQuery:
        def variant(nulls: Nulls) -> str:
            columns = [column_of("t", name) for name in self._selector_names]
            sources, conditions = keyed_source(self._group_access.source("t"), columns, nulls)
            return body(lambda names: select(named("t", names), sources, conditions))

        return KeyedQuery([column.type for column in self.selector], variant)

    def _standings(self, nulls: Nulls) -> str:
        deltas = lookup(self.tables.deltas, ("group_key",), [column.name for column in DELTA_COLUMNS]).plain.body
        keys = [column_of("t", column.name) for column in self.design.keys]
        values = [f"sys_keys.sys_k{at + 1}" for at in range(len(keys))]
        sources, conditions = keyed_source(
            best_access(self.target, self.target.key).source("t"), keys, nulls[1:], values
        )
        return f"{deltas}\n{select(named('t', (column.name for column in self.columns)), sources, conditions)};"

    def _recomputing(self, rows: _Rows) -> str:
        read = (read.column for expression in self.recomputed.values() for read in expression.reads)
        names = dict.fromkeys(
            [*(column.name for column in self.design.keys), *read, *filter(None, [self.level.source_row])]
        )
        members = f"(\n{rows(list(names))}\n) AS {quote(MEMBER)}"
        return recomputing(self.level, self.design.keys, self.recomputed, members) + ";"

    def _member_pages(self, nulls: Nulls) -> Pager:
        names = [column.name for column in self.design.member_columns]
        return Pager.of(self.tables.members, names, selector_filters(self.selector, nulls), self._group_access)

    def _seek(self, extreme: Extreme, nulls: Nulls) -> Query:
        """The query for one group's extreme. YDB stops at a LIMIT only if ORDER BY has the index's columns."""
        access = self._access(extreme)
        filters = selector_filters(self.selector, nulls)
        conditions = [each.condition for each in filters]
        if extreme.by and extreme.by.type.optional:
            conditions.append(f"{column_of('t', extreme.by.name)} IS NOT NULL")
        direction = " DESC" if extreme.is_highest else ""
        tail = f"ORDER BY {', '.join(quote(name) + direction for name in access.order)}\nLIMIT 1;"
        names = dict.fromkeys([*(column.name for column in extreme.columns), *access.order])
        parameters = {each.parameter: each.type.nullable(False) for each in filters if each.has_parameter}
        return Query(select(named("t", names), [access.source("t")], conditions, tail), parameters)

    def statements(self) -> Iterator[Statement]:
        no_nulls = (False,) * len(self.selector)
        yield Statement("write deltas", self.add_deltas)
        yield Statement("read the deltas and totals of groups", self.standings.plain)
        for extreme in self.design.extremes:
            which = (
                f"{'highest' if extreme.is_highest else 'lowest'} {extreme.by.name}" if extreme.by else "first member"
            )
            yield Statement(f"seek a group's {which}", self.seek(extreme, no_nulls))
        if self.recompute:
            yield Statement("recompute groups", self.recompute.plain)
        for collected, members in self.collecting.items():
            yield Statement(f"read the values of {collected.written}", members.of_several.plain)
        yield Statement("recount groups", self.members_of.plain)
        yield Statement("write totals", self.upsert)
        yield Statement("delete totals", self.delete)
        yield Statement("delete the folded deltas", self.delete_deltas)
        yield Statement("write a notice of the changed totals", self.notices.add)


def is_unrepeatable(expression: Computed) -> bool:
    calls = [node for node in expression.tree.nodes() if isinstance(node, tree.Call) and functions.is_aggregate(node)]
    return any(part in functions.normal_name(call) for call in calls for part in _UNREPEATABLE)
