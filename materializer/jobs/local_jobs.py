"""Making jobs, and `LocalJobs`: those that this process runs or stands by for. A new kind of job is added here."""

import contextlib
from collections.abc import Iterator
from typing import Any

import anyio

from materializer.definitions.lookup import DICTIONARY_JOB, has_batch_inputs
from materializer.health import Health
from materializer.jobs.handler import RunningHandler
from materializer.jobs.handler_kind import HandlerKind, running_handler
from materializer.jobs.job import Job
from materializer.jobs.kinds import JobKind, Mode
from materializer.jobs.lag_monitor import LagMonitor
from materializer.jobs.logger_kind import LoggerKind
from materializer.jobs.resources import Resources
from materializer.language.syntax import Definitions

_FIRST_LOCK_SECONDS = 0.3


def new_job(resources: Resources, name: str, definitions: Definitions, mode: Mode = Mode.SERVICE) -> Job[Any]:
    health = Health(name, resources.metrics)
    lag = LagMonitor(resources.store.db, health, resources.tuning.jobs.measure_lag)
    kind: JobKind[Any]
    if name == DICTIONARY_JOB:
        kind = LoggerKind(resources, health, definitions)
    else:
        kind = HandlerKind(resources, health, definitions, mode, lag.latest)
    return Job(resources, kind, health, lag, definitions, mode)


class LocalJobs:
    """The jobs of one connection, in the order in which they were started. Two may have the same name."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._started_at: dict[Job[Any], float] = {}

    def __iter__(self) -> Iterator[Job[Any]]:
        return iter(list(self._started_at))

    def __len__(self) -> int:
        return len(self._started_at)

    @property
    def latest_definitions(self) -> Definitions | None:
        """The definitions that the latest job was started with."""
        return next(reversed(self._started_at)).definitions if self._started_at else None

    @property
    def running_handlers(self) -> dict[str, RunningHandler]:
        return {job.name: handler for job in self if (handler := running_handler(job))}

    def named(self, name: str) -> Job[Any] | None:
        """The job of that name: the one that owns it, if any does."""
        return max((job for job in self if job.name == name), key=lambda job: job.owns, default=None)

    async def owning(self, name: str) -> Job[Any] | None:
        """The job of that name, if it holds the lock. One that has just been started is given a moment to take it."""
        if (job := self.named(name)) and not job.owns:
            with anyio.CancelScope(deadline=self._started_at[job] + _FIRST_LOCK_SECONDS):
                await job.health.changed.until(lambda: job.owns)
        return job if job and job.owns else None

    @contextlib.contextmanager
    def listing(self, job: Job[Any]) -> Iterator[None]:
        """Lists a job while the block runs it."""
        self._started_at[job] = anyio.current_time()
        try:
            yield
        finally:
            del self._started_at[job]

    async def run(self, job: Job[Any]) -> None:
        with self.listing(job):
            await job.run()

    async def log_dictionaries_for(self, job: Job[Any]) -> None:
        """Stands by as the logger once the job has a BATCH input, which it may get from a stored definition."""

        def is_needed() -> bool:
            handler = running_handler(job)
            reads_history = handler is not None and handler.reads_feeds and has_batch_inputs(handler.plan.handler)
            return reads_history and not self.named(DICTIONARY_JOB)

        await job.health.changed.until(is_needed)
        await self.run(new_job(self._resources, DICTIONARY_JOB, job.definitions))
