"""One view of a running handler: its lanes, its scanner and its parked keys."""

import contextlib
import logging
from collections.abc import Sequence
from typing import Self

import anyio

from materializer.config import Partitioning
from materializer.database import Key
from materializer.definitions import adoption
from materializer.definitions.choice import Choice
from materializer.errors import DatabaseError
from materializer.health import Health
from materializer.language.syntax import Handler
from materializer.planning.plan import ViewPlan
from materializer.store.context import Context
from materializer.store.fences import LEFTOVERS, RECORDS, Fence, Replan, take_over
from materializer.store.generations import Generation, end_generation
from materializer.store.handlers import Registry, is_running
from materializer.store.java_positions import Positions
from materializer.store.parked import ParkedTable, Parking
from materializer.store.views import Scans, ViewStore
from materializer.tasks import task_group
from materializer.view_kinds.joined.diff import ViewReader
from materializer.view_kinds.view_keys import find_units
from materializer.views.extra_row_removal import Leftovers
from materializer.views.lanes import Cause, Lanes
from materializer.views.parked_retries import Retries
from materializer.views.partitioner import Dealer
from materializer.views.scanner import Scanner, resumed_from_java
from materializer.views.shared_writer import SharedLeftovers, SharedWriter
from materializer.views.writer import Writer

_BOUNDS_SECONDS = 60


