"""What every part of a running engine shares: settings, connections and metrics."""

import contextlib
import copy
import functools
import os
import secrets
import socket
from collections.abc import AsyncIterator, Collection
from typing import TYPE_CHECKING

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup, TaskStatus

from materializer.config import Config, JobSettings
from materializer.database import Database, Driver, Logins, open_database
from materializer.definitions.statement_table import StatementTable
from materializer.errors import DefinitionError
from materializer.feeds.awaited import AwaitedFeeds
from materializer.language import parse
from materializer.language.syntax import Definitions
from materializer.metrics import Metrics
from materializer.planning.yql import quote
from materializer.tasks import background

if TYPE_CHECKING:
    from materializer.jobs.extension import Extend

_WIDE_BATCHES_AT_ONCE = 2
"""Of all the lanes of a process, so many may hold megabytes of rows at a time."""


class Context:
    def __init__(
        self,
        config: Config,
        metrics: Metrics,
        db: Database,
        tasks: TaskGroup,
        extend: "Extend",
        logins: Logins | None = None,
    ) -> None:
        self.extend = extend
        self.config = config
        self.settings = config.job
        self.metrics = metrics
        self.db = db
        self.identity = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(3)}"
        self.lock_data = f"service://{self.identity}"
        # A job keeps the server's answers about queries, so that a planned start, as at a swap, is short.
        self.answers: dict[object, object] | None = None
        self.prepared: set[Database] = set()  # Those whose control tables are known to be there.
        self.warned: set[tuple[str, str]] = set()
        self.awaited_feeds = AwaitedFeeds()
        self._parse = functools.lru_cache(maxsize=1)(parse)  # A runner reads its definitions at most calls.
        self._statements = StatementTable(db, config.definitions_table) if config.definitions_table else None
        self.wide_batches = anyio.Semaphore(_WIDE_BATCHES_AT_ONCE, fast_acquire=True)
        self._tasks = tasks
        self._logins = logins
        self._destinations: dict[str, Database] = {}
        self._opening = anyio.Lock()

    async def database(self, destination: str | None) -> Database:
        """The database of a view's table, connected on first use."""
        if destination is None:
            return self.db
        name = destination.strip().lower()
        async with self._opening:
            if name not in self._destinations:
                self._destinations[name] = await self._tasks.start(self._hold, name)
        return self._destinations[name]

    async def _hold(self, name: str, task_status: TaskStatus[Database]) -> None:
        async with open_database(self.config.destination(name), logins=self._logins) as db:
            task_status.started(db)
            await anyio.sleep_forever()

    def with_settings(self, settings: JobSettings) -> "Context":
        """For a job with settings of its own, on the same connections."""
        other = copy.copy(self)
        other.settings = settings
        return other

    def control_path(self, db: Database, name: str) -> str:
        return db.path(f"{self.settings.control_dir}/{name}")

    def control_table(self, db: Database, name: str) -> str:
        """The quoted path of one of our own tables."""
        return quote(self.control_path(db, name))

    async def definitions(self, needed: Collection[str] | None = ()) -> Definitions:
        """The definitions, read afresh. In a table, a module with errors stops only those that it is `needed` by."""
        if self._statements:
            return await self._statements.read(needed)
        return await anyio.to_thread.run_sync(lambda: self._parse(*self.config.read_definitions()))

    async def broken_modules(self) -> dict[str, DefinitionError]:
        """The modules that `definitions` leaves out, by name, which is also that of their handler."""
        return await self._statements.broken_modules() if self._statements else {}


async def parse_file(config: Config) -> Definitions:
    # In a thread: the first parse builds the grammar's tables, which would stall the host's loop.
    return await anyio.to_thread.run_sync(lambda: parse(*config.read_definitions()))


@contextlib.asynccontextmanager
async def open_context(
    config: Config, metrics: Metrics, driver: Driver | None, extend: "Extend", logins: Logins
) -> AsyncIterator[Context]:
    settings = None if driver else config.connection
    async with open_database(settings, driver=driver, logins=logins) as db, background() as tasks:
        yield Context(config, metrics, db, tasks, extend, logins)
