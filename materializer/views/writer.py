"""Reconciling: read what some units give and own, then make the view agree, behind a fence."""

import contextlib
import itertools
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence

import attrs

from materializer.batches import chunks
from materializer.database import Key, ResultTooLarge, Rows
from materializer.database.paging import fetch, reader
from materializer.errors import DatabaseError
from materializer.health import Health
from materializer.planning.ownership import Ownership
from materializer.planning.partners import update_keeping
from materializer.planning.routes import Route
from materializer.planning.yql import Query
from materializer.store.context import Context
from materializer.store.fences import Fence
from materializer.store.parked import Parking
from materializer.tasks import Signal
from materializer.view_kinds.joined.diff import (
    Survey,
    TooManyRows,
    ViewReader,
    smaller_batches,
    stale_keys,
    survey,
    survey_slice,
)
from materializer.view_kinds.view_keys import rows_giving
from materializer.views.blocking import Blocked, blocked_rows, displaced_units, is_unique_conflict, units_of_rows
from materializer.views.kept_values import sparing_lost_partners
from materializer.views.meters import Meter

_WRITE_BYTES = 4 << 20

Send = Callable[[Sequence[Query], Mapping[str, object]], Awaitable[object]]
"""One attempt to run some statements behind the fence."""


@attrs.frozen
class Work:
    """What a lane asks to have reconciled.

    `finished` are the units that may then leave the parked keys. `sparing` work stands for no change, as a scan's,
    and so keeps the values of deleted partners. A `careful` attempt follows one that a unique index refused.
    """

    route: Route
    units: Sequence[Key]
    finished: Sequence[Key]
    sparing: bool
    careful: bool = False


@attrs.frozen
class Changes:
    """What makes the view agree with one survey. `updates` are rows by the columns that must keep their values."""

    stale: Sequence[Key]
    rows: Rows
    updates: Mapping[frozenset[str], Rows]
    blocked: Blocked
    parked: Mapping[Key, str]
    mended: Sequence[Key]


