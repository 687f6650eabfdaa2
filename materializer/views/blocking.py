"""Rows that cannot be written while another row holds their value in a unique index."""

from collections.abc import Mapping, Sequence

import attrs

from materializer.database import Key, Rows, key_text, python_values
from materializer.database.paging import fetch
from materializer.errors import DatabaseError
from materializer.planning.unique_indexes import UniqueIndex, blockers
from materializer.view_kinds.protocol import KEY_IS_TAKEN, ViewReader
from materializer.view_kinds.view_keys import rows_with_keys

_YDB_WORDS = ("Conflict with existing key", "Duplicated keys found")
_VALUE_IS_TAKEN = "the view row "


def is_unique_conflict(error: DatabaseError) -> bool:
    return error.status == "PRECONDITION_FAILED" and any(words in str(error) for words in _YDB_WORDS)


def waits_for_another_row(parked_error: str) -> bool:
    """Whether a parked unit is blocked. Such units are retried together, and as soon as anything is freed."""
    is_ours = parked_error.startswith((KEY_IS_TAKEN, _VALUE_IS_TAKEN))
    return is_ours or any(words in parked_error for words in _YDB_WORDS)


@attrs.frozen
class Blocked:
    """The view keys that unique indexes would refuse, each with the reason, and those that must vacate their values."""

    reasons: Mapping[Key, str] = attrs.field(factory=dict)
    vacating: Mapping[UniqueIndex, Sequence[Key]] = attrs.field(factory=dict)


async def blocked_rows(view: ViewReader, rows: Rows, deleted: Sequence[Key]) -> Blocked:
    """Those of these rows that are blocked once the `deleted` keys are gone.

    One that a right row blocks is a real duplicate, and vacates nothing.
    """
    indexes = view.plan.unique_indexes
    wanted = {index: await _wanted_values(view, index, rows, index.positions) for index in indexes}
    reasons: dict[Key, str] = {}
    behind_stale_rows: set[Key] = set()
    for index in indexes:
        blocked_by, stale = await _blockers(view, index, wanted[index], set(deleted))
        for key, blocker in blocked_by.items():
            row = key_text(python_values(view.plan.target.key_columns, blocker))
            reasons[key] = f"{_VALUE_IS_TAKEN}{row} has the same value in the unique index {index.name}"
            if blocker in stale:
                behind_stale_rows.add(key)
    vacating = {}
    for index in (index for index in indexes if index.vacate):
        stored = _values(view, await fetch(view.table, index.by_key, list(behind_stale_rows)), index.value_positions)
        if outdated := [key for key, value in stored.items() if None not in value and value != wanted[index][key]]:
            vacating[index] = outdated
    return Blocked(reasons, vacating)


async def _blockers(
    view: ViewReader, index: UniqueIndex, wanted: Mapping[Key, Key], deleted: set[Key]
) -> tuple[dict[Key, Key], set[Key]]:
    """The key that blocks each blocked one in this index, and those of the blockers whose own stored value is stale."""
    values = [value for value in set(wanted.values()) if None not in value]
    held = _values(view, await fetch(view.table, index.by_value, values), index.value_positions)
    blocked_by = blockers(wanted, {value: key for key, value in held.items() if key not in deleted})
    stored_blockers = [key for key in set(blocked_by.values()) if key in held]
    rows = await rows_with_keys(view, view.routes, stored_blockers, index.given_columns, trust_stored=True)
    given = await _wanted_values(view, index, rows, index.given_positions)
    if view.plan.keeps_rows:  # A row that is no longer given is right as it is.
        stored_blockers = [key for key in stored_blockers if key in given]
    return blocked_by, {key for key in stored_blockers if given.get(key) != held[key]}


async def _wanted_values(
    view: ViewReader, index: UniqueIndex, rows: Rows, positions: Sequence[int | None]
) -> dict[Key, Key]:
    """Each row's value in the index. Where the view does not write a column, a stored row keeps what it has."""
    written = _values(view, rows, [at for at in positions if at is not None])
    if None not in positions:
        return written
    stored = _values(view, await fetch(view.table, index.by_key, list(written)), index.value_positions)
    wanted = {}
    for key, values in written.items():
        own = iter(values)
        before = stored.get(key, (None,) * len(positions))
        wanted[key] = tuple(old if at is None else next(own) for at, old in zip(positions, before, strict=True))
    return wanted


def _values(view: ViewReader, rows: Rows, positions: Sequence[int]) -> dict[Key, Key]:
    return dict(zip(view.keys_of(rows), rows.tuples(positions), strict=True))
