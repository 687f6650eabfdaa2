"""`RunningStep`: one step of a view while this process writes its table. Most views have only one."""

from collections.abc import Callable
from typing import Protocol

from materializer.views.lanes import Lanes


class RequestScan(Protocol):
    """The way to ask for a scan of one step."""

    async def __call__(self, reason: str, *, lazy: bool = False) -> None:
        """Returns once a scan that has read nothing of the step yet is sure to come."""


class RunningStep:
    """A step's lanes, which hints can be handed to. `name` is the view's.

    While it `needs_no_hints`, a scan is sure to come to it, and writing now would show totals that are not whole.
    """

    def __init__(self, lanes: Lanes, request_scan: RequestScan, needs_no_hints: Callable[[], bool] = bool) -> None:
        self.needs_no_hints = needs_no_hints
        self.lanes = lanes
        self.request_scan = request_scan
        self.reader = lanes.writer.view
        self.plan = self.reader.plan
        self.name = self.plan.name
