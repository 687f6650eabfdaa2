"""`Job`: one job's life in one process. It stands by for its lock, and while it holds that, it is the owner."""

import contextlib
from typing import Generic

import anyio

from materializer.database import Backoff, LockLost
from materializer.errors import MaterializerError
from materializer.health import Health, State
from materializer.jobs.kinds import JobKind, Mode, W
from materializer.jobs.lag_monitor import LagMonitor
from materializer.jobs.listener import RequestListener
from materializer.jobs.reporter import Reporter
from materializer.jobs.resources import Resources
from materializer.jobs.standby import Sharing, log_owner_while_standing_by
from materializer.jobs.supervisor import Supervisor
from materializer.language.syntax import Definitions
from materializer.logs import log_if_unexpected
from materializer.store.requests import Action, Reply, Request
from materializer.tasks import background

_AT_ONCE_SECONDS = 1


class Job(Generic[W]):
    """A job of any kind. `run` ends only by being cancelled.

    `definitions` are those that it was started with. `lock_error` says why its last attempt to become the owner failed.
    """

    def __init__(
        self,
        resources: Resources,
        kind: JobKind[W],
        health: Health,
        lag: LagMonitor,
        definitions: Definitions,
        mode: Mode,
    ) -> None:
        store = resources.store
        self.name = health.name
        self.kind = kind
        self.health = health
        self.definitions = definitions
        self.mode = mode
        self.lock_error: str | None = None
        self.supervisor = Supervisor(kind, health, store)
        self.sharing = Sharing(kind.share, health)
        self.reporter = Reporter(
            kind,
            lambda: self.supervisor.work,
            health,
            lag,
            store,
            resources.lock_holder,
            resources.tuning.jobs.report,
        )
        self._listener = RequestListener(store, health, self.serve, self._set_paused, resources.tuning.jobs.poll)
        self._store = store
        self._lock_holder = resources.lock_holder

    @property
    def owns(self) -> bool:
        return self.health.state.owns

    async def run(self) -> None:
        async with background(
            lambda: log_owner_while_standing_by(self._store, self.health, self._lock_holder)
        ) as group:
            if self.kind.can_share:
                group.start_soon(self.sharing.run)
            try:
                await self._contend_for_lock()
            finally:
                self.health.enter(State.STOPPED)

    async def serve(self, request: Request) -> Reply:
        """Serves a request from this process or another. It raises NotOwner unless this process is the owner."""
        if request.action in (Action.PAUSE, Action.RESUME):
            await self._follow_pause_flag()
            return Reply()
        waits = request.action in (Action.FINISH_DEFERRED_WORK, Action.SYNC_ROWS)
        return await self.supervisor.with_work(lambda work: self.kind.serve(work, request), waits=waits)

    async def _contend_for_lock(self) -> None:
        backoff = Backoff()
        started_at = anyio.current_time()
        while True:
            try:
                async with self._store.lock(self.name, self._lock_holder):
                    if anyio.current_time() - started_at > _AT_ONCE_SECONDS:
                        self.kind.note_standing_by()
                    backoff.reset()
                    self.lock_error = None
                    await self._own()
            except LockLost as error:
                self.health.enter(State.STANDBY, error)
            except Exception as error:
                log_if_unexpected(error)
                self.lock_error = str(error)
                self.health.enter(State.STANDBY, error)
                await backoff.wait(error)
                self._store.distrust_tables()  # The coordination node may be what is missing.
                with contextlib.suppress(MaterializerError):
                    await self._store.ensure_tables()

    async def _own(self) -> None:
        self.health.enter(State.STARTING)
        self.sharing.interrupt()
        await self._listener.poll()  # A paused job must not start.
        async with background(self.reporter.run, self._listener.run):
            await self.supervisor.run()

    def _set_paused(self, paused: bool) -> None:
        self.supervisor.set_paused(paused and self.mode is not Mode.WRITES_ONLY)

    async def _follow_pause_flag(self) -> None:
        """Returns once the stored flag has taken effect, and the report says so."""
        await self._listener.poll()
        reached = (State.PAUSED,) if self.supervisor.is_paused else (State.RUNNING, State.BLOCKED)
        await self.health.changed.until(lambda: self.health.state in reached or not self.owns)
        if self.owns:
            await self.health.retry(self.reporter.report)
