"""What some units of a join give, and which of the view's rows they own but no longer give."""

import collections
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any

import attrs

from materializer.database import Key, ResultTooLarge, Rows, TransientError
from materializer.database.batch_size import BatchSize
from materializer.database.paging import fetch, nulls_of, numbered, page, page_rows, project, without_nulls
from materializer.database.row_faults import is_too_large, is_too_much, without_failing_keys
from materializer.errors import DatabaseError
from materializer.planning.joins.ownership import Ownership
from materializer.planning.joins.routes import RoutePlan
from materializer.planning.joins.slices import Slices
from materializer.planning.yql import Query
from materializer.tasks import gather
from materializer.view_kinds.protocol import FEW_UNITS, Diff, TooManyRows, ViewReader

_LEAST_SLICE = 3
"""Slices overlap by a row, so one of fewer would hardly move on."""


def not_among(owned: Sequence[Key], given: Sequence[Key]) -> list[Key]:
    kept = set(given)
    return [key for key in owned if key not in kept]


def _too_many(plan: RoutePlan, keys: Sequence[Key]) -> TooManyRows:
    [(unit, count)] = collections.Counter(map(plan.invert, keys)).most_common(1)
    return TooManyRows(unit if count > plan.most_rows // 2 else None)


async def diff_units(view: ViewReader, plan: RoutePlan, units: Sequence[Key], size: BatchSize) -> Diff:
    try:
        return await _diff_units(view, plan, units, size)
    except DatabaseError as error:
        if is_too_large(error):
            size.note_too_large(len(units), error)
        can_be_split = len(units) > 1 and is_too_large(error)
        can_be_sliced = len(units) == 1 and not plan.at_most_one_row and is_too_much(error)
        if can_be_split or can_be_sliced:
            raise TooManyRows from error
        raise


async def _diff_units(view: ViewReader, plan: RoutePlan, units: Sequence[Key], size: BatchSize) -> Diff:
    reading = fetch(view.sources, plan.rows, units, bounded=True)
    owned: Sequence[Key] | None = None
    if plan.owned and len(units) <= FEW_UNITS and not (view.in_transaction or view.plan.keeps_rows):
        reads: list[Awaitable[Any]] = [reading, _owned_by(view, plan, units)]
        rows, owned = await gather(reads)  # Which saves a change one round trip.
    else:
        rows = await reading
    size.note(len(units), rows)
    if plan.at_most_one_row and plan.ownership is Ownership.COMPUTED and len(rows) == len(units):
        return Diff(rows)  # Each unit gives the one row that it owns.
    keys = view.keys_of(rows)
    if len(keys) > plan.most_rows and not plan.at_most_one_row:
        raise _too_many(plan, keys)
    if view.plan.keeps_rows:
        return Diff(rows, (), keys)
    if owned is None:
        owned = await _owned_by(view, plan, units)
    if plan.owned and len(owned) > plan.most_rows:
        raise _too_many(plan, owned)
    return Diff(rows, not_among(owned, keys), keys)


async def _owned_by(view: ViewReader, plan: RoutePlan, units: Sequence[Key]) -> Sequence[Key]:
    locators = await locators_of(view, plan, units)
    return (await fetch(view.table, plan.owned, locators)).tuples() if plan.owned else locators


async def diff_slice(view: ViewReader, plan: RoutePlan, unit: Key, cursor: Key | None) -> tuple[Diff, Key | None]:
    """The diff of one unit's view keys after `cursor`, as many as fit in memory, and the next cursor."""
    size = view.batch_size(plan)
    most = plan.most_rows // 5 if plan.slices else plan.most_rows // 2
    while True:
        count = max(_LEAST_SLICE, size.within(most))
        try:
            found, end = await _diff_slice(view, plan, unit, cursor, count)
        except DatabaseError as error:
            # Without `slices`, the server joins all the rows whatever the count.
            fewer_would_do = is_too_large(error) if plan.slices else isinstance(error, ResultTooLarge)
            if count == _LEAST_SLICE or not fewer_would_do:
                raise
            size.note_too_large(count, error)
            if view.in_transaction:
                raise TransientError(str(error), error.status) from error
            continue
        size.note(len(found.rows), found.rows)
        return attrs.evolve(found, extra=()) if view.plan.keeps_rows else found, end


async def _diff_slice(
    view: ViewReader, plan: RoutePlan, unit: Key, cursor: Key | None, count: int
) -> tuple[Diff, Key | None]:
    async def read_whatever_the_size(query: Query, values: Mapping[str, object]) -> list[Rows]:
        return await view.sources(attrs.evolve(query, is_bounded=False), values)

    read = read_whatever_the_size if count == _LEAST_SLICE else view.sources
    locators = await locators_of(view, plan, [unit])
    if plan.slices and locators and None not in (*unit, *locators[0]):
        return await _diff_in_step(attrs.evolve(view, sources=read), plan.slices, unit, locators[0], cursor, count)
    # Nothing tells which source rows give the next view keys, so the server joins them all and sorts.
    values = {"keys": [without_nulls(unit)]}
    rows, end = await page_rows(read, plan.row_pages(nulls_of(unit)), cursor, count, values, whole=True)
    keys = view.keys_of(rows)
    if plan.owned and locators:
        pager = plan.owned_pages(nulls_of(locators[0]))
        values = {"keys": [without_nulls(locators[0])]}
        stored, stored_end = await page_rows(view.table, pager, cursor, plan.most_rows, values, until=end)
        return Diff(rows, not_among(stored.tuples(), keys), keys), stored_end or end
    return Diff(rows, not_among(locators, keys) if cursor is None else [], keys), end


async def _diff_in_step(
    view: ViewReader, slices: Slices, unit: Key, locator: Key, cursor: Key | None, size: int
) -> tuple[Diff, Key | None]:
    """One slice, where a joined table and the view list the unit's rows in the same order."""
    nulls = cursor and nulls_of(cursor)
    after = numbered("after", cursor or ())
    pager = slices.owned(nulls)
    linked = numbered("value", [unit[at] for at in slices.unit_positions])
    cursors, rows = await view.sources(slices.rows(nulls).bounded, {**linked, **after, "keys": [unit], "limit": size})
    # Pages overlap by a row, since a LEFT JOIN takes an empty one for a main row with no partner at all.
    end = cursors.take([-2]).tuples(range(len(pager.cursor)))[0] if len(cursors) == size else None
    if cursor and not len(cursors):
        rows = rows.take([])
    values = numbered("value", locator) | after
    stored, stored_end = await page(view.table, pager, None, size + size // 4 + 1, values, until=end)
    keys = view.keys_of(rows)
    owned = project(stored, pager.columns, view.plan.target.key)
    return Diff(rows, not_among(owned, keys), keys), stored_end or end


async def locators_of(view: ViewReader, plan: RoutePlan, units: Sequence[Key]) -> Sequence[Key]:
    """The values that the view rows of these units have in the route's locator columns."""
    if plan.ownership is Ownership.UNKNOWN:
        return []
    if (query := plan.locate) is None:
        return plan.locator_values(units)
    # A key for which the expression fails can never have been written.
    results, _ = await without_failing_keys(lambda some: view.compute(query, {"keys": some}), units)
    return plan.fitting(value for [rows] in results for value in rows.tuples())
