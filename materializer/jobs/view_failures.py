"""`ViewFailures`: the views that fail in a way which no inspection finds, such as a refused write."""

import math
from typing import NamedTuple

from materializer.errors import MaterializerError

_LONGEST_HOLD_SECONDS = 60
_CALM_SECONDS = 2 * _LONGEST_HOLD_SECONDS
"""A view that has not failed for this long starts afresh."""


class _Hold(NamedTuple):
    """A view's error, and for how many seconds it is left out from the time `since`."""

    error: MaterializerError
    since: float
    seconds: float


class ViewFailures:
    """The recent failures of one handler's views. Each new try stops the other views briefly, so the holds grow."""

    def __init__(self, first_hold_seconds: float) -> None:
        self._first_hold_seconds = first_hold_seconds
        self._failed_at: dict[str, float] = {}
        self._holds: dict[str, _Hold] = {}

    def repeats(self, view: str, now: float) -> bool:
        """Takes note of a failure, and says whether it follows another. A fresh start mends many a first one."""
        before = self._failed_at.get(view, -math.inf)
        self._failed_at[view] = now
        return now - before < _CALM_SECONDS

    def hold(self, view: str, error: MaterializerError, now: float) -> None:
        seconds = self._first_hold_seconds
        if (last := self._holds.get(view)) and now - last.since < _CALM_SECONDS:
            seconds = min(2 * last.seconds, _LONGEST_HOLD_SECONDS)
        self._holds[view] = _Hold(error, now, seconds)

    def held(self, now: float) -> dict[str, MaterializerError]:
        return {view: hold.error for view, hold in self._holds.items() if now < hold.since + hold.seconds}
