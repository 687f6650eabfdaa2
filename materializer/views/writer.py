"""Reconciling: read what some units give and own, then make the view agree, behind a fence."""

import contextlib
import functools
import itertools
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import attrs

from materializer.batches import chunks
from materializer.database import Key, ResultTooLarge, Rows
from materializer.errors import DatabaseError
from materializer.planning.kept_values import update_keeping
from materializer.planning.plan import ViewPlan
from materializer.planning.yql import Query
from materializer.store.control_tables import Write, together
from materializer.store.fences import Fence
from materializer.tasks import Signal, in_groups
from materializer.view_kinds.protocol import Diff, Route, TooManyRows, ViewReader
from materializer.views.blocking import Blocked, blocked_rows, is_unique_conflict
from materializer.views.host import ViewHost
from materializer.views.kept_values import keeping_lost_values
from materializer.views.meters import Meter
from materializer.views.parking import Parking

T = TypeVar("T")

WRITE_BYTES = 4 << 20
_WRITES_AT_ONCE = 2
"""With the default sizes a full batch takes two, and so waits for one round trip."""

Send = Callable[[Sequence[Query], Mapping[str, object]], Coroutine[Any, Any, object]]
"""One attempt to run some statements behind the fence."""
HandOn = Callable[[], Awaitable[None]]
"""Tells the view's next step of some writes. It may wait for room there."""


@attrs.frozen
class Attempt:
    """One attempt to reconcile some units.

    Attributes:
        finished: The units that are no longer parked if it succeeds.
        keeps_values: Whether it stands for no change, as a scan's does, and so keeps the values of deleted partners.
        after_conflict: Whether a unique index has refused an earlier attempt, so that blocked rows are looked for.
    """

    route: Route
    units: Sequence[Key]
    finished: Sequence[Key]
    keeps_values: bool
    after_conflict: bool = False


@attrs.frozen
class ViewChanges:
    """What makes the view agree with one diff.

    Attributes:
        updates: The rows that are written only in part, by the columns that must keep their values.
        parked: The units to park, with their reasons.
        mended: The units to unpark.
    """

    extra: Sequence[Key]
    rows: Rows
    updates: Mapping[frozenset[str], Rows]
    blocked: Blocked
    parked: Mapping[Key, str]
    mended: Sequence[Key]


def transactions_for(plan: ViewPlan, changes: ViewChanges, size: int, *, deletes_first: bool) -> Iterator[list[Write]]:
    """The statements of each transaction that the changes take, with `size` rows in each at most."""
    for index, keys in changes.blocked.vacating.items():
        if index.vacate:
            yield [(index.vacate, {index.parameter: keys})]
    deletes: Iterable[Write] = [(plan.delete, {"extra": keys}) for keys in chunks(changes.extra, size)]
    upserts = ((plan.upsert, {"rows": rows}) for rows in changes.rows.slices(size, WRITE_BYTES))
    if deletes_first:
        yield from ([write] for write in itertools.chain(deletes, upserts))
    else:
        for pair in itertools.zip_longest(deletes, upserts):
            yield [write for write in pair if write]
    for kept, rows in changes.updates.items():
        update = update_keeping(plan.target, plan.columns, kept)
        for some in rows.slices(size, WRITE_BYTES):
            yield [(update, {"rows": some})]


