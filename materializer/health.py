"""How a job is doing: its state, what it is retrying, and how long its queries take. Changes are logged once."""

import collections
import contextlib
import enum
import logging
import re
import time
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping
from typing import TypeVar

import attrs

from materializer.database import Backoff, retry
from materializer.errors import DatabaseError
from materializer.logs import Throttle, log
from materializer.metrics import Metrics
from materializer.tasks import Signal

T = TypeVar("T")

_RECENT_SECONDS = 60
_DURATIONS_KEPT = 200


class State(enum.StrEnum):
    """The state of a job in one process.

    STANDBY -> STARTING         it has taken the lock
    STARTING -> RUNNING         its work has started
    RUNNING -> STARTING         what it was started on has changed, or it has failed once
    STARTING -> BLOCKED         it cannot start. It goes on trying, and success leads to RUNNING
    RUNNING -> BLOCKED          it has failed again soon after a start
    any owner -> PAUSED         an operator has paused it. A resume leads to STARTING
    any owner -> STANDBY        it has lost the lock
    any -> STOPPED              it is cancelled
    """

    STANDBY = "standby"
    STARTING = "starting"
    RUNNING = "running"
    PAUSED = "paused"
    BLOCKED = "blocked"
    STOPPED = "stopped"

    @property
    def owns(self) -> bool:
        return self not in (State.STANDBY, State.STOPPED)


@attrs.frozen
class SlowQuery:
    """A handler's slowest query.

    Attributes:
        text: Its YQL.
        p99_seconds: The 99th percentile of its recent durations.
    """

    text: str
    p99_seconds: float


@attrs.frozen
class ReaderPlace:
    """Where a feed's reader stands while it holds every partition, and has finished all that it was sent.

    `busy_batches` counts those that had more in them than barriers.
    """

    offsets: Mapping[int, int]
    busy_batches: int


