"""Becoming a view's owner: fencing out earlier ones, and storing what must precede the first write."""

import functools
import logging
from collections.abc import Mapping, Sequence

import attrs

from materializer.database import BRIEFLY, retry
from materializer.definitions.choice import ViewChoice
from materializer.definitions.handler_plan import HandlerPlan
from materializer.definitions.scan_reasons import first_scans, is_empty, reason_to_scan
from materializer.definitions.view_records import ledgers, new_record, redefined_columns
from materializer.planning.clock.plan import clock_of
from materializer.planning.plan import ViewPlan
from materializer.restarts import Replan, Restart
from materializer.store.control_tables import Write
from materializer.store.fences import EXTRA_ROWS, RECORDS, Claim, Fence, take_over, take_over_all
from materializer.store.generations import Generation, take_over_handler
from materializer.store.java_positions import Positions
from materializer.store.parked import is_anything_parked
from materializer.store.scans import Scans
from materializer.store.views import ViewRecord, ViewRow, ViewStore, read_rows_together
from materializer.view_kinds.protocol import ViewReader
from materializer.views.clock import Clock
from materializer.views.comparing_writers import SparingWriter
from materializer.views.extra_row_removal import ExclusiveRemover, ExtraRowRemover, SharedRemover
from materializer.views.helpers.opening import HelperWiring, take_over_helpers
from materializer.views.helpers.tables import make_missing
from materializer.views.host import ViewHost
from materializer.views.java_scans import resumed_from_java
from materializer.views.lanes import Lanes, queue_room
from materializer.views.owned_steps import OwnedStep, first_stages
from materializer.views.parking import Parking
from materializer.views.running import OwnedView, parking_of, shared_lanes
from materializer.views.scan_queue import ScanQueue
from materializer.views.scanner import RateSource, Scanner
from materializer.views.writer import Writer


