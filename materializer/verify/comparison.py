"""Comparing parts of a view with its query. A difference seen here may still be a change in flight."""

import enum
import functools
import hashlib
import math
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import attrs

from materializer.batches import Bisection, chunks
from materializer.database import BRIEFLY, Key, Rows, retry
from materializer.database.paging import Pages, fetch_in_parts
from materializer.database.row_faults import may_be_a_rows_fault
from materializer.errors import DatabaseError
from materializer.planning.kept_values import LostPartners
from materializer.planning.schema import Column
from materializer.planning.sieves import Sieve
from materializer.verify.sifting import Sifter, sift_page
from materializer.view_kinds.protocol import Diff, KeyRange, Route, TooManyRows, UnitSource, ViewReader

_UNITS_PER_QUERY = 1000
_LONGEST_VALUE = 8192
_SHOWN = 200
_TOLERANCES = {"Double": 1e-9, "Float": 1e-4}


class DifferenceKind(enum.StrEnum):
    """How a row is wrong. A stale one has other values than the query gives."""

    MISSING = "missing"
    STALE = "stale"
    EXTRA = "extra"


class _Computed(NamedTuple):
    """What some units give, the keys that they own and no longer give, and the partners that their rows have lost."""

    rows: Sequence[Key]
    extra: Sequence[Key]
    lost: Mapping[Key, LostPartners]


@attrs.frozen
class RowPair:
    """A view key's stored row, and the rows that the query gives for it. Any one of those would be right.

    One that `is_certain` differs in a way that no change in flight explains. `in_flight` names such changes where
    they are known, so that a row which is busy does not pass for one that stays wrong.
    """

    stored: Key | None
    given: frozenset[Key]
    is_certain: bool = False
    in_flight: frozenset[Key] = frozenset()

    @property
    def kind(self) -> DifferenceKind | None:
        if self.stored is None:
            return DifferenceKind.MISSING if self.given else None
        if not self.given:
            return DifferenceKind.EXTRA
        return None if self.stored in self.given else DifferenceKind.STALE

    @property
    def byte_size(self) -> int:
        """About how much memory it takes. Only text can be large."""
        rows = [self.stored or (), *self.given]
        return sum(len(value) if isinstance(value, str | bytes) else 8 for row in rows for value in row)


def comparable(value: object) -> object:
    """A value that is small, and equal to another just when the two originals are."""
    if isinstance(value, str | bytes) and len(value) > _LONGEST_VALUE:
        data = value.encode() if isinstance(value, str) else value
        tail = f"... ({len(data):,} bytes, SHA-256 {hashlib.sha256(data).hexdigest()})"
        return value[:_SHOWN] + tail if isinstance(value, str) else value[:_SHOWN] + tail.encode()
    return "NaN" if value != value else value  # NaN equals nothing, not even itself.


def _is_close(one: object, other: object, tolerance: float) -> bool:
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=tolerance, abs_tol=tolerance**2)
    return one == other


def is_same_value(column: Column, one: object, other: object, *, is_approximate: bool) -> bool:
    """A float that `is_approximate` depends on the order of the rows, and is right if it is close."""
    tolerance = _TOLERANCES.get(column.type.name, 0) if is_approximate else 0
    return _is_close(comparable(one), comparable(other), tolerance)


