"""`Connection`: an engine while it is connected, which is for as long as any of its calls runs."""

import contextlib
from collections.abc import AsyncIterator
from typing import Self

import anyio
import attrs

from materializer.config import Config
from materializer.database import Driver, Logins, open_database
from materializer.jobs.local_jobs import LocalJobs
from materializer.jobs.owners import Owners
from materializer.jobs.resources import Resources
from materializer.jobs.snapshots import Snapshots
from materializer.metrics import Metrics
from materializer.store.databases import ConnectedDatabases
from materializer.tasks import background, hosted
from materializer.tuning import Tuning


@attrs.frozen
class Connection:
    """The parts that an operation may need. Each takes those that it uses."""

    resources: Resources
    jobs: LocalJobs
    owners: Owners
    snapshots: Snapshots

    @classmethod
    @contextlib.asynccontextmanager
    async def of(cls, resources: Resources) -> AsyncIterator[Self]:
        jobs = LocalJobs(resources)
        async with background(resources.store.notifier.run):
            yield cls(resources, jobs, Owners(resources, jobs), Snapshots(resources.store, resources.source, jobs))


class SharedConnection:
    """One connection for however many calls overlap. The first opens it, and the last one closes it."""

    def __init__(self, config: Config, metrics: Metrics, driver: Driver | None, tuning: Tuning) -> None:
        self._config = config
        self._metrics = metrics
        self._driver = driver
        self._tuning = tuning
        self._logins = Logins()
        self._open: tuple[Connection, contextlib.AsyncExitStack] | None = None
        self._users = 0
        self._opening = anyio.Lock(fast_acquire=True)

    @contextlib.asynccontextmanager
    async def __call__(self) -> AsyncIterator[Connection]:
        self._users += 1
        try:
            async with self._opening:
                if self._open is None:
                    stack = contextlib.AsyncExitStack()
                    self._open = (await stack.enter_async_context(hosted(self._connect())), stack)
            yield self._open[0]
        finally:
            self._users -= 1
            if not self._users and self._open:
                _, stack = self._open
                self._open = None
                await stack.aclose()

    @contextlib.asynccontextmanager
    async def _connect(self) -> AsyncIterator[Connection]:
        settings = None if self._driver else self._config.connection
        opening = open_database(settings, driver=self._driver, logins=self._logins, tuning=self._tuning.database)
        async with opening as db, background() as tasks:
            databases = ConnectedDatabases(db, self._config, tasks, self._logins)
            async with Connection.of(Resources.of(self._config, databases, self._metrics, self._tuning)) as connection:
                yield connection
