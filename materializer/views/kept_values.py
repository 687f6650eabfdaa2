"""For a view with SKIP_DELETES: the values of deleted partners, which a scan, a repair and `verify` leave alone."""

import collections
from collections.abc import Collection, Mapping, Sequence

import attrs

from materializer.database import Key, Rows
from materializer.database.paging import fetch
from materializer.planning.partners import LostPartners
from materializer.planning.routes import Route
from materializer.view_kinds.joined.diff import ViewReader, locate


async def lost_partners(view: ViewReader, route: Route, units: Sequence[Key]) -> dict[Key, LostPartners]:
    """By view key. It is empty unless the view keeps its rows."""
    key = view.plan.target.key
    lost = {
        row[: len(key)]: check.lost(row[len(key) :])
        for check in view.plan.partner_checks[route]
        for row in (await fetch(view.sources, check.query, units)).tuples()
    }
    if route.owned is None or not any(each.key_columns for each in lost.values()):
        return lost
    owned = (await fetch(view.table, route.owned, await locate(view, route, units))).tuples()
    for columns in {each.key_columns for each in lost.values()} - {frozenset()}:
        others = [at for at, name in enumerate(key) if name not in columns]
        siblings = {tuple(stored[at] for at in others) for stored in owned}
        for view_key, each in lost.items():
            if each.key_columns == columns and tuple(view_key[at] for at in others) in siblings:
                lost[view_key] = attrs.evolve(each, is_stand_in=True)
    return lost


def kept_columns(lost: LostPartners, stored: Mapping[str, object], given: Mapping[str, object]) -> frozenset[str]:
    """The columns in which a stored row rightly differs from the given one."""
    has_moved = any(stored.get(name) != given.get(name) for name in lost.links)
    return frozenset() if has_moved else lost.columns


async def sparing_lost_partners(
    view: ViewReader, route: Route, units: Sequence[Key], rows: Rows, redefined: Collection[str]
) -> tuple[Rows, dict[frozenset[str], Rows]]:
    """The rows to write whole, and the others by the columns in which they keep a deleted partner's values."""
    plan, keys = view.plan, view.keys_of(rows)
    lost = await lost_partners(view, route, units)
    found = await fetch(view.table, plan.stored_links, [key for key in keys if key in lost])
    stored = dict(zip(view.keys_of(found), found.tuples(), strict=True))
    names = [column.name for column in plan.columns]
    given = rows.tuples([names.index(name) for name in plan.link_columns])

    def named(values: Key) -> dict[str, object]:
        return dict(zip(plan.link_columns, values, strict=True))

    places: dict[frozenset[str], list[int]] = collections.defaultdict(list)
    for at, key in enumerate(keys):
        if key in stored:
            places[kept_columns(lost[key], named(stored[key]), named(given[at])).difference(redefined)].append(at)
        elif key not in lost or not lost[key].is_stand_in:
            places[frozenset()].append(at)
    whole = rows.take(places.pop(frozenset(), []))
    others = len(plan.columns) - len(plan.key_positions)
    return whole, {kept: rows.take(each) for kept, each in places.items() if len(kept) < others}
