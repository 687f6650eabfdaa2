"""A runner's jobs, and the commands that start, stop and scan them."""

import collections
import contextlib
import functools
from collections.abc import Callable
from typing import Any

import anyio
import attrs
from anyio.abc import TaskGroup

from materializer.cluster import settings
from materializer.cluster.runner_log import RunnerLog
from materializer.cluster.state import Command, CommandKind, PlacedJob
from materializer.cluster.tables import ClusterTables
from materializer.config import JobSettings
from materializer.database import BRIEFLY, RetryPolicy, retry
from materializer.definitions.lookup import DICTIONARY_JOB, handler_named, has_batch_inputs, is_dictionary_job
from materializer.errors import ConfigError, MaterializerError
from materializer.health import State
from materializer.jobs.job import Job
from materializer.jobs.local_jobs import LocalJobs, new_job
from materializer.language.syntax import Definitions
from materializer.operations.connection import Connection
from materializer.store.requests import Action, Request

_REQUEST_SECONDS = 30


@attrs.frozen
class _StartedJob:
    """A job that a command has started, with that command's settings and the means to stop it."""

    job: Job[Any]
    settings: str | None
    scope: anyio.CancelScope = attrs.Factory(anyio.CancelScope)
    ended: anyio.Event = attrs.Factory(anyio.Event)

    async def run(self, local: LocalJobs) -> None:
        try:
            with self.scope:
                await local.run(self.job)
        finally:
            self.ended.set()

    async def stop(self) -> None:
        self.scope.cancel()
        await self.ended.wait()


