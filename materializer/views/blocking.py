"""Rows that cannot be written while another row holds their view key, or their value in a unique index."""

from collections.abc import Mapping, Sequence

import attrs

from materializer.database import Key, Rows, key_text, shown
from materializer.database.paging import fetch
from materializer.errors import DatabaseError
from materializer.planning.routes import Route
from materializer.planning.unique_indexes import UniqueIndex, blockers
from materializer.view_kinds.joined.diff import Survey, ViewReader
from materializer.view_kinds.view_keys import rows_giving

_YDB_WORDS = ("Conflict with existing key", "Duplicated keys found")
_KEY_IS_TAKEN = "the main key "
_VALUE_IS_TAKEN = "the view row "


def is_unique_conflict(error: DatabaseError) -> bool:
    return error.status == "PRECONDITION_FAILED" and any(words in str(error) for words in _YDB_WORDS)


def waits_for_another_row(parked_error: str) -> bool:
    """Whether a parked key is blocked. Such keys are retried together, and as soon as anything is freed."""
    return parked_error.startswith((_KEY_IS_TAKEN, _VALUE_IS_TAKEN)) or any(w in parked_error for w in _YDB_WORDS)


async def displaced_units(view: ViewReader, route: Route, found: Survey, units: Sequence[Key]) -> dict[Key, str]:
    """The units that lose a row to another, each with the reason. Parked, they get it back when the other lets go."""
    if route.holders is None or not found.keys:
        return {}
    batch = set(units)
    claims = list(zip(found.keys, found.rows.tuples(route.holder_positions), strict=True))
    winners = dict(claims)
    stored = await fetch(view.table, route.holders, list(winners))
    holders = zip(view.keys_of(stored), stored.tuples(route.holders_positions), strict=True)
    others = [(key, unit) for key, unit in holders if unit not in batch and route.is_unit(unit)]
    if view.plan.keeps_rows:  # A kept row's unit may be long gone, and no hint will come to unpark it.
        still_given = set((await fetch(view.sources, route.keys, list({unit for _, unit in others}))).tuples())
        others = [(key, unit) for key, unit in others if key in still_given]
    claims += others
    return {
        unit: f"{_KEY_IS_TAKEN}{key_text(shown(route.unit, winners[key]))}"
        f" gives the view key {key_text(shown(view.plan.target.key_columns, key))} too"
        for key, unit in claims
        if unit != winners[key]
    }


@attrs.frozen
class Blocked:
    """The view keys that unique indexes would refuse, each with the reason, and those that must vacate their values."""

    reasons: Mapping[Key, str] = attrs.field(factory=dict)
    vacating: Mapping[UniqueIndex, Sequence[Key]] = attrs.field(factory=dict)


async def blocked_rows(view: ViewReader, rows: Rows, deleted: Sequence[Key]) -> Blocked:
    """Of these rows, once the `deleted` keys are gone. A row that a right one blocks is a real duplicate, and stays."""
    indexes, gone = view.plan.unique_indexes, set(deleted)
    wanted = {index: await _wanted(view, index, rows, index.positions) for index in indexes}
    reasons: dict[Key, str] = {}
    in_a_knot: set[Key] = set()
    for index in indexes:
        values = [value for value in set(wanted[index].values()) if None not in value]
        held = _values(view, await fetch(view.table, index.by_value, values), index.value_positions)
        blocked_by = blockers(wanted[index], {value: key for key, value in held.items() if key not in gone})
        holders = [key for key in set(blocked_by.values()) if key in held]
        giving = await rows_giving(view, view.plan.routes, holders, trust_holders=True, queries=index.given)
        given = await _wanted(view, index, giving, index.given_positions)
        for key, holder in blocked_by.items():
            row = key_text(shown(view.plan.target.key_columns, holder))
            reasons[key] = f"{_VALUE_IS_TAKEN}{row} has the same value in the unique index {index.name}"
            is_kept = view.plan.keeps_rows and holder not in given
            if holder in held and not is_kept and given.get(holder) != held[holder]:
                in_a_knot.add(key)
    vacating = {}
    for index in (index for index in indexes if index.vacate):
        stored = _values(view, await fetch(view.table, index.by_key, list(in_a_knot)), index.value_positions)
        if outdated := [key for key, value in stored.items() if None not in value and value != wanted[index][key]]:
            vacating[index] = outdated
    return Blocked(reasons, vacating)


async def _wanted(view: ViewReader, index: UniqueIndex, rows: Rows, positions: Sequence[int | None]) -> dict[Key, Key]:
    """Each row's value in the index. Where the view does not write a column, a stored row keeps what it has."""
    written = _values(view, rows, [at for at in positions if at is not None])
    if None not in positions:
        return written
    stored = _values(view, await fetch(view.table, index.by_key, list(written)), index.value_positions)
    wanted = {}
    for key, values in written.items():
        own, before = iter(values), stored.get(key, (None,) * len(positions))
        wanted[key] = tuple(old if at is None else next(own) for at, old in zip(positions, before, strict=True))
    return wanted


def _values(view: ViewReader, rows: Rows, positions: Sequence[int]) -> dict[Key, Key]:
    return dict(zip(view.keys_of(rows), rows.tuples(positions), strict=True))


async def units_of_rows(view: ViewReader, route: Route, rows: Rows, units: Sequence[Key]) -> dict[Key, Key] | None:
    """By view key, the one of these units that gave each row. None if only a smaller batch could tell."""
    keys = view.keys_of(rows)
    if len(units) == 1:
        return dict.fromkeys(keys, units[0])
    if route.holders:
        return _values(view, rows, route.holder_positions)
    inverted = {key: unit for key in keys if (unit := route.invert(key)) is not None}
    [member, *more] = route.members
    if len(inverted) < len(keys) and not more and member.claim.unit == member.part.main.table.key:
        width = len(view.plan.key_positions)
        given = await fetch(view.sources, route.keys_and_units[member], units)
        inverted = {row[:width]: row[width:] for row in given.tuples()}
        if len(inverted) < len(given):
            return None
    return inverted if inverted.keys() >= set(keys) else None
