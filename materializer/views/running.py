"""A view while this process writes it: as its owner, or beside its owner in shared mode."""

import abc
import contextlib
import secrets
from collections.abc import Sequence

from materializer.database import Key
from materializer.definitions.handler_plan import HandlerPlan
from materializer.definitions.lookup import has_batch_inputs
from materializer.definitions.scan_reasons import MISSING_COLUMN, lost_ledger
from materializer.definitions.view_records import ledgers
from materializer.errors import DatabaseError
from materializer.restarts import Replan
from materializer.store.generations import Generation
from materializer.store.handlers import HandlerTable
from materializer.store.parked import ParkedTable
from materializer.store.views import SCAN_LATER, SCAN_NOW, ScanRequest, ViewRow, ViewStore, WantedDefinition
from materializer.tasks import background
from materializer.view_kinds.protocol import ViewReader
from materializer.views.clock import Clock
from materializer.views.host import ViewHost
from materializer.views.lanes import Lanes
from materializer.views.owned_steps import OwnedStep, drain
from materializer.views.parked_retries import ParkedRetries
from materializer.views.parking import Parking
from materializer.views.scan_queue import ScanQueue
from materializer.views.scanner import Scanner
from materializer.views.shared_writer import SharedWriter
from materializer.views.steps import RunningStep

_REQUEST_POLL_SECONDS = 1


class RunningView(abc.ABC):
    """A view with lanes in this process. `lanes`, `reader` and `plan` are those of its last step, which writes it."""

    def __init__(self, host: ViewHost, steps: Sequence[RunningStep]) -> None:
        self.steps = steps
        self.lanes = steps[-1].lanes
        self.reader = steps[-1].reader
        self.parking = self.lanes.writer.parking
        self.plan = self.reader.plan
        self.name = self.plan.name
        self.stored = ViewStore(host.store.tables_in(self.reader.table_db), self.name)
        self._host = host
        self._health = host.health

    @property
    def queued(self) -> int:
        return sum(step.lanes.queued for step in self.steps)

    @abc.abstractmethod
    async def _write(self) -> None:
        """Runs all that writes."""

    async def drain(self) -> bool:
        """Waits until what its first steps have written, and the present time, have reached the view.

        False if some of that is left to a scan.
        """
        return True

    async def run(self) -> None:
        """Writes what it is given, until it is cancelled."""
        try:
            await self._write()
        except DatabaseError as error:
            # A query that compiled no longer does. If a column was dropped, it may be back, empty, by the next start.
            if error.status in ("GENERIC_ERROR", "BAD_REQUEST"):
                with contextlib.suppress(DatabaseError):
                    await self.stored.set(doubt=MISSING_COLUMN)
            raise


class SharedView(RunningView):
    """A view in shared mode, in a process that is not its owner."""

    def __init__(self, host: ViewHost, reader: ViewReader, generation: Generation, room: int) -> None:
        lanes = shared_lanes(host, reader, parking_of(host, reader, shared=True), generation, room)
        super().__init__(host, [RunningStep(lanes, self._request_scan)])
        self._generation = generation

    async def _write(self) -> None:
        await self.lanes.run()

    async def _request_scan(self, reason: str, *, lazy: bool = False) -> None:
        """Stores a request for the owner. Its number keeps it from being cleared along with an earlier one."""
        write = self.stored.setting(**{SCAN_LATER if lazy else SCAN_NOW: ScanRequest(reason, secrets.token_hex(6))})
        await self._health.retry(lambda: self._generation.write_together([write]), self.name)


