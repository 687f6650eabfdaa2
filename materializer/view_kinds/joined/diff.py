"""What the view should hold for some units, and which of its rows they own but no longer give. Reads only."""

import collections
from collections.abc import Mapping, Sequence

import attrs

from materializer.batches import chunks
from materializer.database import Database, Key, ResultTooLarge, Rows, TransientError
from materializer.database.batch_size import BatchSize
from materializer.database.paging import (
    Read,
    fetch,
    is_too_large,
    is_too_much,
    nulls_of,
    numbered,
    page,
    page_rows,
    project,
    reader,
    sparing,
    without_nulls,
)
from materializer.errors import DatabaseError
from materializer.planning.ownership import Ownership
from materializer.planning.plan import ViewPlan
from materializer.planning.routes import MOST_ROWS, Route
from materializer.planning.slices import Slices
from materializer.planning.yql import Query
from materializer.store.context import Context

_LEAST_SLICE = 3
"""Slices overlap by a row, so one of fewer would hardly move on."""


@attrs.frozen(eq=False)
class ViewReader:
    """A view's plan, and the ways to read its sources and its table, which may be in another database."""

    plan: ViewPlan
    db: Database
    sources: Read
    table: Read
    compute: Read
    """For queries that read no table and may fail. It is never part of a longer transaction."""
    in_transaction: bool = False
    """Whether `sources` reads in a transaction, which any failure ends."""
    _sizes: dict[object, BatchSize] = attrs.field(factory=lambda: collections.defaultdict(BatchSize))

    @classmethod
    async def open(cls, context: Context, plan: ViewPlan) -> "ViewReader":
        db, seconds = await context.database(plan.view.destination), context.settings.query_seconds
        sources = reader(context.db, seconds)
        return cls(plan, db, sources, reader(db, seconds), sources)

    def batch_size(self, of: object) -> BatchSize:
        """What has been learnt about the results of one query of the plan."""
        return self._sizes[of]

    def keys_of(self, rows: Rows) -> list[Key]:
        return rows.tuples(self.plan.key_positions)


@attrs.frozen
class Survey:
    """`stale` keys need not be in the view. `keys` are those of `rows`, unless nothing needed them."""

    rows: Rows
    stale: Sequence[Key] = ()
    keys: Sequence[Key] | None = None


class TooManyRows(Exception):
    """`unit` is the one with most of them, if it could be told."""

    def __init__(self, route: Route, keys: Sequence[Key]) -> None:
        unit, count = collections.Counter(map(route.invert, keys)).most_common(1)[0] if keys else (None, 0)
        self.unit = unit if count > MOST_ROWS // 2 else None


async def estimate_main_rows(db: Database, plan: ViewPlan) -> int:
    return sum([await db.estimate_rows(part.main.table.path) for part in plan.parts])


def stale_keys(owned: Sequence[Key], given: Sequence[Key]) -> list[Key]:
    kept = set(given)
    return [key for key in owned if key not in kept]


async def survey(view: ViewReader, route: Route, units: Sequence[Key]) -> Survey:
    try:
        return await _survey(view, route, units)
    except DatabaseError as error:
        can_be_sliced = len(units) == 1 and not route.at_most_one_row
        if is_too_large(error):
            view.batch_size(route.rows).note_too_large(len(units), error)
        if is_too_much(error) if can_be_sliced else is_too_large(error) and len(units) > 1:
            raise TooManyRows(route, ()) from error
        raise


