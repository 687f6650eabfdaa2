"""A job's life in one process: stand by for its lock, run it, and start it again whatever stops it."""

import contextlib
import functools
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from materializer.database import Backoff, LockLost, lock_name
from materializer.database.paging import may_be_a_rows_fault
from materializer.dictionaries.logger import DICTIONARY_JOB, Logger
from materializer.errors import DatabaseError, MaterializerError
from materializer.health import Health, State, log
from materializer.jobs.follower import follow
from materializer.jobs.handler import RunningHandler
from materializer.jobs.reporter import Reporter
from materializer.language.syntax import Definitions
from materializer.store.context import Context
from materializer.store.fences import Replan, Restart
from materializer.store.generations import take_handler
from materializer.store.handlers import lock_owner
from materializer.store.requests import Action, Mailbox, Reply, Request
from materializer.store.schema import ensure_control_tables
from materializer.store.views import from_json
from materializer.tasks import background

T = TypeVar("T")

_POLL_SECONDS, _IDLE_POLL_SECONDS = 0.5, 2
_CALM_SECONDS = 10
_FIRST_LOOK_SECONDS = 0.5
_OWNER_SECONDS = 60
_LOOK_SECONDS, _SWAP_SECONDS = 3, 20


class NotOwner(Exception):
    """This process does not hold the job's lock, or no longer."""


