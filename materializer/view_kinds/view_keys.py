"""From view keys back to the units that may give them."""

from collections.abc import Mapping, Sequence

from materializer.batches import chunks
from materializer.database import Key, Rows
from materializer.database.paging import fetch, fetch_sparing
from materializer.planning.access import KeyedQuery
from materializer.planning.routes import Route
from materializer.view_kinds.given_keys import GivenKeys
from materializer.view_kinds.joined.diff import ViewReader

_UNITS_PER_QUERY = 1000


async def find_units(
    view: ViewReader, route: Route, keys: Sequence[Key], *, trust_holders: bool = False
) -> dict[Key, list[Key]]:
    """Each unit of the route that may give some of these keys, with those of them that it is known to own.

    `trust_holders` takes a stored row's word for its owner, which saves a pass over the main table.
    """
    units: dict[Key, list[Key]] = {}
    unknown = []
    for key in filter(route.may_give, keys):
        if (unit := route.invert(key)) is None:
            unknown.append(key)
        else:
            units.setdefault(unit, []).append(key)
    if unknown and trust_holders and route.holders:
        rows = await fetch(view.table, route.holders, unknown)
        for key, unit in zip(view.keys_of(rows), rows.tuples(route.holders_positions), strict=True):
            units.setdefault(unit, []).append(key)
    elif unknown:
        sought, given_keys = set(unknown), GivenKeys(view, [route])
        while not given_keys.finished:
            for given in await given_keys.next_page():
                if given.key in sought:
                    units.setdefault(given.unit, []).append(given.key)
    return {unit: owned for unit, owned in units.items() if route.is_unit(unit)}


async def not_given(view: ViewReader, keys: Sequence[Key], *, trust_holders: bool) -> list[Key]:
    """The keys that the query does not give. One whose unit fails to compute is given the benefit of the doubt."""
    given: set[Key] = set()
    for route in view.plan.routes:
        units = await find_units(view, route, keys, trust_holders=trust_holders)
        for some in chunks(list(units), _UNITS_PER_QUERY):
            rows, failed = await fetch_sparing(view.sources, route.keys, some)
            given.update(rows.tuples(), *(units[unit] for unit in failed))
    return [key for key in keys if key not in given]


async def orphans(view: ViewReader, keys: Sequence[Key]) -> list[Key]:
    """Of these view keys, those that the query does not give and that a pass over the main keys may not reach."""
    reached: set[Key] = set()
    for route in view.plan.routes:
        if route.owns_by_copy:
            units = await find_units(view, route, keys)
            for query, member in zip(route.present, route.members, strict=True):
                if len(member.claim.unit) == len(member.part.main.table.key):
                    present = await fetch(view.sources, query, list(units))
                    reached.update(key for unit in present.tuples() for key in units[unit])
    return await not_given(view, [key for key in keys if key not in reached], trust_holders=True)


async def rows_giving(
    view: ViewReader,
    routes: Sequence[Route],
    keys: Sequence[Key],
    *,
    trust_holders: bool = False,
    queries: Mapping[Route, KeyedQuery] | None = None,
) -> Rows:
    """The rows with these keys that the routes give. For several keys, it may raise ResultTooLarge.

    `queries` may ask for fewer columns than all, with the key first.
    """
    wanted, found = set(keys), []
    for route in routes:
        units = await find_units(view, route, keys, trust_holders=trust_holders)
        rows = await fetch(
            view.sources, queries[route] if queries else route.all_rows, list(units), bounded=len(units) > 1
        )
        found.append(rows.take(at for at, key in enumerate(view.keys_of(rows)) if key in wanted))
    return Rows.concat(found)