class Writer:
    """The writer of one view. Each call is one attempt, made while the lane does nothing else.

    A view key is taken out of `watched` before it is written. `keys_freed` grows whenever a blocked row may go on.
    `redefined` are the columns in which nothing is spared until the scan for a new definition has ended.
    """

    def __init__(self, context: Context, health: Health, view: ViewReader, parking: Parking) -> None:
        self.watched: set[Key] = set()
        self.redefined: frozenset[str] = frozenset()
        self.keys_freed = 0
        self.freed = Signal()
        self._context = context
        self._view = view
        self._plan = plan = view.plan
        self._parking = parking
        self._meters = {
            route: Meter(context.metrics, health, plan.name, route.name, "sync", route.main_table)
            for route in plan.routes
        }
        self._readers = {
            route: attrs.evolve(
                view, sources=meter.timed("select", view.sources), table=meter.timed("select4delete", view.table)
            )
            for route, meter in self._meters.items()
        }

    def batch_size(self, route: Route, most: int) -> int:
        return self._view.batch_size(route.rows).within(most)

    def smaller_batches(self, route: Route, units: Sequence[Key]) -> list[Sequence[Key]]:
        return smaller_batches(self._view, route, units)

    def note_freed(self) -> None:
        self.keys_freed += 1
        self.freed.notify()

    async def reconcile(self, route: Route, units: Sequence[Key], fence: Fence, *, sparing: bool = False) -> None:
        async def attempt(work: Work) -> None:
            await fence.settle()
            found = await self._survey(route, lambda view: survey(view, route, units))
            self._note_written(work, await self._write(self._readers[route], work, found, self._sender(route, fence)))

        with self._meters[route].step(len(units)):
            async with self._room_for_rows(self._view.batch_size(route.rows).is_wide(len(units))):
                await self._minding_unique_indexes(attempt, Work(route, units, units, sparing))

    async def reconcile_slice(
        self, route: Route, unit: Key, cursor: Key | None, fence: Fence, *, unpark: bool, sparing: bool = False
    ) -> Key | None:
        """Reconciles the next range of one unit's view keys, and returns where it ends."""
        end: Key | None = None

        async def next_slice(view: ViewReader) -> Survey:
            nonlocal end
            found, end = await survey_slice(view, route, unit, cursor)
            return found

        async def attempt(work: Work) -> None:
            await fence.settle()
            found = await self._survey(route, next_slice)
            work = attrs.evolve(work, finished=[unit] if unpark and end is None else [])
            self._note_written(work, await self._write(self._readers[route], work, found, self._sender(route, fence)))

        async with self._room_for_rows(wide=True):
            await self._minding_unique_indexes(attempt, Work(route, [unit], [], sparing))
        return end

    async def probe(self, route: Route, fence: Fence) -> None:
        """Runs the route's queries for no key. If that fails, no row is to blame."""
        view = self._readers[route]
        if route.unit:  # Without a unit, the query has no form that reads nothing.
            await view.sources(route.rows.plain, {"keys": []})
        if route.owned:
            await view.table(route.owned.plain, {"keys": []})
        await fence.write([self._plan.delete, self._plan.upsert], {"stale": [], "rows": []})

    async def park(self, route: Route, errors: Mapping[Key, str], fence: Fence) -> None:
        await fence.write([self._parking.table.park], self._parking.parking(route, errors))

    def _room_for_rows(self, wide: bool) -> contextlib.AbstractAsyncContextManager[object]:
        return self._context.wide_batches if wide else contextlib.nullcontext()

    async def _minding_unique_indexes(self, attempt: Callable[[Work], Awaitable[None]], work: Work) -> None:
        """Conflicts are rare, so the indexes are looked at only after one."""
        try:
            try:
                await attempt(work)
            except DatabaseError as error:
                if not (self._plan.unique_indexes and is_unique_conflict(error)):
                    raise
                await attempt(attrs.evolve(work, careful=True))
        except ResultTooLarge as error:  # It is the rows of rivals or of blockers that were too large.
            if len(work.units) == 1:
                raise
            raise TooManyRows(work.route, ()) from error

    def _sender(self, route: Route, fence: Fence) -> Send:
        async def send(statements: Sequence[Query], values: Mapping[str, object]) -> None:
            with self._meters[route].statement("upsert" if values.get("rows") else "delete", fence.guarded(statements)):
                await fence.write(statements, values)

        return send

    async def _survey(self, route: Route, look: Callable[[ViewReader], Awaitable[Survey]]) -> Survey:
        """A key that a contested route has let go of passes to any other that gives it in the same snapshot."""
        if not route.contested:
            return await look(self._readers[route])
        async with self._context.db.snapshot() as snapshot:
            read = reader(snapshot, self._context.settings.query_seconds)
            sources = self._meters[route].timed("select", read)
            view = attrs.evolve(self._readers[route], sources=sources, in_transaction=True)
            found = await look(view)
            stale = (await fetch(view.table, self._plan.stored_keys, found.stale)).tuples()
            if not stale:
                return Survey(found.rows, (), found.keys)
            rivals = [r for r in self._plan.routes if r.contested and (r is not route or r.ownership is Ownership.HELD)]
            rows = Rows.concat([found.rows, await rows_giving(view, rivals, stale)])
        keys = view.keys_of(rows)
        return Survey(rows, stale_keys(stale, keys), keys)

    async def _write(self, view: ViewReader, work: Work, found: Survey, send: Send) -> Changes:
        changes = await self._changes(view, work, found)
        if self.watched:
            self.watched.difference_update(view.keys_of(changes.rows))
        writes = list(self._writes(changes, deletes_first=work.careful))
        # With nothing to write the fence is still checked: this batch's offset is about to be committed.
        writes = writes or [([], {})]
        if changes.parked:
            writes[0][0].append(self._parking.table.park)
            writes[0][1].update(self._parking.parking(work.route, changes.parked))
        if changes.mended:
            writes[-1][0].append(self._parking.table.unpark)
            writes[-1][1].update(self._parking.unparking(work.route, changes.mended))
        for statements, values in writes:
            await send(statements, values)
        return changes

    async def _changes(self, view: ViewReader, work: Work, found: Survey) -> Changes:
        route, rows = work.route, found.rows
        parked = await displaced_units(view, route, found, work.units)
        if found.keys and len(last := {key: at for at, key in enumerate(found.keys)}) < len(rows):
            rows = rows.take(last.values())  # YDB does not say which of two rows with one key wins.
        blocked = Blocked()
        # Where no row tells its unit, the index refuses the batch again, and the lane splits it.
        if work.careful and (units := await units_of_rows(view, route, rows, work.units)):
            blocked = await blocked_rows(view, rows, found.stale)
            rows = rows.take(at for at, key in enumerate(view.keys_of(rows)) if key not in blocked.reasons)
            parked |= {units[key]: reason for key, reason in blocked.reasons.items()}
        updates: Mapping[frozenset[str], Rows] = {}
        if work.sparing:
            rows, updates = await sparing_lost_partners(view, route, work.units, rows, self.redefined)
        mended = [unit for unit in self._parking.among(route, work.finished) if unit not in parked]
        return Changes(found.stale, rows, updates, blocked, parked, mended)

    def _writes(self, changes: Changes, *, deletes_first: bool) -> Iterator[tuple[list[Query], dict[str, object]]]:
        """The statements of each transaction, and their values."""
        plan, size = self._plan, self._context.settings.upsert_batch
        for index, keys in changes.blocked.vacating.items():
            if index.vacate:
                yield [index.vacate], {index.parameter: keys}
        deletes = chunks(changes.stale, size)
        if deletes_first:
            for keys in deletes:
                yield [plan.delete], {"stale": keys}
        for stale, fresh in itertools.zip_longest(deletes, changes.rows.slices(size, _WRITE_BYTES)):
            statements = [statement for statement, given in ((plan.delete, stale), (plan.upsert, fresh)) if given]
            yield statements, {"stale": stale, "rows": fresh}
        for kept, rows in changes.updates.items():
            update = update_keeping(plan.target, plan.columns, kept)
            for some in rows.slices(size, _WRITE_BYTES):
                yield [update], {"rows": some}

    def _note_written(self, work: Work, changes: Changes) -> None:
        self._parking.forget(work.route, changes.mended)
        if not self._plan.rows_can_block_each_other:
            return
        # A unit that is parked again, or that takes another's row, frees nothing. Else retries would never end.
        has_new_values = bool(self._plan.unique_indexes) and changes.parked.keys() < set(work.units)
        if changes.stale or changes.blocked.vacating or has_new_values:
            self.note_freed()
