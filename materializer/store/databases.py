"""`Databases`: the main database, and the destinations that some views' tables are in."""

from typing import Protocol

import anyio
from anyio.abc import TaskGroup, TaskStatus

from materializer.config import Config
from materializer.database import Database, Logins, open_database


class Databases(Protocol):
    """The connections of one engine."""

    @property
    def main(self) -> Database:
        """The database of the sources, their feeds, and most control tables."""

    async def of(self, destination: str | None) -> Database:
        """The database of a view's table."""


class ConnectedDatabases:
    """The databases of a configuration. A destination is connected on first use, and stays so until `tasks` ends."""

    def __init__(self, main: Database, config: Config, tasks: TaskGroup, logins: Logins | None = None) -> None:
        self.main = main
        self._config = config
        self._tasks = tasks
        self._logins = logins
        self._destinations: dict[str, Database] = {}
        self._opening = anyio.Lock()

    async def of(self, destination: str | None) -> Database:
        if destination is None:
            return self.main
        name = destination.strip().lower()
        async with self._opening:
            if name not in self._destinations:
                self._destinations[name] = await self._tasks.start(self._hold, name)
        return self._destinations[name]

    async def _hold(self, name: str, task_status: TaskStatus[Database]) -> None:
        async with open_database(self._config.destination(name), logins=self._logins, tuning=self.main.tuning) as db:
            task_status.started(db)
            await anyio.sleep_forever()
