"""Taking over a view's helper tables, and wiring each step to the next."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from materializer.database import BRIEFLY, retry
from materializer.planning.groups.plan import GroupPlan
from materializer.store.fences import EXTRA_ROWS, Fence, take_over
from materializer.view_kinds.protocol import ViewReader
from materializer.views.extra_row_removal import ExclusiveRemover
from materializer.views.helpers.deltas import DeltaOutbox
from materializer.views.helpers.notices import NoticeOutbox
from materializer.views.helpers.writer import HelperWriter, TotalsWriter
from materializer.views.host import ViewHost
from materializer.views.lanes import Lanes
from materializer.views.outbox import Outbox
from materializer.views.owned_steps import OwnedStep, first_stages
from materializer.views.parking import Parking
from materializer.views.scan_queue import ScanQueue

Fences = Mapping[int, Fence]


async def take_over_helpers(host: ViewHost, view: ViewReader) -> dict[ViewReader, Fences]:
    """Fences out the earlier writers of each helper. Helpers are in the main database."""
    lanes = [EXTRA_ROWS, *range(host.settings.lanes)]
    attempts = {
        step: functools.partial(take_over, host.store.main, step.plan.target.path, lanes) for step in view.helpers
    }
    return {step: await retry(attempt, BRIEFLY) for step, attempt in attempts.items()}


@attrs.frozen
class HelperWiring:
    """The maker of a view's earlier steps. `room` units may wait in each queue of a lane."""

    host: ViewHost
    view: ViewReader
    fences: Mapping[ViewReader, Fences]
    parking: Parking
    scans: ScanQueue
    room: int

    def steps_before(self, last: OwnedStep) -> list[OwnedStep]:
        """They are made from the last to the first, since each needs those that read its table."""
        later = [last]
        for members, totals in reversed(list(zip(self.view.helpers[::2], self.view.helpers[1::2], strict=True))):
            later[:0] = self._level(members, totals, later)
        return later[:-1]

    def _level(self, members: ViewReader, totals: ViewReader, later: Sequence[OwnedStep]) -> list[OwnedStep]:
        assert isinstance(totals.plan, GroupPlan)
        host = self.host
        path = totals.plan.target.path
        readers = [step for step in later if any(walk.table.path == path for walk in step.plan.walks)]
        stages = first_stages(self.view)
        notices = NoticeOutbox(
            host,
            totals,
            readers,
            self.fences[totals][EXTRA_ROWS],
            is_owed_a_fill=lambda step: self.scans.state.will_fill_from(stages[step.reader]),
        )
        totals_writer = TotalsWriter(host, totals, self.parking, notices, self.scans.write)
        totals_step = self._step(totals_writer, notices)
        deltas = DeltaOutbox(members.plan, totals_step, host.health)
        members_step = self._step(HelperWriter(host, members, self.parking, deltas, self.scans.write), deltas)
        totals_writer.hold_members = members_step.lanes.held
        return [members_step, totals_step]

    def _step(self, writer: HelperWriter, outbox: Outbox[Any]) -> OwnedStep:
        reader = writer.view
        fences = self.fences[reader]
        lanes = Lanes(self.host, writer, [fences[lane] for lane in range(self.host.settings.lanes)], self.room)
        remover = None
        if not reader.plan.traits.units_cover_table:
            remover = ExclusiveRemover(reader, lanes, fences[EXTRA_ROWS], self.host.health)
        request_scan = functools.partial(self.scans.request, stage=first_stages(self.view)[reader])
        return OwnedStep(lanes, request_scan, remover, outbox)
