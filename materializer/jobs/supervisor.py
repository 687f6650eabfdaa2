"""`Supervisor`: an owner's loop, which starts a job's work again whatever stops it, unless it is paused."""

import functools
import logging
import math
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import anyio

from materializer.database import Backoff
from materializer.database.row_faults import may_be_a_rows_fault
from materializer.errors import DatabaseError, MaterializerError
from materializer.health import Health, State
from materializer.jobs.kinds import JobKind, W
from materializer.logs import log_if_unexpected
from materializer.restarts import Replan, Restart
from materializer.store.generations import take_over_handler
from materializer.store.store import Store
from materializer.tasks import background

T = TypeVar("T")

_CALM_SECONDS = 10
"""A failure after this long without one is worth a fresh start before the job counts as blocked."""
_LOOK_SECONDS = 3
_SWAP_SECONDS = 20


class NotOwner(Exception):
    """A call on a job whose lock this process does not hold, or no longer."""


class Supervisor(Generic[W]):
    """The runs of one job's work. `work` is the one that has started, if any."""

    def __init__(self, kind: JobKind[W], health: Health, store: Store) -> None:
        self.work: W | None = None
        self.is_paused = False
        self._kind = kind
        self._health = health
        self._store = store
        self._run_scope = anyio.CancelScope()
        self._call_scopes: set[anyio.CancelScope] = set()
        self._failure_in_a_call: Exception | None = None

    def set_paused(self, paused: bool) -> None:
        self.is_paused = paused
        if paused:
            self._run_scope.cancel()
        self._health.changed.notify()

    async def run(self) -> None:
        """Runs under the job's lock, until it is cancelled."""
        health = self._health
        backoff = Backoff()
        failed_at = -math.inf
        while True:
            if self.is_paused:
                await self._stay_paused()
                self._kind.note_standing_by()
                health.enter(State.STARTING)
            try:
                await self._run_once()
            except Restart as reason:
                health.log(logging.INFO, f"starting again: {reason}")
            except Exception as error:
                is_first = health.state is State.RUNNING and anyio.current_time() - failed_at > _CALM_SECONDS
                failed_at = anyio.current_time()
                self._note_failure(error, is_first=is_first)
                if is_first:
                    backoff.reset()
                await backoff.wait()

    def _note_failure(self, error: Exception, *, is_first: bool) -> None:
        log_if_unexpected(error)
        self._kind.note_failure()
        # A fresh start mends many a failure, and explains the rest better than the server does.
        if is_first or isinstance(error, Replan):
            self._health.log(logging.WARNING, f"starting again: {error}", repeats=str(error))
            self._health.enter(State.STARTING)
        else:
            self._health.enter(State.BLOCKED, error)
            self._store.distrust_tables()  # A control table may be what is missing.

    async def _run_once(self) -> None:
        """Opens and runs the work. It returns if the job is paused."""
        self._failure_in_a_call = None
        try:
            with anyio.CancelScope() as self._run_scope:
                work = await self._health.retry(self._kind.open)
                await work.run(functools.partial(self._note_start, work))
        finally:
            self.work = None
            for scope in self._call_scopes:
                scope.cancel()
        if self._failure_in_a_call:
            raise self._failure_in_a_call

    def _note_start(self, work: W) -> None:
        self.work = work
        self._kind.note_start(work)
        self._health.enter(State.RUNNING)

    async def _stay_paused(self) -> None:
        """Waits for a resume. A swap that was cut short may have dropped feeds, so it is finished, ideally first."""
        health = self._health
        finished = anyio.Event()

        async def finish_swap() -> None:
            try:
                if await health.retry(self._kind.is_changing_tables):
                    time_limit.deadline += _SWAP_SECONDS
                    await health.retry(self._kind.finish_changing_tables)
            except MaterializerError as error:
                health.log(logging.ERROR, f"a swap may be left unfinished until the handler is resumed: {error}")
            finished.set()

        await health.retry(lambda: take_over_handler(self._store.main, health.name))  # It stops those who share.
        time_limit = anyio.move_on_after(_LOOK_SECONDS)  # A failing database must not delay a pause.
        async with background(finish_swap):
            with time_limit:
                await finished.wait()
            health.enter(State.PAUSED)
            await health.changed.until(lambda: not self.is_paused)

    async def with_work(self, call: Callable[[W], Awaitable[T]], *, waits: bool = True) -> T:
        """Makes the call on the running work, and again on the next if that one stops meanwhile.

        Unless it `waits`, a paused or blocked job is an error.
        """
        while True:
            work = await self._started_work(waits=waits)
            with anyio.CancelScope() as scope:
                self._call_scopes.add(scope)
                try:
                    return await call(work)
                except (Replan, DatabaseError) as error:
                    if isinstance(error, DatabaseError) and may_be_a_rows_fault(error):
                        raise
                    if self.work is work:
                        self._fail_run(error)
                finally:
                    self._call_scopes.discard(scope)

    async def _started_work(self, *, waits: bool) -> W:
        health = self._health
        stuck = () if waits else (State.PAUSED, State.BLOCKED)
        await health.changed.until(lambda: self.work or not health.state.owns or health.state in stuck)
        if self.work is not None:
            return self.work
        if not health.state.owns:
            raise NotOwner
        why = "paused: resume it first" if health.state is State.PAUSED else f"blocked: {health.last_error}"
        raise MaterializerError(f"The {health.title} is {why}")

    def _fail_run(self, error: Exception) -> None:
        self._failure_in_a_call = error
        self.work = None
        self._run_scope.cancel()