class Job:
    """A handler or the dictionary logger. `run` ends only by being cancelled."""

    def __init__(
        self, context: Context, name: str, definitions: Definitions, *, visiting: bool = False, lanes_only: bool = False
    ) -> None:
        """A job that is only `visiting`, for the length of a command, adopts no changed file."""
        self.file_time = 0 if visiting else time.time()
        self.visiting = visiting
        self.name = name
        self.definitions = definitions
        self.health = Health(name, context.metrics)
        self.handler: RunningHandler | None = None
        self.lanes_only = lanes_only
        self.started_at = math.inf
        self.context = context = context.with_settings(context.settings)
        context.answers = {}
        self._mailbox = Mailbox(context, name)
        self.reporter = Reporter(context, self.health, definitions, lambda: self.handler)
        self._extension = context.extend(self)
        self._paused = False
        self._pause_known_at = 0.0
        self._attempt = anyio.CancelScope()
        self._sharing = anyio.CancelScope()
        self.is_sharing = False
        self.refusal: str | None = None  # Why its last attempt to become the owner failed.
        self._failure: Exception | None = None
        self._views: set[str] = set()
        self._guests: set[anyio.CancelScope] = set()

    @property
    def owns(self) -> bool:
        return self.health.state not in (State.STANDBY, State.STOPPED)

    async def is_changing_tables(self) -> bool:
        return await self._extension.is_changing_tables()

    async def run(self) -> None:
        shares = self.context.settings.shared and self.name != DICTIONARY_JOB and not self.lanes_only
        async with background(self._name_the_owner) as group:
            if shares:
                group.start_soon(self._share_until_owner)
            await self._contend()

    async def _name_the_owner(self) -> None:
        """Logs whom this process stands by for, and again whenever that is another."""
        named = None
        while True:
            await self.health.changed.until(lambda: not self.owns)
            await anyio.sleep(_FIRST_LOOK_SECONDS)  # A free lock is taken sooner than this.
            with contextlib.suppress(DatabaseError):
                holder = None if self.owns else await lock_owner(self.context, self.name)
                if holder not in (None, named, self.context.lock_data):
                    self.health.log(logging.INFO, f"standing by, since {holder or 'another process'} holds its lock")
                    named = holder
            with anyio.move_on_after(_OWNER_SECONDS if named is not None else _LOOK_SECONDS):
                await self.health.changed.until(lambda: self.owns)
                named = None

    async def _share_until_owner(self) -> None:
        health, backoff = self.health, Backoff()

        def started() -> None:
            backoff.reset()
            self.is_sharing = True
            health.log(logging.INFO, "sharing the work with its owner")

        while True:
            await health.changed.until(lambda: not self.owns)
            with anyio.CancelScope() as self._sharing:
                try:
                    await follow(self.context, health, started)
                except Exception as error:
                    level = logging.INFO if isinstance(_expected(error), Replan) else logging.ERROR
                    health.log(level, f"no longer sharing the work: {error}", repeats=str(error))
                finally:
                    self.is_sharing = False
                await backoff.wait()

    async def _contend(self) -> None:
        context, health, settings = self.context, self.health, self.context.settings
        lock = functools.partial(context.db.lock, settings.coordination_path, lock_name(self.name))
        backoff = Backoff()
        try:
            while True:
                try:
                    async with lock(data=context.lock_data, timeout=settings.coordination_timeout):
                        backoff.reset()
                        self.refusal = None
                        await self._own()
                except LockLost as error:
                    health.enter(State.STANDBY, error)
                except Exception as error:
                    self.refusal = str(error)
                    health.enter(State.STANDBY, _expected(error))
                    await backoff.wait(error)
                    context.prepared.clear()
                    with contextlib.suppress(MaterializerError):
                        await ensure_control_tables(context)
        finally:
            health.enter(State.STOPPED)

    async def _own(self) -> None:
        health, backoff, failed_at = self.health, Backoff(), -math.inf
        health.enter(State.STARTING)
        self._sharing.cancel()
        await self._poll()
        async with background(self.reporter.run, self._listen):
            while True:
                if self._paused:
                    await self._stay_paused()
                    health.enter(State.STARTING)
                try:
                    await self._run_once()
                except Restart as reason:
                    health.log(logging.INFO, f"starting again: {reason}")
                except Exception as error:
                    # A fresh start mends many a failure, and explains the rest better than the server does.
                    first = health.state is State.RUNNING and anyio.current_time() - failed_at > _CALM_SECONDS
                    failed_at, self.context.answers = anyio.current_time(), {}
                    if isinstance(_expected(error), Replan) or first:
                        health.log(logging.WARNING, f"starting again: {error}", repeats=str(error))
                        health.enter(State.STARTING)
                    else:
                        health.enter(State.BLOCKED, error)
                        self.context.prepared.clear()  # A control table may be what is missing.
                    if first:
                        backoff.reset()
                    await backoff.wait()

    async def _stay_paused(self) -> None:
        """A swap that was cut short may have dropped a view's feeds, so it is finished, and if possible first."""
        health, finished = self.health, anyio.Event()

        async def finish_swap() -> None:
            try:
                if await health.retry(self.is_changing_tables):
                    patience.deadline += _SWAP_SECONDS
                    await health.retry(self._extension.finish_changing_tables)
            except MaterializerError as error:
                health.log(logging.ERROR, f"a swap may be left unfinished until the handler is resumed: {error}")
            finished.set()

        await health.retry(lambda: take_handler(self.context, self.name))  # It stops those who share.
        patience = anyio.move_on_after(_LOOK_SECONDS)  # A database in trouble must not delay a pause.
        async with background(finish_swap):
            with patience:
                await finished.wait()
            health.enter(State.PAUSED)
            await health.changed.until(lambda: not self._paused)

    async def _run_once(self) -> None:
        """Returns if the job is paused."""
        self._failure = None
        try:
            with anyio.CancelScope() as self._attempt:
                work = await self.health.retry(self._open)
                await work.run(functools.partial(self._started, work))
        finally:
            self.handler = None
            for guest in self._guests:
                guest.cancel()
        if self._failure:
            raise self._failure

    async def _open(self) -> RunningHandler | Logger:
        context, definitions = self.context, self.definitions
        if self.name == DICTIONARY_JOB:
            await ensure_control_tables(context)
            return await Logger.open(context, self.health, definitions)
        views = definitions.handlers[self.name].views
        await ensure_control_tables(context, [definitions.views[name].destination for name in views])
        return await RunningHandler.open(
            context, self.health, definitions, self._extension, file_time=self.file_time, lanes_only=self.lanes_only
        )

    def _started(self, work: RunningHandler | Logger) -> None:
        self.handler = work if isinstance(work, RunningHandler) else None
        before, self._views = self._views, set(self.handler.views if self.handler else ())
        for view in before - self._views:
            self.context.metrics.forget(self.name, view)
        self.health.enter(State.RUNNING)

    def restart(self, failure: Exception) -> None:
        self._failure = failure
        self.handler = None
        self._attempt.cancel()

    async def _poll(self) -> dict[str, str]:
        asked_at = anyio.current_time()
        requests, paused = await self.health.retry(self._mailbox.poll)
        if asked_at > self._pause_known_at:
            self._pause_known_at, self._paused = asked_at, paused and not self.lanes_only
            if self._paused:
                self._attempt.cancel()
            self.health.changed.notify()
        return requests

    async def _listen(self) -> None:
        serving: dict[str, anyio.CancelScope] = {}

        async def serve(name: str, body: str, scope: anyio.CancelScope) -> None:
            with scope, contextlib.suppress(NotOwner):
                try:
                    reply = Reply(int(await self.serve(from_json(body, Request))))
                except MaterializerError as error:
                    reply = Reply(error=str(error))
                await self.health.retry(lambda: self._mailbox.answer(name, reply))

        asked_at = anyio.current_time()
        async with background() as group:
            while True:
                if waiting := await self._poll():
                    asked_at = anyio.current_time()
                for name in serving.keys() - waiting.keys():
                    serving.pop(name).cancel()
                for name in waiting.keys() - serving.keys():
                    serving[name] = anyio.CancelScope()
                    group.start_soon(serve, name, waiting[name], serving[name])
                await anyio.sleep(
                    _POLL_SECONDS if anyio.current_time() - asked_at < _CALM_SECONDS else _IDLE_POLL_SECONDS
                )

    async def serve(self, request: Request) -> int:
        if request.action in (Action.PAUSE, Action.RESUME):
            await self._poll()
            settled = (State.PAUSED,) if self._paused else (State.RUNNING, State.BLOCKED)
            await self.health.changed.until(lambda: self.health.state in settled or not self.owns)
            if self.owns:
                await self.health.retry(self.reporter.report)
            return 0
        return await self.with_handler(lambda handler: handler.serve(request), waits=request.action is Action.SETTLE)

    async def with_handler(self, call: Callable[[RunningHandler], Awaitable[T]], *, waits: bool = True) -> T:
        """Makes the call on the running handler, and again on the next if that one stops meanwhile.

        Unless it `waits`, a paused or blocked handler is an error.
        """
        health, stuck = self.health, () if waits else (State.PAUSED, State.BLOCKED)
        while True:
            await health.changed.until(lambda: self.handler or not self.owns or health.state in stuck)
            if (handler := self.handler) is None:
                if not self.owns:
                    raise NotOwner
                why = "paused: resume it first" if health.state is State.PAUSED else f"blocked: {health.last_error}"
                raise MaterializerError(f"The handler {self.name} is {why}")
            with anyio.CancelScope() as guest:
                self._guests.add(guest)
                try:
                    return await call(handler)
                except (Replan, DatabaseError) as error:
                    if isinstance(error, DatabaseError) and may_be_a_rows_fault(error):
                        raise
                    if self.handler is handler:
                        self.restart(error)
                finally:
                    self._guests.discard(guest)


def _expected(error: Exception) -> Exception:
    """A fault of ours must not end the host's service either, but it deserves its traceback."""
    if not isinstance(error, MaterializerError):
        log.exception("Unexpected error; please report it", exc_info=error)
    return error
