"""The scratch folder as the probes see it: a place for their tables, and an engine that is confined to it."""

import asyncio
import functools
import itertools
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar, cast

import attrs

from materializer.config import Config
from materializer.database import Key, RetryPolicy, TransientError, retry
from materializer.database.tasks import finish
from materializer.doctor.limits import DoctorLimits
from materializer.errors import DatabaseError
from materializer.jobs.resources import Resources
from materializer.metrics import Metrics
from materializer.planning.schema import Table
from materializer.planning.yql import Query, quote
from materializer.store.databases import Databases
from materializer.tuning import Tuning

T = TypeVar("T")


def _has_surely_not_landed(error: DatabaseError) -> bool:
    return isinstance(error, TransientError) and not error.outcome_unknown


class Scratch:
    """The scratch folder of one run.

    Every change of the schema must go through `change` or `ddl`, so that none can land after the removal.
    `config` is the user's. `resources` have default settings, and their control tables and node are in the folder.
    """

    def __init__(self, databases: Databases, folder: str, config: Config, limits: DoctorLimits) -> None:
        self._databases = databases
        self.db = databases.main
        self.folder = folder
        self.resources = self.resources_for("")
        self.store = self.resources.store
        self.config = config
        self.limits = limits
        self._numbers = itertools.count(1)
        self._changes: list[asyncio.Task[None]] = []
        self._shared: dict[Hashable, asyncio.Task[Any]] = {}
        self._closing = False

    def resources_for(self, definitions: str) -> Resources:
        """The parts of an engine with these definitions, which keeps all its state in the folder."""
        config = Config(definitions=definitions)
        settings = attrs.evolve(
            config.job,
            control_dir=self.folder,
            coordination_path=f"{self.folder}/coordination",
            scan_table=f"{self.folder}/scans_state",
            dict_hist_table=f"{self.folder}/dict_hist",
        )
        return Resources.of(config, self._databases, Metrics(None), Tuning(), settings)

    def new_path(self, stem: str) -> str:
        """A path that no probe, and no earlier attempt of this one, has used."""
        return f"{self.folder}/{stem}_{next(self._numbers)}"

    async def change(self, call: Callable[[], Awaitable[None]]) -> None:
        """Changes the schema. The call goes on if its probe is cancelled, as it would on the server."""
        task = asyncio.create_task(self._change_with_retries(call))
        self._changes.append(task)
        await asyncio.shield(task)

    async def _change_with_retries(self, call: Callable[[], Awaitable[None]]) -> None:
        async def attempt() -> None:
            if not self._closing:
                await call()

        await retry(attempt, RetryPolicy(self.limits.wait_seconds, repeats_after=_has_surely_not_landed))

    async def ddl(self, *statements: str) -> None:
        for statement in statements:
            await self.change(functools.partial(self.db.ddl, statement))

    async def shared(self, key: Hashable, prepare: Callable[[], Awaitable[T]]) -> T:
        """Prepares once what several probes need. That outlives the probe that asked first. A failure is not kept."""

        async def prepared() -> T:
            return await prepare()

        task = self._shared.get(key)
        if task is None or (task.done() and task.exception()):
            task = self._shared[key] = asyncio.create_task(prepared())
        return cast(T, await asyncio.shield(task))

    async def control_tables(self, *names: str) -> None:
        """Creates these control tables by the engine's own DDL. A probe asks only for those that it needs."""

        async def create(name: str) -> None:
            table = self.store.main.quoted(name)
            await self.ddl(*(each for each in await self.store.missing_tables(self.db) if table in each))

        for name in names:
            await self.shared(name, functools.partial(create, name))

    async def coordination_node(self) -> str:
        path = self.store.coordination_node
        await self.shared(path, lambda: self.change(lambda: self.db.ensure_coordination_node(path)))
        return path

    async def new_table(self, stem: str, body: str) -> Table:
        """Creates a table. `body` is what stands between the brackets of CREATE TABLE."""
        path = self.new_path(stem)
        await self.ddl(f"CREATE TABLE {quote(path)} ({body});")
        return await self.described(path)

    async def described(self, path: str) -> Table:
        if (table := await self.db.describe_table(path)) is None:
            raise TransientError(f"SCHEME_ERROR: the new table {path} cannot be described", "SCHEME_ERROR")
        return table

    async def upsert(self, table: Table, *rows: Key) -> None:
        await self.db.write(upsert_into(table), {"rows": rows})

    async def rows(self, table: Table) -> list[Key]:
        names = ", ".join(quote(column.name) for column in table.columns)
        [rows] = await self.db.read(Query(f"SELECT {names} FROM {quote(table.path)};"))
        return rows.tuples()

    async def close(self) -> None:
        """Returns once nothing of ours is changing the folder any more."""
        self._closing = True
        await finish(*self._shared.values())
        await finish(*self._changes, grace=self.limits.wait_seconds)


def upsert_into(table: Table) -> Query:
    return Query(f"UPSERT INTO {quote(table.path)} SELECT * FROM AS_TABLE($rows);", {"rows": table.columns})
