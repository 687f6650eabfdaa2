"""Comparing parts of a view with its query. A difference seen here may still be a change in flight."""

import enum
import functools
import hashlib
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import NamedTuple

import attrs

from materializer.batches import chunks
from materializer.database import BRIEFLY, Key, Rows, retry
from materializer.database.paging import fetch_in_parts, may_be_a_rows_fault
from materializer.errors import DatabaseError
from materializer.planning.partners import LostPartners
from materializer.planning.routes import Route
from materializer.tasks import halves
from materializer.view_kinds.joined.diff import (
    TooManyRows,
    ViewReader,
    smaller_batches,
    survey,
    survey_slice,
)
from materializer.view_kinds.view_keys import find_units
from materializer.views.kept_values import kept_columns, lost_partners

_UNITS_PER_QUERY = 1000
_LONGEST_VALUE = 8192
_SHOWN = 200


class Kind(enum.StrEnum):
    MISSING = "missing"
    STALE = "stale"
    EXTRA = "extra"


class _Computed(NamedTuple):
    """What some units give, the keys that they own and no longer give, and the partners that their rows have lost."""

    rows: Sequence[Key]
    stale: Sequence[Key]
    lost: Mapping[Key, LostPartners]


@attrs.frozen
class Sighting:
    """A view key's stored row, and the rows that the query gives for it. Any one of those would be right."""

    stored: Key | None
    given: frozenset[Key]

    @property
    def kind(self) -> Kind | None:
        if self.stored is None:
            return Kind.MISSING if self.given else None
        if not self.given:
            return Kind.EXTRA
        return None if self.stored in self.given else Kind.STALE

    @property
    def byte_size(self) -> int:
        """Roughly. Only text can be large."""
        rows = [self.stored or (), *self.given]
        return sum(len(value) if isinstance(value, str | bytes) else 8 for row in rows for value in row)


def _comparable(value: object) -> object:
    """A value that is small, and equal to another just when the two originals are."""
    if isinstance(value, str | bytes) and len(value) > _LONGEST_VALUE:
        data = value.encode() if isinstance(value, str) else value
        tail = f"... ({len(data):,} bytes, SHA-256 {hashlib.sha256(data).hexdigest()})"
        return value[:_SHOWN] + tail if isinstance(value, str) else value[:_SHOWN] + tail.encode()
    return "NaN" if value != value else value  # NaN equals nothing, not even itself.


class Comparer:
    """Compares rows by their `columns`. A long value is held as its beginning and its hash."""

    def __init__(self, view: ViewReader) -> None:
        self.view = view
        plan = view.plan
        self._positions = [
            at for at, c in enumerate(plan.columns) if c.name not in plan.volatile or at in plan.key_positions
        ]
        self._key_width = len(plan.key_positions)
        self.columns = [plan.columns[at] for at in self._positions]
        self._has_floats = any(column.type.name in ("Float", "Double") for column in self.columns)

    def _rows(self, rows: Rows) -> list[Key]:
        if not self._has_floats and max(map(len, rows.encoded), default=0) <= _LONGEST_VALUE:
            return rows.tuples(self._positions)
        width = self._key_width
        return [(*row[:width], *map(_comparable, row[width:])) for row in rows.tuples(self._positions)]

    async def _sightings(
        self, rows: Iterable[Key], keys: Iterable[Key], lost: Mapping[Key, LostPartners]
    ) -> dict[Key, Sighting]:
        view, width = self.view, self._key_width
        given: dict[Key, set[Key]] = {key: set() for key in keys}
        for row in rows:
            given.setdefault(row[:width], set()).add(row)
        stored: dict[Key, Key] = {}
        query = view.plan.stored_rows
        async for part in fetch_in_parts(view.table, query, list(given), view.batch_size(query)):
            stored |= {row[:width]: row for row in self._rows(part)}
        sightings = {key: Sighting(stored.get(key), frozenset(each)) for key, each in given.items()}
        if view.plan.keeps_rows:
            return {key: self._allowing_for_deletes(each, lost.get(key)) for key, each in sightings.items()}
        return sightings

    def _allowing_for_deletes(self, sighting: Sighting, lost: LostPartners | None) -> Sighting:
        """With SKIP_DELETES, a row that is no longer given is right, and so are the values of a lost partner."""
        stored = sighting.stored
        if not sighting.given or (lost and stored is None and (lost.filtered or lost.is_stand_in)):
            return Sighting(None, frozenset())
        if lost is None or stored is None:
            return sighting
        names = [column.name for column in self.columns]
        old, merged = dict(zip(names, stored, strict=True)), []
        for row in sighting.given:
            new = dict(zip(names, row, strict=True))
            kept = kept_columns(lost, old, new)
            merged.append(tuple((old if name in kept else new)[name] for name in names))
        return Sighting(stored, frozenset(merged))

    async def of_units(
        self, route: Route, units: Sequence[Key], failed: dict[Key, str]
    ) -> AsyncIterator[dict[Key, Sighting]]:
        """The keys that these units give or own, some at a time. Units that cannot be computed go to `failed`."""
        async for computed in self._computed(route, units, failed):
            yield await retry(functools.partial(self._sightings, *computed), BRIEFLY)

    async def _computed(self, route: Route, units: Sequence[Key], failed: dict[Key, str]) -> AsyncIterator[_Computed]:
        view = self.view
        pending = list(chunks(units, view.batch_size(route.rows).within(_UNITS_PER_QUERY)))
        while pending:
            some = pending.pop()
            try:
                try:
                    found = await retry(functools.partial(survey, view, route, some), BRIEFLY)
                except TooManyRows:
                    if len(some) > 1:
                        pending += smaller_batches(view, route, some)
                        continue
                    async for computed in self._in_slices(route, some[0]):
                        yield computed
                else:
                    lost = await retry(functools.partial(lost_partners, view, route, some), BRIEFLY)
                    yield _Computed(self._rows(found.rows), found.stale, lost)
            except DatabaseError as error:
                if not may_be_a_rows_fault(error):
                    raise
                if route.unit:
                    await retry(lambda: view.sources(route.rows.plain, {"keys": []}), BRIEFLY)
                if len(some) > 1:
                    pending += halves(some)
                else:
                    failed[some[0]] = str(error)

    async def _in_slices(self, route: Route, unit: Key) -> AsyncIterator[_Computed]:
        lost = await retry(lambda: lost_partners(self.view, route, [unit]), BRIEFLY)
        cursor = None
        earlier: set[Key] = set()  # Slices may overlap.
        while True:
            found, cursor = await retry(functools.partial(survey_slice, self.view, route, unit, cursor), BRIEFLY)
            rows = [row for row in self._rows(found.rows) if row[: self._key_width] not in earlier]
            yield _Computed(rows, [key for key in found.stale if key not in earlier], lost)
            earlier = {*(found.keys or ()), *found.stale}
            if cursor is None:
                return

    async def of_keys(self, keys: Sequence[Key]) -> dict[Key, Sighting]:
        """These view keys, with every part that may give them. Keys whose unit cannot be computed are left out."""
        wanted = set(keys)
        rows: list[Key] = []
        lost: dict[Key, LostPartners] = {}
        for route in self.view.plan.routes:
            units = await find_units(self.view, route, keys)
            failed: dict[Key, str] = {}
            async for computed in self._computed(route, list(units), failed):
                rows += [row for row in computed.rows if row[: self._key_width] in wanted]
                lost |= computed.lost
            wanted.difference_update(*(units[unit] for unit in failed))
        sightings = await self._sightings(rows, wanted, lost)
        return {key: sightings[key] for key in keys if key in wanted}