class Writer:
    """The writer of one view. Each call is one attempt, made while its lane does nothing else.

    `times_freed` grows, and `freed` is notified, whenever a blocked row may go on. In the `redefined` columns no value
    of a deleted partner is kept, until the scan for the view's new definition has ended.
    """

    def __init__(
        self, host: ViewHost, view: ViewReader, parking: Parking, redefined: frozenset[str] = frozenset()
    ) -> None:
        self.view = view
        self.parking = parking
        self.times_freed = 0
        self.freed = Signal()
        self._plan = view.plan
        self._redefined = redefined
        self._unwritten: set[Key] = set()
        self._rows_per_write = host.settings.upsert_batch
        self._wide_batches = host.wide_batches
        self._meters = {
            route: Meter(host.health, view.plan.name, route.name, "sync", route.label) for route in view.routes
        }
        self._readers = {route: _metered(view, meter) for route, meter in self._meters.items()}

    async def reconcile(self, route: Route, units: Sequence[Key], fence: Fence, *, keeps_values: bool = False) -> None:
        view = self._readers[route]

        async def reconcile(attempt: Attempt) -> None:
            await fence.exclude_late_writes()
            await self._apply(view, attempt, await self._diff(view, route, units), fence)

        with self._meters[route].step(len(units)):
            async with self._room_for(route, units):
                await self._minding_unique_indexes(reconcile, Attempt(route, units, units, keeps_values))

    async def reconcile_slice(
        self, route: Route, unit: Key, cursor: Key | None, fence: Fence, *, unpark: bool, keeps_values: bool = False
    ) -> Key | None:
        """Reconciles the next range of one unit's view keys, and returns its end. The last one may `unpark` it."""
        view = self._readers[route]

        async def reconcile(attempt: Attempt) -> Key | None:
            await fence.exclude_late_writes()
            diff, end = await route.diff_slice(view, unit, cursor, to_write=True)
            if unpark and end is None:
                attempt = attrs.evolve(attempt, finished=[unit])
            await self._apply(view, attempt, diff, fence)
            return end

        async with self._wide_batches:
            return await self._minding_unique_indexes(reconcile, Attempt(route, [unit], [], keeps_values))

    async def check_queries(self, route: Route, fence: Fence) -> None:
        """Runs the route's reads and the view's writes for no unit. If that fails, no row is to blame."""
        await route.check_queries(self._readers[route])
        await fence.write([self._plan.delete, self._plan.upsert], {"extra": [], "rows": []})

    async def park(self, route: Route, errors: Mapping[Key, str], fence: Fence) -> None:
        await fence.write_together([self.parking.parking(route, errors)])

    async def delete_extra(self, keys: Sequence[Key], fence: Fence) -> None:
        """Deletes rows that no unit owns. No lane may be writing meanwhile."""
        await fence.write([self._plan.delete], {"extra": keys})

    def take_written(self, fence: Fence) -> HandOn:
        """What tells the next step of the writes behind this fence since the last call. None may still be landing."""
        return _hand_on_nothing

    def watch(self, keys: Iterable[Key]) -> set[Key]:
        """A set of these view keys, from which each is taken before it is written. It replaces any earlier one."""
        self._unwritten = set(keys)
        return self._unwritten

    def note_freed(self) -> None:
        self.times_freed += 1
        self.freed.notify()

    def note_scans_ended(self) -> None:
        self._redefined = frozenset()

    def _room_for(self, route: Route, units: Sequence[Key]) -> contextlib.AbstractAsyncContextManager[object]:
        return self._wide_batches if self.view.batch_size(route).is_wide(len(units)) else contextlib.nullcontext()

    async def _minding_unique_indexes(self, call: Callable[[Attempt], Awaitable[T]], attempt: Attempt) -> T:
        """Makes the attempt, and another after a conflict. Those are rare, so the indexes are looked at only then."""
        try:
            try:
                return await call(attempt)
            except DatabaseError as error:
                if not (self._plan.unique_indexes and is_unique_conflict(error)):
                    raise
                return await call(attrs.evolve(attempt, after_conflict=True))
        except ResultTooLarge as error:  # It is the rows of other units that were too large.
            if len(attempt.units) == 1:
                raise
            raise TooManyRows from error

    def _sender(self, route: Route, fence: Fence) -> Send:
        async def send(statements: Sequence[Query], values: Mapping[str, object]) -> None:
            with self._meters[route].statement("upsert" if "rows" in values else "delete", fence.guarded(statements)):
                await fence.write(statements, values)

        return send

    async def _diff(self, view: ViewReader, route: Route, units: Sequence[Key]) -> Diff:
        return await route.diff(view, units, to_write=True)

    async def _apply(self, view: ViewReader, attempt: Attempt, diff: Diff, fence: Fence) -> None:
        self._note_written(attempt, await self._write(view, attempt, diff, self._sender(attempt.route, fence)))

    async def _write(self, view: ViewReader, attempt: Attempt, diff: Diff, send: Send) -> ViewChanges:
        changes = await self._changes(view, attempt, diff)
        if self._unwritten:
            self._unwritten.difference_update(view.keys_of(changes.rows))
        transactions = list(
            transactions_for(self._plan, changes, self._rows_per_write, deletes_first=attempt.after_conflict)
        )
        # With nothing to write the fence is still checked: this batch's offset is about to be committed.
        transactions = transactions or [[]]
        if changes.parked:
            transactions[0].append(self.parking.parking(attempt.route, changes.parked))
        if changes.mended:
            transactions[-1].append(self.parking.unparking(attempt.route, changes.mended))
        # Parking must come first and unparking last, and a row that gives up a value before one that takes it.
        is_ordered = view.in_transaction or self._plan.rows_can_block_each_other or changes.parked or changes.mended
        await in_groups(lambda writes: send(*together(writes)), transactions, 1 if is_ordered else _WRITES_AT_ONCE)
        return changes

    async def _changes(self, view: ViewReader, attempt: Attempt, diff: Diff) -> ViewChanges:
        route = attempt.route
        rows = _one_for_each_key(diff)
        parked = dict(diff.displaced)
        blocked = Blocked()
        # Where no row tells its unit, the index refuses the batch again, and the lane splits it.
        if attempt.after_conflict and (units := await _units_of_rows(view, attempt, rows)):
            blocked = await blocked_rows(view, rows, diff.extra)
            rows = rows.take(at for at, key in enumerate(view.keys_of(rows)) if key not in blocked.reasons)
            parked |= {units[key]: reason for key, reason in blocked.reasons.items()}
        updates: Mapping[frozenset[str], Rows] = {}
        if attempt.keeps_values:
            rows, updates = await keeping_lost_values(view, route, attempt.units, rows, self._redefined)
        mended = [unit for unit in self.parking.among(route, attempt.finished) if unit not in parked]
        return ViewChanges(diff.extra, rows, updates, blocked, parked, mended)

    def _note_written(self, attempt: Attempt, changes: ViewChanges) -> None:
        self.parking.forget(attempt.route, changes.mended)
        if not self._plan.rows_can_block_each_other:
            return
        # A unit that is parked again, or that takes another's row, frees nothing. Else retries would never end.
        has_new_values = bool(self._plan.unique_indexes) and changes.parked.keys() < set(attempt.units)
        if changes.extra or changes.blocked.vacating or has_new_values:
            self.note_freed()


async def _hand_on_nothing() -> None:
    """A view's last step has no next one."""


def _metered(view: ViewReader, meter: Meter) -> ViewReader:
    timed = functools.partial(meter.timed, "select")
    return attrs.evolve(view, sources=timed(view.sources), table=meter.timed("select4delete", view.table), timed=timed)


def _one_for_each_key(diff: Diff) -> Rows:
    """The diff's rows, with the last of any that share a key. YDB does not say which of those would win."""
    last_positions = {key: at for at, key in enumerate(diff.keys or ())}
    return diff.rows.take(last_positions.values()) if 0 < len(last_positions) < len(diff.rows) else diff.rows


async def _units_of_rows(view: ViewReader, attempt: Attempt, rows: Rows) -> dict[Key, Key] | None:
    if len(attempt.units) == 1:
        return dict.fromkeys(view.keys_of(rows), attempt.units[0])
    return await attempt.route.units_of_rows(view, rows, attempt.units)
