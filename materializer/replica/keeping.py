"""A replica's rows and their freshness, and the loop that keeps them through any fault."""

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
from materializer.replica.shapes import Shape, Stored, Wanted
from materializer.replica.storage import Storage
from materializer.replica.updates import Clock, ReplicaError
from materializer.tasks import Signal, background

log = logging.getLogger("materializer.replica")

HEARTBEAT_SECONDS = 1.0
SOLID_LAG_SECONDS = 5.0
_OPENING_SECONDS = 10
_QUIET_SECONDS = 60
_SLICE = 20_000


class Unfit(ReplicaError):
    """The rows cannot be held, and only a change to them will mend that."""


class Interrupted(ReplicaError):
    """An origin other than the database cannot be followed just now."""


_PASSING = (TransientError, Interrupted)


class Keeper(abc.ABC):
    """One run of a replica. A subclass follows one kind of origin."""

    def __init__(self, name: str, wanted: Wanted) -> None:
        self.name = name
        self.wanted = wanted
        self.storage = Storage()
        self.shape: Shape | None = None
        self.changed = Signal()
        self.error: Exception | None = None
        self.closed = False
        self._following = False
        self._current_at: float | None = None
        self._backoff = Backoff()
        self._logged = ("", 0.0)

    @abc.abstractmethod
    async def follow(self) -> None:
        """One attempt, until something breaks. It returns only to be called again at once."""

    @abc.abstractmethod
    def ask(self, keys: Sequence[object] | None) -> Callable[[], bool]:
        """Has these rows, or all, brought up to the present. The result says whether that is done."""

    @property
    def lag(self) -> float | None:
        return None if self._current_at is None else max(0.0, time.monotonic() - self._current_at)

    @property
    def solid(self) -> bool:
        return self._following and not self.closed and (self.lag or 0) <= SOLID_LAG_SECONDS

    def confirm(self, moment: float, *, solid: bool = True) -> None:
        """The rows hold all that the origin had at this moment."""
        if self.error:
            log.info("replica %s: following again", self.name)
        self._current_at, self._following, self.error = moment, solid, None
        self._backoff.reset()
        self.changed.notify()

    def check_size(self, count: int) -> None:
        if (limit := self.wanted.max_rows) is not None and count > limit:
            raise Unfit(f"{self.name} has more than {limit:,} rows: raise max_rows, or replicate a part of it")

    def store(self, shape: Shape, changed: Mapping[Key, Stored], removed: Collection[Key]) -> None:
        """Takes real changes only. Another shape starts another line, as no update could lead a client to it."""
        clock = self.storage.clock
        if clock is None or shape != self.shape:
            self.shape, clock = shape, Clock(0, secrets.token_hex(8))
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
                passing = isinstance(error, _PASSING) and now - failing_since < _OPENING_SECONDS
                if self._current_at is None and not passing:
                    raise
                # A load that is bound to fail must not keep the database busy.
                wasted = now - started if self.error and not isinstance(error, _PASSING) else 0
                self._fail(error)
                await anyio.sleep(max(self._backoff.next_pause(error), min(4 * wasted, 60)))

    def _fail(self, error: Exception) -> None:
        self._following, self.error = False, error
        self.changed.notify()
        text, now = str(error), time.monotonic()
        if text == self._logged[0] and now - self._logged[1] < _QUIET_SECONDS:
            return
        self._logged = text, now
        if isinstance(error, MaterializerError):
            level = logging.WARNING if isinstance(error, _PASSING) else logging.ERROR
            log.log(level, "replica %s: not solid: %s", self.name, error)
        else:
            log.error("Unexpected error; please report it", exc_info=error)


class Intake:
    """Rows that arrive in parts and are stored as one step, so that readers never see half of a load."""

    def __init__(self, keeper: Keeper, shape: Shape, *, whole: bool) -> None:
        # Rows share the one tuple of names, which makes them quick to compare.
        self.shape = keeper.shape if keeper.shape and keeper.shape == shape else shape
        self._keeper = keeper
        self._whole = whole
        self._changed: dict[Key, Stored] = {}
        self._removed: set[Key] = set()
        self._kept: set[Key] = set()
        self._added = 0

    def add(self, rows: Mapping[Key, Stored], removed: Collection[Key] = ()) -> None:
        storage = self._keeper.storage
        changed = storage.differing(rows) if storage.items else rows
        self._changed.update(changed)
        if self._whole:
            self._kept.update(rows.keys() - changed.keys())
            self._keeper.check_size(len(self._changed) + len(self._kept))
        else:
            self._added += sum(key not in storage.items for key in changed)
            self._removed.update(key for key in removed if key in storage.items)

    async def commit(self) -> None:
        items = self._keeper.storage.items
        if self._whole:
            for some in chunks(list(items), _SLICE):
                self._removed.update(key for key in some if key not in self._kept and key not in self._changed)
                await anyio.lowlevel.checkpoint()
        else:
            self._keeper.check_size(len(items) + self._added - len(self._removed))
        self._keeper.store(self.shape, self._changed, self._removed)
