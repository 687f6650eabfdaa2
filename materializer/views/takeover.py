"""Becoming a view's owner: fencing out earlier ones, and storing what must precede the first write."""

import logging
from collections.abc import Mapping

import attrs

from materializer.definitions.choice import ViewChoice
from materializer.definitions.handler_plan import HandlerPlan
from materializer.definitions.scan_reasons import first_scans, is_empty, reason_to_scan
from materializer.definitions.view_records import ledgers, new_record, redefined_columns
from materializer.restarts import Replan
from materializer.store.control_tables import Write
from materializer.store.fences import EXTRA_ROWS, RECORDS, Fence, take_over
from materializer.store.generations import Generation, take_over_handler
from materializer.store.java_positions import Positions
from materializer.store.scans import Scans
from materializer.store.views import ViewRecord, ViewRow, ViewStore
from materializer.view_kinds.protocol import ViewReader
from materializer.views.extra_row_removal import ExclusiveRemover, ExtraRowRemover, SharedRemover
from materializer.views.host import ViewHost
from materializer.views.java_scans import resumed_from_java
from materializer.views.lanes import Lanes, queue_room
from materializer.views.running import OwnedView, exclusive_lanes, shared_lanes
from materializer.views.scan_queue import ScanQueue
from materializer.views.scanner import RateSource, Scanner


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
        tables = host.store.tables_in(reader.table_db)
        stored = ViewStore(tables, plan.name)
        fences = await take_over(tables, stored.path, [RECORDS, EXTRA_ROWS, *range(host.settings.lanes)])
        row = await stored.read()
        if row.record != choice.row.record:
            raise Replan(f"the record of {plan.name} has changed")
        if row.record and row.record.handler != host.health.name:
            # Its shared writers check no fence of a view, and its readers may be on the same consumer as ours.
            await take_over_handler(host.store.main, row.record.handler)

        record = new_record(
            plan, self.handler, choice, await ledgers(host.store, self.handler, plan.view), host.settings
        )
        reason = reason_to_scan(row, record, plan.view, was_left_out=was_left_out)
        scans = first_scans(row, record, plan, reason, empty=await is_empty(reader.table_db, plan.target))
        if positions := self._positions_for(plan.name):
            scans = resumed_from_java(scans, reader, positions.get(plan.name))
        await fences[RECORDS].write_together(_first_writes(stored, row, record, scans, reason, choice))
        if not row.record and not scans.waiting and not row.verified:
            advice = f"run `materializer verify --repair {plan.name}`"
            host.health.log(logging.WARNING, f"adopted as it is, and never verified: {advice}", plan.name)

        redefined = await redefined_columns(row, record, plan.view) if plan.keeps_rows else frozenset()
        lanes, remover = self._lanes_and_remover(reader, fences, redefined)
        queue = ScanQueue(host, stored, fences[RECORDS], scans, lanes.writer.parking, plan.name)
        if row.scan_requests:
            await queue.take_requests()
        await lanes.check_queries()
        await lanes.writer.parking.load()
        scanner = Scanner(host, queue, lanes, remover, positions, rate_source)
        return OwnedView(host, lanes, remover, queue, scanner, choice.row.wanted)

    def _positions_for(self, view: str) -> Positions | None:
        """None for a view that is also one of the handler's dictionaries, since that takes its row."""
        is_dictionary = any(item.batch and item.table == view for item in self.handler.handler.inputs)
        return None if is_dictionary else self.positions

    def _lanes_and_remover(
        self, reader: ViewReader, fences: Mapping[int, Fence], redefined: frozenset[str]
    ) -> tuple[Lanes, ExtraRowRemover]:
        host = self.host
        room = queue_room(host.settings, len(self.handler.handler.views) or 1)  # A shadow may be alone.
        if self.generation:
            lanes = shared_lanes(host, reader, self.generation, room, redefined)
            return lanes, SharedRemover(reader, self.generation, host.health)
        lanes = exclusive_lanes(host, reader, [fences[lane] for lane in range(host.settings.lanes)], room, redefined)
        return lanes, ExclusiveRemover(reader, lanes, fences[EXTRA_ROWS], host.health)


def _first_writes(
    stored: ViewStore, row: ViewRow, record: ViewRecord, scans: Scans, reason_to_scan: str | None, choice: ViewChoice
) -> list[Write]:
    """The statements that store the record and the scans, and clear the requests that those answer."""
    columns: dict[str, object] = {"record": record, "scans": scans}
    if reason_to_scan:
        columns["verified"] = None
    writes = [stored.setting(**columns)]
    if choice.ends_request:
        writes.append(stored.clearing("wanted", choice.row))
    if row.doubt:
        writes.append(stored.clearing("doubt", row))
    return writes