def lane_room(context: Context, handler: Handler) -> int:
    settings = context.settings
    return max(settings.select_batch, settings.queue_size // (settings.lanes * len(handler.views)))


class RunningView:
    def __init__(
        self,
        context: Context,
        health: Health,
        reader: ViewReader,
        fences: dict[int, Fence],
        scans: Scans,
        positions: Positions | None,
        room: int,
    ) -> None:
        self.plan = plan = reader.plan
        self.name = plan.name
        self.reader = reader
        self.parking = Parking(ParkedTable(context, reader.db, plan.name), plan.routes)
        generation = fences[0] if isinstance(fences[0], Generation) else None
        self.writer = (SharedWriter if generation else Writer)(context, health, reader, self.parking)
        self.lanes = Lanes(context, health, plan, self.writer, self.parking, fences, room)
        self.leftovers = (
            SharedLeftovers(context, health, reader, generation)
            if generation
            else Leftovers(reader, self.lanes, fences[LEFTOVERS])
        )
        self.store = ViewStore(context, reader.db, plan.name)
        self.scanner = Scanner(
            context, reader, self.lanes, self.leftovers, self.store, fences[RECORDS], scans, positions
        )
        self.retries = Retries(self.lanes, self.scanner, shared=generation is not None)
        self._context = context
        self._health = health
        self._fence = fences[0]

    @classmethod
    async def take_over(
        cls,
        context: Context,
        health: Health,
        choice: Choice,
        plan: ViewPlan,
        positions: Positions | None,
        generation: Generation | None,
        *,
        was_left_out: bool,
    ) -> Self:
        """One attempt to fence earlier owners out and to store what must precede the first write."""
        settings, reader = context.settings, await ViewReader.open(context, plan)
        store = ViewStore(context, reader.db, plan.name)
        fences = await take_over(context, reader.db, store.path, [RECORDS, LEFTOVERS, *range(settings.lanes)])
        if generation:
            fences = {lane: fence if lane == RECORDS else generation for lane, fence in fences.items()}
        row = await store.read()
        if row.record != choice.rows[plan.name].record:
            raise Replan(f"the record of {plan.name} has changed")
        if row.record and row.record.handler != health.name:
            await end_generation(context, row.record.handler)
        record = await adoption.new_record(context, choice, plan)
        reason = adoption.reason_to_scan(row, record, was_left_out=was_left_out)
        scans = adoption.first_scans(row, record, plan, reason, empty=await adoption.is_empty(reader.db, plan))
        # A view that is also one of the handler's dictionaries has its row taken.
        mirror = None if any(item.batch and item.table == plan.name for item in choice.handler.inputs) else positions
        scans = resumed_from_java(scans, plan, mirror.get(plan.name) if mirror else None)

        writes = [store.setting(record=record, scans=scans, **({"verified": None} if reason else {}))]
        if adoption.settles_wanted(row, record.definition, choice.file_time):
            writes.append(store.clearing("wanted", row))
        if row.doubt:
            writes.append(store.clearing("doubt", row))
        await fences[RECORDS].write(
            [query for query, _ in writes], {k: v for _, each in writes for k, v in each.items()}
        )
        if not row.record and not scans.waiting and not row.verified:
            advice = f"run `materializer verify --repair {plan.name}`"
            health.log(logging.WARNING, f"adopted as it is, and never verified: {advice}", plan.name)

        view = cls(context, health, reader, fences, scans, mirror, lane_room(context, choice.handler))
        if plan.keeps_rows:
            view.writer.redefined = await adoption.redefined(row, record, plan)
        if row.asked:
            await view.scanner.take_requests()
        await view._prepare()
        return view

    async def _prepare(self) -> None:
        for route in self.plan.routes:
            await self.writer.probe(route, self._fence)
        after = ""
        while not self.parking.overflowed and (page := await self.parking.table.page(after, 1000)):
            units, foreign = self.parking.sort(page)
            for route, some in units.items():
                self.parking.remember(route, some)
            self.parking.has_foreign |= bool(foreign)
            after = max(page)

    async def run(self) -> None:
        """Writes what it is given."""
        async with task_group() as group:
            group.start_soon(self._run_lanes)
            group.start_soon(self.leftovers.run)
            if self._context.settings.partitioning is Partitioning.RANGE:
                group.start_soon(self._follow_shards)

    async def _run_lanes(self) -> None:
        try:
            await self.lanes.run()
        except DatabaseError as error:
            # A query that compiled no longer does. If a column was dropped, it may be back, empty, by the next start.
            if error.status in ("GENERIC_ERROR", "BAD_REQUEST"):
                with contextlib.suppress(DatabaseError):
                    await self.store.set(doubt="a column that it uses was missing")
            raise

    async def check_records(self, choice: Choice, *, insist: bool) -> None:
        """One attempt. It raises Replan if what is stored about the view calls for a new start.

        Unless we `insist`, a handler that has taken the view keeps it while it runs: each takeover costs a scan.
        """
        row = await self.store.read()
        if row.wanted not in (None, choice.rows[self.name].wanted):
            raise Replan(f"{self.name} has a new definition")
        if row.record and (taker := row.record.handler) != self._health.name:
            if insist or not await is_running(self._context, taker, await Registry(self._context).row(taker)):
                raise Replan(f"the handler {taker} has taken {self.name} over")
            return
        if row.doubt:
            raise Replan(f"{self.name} needs a scan, because {row.doubt}")
        if row.record and (not self.parking.is_empty or any(item.batch for item in choice.handler.inputs)):
            ledgers = await adoption.ledgers(self._context, choice, self.plan)
            if path := adoption.lost_ledger(row.record, ledgers):
                self._context.prepared.clear()
                raise Replan(f"the table {path} was dropped")

    async def look_after(self) -> None:
        """The work that no change brings, and that only the owner does."""
        async with task_group() as group:
            group.start_soon(self.scanner.run)
            group.start_soon(self.retries.run)
            while self._context.settings.shared:
                await anyio.sleep(1)
                await self.scanner.take_requests()

    async def repair(self, keys: Sequence[Key]) -> None:
        """Makes these view keys right. The lanes do the writing, so no newer change is overwritten."""
        for route in self.plan.routes:
            units = await self._health.retry(lambda: find_units(self.reader, route, keys), self.name)  # noqa: B023
            await self.lanes.reconcile(route, list(units), Cause.CHECK)
        await self.leftovers.remove(keys)

    async def _follow_shards(self) -> None:
        db = self._context.db
        while True:
            bounds = {}
            for route in self.plan.routes:
                table, unit = route.members[0].part.main.table, route.members[0].claim.unit
                if unit == table.key[: len(unit)]:
                    bounds[route] = await self._health.retry(lambda: db.shard_bounds(table.path), self.name)  # noqa: B023
            await self.lanes.change_dealer(Dealer(self._context.settings.lanes, bounds))
            await anyio.sleep(_BOUNDS_SECONDS)