class Comparer:
    """The reader of a view's rows beside its query's, in `columns`. A long value is held as its start and its hash."""

    def __init__(self, view: ViewReader) -> None:
        self.view = view
        plan = view.plan
        self.columns = plan.compared_columns
        self._positions = list(map(plan.columns.index, self.columns))
        self._key_width = len(plan.key_positions)
        self._has_floats = any(column.type.name in ("Float", "Double") for column in self.columns)
        approximate = plan.traits.approximate_columns
        self._tolerances = [_TOLERANCES.get(c.type.name, 0) if c.name in approximate else 0 for c in self.columns]
        self.can_watch_keys = plan.traits.keys_give_units
        """Whether comparing some keys is cheap enough to be done again and again."""

    def unit_sifter(self, source: UnitSource, within: KeyRange) -> Sifter | None:
        return self._sifter(source.sieve(self.view, within), within)

    def table_sifter(self, within: KeyRange) -> Sifter | None:
        plan = self.view.plan
        return None if plan.traits.needs_search else self._sifter(plan.table_sieve(within.table_filters(plan)), within)

    def _sifter(self, sieve: Sieve | None, within: KeyRange) -> Sifter | None:
        if sieve is None:
            return None
        sift = functools.partial(sift_page, self.view.sources, sieve, within.values)
        return Sifter(sift, self.view.sources_db.tuning.sifted_rows)

    def _pair(self, stored: Key | None, given: Collection[Key]) -> RowPair:
        """A float that depends on the order of the rows is right if it is close."""
        if (
            stored
            and any(self._tolerances)
            and any(all(map(_is_close, stored, row, self._tolerances)) for row in given)
        ):
            given = [stored]
        return RowPair(stored, frozenset(given))

    def _rows(self, rows: Rows) -> list[Key]:
        if not self._has_floats and max(map(len, rows.encoded), default=0) <= _LONGEST_VALUE:
            return rows.tuples(self._positions)
        width = self._key_width
        return [(*row[:width], *map(comparable, row[width:])) for row in rows.tuples(self._positions)]

    async def _pairs(
        self, rows: Iterable[Key], keys: Iterable[Key], lost: Mapping[Key, LostPartners]
    ) -> dict[Key, RowPair]:
        view = self.view
        width = self._key_width
        given: dict[Key, set[Key]] = {key: set() for key in keys}
        for row in rows:
            given.setdefault(row[:width], set()).add(row)
        stored: dict[Key, Key] = {}
        query = view.plan.stored_rows
        async for part in fetch_in_parts(view.table, query, list(given), view.batch_size(query)):
            stored |= {row[:width]: row for row in self._rows(part)}
        pairs = {key: self._pair(stored.get(key), each) for key, each in given.items()}
        if view.plan.keeps_rows:
            return {key: self._allowing_for_deletes(each, lost.get(key)) for key, each in pairs.items()}
        return pairs

    def _allowing_for_deletes(self, pair: RowPair, lost: LostPartners | None) -> RowPair:
        """With SKIP_DELETES, a row that is no longer given is right, and so are the values of a lost partner."""
        stored = pair.stored
        if not pair.given or (lost and stored is None and (lost.filtered or lost.replaces_kept_rows)):
            return RowPair(None, frozenset())
        if lost is None or stored is None:
            return pair
        names = [column.name for column in self.columns]
        old = dict(zip(names, stored, strict=True))
        merged = []
        for row in pair.given:
            new = dict(zip(names, row, strict=True))
            kept = lost.kept_columns(old, new)
            merged.append(tuple((old if name in kept else new)[name] for name in names))
        return RowPair(stored, frozenset(merged))

    async def of_units(
        self, route: Route, units: Sequence[Key], failed: dict[Key, str]
    ) -> AsyncIterator[dict[Key, RowPair]]:
        """The keys that these units give or own, some at a time. Units that cannot be computed go to `failed`."""
        async for computed in self._computed(route, units, failed):
            yield await retry(functools.partial(self._pairs, *computed), BRIEFLY)

    async def _computed(self, route: Route, units: Sequence[Key], failed: dict[Key, str]) -> AsyncIterator[_Computed]:
        view = self.view
        batches = Bisection(chunks(units, view.batch_size(route).within(_UNITS_PER_QUERY)))
        for some in batches:
            try:
                try:
                    diff = await retry(functools.partial(route.diff, view, some), BRIEFLY)
                except TooManyRows:
                    if len(some) > 1:
                        batches.add(view.smaller_batches(route, some))
                        continue
                    async for computed in self._in_slices(route, some[0]):
                        yield computed
                else:
                    lost = await retry(functools.partial(route.lost_partners, view, some), BRIEFLY)
                    yield _Computed(self._rows(diff.rows), diff.extra, lost)
            except DatabaseError as error:
                if not may_be_a_rows_fault(error):
                    raise
                await retry(lambda: route.check_queries(view), BRIEFLY)
                if len(some) > 1:
                    batches.split(some)
                else:
                    failed[some[0]] = str(error)

    async def _in_slices(self, route: Route, unit: Key) -> AsyncIterator[_Computed]:
        async def next_slice(cursor: Key | None) -> tuple[Diff, Key | None]:
            return await retry(lambda: route.diff_slice(self.view, unit, cursor), BRIEFLY)

        lost = await retry(lambda: route.lost_partners(self.view, [unit]), BRIEFLY)
        earlier: set[Key] = set()  # Slices may overlap.
        async for diff in Pages(next_slice):
            rows = [row for row in self._rows(diff.rows) if row[: self._key_width] not in earlier]
            yield _Computed(rows, [key for key in diff.extra if key not in earlier], lost)
            earlier = {*(diff.keys or ()), *diff.extra}

    async def of_keys(self, keys: Sequence[Key]) -> dict[Key, RowPair]:
        """These view keys, with every part that may give them. Keys whose unit cannot be computed are left out."""
        wanted = set(keys)
        rows: list[Key] = []
        lost: dict[Key, LostPartners] = {}
        for route in self.view.routes:
            units = await route.units_of(self.view, keys)
            failed: dict[Key, str] = {}
            async for computed in self._computed(route, list(units), failed):
                rows += [row for row in computed.rows if row[: self._key_width] in wanted]
                lost |= computed.lost
            wanted.difference_update(*(units[unit] for unit in failed))
        pairs = await self._pairs(rows, wanted, lost)
        return {key: pairs[key] for key in keys if key in wanted}