def smaller_batches(view: ViewReader, route: Route, units: Sequence[Key]) -> list[Sequence[Key]]:
    """After TooManyRows: halves, or as many more parts as the width of the rows calls for."""
    return list(chunks(units, view.batch_size(route.rows).within((len(units) + 1) // 2)))


async def _survey(view: ViewReader, route: Route, units: Sequence[Key]) -> Survey:
    rows = await fetch(view.sources, route.rows, units, bounded=True)
    view.batch_size(route.rows).note(len(units), rows)
    if route.at_most_one_row and route.ownership is Ownership.COMPUTED and len(rows) == len(units):
        return Survey(rows)
    keys = view.keys_of(rows)
    if len(keys) > MOST_ROWS and not route.at_most_one_row:
        raise TooManyRows(route, keys)
    if view.plan.keeps_rows:
        return Survey(rows, (), keys)
    owned = await locate(view, route, units)
    if route.owned:
        owned = (await fetch(view.table, route.owned, owned)).tuples()
        if len(owned) > MOST_ROWS:
            raise TooManyRows(route, owned)
    return Survey(rows, stale_keys(owned, keys), keys)


async def survey_slice(view: ViewReader, route: Route, unit: Key, cursor: Key | None) -> tuple[Survey, Key | None]:
    """The same for one unit's view keys after `cursor`, as many as fit in memory, and the next cursor."""
    size = view.batch_size(route)
    while True:
        count = max(_LEAST_SLICE, size.within(MOST_ROWS // 5 if route.slices else MOST_ROWS // 2))
        try:
            found, end = await _survey_slice(view, route, unit, cursor, count)
        except DatabaseError as error:
            # Without `slices`, the server joins all the rows whatever the count.
            if count == _LEAST_SLICE or not (
                is_too_large(error) if route.slices else isinstance(error, ResultTooLarge)
            ):
                raise
            size.note_too_large(count, error)
            if view.in_transaction:
                raise TransientError(str(error), error.status) from error
            continue
        size.note(len(found.rows), found.rows)
        return attrs.evolve(found, stale=()) if view.plan.keeps_rows else found, end


async def _survey_slice(
    view: ViewReader, route: Route, unit: Key, cursor: Key | None, count: int
) -> tuple[Survey, Key | None]:
    async def read_whatever_the_size(query: Query, values: Mapping[str, object]) -> list[Rows]:
        return await view.sources(attrs.evolve(query, is_bounded=False), values)

    read = read_whatever_the_size if count == _LEAST_SLICE else view.sources
    owned = await locate(view, route, [unit])
    if route.slices and owned and None not in (*unit, *owned[0]):
        return await _survey_page(attrs.evolve(view, sources=read), route.slices, unit, owned[0], cursor, count)
    # Nothing tells which source rows give the next view keys, so the server joins them all and sorts.
    pager, values = route.row_pages(nulls_of(unit)), {"keys": [without_nulls(unit)]}
    rows, end = await page_rows(read, pager, cursor, count, values, whole=True)
    keys = view.keys_of(rows)
    if route.owned and owned:
        pager, values = route.owned_pages(nulls_of(owned[0])), {"keys": [without_nulls(owned[0])]}
        stored, stored_end = await page_rows(view.table, pager, cursor, MOST_ROWS, values, until=end)
        owned, end = stored.tuples(), stored_end or end
    elif cursor is not None:
        owned = []
    return Survey(rows, stale_keys(owned, keys), keys), end


async def _survey_page(
    view: ViewReader, slices: Slices, unit: Key, locator: Key, cursor: Key | None, size: int
) -> tuple[Survey, Key | None]:
    linked = [unit[at] for at in slices.unit_positions]
    nulls, after = cursor and nulls_of(cursor), numbered("after", cursor or ())
    pager, values = slices.owned(nulls), {**numbered("value", linked), **after, "keys": [unit], "limit": size}
    cursors, rows = await view.sources(slices.rows(nulls).bounded, values)
    # Pages overlap by a row, since a LEFT JOIN takes an empty one for a main row with no partner at all.
    end = cursors.take([-2]).tuples(range(len(pager.cursor)))[0] if len(cursors) == size else None
    if cursor and not len(cursors):
        rows = rows.take([])
    values = numbered("value", locator) | after
    stored, stored_end = await page(view.table, pager, None, size + size // 4 + 1, values, until=end)
    keys, owned = view.keys_of(rows), project(stored, pager.columns, view.plan.target.key)
    return Survey(rows, stale_keys(owned, keys), keys), stored_end or end


async def locate(view: ViewReader, route: Route, units: Sequence[Key]) -> Sequence[Key]:
    """The values that the view rows of these units have in the route's locator columns."""
    if route.ownership is Ownership.UNKNOWN:
        return []
    if (query := route.locate) is None:
        return route.locator_values(units)
    # A key for which the expression fails can never have been written.
    results, _ = await sparing(lambda some: view.compute(query, {"keys": some}), units)
    return route.fitting(value for [rows] in results for value in rows.tuples())
