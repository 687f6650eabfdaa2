"""The feeds that this process's waits are waiting on, so that a time-out can name them."""

import contextlib
from collections.abc import Callable, Iterator

import anyio
import attrs

_SLACK_SECONDS = 0.5


@attrs.frozen(eq=False)
class _Wait:
    """One wait for a feed. `usual_seconds` is its barrier interval, or 0 for a marker."""

    feed: str
    since: float
    usual_seconds: float


class AwaitedFeeds:
    """The waits for a barrier or a marker that are under way."""

    def __init__(self, clock: Callable[[], float] = anyio.current_time) -> None:
        self._clock = clock
        self._waits: list[_Wait] = []

    @contextlib.contextmanager
    def awaiting(self, feed: str, *, usual_seconds: float = 0) -> Iterator[None]:
        wait = _Wait(feed, self._clock(), usual_seconds)
        self._waits.append(wait)
        try:
            yield
        finally:
            self._waits.remove(wait)

    def overdue(self) -> dict[str, float]:
        """The feeds that are taking longer than they should, each with the seconds of its longest wait."""
        now = self._clock()
        newest_first = reversed(self._waits)
        return {w.feed: now - w.since for w in newest_first if now - w.since > w.usual_seconds + _SLACK_SECONDS}

    def between_barriers(self) -> dict[str, float]:
        """The feeds whose next barrier is awaited and is not late, each with its interval."""
        overdue = self.overdue()
        return {w.feed: w.usual_seconds for w in self._waits if w.usual_seconds and w.feed not in overdue}
