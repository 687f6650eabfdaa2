"""Reading a view's clock, and the rows that cross between two of its times. Each call is one attempt."""

from typing import NamedTuple

from materializer.database import Key
from materializer.database.paging import Read, page, project
from materializer.database.values import RANGES
from materializer.planning.clock.plan import ClockPlan, WatchedColumn
from materializer.planning.conversion import microseconds_in


class Reading(NamedTuple):
    """The server's time, and the clock's row. `now` and `position` are None if that is missing."""

    present: int
    now: int | None
    position: int | None

    def is_far_ahead(self, most_skew: float) -> bool:
        """Whether some node's clock has once been wrong. The stored time would then stand still until that time."""
        return (self.now or 0) > self.present + most_skew * 1_000_000


class Crossed(NamedTuple):
    """The values of a column for which a comparison may have changed. With none, it may have for any row."""

    watched: WatchedColumn
    values: range | None


async def look(read: Read, plan: ClockPlan) -> Reading:
    present, stored = await read(plan.look, {})
    return Reading(*present.tuples()[0], *next(iter(stored.tuples()), (None, None)))


async def crossed_between(read: Read, plan: ClockPlan, before: int, after: int) -> list[Crossed]:
    """The ranges that may hold a row. A bound that is beyond its type is NULL, and so is then the comparison."""
    if before >= after:
        return []
    [result] = await read(plan.bounds, {"before": before, "after": after})
    pairs = zip(result.tuples()[0], result.columns, strict=True)
    bounds = [None if value is None else value * microseconds_in(column.type) for value, column in pairs]
    crossed = []
    for watched, first, last in zip(plan.watched, bounds[::2], bounds[1::2], strict=True):
        if first is None or last is None:
            crossed += [Crossed(watched, None)] if first != last else []
            continue
        least, greatest = RANGES[watched.crossing.column.type.name]
        values = watched.crossing.crossed(first, last)
        if values := range(max(values.start, least), min(values.stop, greatest + 1)):
            crossed.append(Crossed(watched, values))
    return crossed


async def crossing_keys(
    read: Read, watched: WatchedColumn, values: range, most: int, cursor: Key | None
) -> tuple[list[Key], Key | None]:
    """A page of the keys of the rows that have these values."""
    pager = watched.pager
    rows, following = await page(read, pager, cursor, most, {"first": values.start, "last": values.stop - 1})
    return project(rows, pager.columns, watched.walk.table.key), following