class OwnedView(RunningView):
    """A view in its owner's process, which alone scans it, retries its parked units and repairs it.

    `proposal` is what the column `wanted` held when the view's definition was chosen.
    """

    def __init__(
        self,
        host: ViewHost,
        steps: Sequence[OwnedStep],
        scans: ScanQueue,
        scanner: Scanner,
        clock: Clock | None,
        proposal: WantedDefinition | None,
    ) -> None:
        super().__init__(host, steps)
        self.scans = scans
        self.retries = ParkedRetries(steps, scans, host.health, shared=host.settings.shared)
        self._steps = steps
        self._scanner = scanner
        self._clock = clock
        self._proposal = proposal

    async def _write(self) -> None:
        *others, last = self._steps
        async with background(*(each.run for each in (*others, self._clock) if each)):
            await last.run()

    async def drain(self) -> bool:
        if self._clock:
            await self._clock.catch_up()
        await drain(self._steps)
        return not (self.plan.helper_tables and any(scan.needed for scan in self.scans.state.waiting))

    async def run_scans_and_retries(self) -> None:
        """Does the work that no change brings, until it is cancelled."""
        async with background(self.retries.run) as group:
            if self._host.settings.shared:
                group.start_soon(self._take_scan_requests)
            await self._scanner.run()

    async def _take_scan_requests(self) -> None:
        while True:
            await self._host.store.merger.tick(_REQUEST_POLL_SECONDS)
            await self.scans.take_requests()

    async def finish_deferred_work(self) -> None:
        """Does now what committed offsets have left for later: the later steps, scans and retries."""
        if self._host.settings.shared:
            await self.scans.take_requests()
        await self.drain()
        await self.retries.retry_for_a_wait()
        await self.finish_scans()
        await self.retries.unblock()

    async def finish_scans(self) -> None:
        """Waits for the scans, and for those that they cause: what one writes to totals may call for a later step's."""
        for _ in range(1 + len(self.plan.levels)):
            await drain(self._steps)
            await self.scans.finish_waiting()

    async def retry_parked(self) -> None:
        await self.retries.retry_all()
        await self.drain()

    async def repair(self, step: int, keys: Sequence[Key]) -> None:
        """Makes these keys of one step's table right, and all that follows from them. With none it mends the clock."""
        if self._clock and not keys:
            await self._clock.mend()
        await self._steps[step].repair(keys, self._health)
        await self.drain()

    async def check_row(self, row: ViewRow, handler: HandlerPlan, *, take_back: bool) -> None:
        """One attempt to judge what is stored about the view. It raises Replan if that calls for a new start.

        Unless we must `take_back` a view that another handler has taken, that one keeps it while it runs:
        each takeover costs a scan.
        """
        store = self._host.store
        if row.wanted not in (None, self._proposal) and not _repeats_what_runs(row):
            raise Replan(f"{self.name} has a new definition")
        if row.record and (taker := row.record.handler) != self._health.name:
            if take_back or not await HandlerTable(store).is_running(taker):
                raise Replan(f"the handler {taker} has taken {self.name} over")
            return
        if row.doubt:
            raise Replan(f"{self.name} needs a scan, because {row.doubt}")
        may_be_owed_work = not self.parking.is_empty or has_batch_inputs(handler.handler)
        if (
            row.record
            and may_be_owed_work
            and (path := lost_ledger(row.record, await ledgers(store, handler, self.plan.view)))
        ):
            store.distrust_tables()
            raise Replan(f"the table {path} was dropped")


def _repeats_what_runs(row: ViewRow) -> bool:
    """Whether the column `wanted` holds only the copy of a deploy that the owner has followed already."""
    return row.wanted is not None and row.wanted.is_copy and not row.is_built_otherwise(row.wanted.fingerprint)


def parking_of(host: ViewHost, reader: ViewReader, *, shared: bool) -> Parking:
    routes = [route for step in reader.steps for route in step.routes]
    return Parking(ParkedTable(host.store.tables_in(reader.table_db), reader.plan.name), routes, shared=shared)


def shared_lanes(
    host: ViewHost,
    reader: ViewReader,
    parking: Parking,
    generation: Generation,
    room: int,
    redefined: frozenset[str] = frozenset(),
) -> Lanes:
    writer = SharedWriter(host, reader, parking, generation, redefined)
    return Lanes(host, writer, [generation] * host.settings.lanes, room)
