"""A view's steps in its owner's process, and the stages that a scan of them has."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from materializer.database import Key
from materializer.health import Health
from materializer.tasks import task_group
from materializer.view_kinds.protocol import ViewReader
from materializer.views.extra_row_removal import ExtraRowRemover
from materializer.views.lane import Trigger
from materializer.views.lanes import Lanes
from materializer.views.outbox import Outbox
from materializer.views.steps import RequestScan, RunningStep


class OwnedStep(RunningStep):
    """A step that can also be scanned and repaired.

    It has no `remover` if its units reach all its rows, and an `outbox` unless it is the last.
    """

    def __init__(
        self,
        lanes: Lanes,
        request_scan: RequestScan,
        remover: ExtraRowRemover | None,
        outbox: Outbox[Any] | None = None,
        needs_no_hints: Callable[[], bool] = bool,
    ) -> None:
        super().__init__(lanes, request_scan, needs_no_hints)
        self.remover = remover
        self.outbox = outbox

    async def run(self) -> None:
        async with task_group() as group:
            if self.remover:
                group.start_soon(self.remover.run)
            if self.outbox:
                group.start_soon(self.outbox.run)
            await self.lanes.run()

    async def repair(self, keys: Sequence[Key], health: Health) -> None:
        """Makes these keys of its table right. The lanes do the writing, so no newer change is overwritten."""
        for route in self.reader.routes:
            units = await health.retry(functools.partial(route.units_of, self.reader, keys), self.name)
            await self.lanes.reconcile(route, list(units), Trigger.CHECK)
        if self.remover:
            await self.remover.remove(keys)


async def drain(steps: Sequence[OwnedStep]) -> None:
    """Waits until all that these steps had written before this call has reached the view."""
    for step in steps:
        if step.outbox:
            await step.outbox.drain()


def first_stages(view: ViewReader) -> dict[ViewReader, int]:
    """The stage of a scan at which each step begins. It has one for each source of units, and one for extra rows."""
    stages = {}
    stage = 0
    for step in view.steps:
        stages[step] = stage
        stage += len(step.unit_sources) + 1
    return stages