@attrs.frozen
class Takeover:
    """The takeover of one handler's views.

    `generation` is set in shared mode. `positions`, if given, has the scans of the Java tool and gets copies of ours.
    """

    host: ViewHost
    handler: HandlerPlan
    generation: Generation | None = None
    positions: Positions | None = None

    async def of(
        self, reader: ViewReader, choice: ViewChoice, *, was_left_out: bool, rate_source: RateSource | None = None
    ) -> OwnedView:
        """One attempt to take a view over. It `was_left_out` if its sources' changes have been read without it."""
        host = self.host
        plan = reader.plan
        if plan.awaits_helpers:
            await make_missing(host.store, plan)
            # With no DDL to run it waits for an index that is being built, and so must not start again at once.
            again = Restart if any(each.ddl for each in plan.helper_tables) else Replan
            raise again(f"{plan.name} gets its helper tables")
        tables = host.store.tables_in(reader.table_db)
        stored = ViewStore(tables, plan.name)
        merger = host.store.merger
        claim = Claim(stored.path, (RECORDS, EXTRA_ROWS, *range(host.settings.lanes)))
        fences = (await merger.batch(("fences", tables), claim, functools.partial(take_over_all, tables)))[claim]
        helper_fences = await take_over_helpers(host, reader)
        [row] = await read_rows_together(host.store, [stored])
        if row.record != choice.row.record:
            raise Replan(f"the record of {plan.name} has changed")
        if row.record and row.record.handler != host.health.name:
            # Its shared writers check no fence of a view, and its readers may be on the same consumer as ours.
            await take_over_handler(host.store.main, row.record.handler)

        record = new_record(
            plan, self.handler, choice, await ledgers(host.store, self.handler, plan.view), host.settings
        )
        reason = reason_to_scan(row, record, plan.view, was_left_out=was_left_out)
        # A helper's queries ride out passing faults, or a start that has several levels would seldom get through.
        empty = [await retry(functools.partial(is_empty, host.store.db, h.target), BRIEFLY) for h in plan.helpers]
        empty.append(await is_empty(reader.table_db, plan.target))
        last_stage = first_stages(reader)[reader]
        scans = first_scans(row, record, plan, reason, empty=empty, last_stage=last_stage)
        if positions := self._positions_for(plan):
            scans = resumed_from_java(scans, reader, positions.get(plan.name))
        if writes := _first_writes(stored, row, record, scans, reason, choice):
            await fences[RECORDS].write_together(writes)
        if not row.record and not scans.waiting and not row.verified:
            advice = f"run `materializer verify --repair {plan.name}`"
            host.health.log(logging.WARNING, f"adopted as it is, and never verified: {advice}", plan.name)

        redefined = await redefined_columns(row, record, plan.view) if plan.keeps_rows else frozenset()
        parking = parking_of(host, reader, shared=self.generation is not None)
        queue = ScanQueue(host, stored, fences[RECORDS], scans, parking, plan.name)
        lanes, remover = self._lanes_and_remover(reader, parking, fences, redefined)
        last = OwnedStep(
            lanes,
            functools.partial(queue.request, stage=last_stage),
            remover,
            needs_no_hints=lambda: bool(plan.helpers) and queue.state.will_fill_from(last_stage),
        )
        steps = [*HelperWiring(host, reader, helper_fences, parking, queue, self._room).steps_before(last), last]
        if row.scan_requests:
            await queue.take_requests()
        for step in steps[:-1]:
            await retry(step.lanes.check_queries, BRIEFLY)
        await lanes.check_queries()
        if await merger.result(("any parked", tables), functools.partial(is_anything_parked, tables)):
            await parking.load()
        scanner = Scanner(host, queue, steps, positions, rate_source)
        return OwnedView(host, steps, queue, scanner, await self._clock(steps, queue), choice.row.wanted)

    async def _clock(self, steps: Sequence[OwnedStep], queue: ScanQueue) -> Clock | None:
        """The view's clock, with its earlier movers fenced out."""
        if (plan := clock_of(steps[-1].plan)) is None:
            return None
        fences = await retry(functools.partial(take_over, self.host.store.main, plan.table.path, [RECORDS]), BRIEFLY)
        clock = Clock(self.host, plan, steps, fences[RECORDS], queue.request_fill)
        await retry(clock.wind, BRIEFLY)
        return clock

    @property
    def _room(self) -> int:
        return queue_room(self.host.settings, len(self.handler.handler.views) or 1)  # A shadow may be alone.

    def _positions_for(self, plan: ViewPlan) -> Positions | None:
        """None for a view that the Java tool could not run, or that is a dictionary too, since that takes its row."""
        is_dictionary = any(item.batch and item.table == plan.name for item in self.handler.handler.inputs)
        return None if is_dictionary or plan.helper_tables else self.positions

    def _lanes_and_remover(
        self, reader: ViewReader, parking: Parking, fences: Mapping[int, Fence], redefined: frozenset[str]
    ) -> tuple[Lanes, ExtraRowRemover]:
        host = self.host
        if self.generation:
            lanes = shared_lanes(host, reader, parking, self.generation, self._room, redefined)
            return lanes, SharedRemover(reader, self.generation, host.health)
        kind = SparingWriter if reader.plan.traits.writes_only_differences else Writer
        writer = kind(host, reader, parking, redefined)
        lanes = Lanes(host, writer, [fences[lane] for lane in range(host.settings.lanes)], self._room)
        return lanes, ExclusiveRemover(reader, lanes, fences[EXTRA_ROWS], host.health)


def _first_writes(
    stored: ViewStore, row: ViewRow, record: ViewRecord, scans: Scans, reason_to_scan: str | None, choice: ViewChoice
) -> list[Write]:
    """The statements that store the record and the scans, and clear the requests that those answer. Often none."""
    columns: dict[str, object] = {"record": record, "scans": scans}
    if reason_to_scan:
        columns["verified"] = None
    is_stored = all(getattr(row, name) == value for name, value in columns.items())
    writes = [] if is_stored else [stored.setting(**columns)]
    if choice.ends_request:
        writes.append(stored.clearing("wanted", choice.row))
    if row.doubt:
        writes.append(stored.clearing("doubt", row))
    return writes