class RunnerJobs:
    """The jobs that one runner runs, as its commands say. All of them end with `tasks`.

    Commands for one job run in order, and those for different jobs side by side.
    """

    def __init__(
        self, connection: Connection, runner: str, tasks: TaskGroup, log: RunnerLog, notify: Callable[[], None]
    ) -> None:
        self.running: dict[str, _StartedJob] = {}
        self._connection = connection
        self._resources = connection.resources
        self._runner = runner
        self._tasks = tasks
        self._log = log
        self._notify = notify
        self._tables = ClusterTables(connection.resources.store, connection.resources.config.cluster)
        self._locks = collections.defaultdict[tuple[str, str | None], anyio.Lock](anyio.Lock)
        self._seen: set[int] = set()

    def accept(self, commands: list[Command], listed: set[str]) -> None:
        """Starts on those of the pending `commands` that are new. `listed` are the jobs that the table says it runs."""
        for command in commands:
            if command.number not in self._seen:
                self._tasks.start_soon(self._carry_out, command)
        self._seen = {command.number for command in commands}
        for name in listed ^ self.running.keys():
            if not self._locks[name, None].locked():
                self._tasks.start_soon(self._correct_row, name)

    async def _correct_row(self, name: str) -> None:
        """Writes whether the job runs here: a write that landed late, or an operator's, has left its row wrong."""
        async with self._locks[name, None]:
            started = self.running.get(name)
            row = PlacedJob(self._runner, name, started.settings if started else None)
            await self._log.retry("list a job", lambda: self._tables.set_placed(row, runs=started is not None))

    async def _carry_out(self, command: Command) -> None:
        is_scan = command.kind in (CommandKind.SCAN, CommandKind.NOSCAN)
        view = (command.target or "") if is_scan else None
        async with self._locks[command.job, view]:
            await self._log.retry("take a command", lambda: self._tables.take(command))
            reason = None
            try:
                await self._execute(command)
            except Exception as error:
                self._log.failed(f"{command.kind} {command.job} failed", error)
                reason = str(error) or repr(error)
            started = self.running.get(command.job)
            finish = functools.partial(self._tables.finish, command, reason, started.settings if started else None)
            await self._log.retry("finish a command", finish)
        self._notify()

    async def _execute(self, command: Command) -> None:
        match command.kind:
            case CommandKind.START:
                await self._start(command)
            case CommandKind.STOP:
                await self._stop(command)
            case CommandKind.SCAN:
                await self._start_scan(command)
            case CommandKind.NOSCAN:
                await self._stop_scan(command)
            case _:
                raise ConfigError(f"There is no command {command.kind!r}. The commands are: {', '.join(CommandKind)}")

    async def _start(self, command: Command) -> None:
        if command.job in self.running:
            return
        definitions, own = await self._definitions_and_settings(command.job, command.settings)
        resources = attrs.evolve(self._resources.with_settings(own), lock_holder=f"service://{self._runner}")
        name = DICTIONARY_JOB if is_dictionary_job(command.job) else command.job
        started = _StartedJob(new_job(resources, name, definitions), command.settings)
        self._tasks.start_soon(started.run, self._connection.jobs)
        try:
            await self._wait_for_start(started.job, own)
        except Exception:
            await started.stop()
            raise
        self.running[command.job] = started

    async def _definitions_and_settings(self, name: str, text: str | None) -> tuple[Definitions, JobSettings]:
        own = settings.job_settings(self._resources.settings, name, text)
        for sentence in settings.unknown_fields(name, text):
            self._log.warn(sentence)
        definitions = await self._resources.source.read(needed=[name])
        if not is_dictionary_job(name) and has_batch_inputs(handler_named(definitions, name)):
            for other, limits in (await retry(self._tables.jobs, BRIEFLY)).items():
                if is_dictionary_job(other):
                    with contextlib.suppress(ConfigError):  # Bad ones fail the dictionary job alone.
                        own = settings.with_dictionary_limits(own, limits)
        return definitions, own

    async def _wait_for_start(self, job: Job[Any], own: JobSettings) -> None:
        """Returns once the job counts as started. It raises if the job gets no lock, or is blocked."""
        health = job.health
        # A dead owner's lock is free within one time-out, and a frozen one's within two.
        with anyio.move_on_after(2 * own.coordination_timeout):
            while not job.owns and not job.sharing.is_active:
                with anyio.move_on_after(0.1 if own.shared else None):  # Nothing signals the start of sharing.
                    await health.changed.wait()
        if not job.owns and own.shared:
            return  # It shares the work whenever the owner has any: a paused one has none.
        if not job.owns:
            holder = await retry(lambda: self._resources.store.lock_holder(job.name), RetryPolicy(seconds=1))
            if not job.owns:
                raise MaterializerError(f"Its lock is held by {holder}" if holder else health.last_error or "No lock")
        after_starting = (State.RUNNING, State.PAUSED, State.BLOCKED)
        # One that takes longer is riding out a fault, which another runner would meet too.
        with anyio.move_on_after(own.coordination_timeout):
            await health.changed.until(lambda: health.state in after_starting)
        if health.state is State.BLOCKED:
            raise MaterializerError(health.last_error)

    async def _stop(self, command: Command) -> None:
        if started := self.running.get(command.job):
            await started.stop()
            del self.running[command.job]

    async def _start_scan(self, command: Command) -> None:
        await self._ask(command, Action.START_SCAN, settings.scan_rate(command.settings))

    async def _stop_scan(self, command: Command) -> None:
        if not await self._ask(command, Action.STOP_SCAN):
            raise MaterializerError(f"There is no scan of {command.target} to stop")

    async def _ask(self, command: Command, action: Action, rate: int | None = None) -> int:
        if command.job not in self.running:
            raise MaterializerError(f"The job {command.job} does not run on this runner")
        if not command.target or is_dictionary_job(command.job):
            raise ConfigError(f"{command.kind} needs a handler in job_name, and one of its views in target_name")
        with anyio.move_on_after(_REQUEST_SECONDS):
            return await self._connection.owners.ask(command.job, Request(action, (command.target,), rate))
        raise MaterializerError(f"The job {command.job} did not answer within {_REQUEST_SECONDS} s")
