"""Taking over a view's helper tables, and wiring each step to the next."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from materializer.database import BRIEFLY, retry
from materializer.planning.groups.plan import GroupPlan
from materializer.planning.notices import Notices
from materializer.planning.windows.plan import WindowPlan
from materializer.store.fences import EXTRA_ROWS, RECORDS, Fence, take_over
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
    lanes = [RECORDS, EXTRA_ROWS, *range(host.settings.lanes)]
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
        readers = {step.plan: step for step in self.view.helpers}
        for members, result in reversed(self.view.plan.levels):
            later[:0] = self._level(readers[members], readers[result], later)
        return later[:-1]

    def _level(self, members: ViewReader, result: ViewReader, later: Sequence[OwnedStep]) -> list[OwnedStep]:
        host = self.host
        if isinstance(result.plan, WindowPlan):
            windows_step = self._noticed_step(result, result.plan.notices, later)
            return [self._noticed_step(members, result.plan.moves, [windows_step]), windows_step]
        assert isinstance(result.plan, GroupPlan)
        notices = self._notice_outbox(result, result.plan.notices, later)
        totals_writer = TotalsWriter(host, result, self.parking, notices, self.scans.write)
        totals_step = self._step(totals_writer, notices)
        deltas = DeltaOutbox(members.plan, totals_step, host.health)
        members_step = self._step(HelperWriter(host, members, self.parking, deltas, self.scans.write), deltas)
        totals_writer.hold_members = members_step.lanes.held
        return [members_step, totals_step]

    def _noticed_step(self, helper: ViewReader, notices: Notices, later: Sequence[OwnedStep]) -> OwnedStep:
        outbox = self._notice_outbox(helper, notices, later)
        return self._step(HelperWriter(self.host, helper, self.parking, outbox, self.scans.write), outbox)

    def _notice_outbox(self, helper: ViewReader, notices: Notices, later: Sequence[OwnedStep]) -> NoticeOutbox:
        path = helper.plan.target.path
        readers = [step for step in later if any(walk.table.path == path for walk in step.plan.walks)]
        stages = first_stages(self.view)
        return NoticeOutbox(
            self.host,
            helper,
            notices,
            readers,
            self.fences[helper][RECORDS],
            is_owed_a_fill=lambda step: self.scans.state.will_fill_from(stages[step.reader]),
        )

    def _step(self, writer: HelperWriter, outbox: Outbox[Any]) -> OwnedStep:
        reader = writer.view
        fences = self.fences[reader]
        lanes = Lanes(self.host, writer, [fences[lane] for lane in range(self.host.settings.lanes)], self.room)
        remover = None
        if not reader.plan.traits.units_cover_table:
            remover = ExclusiveRemover(reader, lanes, fences[EXTRA_ROWS], self.host.health)
        request_scan = functools.partial(self.scans.request, stage=first_stages(self.view)[reader])
        return OwnedStep(lanes, request_scan, remover, outbox)