class QueryTimings:
    """The recent durations of a job's queries, by their text."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._ends_and_durations: dict[str, collections.deque[tuple[float, float]]] = {}
        self._in_flight: dict[object, tuple[str, float]] = {}

    @contextlib.contextmanager
    def timing(self, text: str) -> Iterator[None]:
        token = object()
        start = self._clock()
        self._in_flight[token] = (text, start)
        try:
            yield
        finally:
            del self._in_flight[token]
            if text not in self._ends_and_durations:
                self._ends_and_durations[text] = collections.deque(maxlen=_DURATIONS_KEPT)
            end = self._clock()
            self._ends_and_durations[text].append((end, end - start))

    def slowest(self) -> SlowQuery | None:
        """The slowest query of the last minute. One that still runs counts with its time so far."""
        now = self._clock()
        recent = {
            text: [seconds for end, seconds in durations if now - end < _RECENT_SECONDS]
            for text, durations in self._ends_and_durations.items()
        }
        for text, start in self._in_flight.values():
            recent.setdefault(text, []).append(now - start)
        queries = [SlowQuery(text, sorted(each)[int(len(each) * 0.99)]) for text, each in recent.items() if each]
        return max(queries, key=lambda query: query.p99_seconds, default=None)


class Health:
    """The condition of one job, with its log and its metrics. `name` is the job's, and `title` starts its lines.

    `blocked_views` says why each view that its owner should keep, and cannot, does not run.
    `readers` has a way to the place of each of its feeds' readers, by the labels of that feed's metrics.
    """

    def __init__(self, name: str, metrics: Metrics, *, title: str | None = None) -> None:
        self.name = name
        self.title = title or f"handler {name}"
        self.metrics = metrics
        self.state = State.STANDBY
        self.last_error: str | None = None
        self.last_error_at: float | None = None
        self.blocked_views: Mapping[str, str] = {}
        self.changed = Signal()
        self.queries = QueryTimings()
        self.readers: dict[tuple[str, str, str], Callable[[], ReaderPlace | None]] = {}
        self._retrying_tasks: set[Failures] = set()
        self._logged_state = self.state
        self._throttle = Throttle()
        self._publish()

    @property
    def retrying(self) -> bool:
        return bool(self._retrying_tasks)

    def log(self, level: int, message: str, view: str | None = None, *, repeats: Hashable = None) -> bool:
        """Writes a line, and says whether it did. Of the lines with equal `repeats`, one a minute is written."""
        if repeats is not None and not self._throttle.lets_through((view, repeats)):
            return False
        place = f"{self.title}, view {view}" if view else self.title
        line = " ".join(each.strip() for each in message.splitlines() if each.strip(" ^"))
        log.log(level, "%s: %s", place, line, extra={"handler": self.name, "view": view})
        return True

    def enter(self, state: State, error: BaseException | None = None) -> None:
        """Changes the state. A job that flaps between two logs each once a minute, and the one it stays in at once."""
        if error is not None:
            self._note_error(error)
            stays = state is self.state and state is not self._logged_state
            # A server's text may hold the id of a session or a transaction.
            repeats = None if stays else (state, re.sub(r"\d{4,}", "", str(error)))
            if self.log(logging.ERROR, f"{state}: {error}", repeats=repeats):
                self._logged_state = state
        elif state is not self._logged_state:
            self.log(logging.INFO, state)
            self._logged_state = state
        self.state = state
        if not state.owns:
            self.block_views({})
        self._publish()
        self.changed.notify()

    def block_views(self, errors: Mapping[str, BaseException]) -> None:
        """Sets the blocked views, while the job's other views go on."""
        for view in self.blocked_views.keys() - errors.keys():
            self.metrics.view_blocked.remove(self.name, view)
            if self.state.owns:
                self.log(logging.INFO, "no longer blocked", view)
        for view, error in errors.items():
            self.metrics.view_blocked.labels(self.name, view).set(1)
            self._note_error(error)
            self.log(logging.ERROR, f"blocked: {error}", view, repeats=re.sub(r"\d{4,}", "", str(error)))
        self.blocked_views = {view: str(error) for view, error in errors.items()}
        self._publish()
        self.changed.notify()

    async def retry(self, call: Callable[[], Awaitable[T]], view: str | None = None) -> T:
        """Retries `call` for ever, and shows the job as retrying meanwhile."""
        with self.failures(view) as failures:
            return await retry(call, on_error=failures.note)

    @contextlib.contextmanager
    def failures(self, view: str | None = None) -> Iterator["Failures"]:
        """The same showing, for a loop that does something else after each failure."""
        failures = Failures(self, view)
        try:
            yield failures
        except BaseException:
            failures.end(recovered=False)
            raise
        failures.end()

    def withdraw_metrics(self) -> None:
        """For a job that is gone for good, which must not look like one that lacks an owner."""
        for gauge in (self.metrics.active, self.metrics.blocked, self.metrics.paused, self.metrics.retrying):
            gauge.remove(self.name)

    def _begin_retrying(self, task: "Failures", error: BaseException) -> None:
        self._retrying_tasks.add(task)
        self._note_error(error)
        self._publish()

    def _end_retrying(self, task: "Failures") -> None:
        if task in self._retrying_tasks:
            self._retrying_tasks.remove(task)
            self._publish()

    def _note_error(self, error: BaseException) -> None:
        self.last_error = str(error)
        self.last_error_at = time.time()

    def _publish(self) -> None:
        self.metrics.active.labels(self.name).set(self.state.owns)
        self.metrics.blocked.labels(self.name).set(self.state is State.BLOCKED or bool(self.blocked_views))
        self.metrics.paused.labels(self.name).set(self.state is State.PAUSED)
        self.metrics.retrying.labels(self.name).set(self.retrying or self.state is State.BLOCKED)


class Failures:
    """One task's run of failures. Its job shows as retrying until the run ends."""

    def __init__(self, health: Health, view: str | None) -> None:
        self._health = health
        self._view = view
        self._backoff = Backoff()
        self._was_logged = False

    def note(self, error: DatabaseError) -> None:
        self._health._begin_retrying(self, error)
        repeats = error.status or str(error)
        if self._health.log(logging.WARNING, f"retrying: {error}", self._view, repeats=repeats):
            self._was_logged = True

    async def pause_after(self, error: DatabaseError) -> None:
        self.note(error)
        await self._backoff.wait(error)

    def end(self, *, recovered: bool = True) -> None:
        if self._was_logged and recovered:
            self._health.log(logging.INFO, "no longer retrying", self._view)
        self._was_logged = False
        self._backoff.reset()
        self._health._end_retrying(self)
