"""`Owners`: the way to any job's owner, in this process or another."""

import contextlib
import enum
from collections.abc import AsyncIterator, Awaitable, Callable, Collection

import anyio.lowlevel
import attrs

from materializer.database import retry
from materializer.errors import MaterializerError
from materializer.health import State
from materializer.jobs.handler import RunningHandler
from materializer.jobs.kinds import Mode
from materializer.jobs.local_jobs import LocalJobs, new_job
from materializer.jobs.resources import Resources
from materializer.jobs.supervisor import NotOwner
from materializer.jobs.synced_rows import SyncedRows, TableKeys
from materializer.language.syntax import Definitions
from materializer.store.handlers import HandlerTable
from materializer.store.requests import Action, Request, RequestTable
from materializer.tasks import background, unless

_LOOK_SECONDS = 1
_SILENT_OWNER_SECONDS = 10


class OwnerState(enum.Enum):
    """What holds a job's lock."""

    NOBODY = enum.auto()
    SILENT = enum.auto()
    """A holder that has not reported: the Java tool, or an owner that is just starting."""
    STUCK = enum.auto()
    """An owner that is paused or blocked."""
    WORKING = enum.auto()


class Owners:
    """The owners of all jobs, as one process finds them and asks things of them."""

    def __init__(self, resources: Resources, local: LocalJobs) -> None:
        self._resources = resources
        self._store = resources.store
        self._local = local

    async def state(self, name: str) -> OwnerState:
        if job := await self._local.owning(name):
            state = job.health.state
        elif (holder := await self._store.lock_holder(name)) is None:
            return OwnerState.WORKING if self._local.named(name) else OwnerState.NOBODY
        elif (report := (await HandlerTable(self._store).row(name)).report) and report.owner == holder:
            state = report.state
        else:
            return OwnerState.SILENT
        return OwnerState.STUCK if state in (State.PAUSED, State.BLOCKED) else OwnerState.WORKING

    async def ask(self, name: str, request: Request) -> int:
        """Waits for an owner to serve the request."""
        if job := await self._local.owning(name):
            with contextlib.suppress(NotOwner):
                return (await job.serve(request)).value
        reply = await RequestTable(self._store, name).ask(request)
        if reply.error:
            raise MaterializerError(reply.error)
        return reply.value

    async def sync_rows(
        self, name: str, rows: TableKeys, views: Collection[str], to_name: Collection[str]
    ) -> SyncedRows:
        """Has a handler's owner reconcile what depends on some rows of a table, as far as it can by their keys."""

        async def sync_rows(running: RunningHandler) -> SyncedRows:
            return await running.sync_rows(rows, views, to_name)

        if job := await self._local.owning(name):
            with contextlib.suppress(NotOwner):
                return await job.supervisor.with_work(sync_rows)
        if (stored := rows.stored()) is None:
            return SyncedRows()
        request = Request(Action.SYNC_ROWS, tuple(views), rows=stored, to_name=tuple(to_name))
        # An error, as from an owner of the first release, names no view as synced.
        return SyncedRows.from_reply(await RequestTable(self._store, name).ask(request))

    async def while_in(self, name: str, states: Collection[OwnerState], call: Callable[[], Awaitable[object]]) -> bool:
        """Makes the call, and gives up once the job's owner is in none of these states. True if the call ended."""

        async def until_state_changes() -> None:
            while True:
                await anyio.sleep(_LOOK_SECONDS)
                if await retry(lambda: self.state(name)) not in states:
                    return

        return await self.state(name) in states and await unless(until_state_changes, call)

    @contextlib.asynccontextmanager
    async def ensuring(
        self, definitions: Definitions, name: str, mode: Mode, *, scan_rate: int | None = None
    ) -> AsyncIterator[bool]:
        """Sees to it that the handler has an owner while the block runs, by running it here as soon as nobody does.

        It yields whether nobody did at the start.
        """

        async def run_once_nobody_does(state: OwnerState) -> None:
            await self._until_nobody_owns(name, state)
            settings = self._resources.settings
            resources = self._resources.with_settings(attrs.evolve(settings, scan_rate=scan_rate or settings.scan_rate))
            job = new_job(resources, name, definitions, mode)
            async with background(lambda: self._local.log_dictionaries_for(job)):
                await self._local.run(job)

        state = await self.state(name)
        async with background(lambda: run_once_nobody_does(state)):
            await anyio.lowlevel.checkpoint()
            yield state is OwnerState.NOBODY

    async def _until_nobody_owns(self, name: str, state: OwnerState) -> None:
        """It raises an error if the lock stays with a holder that takes no requests."""
        heard_at = anyio.current_time()
        while state is not OwnerState.NOBODY:
            await anyio.sleep(_LOOK_SECONDS)
            state = await retry(lambda: self.state(name))
            if state is not OwnerState.SILENT:
                heard_at = anyio.current_time()
            elif anyio.current_time() - heard_at > _SILENT_OWNER_SECONDS:
                holder = await self._store.lock_holder(name)
                raise MaterializerError(
                    f"The handler {name} is held by {holder or 'a process'}, which takes no requests. "
                    "If that is the Java tool, stop it first"
                )
