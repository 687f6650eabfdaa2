"""How a job is doing: its state, what it is retrying, and how long its queries take. Changes are logged once."""

import collections
import contextlib
import enum
import logging
import re
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

import attrs

from materializer.database import Backoff, TransientError
from materializer.metrics import Metrics
from materializer.tasks import Signal

T = TypeVar("T")

log = logging.getLogger("materializer")

_QUIET_SECONDS = 60
_RECENT_SECONDS = 60


class State(enum.StrEnum):
    STANDBY = "standby"
    STARTING = "starting"
    RUNNING = "running"
    PAUSED = "paused"
    BLOCKED = "blocked"
    STOPPED = "stopped"


@attrs.frozen
class SlowQuery:
    text: str
    p99_seconds: float


class Health:
    def __init__(self, name: str, metrics: Metrics) -> None:
        self.name = name
        self.state = State.STANDBY
        self.last_error: str | None = None
        self.last_error_at: float | None = None
        self.changed = Signal()
        self._metrics = metrics
        self._retrying = 0
        self._logged_state = self.state
        self._logged_at: dict[object, float] = {}
        self._durations: dict[str, collections.deque[tuple[float, float]]] = {}
        self._in_flight: dict[object, tuple[str, float]] = {}
        self._publish()

    @property
    def retrying(self) -> bool:
        return self._retrying > 0

    def log(self, level: int, message: str, view: str | None = None, *, repeats: object = None) -> bool:
        """Of the lines with equal `repeats`, one a minute is written. Returns whether this one was."""
        if repeats is not None:
            now = time.monotonic()
            self._logged_at = {key: at for key, at in self._logged_at.items() if now - at < _QUIET_SECONDS}
            if (view, repeats) in self._logged_at:
                return False
            self._logged_at[view, repeats] = now
        place = f"handler {self.name}" + (f", view {view}" if view else "")
        line = " ".join(each.strip() for each in message.splitlines() if each.strip(" ^"))
        log.log(level, "%s: %s", place, line, extra={"handler": self.name, "view": view})
        return True

    def enter(self, state: State, error: BaseException | None = None) -> None:
        """A job that flaps between two states logs each once a minute, and the one that it settles in at once."""
        if error is not None:
            self._note(error)
            settled = state is self.state and state is not self._logged_state
            # A server's text may hold the id of a session or a transaction.
            repeats = None if settled else (state, re.sub(r"\d{4,}", "", str(error)))
            if self.log(logging.ERROR, f"{state}: {error}", repeats=repeats):
                self._logged_state = state
        elif state is not self._logged_state:
            self.log(logging.INFO, state)
            self._logged_state = state
        self.state = state
        self._publish()
        self.changed.notify()

    def _note(self, error: BaseException) -> None:
        self.last_error, self.last_error_at = str(error), time.time()

    def _publish(self) -> None:
        owns = self.state not in (State.STANDBY, State.STOPPED)
        self._metrics.active.labels(self.name).set(owns)
        self._metrics.blocked.labels(self.name).set(self.state is State.BLOCKED)
        self._metrics.paused.labels(self.name).set(self.state is State.PAUSED)
        self._metrics.retrying.labels(self.name).set(self.retrying or self.state is State.BLOCKED)

    @contextlib.contextmanager
    def trouble(self, view: str | None = None) -> Iterator["Trouble"]:
        trouble = Trouble(self, view)
        try:
            yield trouble
        except BaseException:
            trouble.end(recovered=False)
            raise
        trouble.end()

    async def retry(self, call: Callable[[], Awaitable[T]], view: str | None = None) -> T:
        """Repeats `call` for as long as its errors are transient."""
        with self.trouble(view) as trouble:
            while True:
                try:
                    return await call()
                except TransientError as error:
                    await trouble.pause(error)

    @contextlib.contextmanager
    def timing(self, text: str) -> Iterator[None]:
        token, start = object(), time.monotonic()
        self._in_flight[token] = text, start
        try:
            yield
        finally:
            del self._in_flight[token]
            if text not in self._durations:
                self._durations[text] = collections.deque(maxlen=200)
            self._durations[text].append((now := time.monotonic(), now - start))

    def slowest_query(self) -> SlowQuery | None:
        """Over the last minute. A query that still runs counts with its time so far."""
        now = time.monotonic()
        recent = {
            text: [seconds for at, seconds in durations if now - at < _RECENT_SECONDS]
            for text, durations in self._durations.items()
        }
        for text, start in self._in_flight.values():
            recent.setdefault(text, []).append(now - start)
        queries = [SlowQuery(text, sorted(each)[int(len(each) * 0.99)]) for text, each in recent.items() if each]
        return max(queries, key=lambda query: query.p99_seconds, default=None)


class Trouble:
    """One task's run of failures, which shows as "retrying" until it ends."""

    def __init__(self, health: Health, view: str | None) -> None:
        self._health = health
        self._view = view
        self._backoff: Backoff | None = None
        self._logged = False

    async def pause(self, error: BaseException) -> None:
        health, status = self._health, getattr(error, "status", "")
        if self._backoff is None:
            self._backoff = Backoff()
            health._retrying += 1
            health._publish()
        health._note(error)
        self._logged |= health.log(logging.WARNING, f"retrying: {error}", self._view, repeats=status or str(error))
        await self._backoff.wait(error)

    def end(self, *, recovered: bool = True) -> None:
        if self._logged and recovered:
            self._health.log(logging.INFO, "no longer retrying", self._view)
        self._logged = False
        if self._backoff is not None:
            self._backoff = None
            self._health._retrying -= 1
            self._health._publish()
