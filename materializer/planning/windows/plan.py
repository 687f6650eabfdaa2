"""`WindowPlan`: the plan of the step that keeps a level's windows from its members."""

import functools
from collections.abc import Iterator

import attrs

from materializer.language.syntax import JoinKind, Source, View
from materializer.planning.access import Nulls, Pager, lookup
from materializer.planning.findings import Finding, finding
from materializer.planning.groups.levels import WindowLevel
from materializer.planning.groups.ordered_members import OrderedMembers, selector_filters
from materializer.planning.notices import Notices
from materializer.planning.plan import Dependencies, Statement, Traits, ViewPlan
from materializer.planning.schema import Table
from materializer.planning.walks import Walk
from materializer.planning.windows.design import WindowsDesign
from materializer.tuning import PlanLimits


@attrs.frozen
class WindowTables:
    """The helper tables of one level. `moves` has the notices of its members, and `notices` those of its windows."""

    members: Table
    moves: Table
    windows: Table
    notices: Table


class WindowPlan(ViewPlan):
    """The plan of a level's windows. Its unit is a partition, with which the key of its table starts.

    Attributes:
        members: The queries for a partition's members.
        partitions: Pages of the members' partitions. One that has many members is listed many times, but in one page.
        stored_partitions: The same for its own table.
        owned: The query from partitions to the rows that its table has of them. It stops beyond `most_rows`.
    """

    def __init__(
        self, view: View, level: WindowLevel, design: WindowsDesign, tables: WindowTables, limits: PlanLimits
    ) -> None:
        partition = tuple(column.name for column in design.partition)
        self.route_name = f"windows{level.number}"
        self.moves = Notices(tables.moves, f"members {level.number}")
        self.notices = Notices(tables.notices, level.table_name)
        walk = Walk(
            route=self.route_name,
            part=self.route_name,
            source=Source(self.moves.subject, "members", JoinKind.MAIN, position=level.windowing.position),
            table=tables.members,
            columns=partition,
            steps=(),
            starts_at_units=True,
            constants=(),
            current=None,
            used_columns=frozenset(column.name for column in tables.members.columns),
        )
        traits = Traits(keys_give_units=level.windowing.top is not None, takes_ranges=False, units_cover_table=True)
        natural = attrs.evolve(tables.windows, columns=design.table.columns)
        super().__init__(view, tables.windows, natural, Dependencies((), frozenset(), ()), [walk], traits)
        self.level = level
        self.design = design
        self.tables = tables
        self.limits = limits
        self.members = OrderedMembers(tables.members, design.partition, design.sort, design.read, limits.most_rows)
        self.partitions = Pager(self.members.access.source("t"), design.partition)
        self.stored_partitions = Pager(Pager.of(self.target).source, design.partition)
        names = [column.name for column in self.columns]
        self.owned = lookup(self.target, partition, names, tail=f"LIMIT {limits.most_rows + 1}")
        self.owned_pages = functools.cache(self._owned_pages)

    def _owned_pages(self, nulls: Nulls) -> Pager:
        names = [column.name for column in self.columns]
        return Pager.of(self.target, names, selector_filters(self.design.partition, nulls))

    def check(self) -> Iterator[Finding]:
        windowing = self.level.windowing
        if windowing.top is None:
            rows = "its partition" if windowing.partition else "the query"
            most = self.limits.most_rows_in_a_partition
            message = f"each change reads all the rows of {rows}, which may be {most:,} at most"
            yield finding("whole-partition", windowing.position, message)

    def statements(self) -> Iterator[Statement]:
        no_nulls = (False,) * len(self.design.partition)
        yield Statement("write a notice of the changed members", self.moves.add)
        is_keyed = bool(no_nulls)  # Otherwise it reads from the start of an index on purpose.
        if self.level.windowing.top:
            yield Statement("read the first rows of a partition", self.members.firsts(no_nulls, 1), hot=is_keyed)
        else:
            yield Statement("read partitions", self.members.of_several.plain, hot=is_keyed)
        yield Statement("read the stored rows of partitions", self.owned.plain, hot=is_keyed)
        yield Statement("write windows", self.upsert)
        yield Statement("delete windows", self.delete)
        yield Statement("write a notice of the changed windows", self.notices.add)
