"""`ClockPlan`: a view's stored clock, and the queries for the rows that cross as it moves."""

from collections.abc import Iterator, Sequence

import attrs

from materializer.planning.access import Access, Filter, Pager, best_access
from materializer.planning.clock.comparisons import CLOCK, NOW
from materializer.planning.clock.crossings import Crossing, crossings_of
from materializer.planning.findings import Finding
from materializer.planning.index_checks import check_index
from materializer.planning.joins.plan import JoinPlan
from materializer.planning.notices import upsert_of
from materializer.planning.plan import Statement, ViewPlan
from materializer.planning.schema import Table, Type
from materializer.planning.walks import Walk
from materializer.planning.yql import Query, quote


@attrs.frozen(eq=False)
class WatchedColumn:
    """A crossing in one step. `pager` has the keys of the rows from `$first` to `$last`, which `walk` leads on from."""

    crossing: Crossing
    walk: Walk
    access: Access
    pager: Pager


class ClockPlan:
    """It raises CannotLower.

    Attributes:
        look: The query for the server's time, and then the clock's row.
        bounds: The query for each watched column's bound at the time `$before`, and at the time `$after`.
    """

    def __init__(self, table: Table, steps: Sequence[ViewPlan]) -> None:
        self.table = table
        self.watched = [each for step in steps if isinstance(step, JoinPlan) for each in _watched_columns(step)]
        self.look = Query(
            "SELECT CurrentUtcTimestamp() AS present;\n"
            f"SELECT {quote(NOW)}, `position` FROM {quote(table.path)} WHERE id = 0;"
        )
        self.set = upsert_of(table, "clock", CLOCK.columns)
        times = ("before", "after")
        values = (
            f"{each.crossing.bound_at(f'${time}')} AS {time}{number}"
            for number, each in enumerate(self.watched)
            for time in times
        )
        self.bounds = Query(f"SELECT {', '.join(values)};", dict.fromkeys(times, Type("Timestamp")))

    def statements(self) -> Iterator[Statement]:
        yield Statement("read the clock", self.look, hot=False)
        yield Statement("move the clock", self.set, hot=False)
        yield Statement("compute the times that rows have crossed", self.bounds, hot=False)
        for each in self.watched:
            yield Statement(
                f"find the rows of {each.walk.alias} that have crossed", each.pager.variant(None), hot=False
            )

    def check(self) -> Iterator[Finding]:
        for each in self.watched:
            columns = (each.crossing.column.name,)
            yield from check_index(each.walk.source, each.access, columns, "finding the rows whose time has come")


def clock_of(plan: ViewPlan) -> ClockPlan | None:
    """That of a view, if it has one. It raises CannotLower unless the view has been planned."""
    table = next((each.table for each in plan.helper_tables if each.role.startswith("clock")), None)
    return ClockPlan(table, plan.steps) if table else None


def _watched_columns(step: JoinPlan) -> Iterator[WatchedColumn]:
    for part in step.parts:
        for crossing in dict.fromkeys(crossings_of(part)):
            walk = next(each for each in step.walks if (each.part, each.alias) == (part.part.alias, crossing.alias))
            column = crossing.column
            filters = [Filter(column.name, ">=", "first", column.type), Filter(column.name, "<=", "last", column.type)]
            access = best_access(walk.table, [column.name])
            yield WatchedColumn(crossing, walk, access, Pager.of(walk.table, walk.table.key, filters, access))
