"""For a view with SKIP_DELETES: writing rows without losing the values of their deleted partners."""

import collections
from collections.abc import Collection, Sequence

from materializer.database import Key, Rows
from materializer.database.paging import fetch
from materializer.view_kinds.protocol import Route, ViewReader


async def keeping_lost_values(
    view: ViewReader, route: Route, units: Sequence[Key], rows: Rows, redefined: Collection[str]
) -> tuple[Rows, dict[frozenset[str], Rows]]:
    """The rows to write whole, and the others by the columns in which they keep a deleted partner's values.

    Nothing is kept in the `redefined` columns.
    """
    plan = view.plan
    keys = view.keys_of(rows)
    lost = await route.lost_partners(view, units)
    found = await fetch(view.table, plan.stored_links, [key for key in keys if key in lost])
    stored = dict(zip(view.keys_of(found), found.tuples(), strict=True))
    names = [column.name for column in plan.columns]
    given = rows.tuples([names.index(name) for name in plan.key_and_links])

    def named(values: Key) -> dict[str, object]:
        return dict(zip(plan.key_and_links, values, strict=True))

    positions_by_kept: dict[frozenset[str], list[int]] = collections.defaultdict(list)
    for at, key in enumerate(keys):
        if key in stored:
            kept = lost[key].kept_columns(named(stored[key]), named(given[at]))
            positions_by_kept[kept.difference(redefined)].append(at)
        elif key not in lost or not lost[key].replaces_kept_rows:
            positions_by_kept[frozenset()].append(at)
    whole = rows.take(positions_by_kept.pop(frozenset(), []))
    value_columns = len(plan.columns) - len(plan.key_positions)
    return whole, {kept: rows.take(each) for kept, each in positions_by_kept.items() if len(kept) < value_columns}
