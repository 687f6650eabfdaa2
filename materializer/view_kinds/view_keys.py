"""What a view's query gives for some view keys, whichever routes and units give them."""

import functools
from collections.abc import Sequence

from materializer.batches import chunks
from materializer.database import Key, Rows
from materializer.database.row_faults import without_failing_keys
from materializer.planning.schema import Column
from materializer.view_kinds.protocol import Route, ViewReader

_UNITS_PER_QUERY = 1000


async def extra_keys(view: ViewReader, keys: Sequence[Key]) -> list[Key]:
    """Those of these stored keys that the query does not give. One whose unit fails to compute counts as given."""
    given: set[Key] = set()
    for route in view.routes:
        units = await route.units_of(view, keys, trust_stored=True)
        for some in chunks(list(units), _UNITS_PER_QUERY):
            results, failed = await without_failing_keys(functools.partial(keys_given_by, view, route), some)
            given.update(*results, *(units[unit] for unit in failed))
    return [key for key in keys if key not in given]


async def keys_given_by(view: ViewReader, route: Route, units: Sequence[Key]) -> list[Key]:
    return (await route.rows(view, units, view.plan.target.key_columns)).tuples()


async def unreached_extra_keys(view: ViewReader, keys: Sequence[Key]) -> list[Key]:
    """Those of the extra keys that a pass over the units may not reach."""
    reached: set[Key] = set()
    for route in view.routes:
        reached |= await route.keys_reached_by_scan(view, keys)
    return await extra_keys(view, [key for key in keys if key not in reached])


async def rows_with_keys(
    view: ViewReader,
    routes: Sequence[Route],
    keys: Sequence[Key],
    columns: tuple[Column, ...],
    *,
    trust_stored: bool = False,
) -> Rows:
    """These columns of the rows with these keys that the routes give. For several keys, it may raise ResultTooLarge."""
    wanted = set(keys)
    found = []
    for route in routes:
        if units := list(await route.units_of(view, keys, trust_stored=trust_stored)):
            rows = await route.rows(view, units, columns, bounded=len(units) > 1)
            found.append(rows.take(at for at, key in enumerate(view.keys_of(rows)) if key in wanted))
    return Rows.concat(found)
