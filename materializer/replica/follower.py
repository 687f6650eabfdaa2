"""`Follower`: a replica's rows and their freshness, and the loop that follows their origin through any fault."""

import abc
import contextlib
import logging
import secrets
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from typing import NoReturn

import anyio
import anyio.lowlevel

from materializer.batches import chunks
from materializer.database import Backoff, Key, TransientError
from materializer.errors import MaterializerError
from materializer.logs import Throttle, log_if_unexpected
from materializer.replica.shapes import RowOptions, RowShape, Stored
from materializer.replica.storage import Storage
from materializer.replica.updates import Clock, ReplicaError
from materializer.tasks import Signal, background
from materializer.tuning import ReplicaTuning

log = logging.getLogger("materializer.replica")

_SLICE = 20_000


class UnfitRowsError(ReplicaError):
    """The error for rows that a replica cannot hold. Only a change to them will mend it."""


class InterruptedStreamError(ReplicaError):
    """A passing fault of an origin other than the database."""


_PASSING = (TransientError, InterruptedStreamError)


class Follower(abc.ABC):
    """One run of a replica, from its first load until it closes. A subclass follows one kind of origin.

    `changed` is notified of any change to the rows or to its state. `error` is the fault that it is recovering from.
    `filled` says whether the rows hold their view's first fill. While that is unknown it is None, and `fill_error`
    says why if asking again is of no use.
    """

    def __init__(self, name: str, options: RowOptions, tuning: ReplicaTuning) -> None:
        self.name = name
        self.options = options
        self.tuning = tuning
        self.storage = Storage()
        self.shape: RowShape | None = None
        self.changed = Signal()
        self.error: Exception | None = None
        self.closed = False
        self.filled: bool | None = None
        self.fill_error: str | None = None
        self._following = False
        self._current_at: float | None = None
        self._backoff = Backoff()
        self._throttle = Throttle()

    @abc.abstractmethod
    async def follow(self) -> None:
        """Follows the origin until something breaks. It returns only to be called again at once."""

    @abc.abstractmethod
    def request_catch_up(self, keys: Sequence[object] | None) -> Callable[[], bool]:
        """Has these rows, or all, brought up to the present. The result says whether that is done."""

    def request_look_at_fill(self) -> Callable[[], bool]:
        """Has `filled` brought up to the present. The result says whether that is done."""
        return self.request_catch_up(None)

    def note_filled(self, filled: bool | None, error: str | None = None) -> None:
        if (filled, error) != (self.filled, self.fill_error):
            self.filled = filled
            self.fill_error = error
            self.changed.notify()

    @property
    def lag(self) -> float | None:
        return None if self._current_at is None else max(0.0, time.monotonic() - self._current_at)

    @property
    def solid(self) -> bool:
        return self._following and not self.closed and (self.lag or 0) <= self.tuning.solid_lag_seconds

    def confirm(self, moment: float, *, solid: bool = True) -> None:
        """Notes that the rows hold all that the origin had at this moment."""
        if self.error:
            log.info("replica %s: following again", self.name)
        self._current_at = moment
        self._following = solid
        self.error = None
        self._backoff.reset()
        self.changed.notify()

    def check_size(self, count: int) -> None:
        if (limit := self.options.max_rows) is not None and count > limit:
            raise UnfitRowsError(f"{self.name} has more than {limit:,} rows: raise max_rows, or replicate a part of it")

    def store(self, shape: RowShape, changed: Mapping[Key, Stored], removed: Collection[Key]) -> None:
        """Stores real changes as one tick. A new shape starts a new line, as no update could lead a client to it."""
        clock = self.storage.clock
        if clock is None or shape != self.shape:
            self.shape = shape
            clock = Clock(0, secrets.token_hex(8))
        elif not changed and not removed:
            return
        self.storage.store(Clock(clock.tick + 1, clock.line), changed, removed)
        self.changed.notify()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Enters once the rows are loaded. Until then, a fault that does not soon pass is raised."""
        try:
            async with background(self._run):
                await self.changed.until(lambda: self._current_at is not None)
                yield
        finally:
            self.closed = True
            self.changed.notify()

    async def _run(self) -> NoReturn:
        failing_since = None
        while True:
            started = time.monotonic()
            try:
                await self.follow()
            except Exception as error:
                now = time.monotonic()
                failing_since = failing_since or now
                passing = isinstance(error, _PASSING) and now - failing_since < self.tuning.opening_seconds
                if self._current_at is None and not passing:
                    raise
                # A load that is bound to fail must not keep the database busy.
                wasted = now - started if self.error and not isinstance(error, _PASSING) else 0
                self._note_failure(error)
                await anyio.sleep(max(self._backoff.next_pause(error), min(4 * wasted, 60)))

    def _note_failure(self, error: Exception) -> None:
        self._following = False
        self.error = error
        self.changed.notify()
        if not self._throttle.lets_through(str(error)):
            return
        log_if_unexpected(error, log)
        if isinstance(error, MaterializerError):
            level = logging.WARNING if isinstance(error, _PASSING) else logging.ERROR
            log.log(level, "replica %s: not solid: %s", self.name, error)


class PendingUpdate:
    """Rows that arrive in parts and are stored as one step, so that readers never see half of a load.

    A `whole` one also removes every row that it was not given.
    """

    def __init__(self, follower: Follower, shape: RowShape, *, whole: bool) -> None:
        # Rows share the one tuple of names, which makes them quick to compare.
        self.shape = follower.shape if follower.shape and follower.shape == shape else shape
        self._follower = follower
        self._whole = whole
        self._changed: dict[Key, Stored] = {}
        self._removed: set[Key] = set()
        self._unchanged: set[Key] = set()
        self._added = 0

    def add(self, rows: Mapping[Key, Stored], removed: Collection[Key] = ()) -> None:
        storage = self._follower.storage
        changed = storage.differing(rows) if storage.items else rows
        self._changed.update(changed)
        if self._whole:
            self._unchanged.update(rows.keys() - changed.keys())
            self._follower.check_size(len(self._changed) + len(self._unchanged))
        else:
            self._added += sum(1 for key in changed if key not in storage.items)
            self._removed.update(key for key in removed if key in storage.items)

    async def commit(self) -> None:
        items = self._follower.storage.items
        if self._whole:
            for some in chunks(list(items), _SLICE):
                self._removed.update(key for key in some if key not in self._unchanged and key not in self._changed)
                await anyio.lowlevel.checkpoint()
        else:
            self._follower.check_size(len(items) + self._added - len(self._removed))
        self._follower.store(self.shape, self._changed, self._removed)
