"""A database for one test, a client that is independent of the engine, and the one assertion about views."""

import asyncio
import contextlib
import inspect
import os
import shutil
import sys
from urllib.parse import urlsplit

import attrs
import pytest
import ydb

from materializer import Config, Materializer
from materializer.testing import LocalServer
from materializer.tuning import Tuning
from tests import oracle

REAL_URL = os.environ.get("YDB_TEST_URL")
FAST_SERVER = {"cdc_delay": 0.002, "barrier_interval": 0.25, "require_declare": True}


def script(*, batch=(), handler="h", **views):
    """Definitions for these views, given as name and query, with one handler that watches all their tables."""
    tables = dict.fromkeys(table for query in views.values() for table in oracle.tables_of(query))
    clauses = [f"PROCESS `{name}`" for name in views]
    clauses += [f"INPUT `{table}` CHANGEFEED feed AS {'BATCH' if table in batch else 'STREAM'}" for table in tables]
    statements = [f"CREATE ASYNC MATERIALIZED VIEW `{name}` AS {query};" for name, query in views.items()]
    return "\n".join([*statements, f"CREATE ASYNC HANDLER {handler} {', '.join(clauses)};\n"])


async def until(condition, seconds=30):
    """Returns the first true value of `condition`, which may be async."""
    pause = 0.002
    async with asyncio.timeout(seconds):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(pause)
            pause = min(0.05, pause * 1.3)


async def sdk_call(call):
    """Is cancelled when its task is, and only then.

    The SDK swallows some cancellations, and makes up others when it closes a channel after a restart of the server.
    """
    task = asyncio.current_task()
    requests = task.cancelling()
    while True:
        try:
            return await call()
        except asyncio.CancelledError:
            if task.cancelling():
                raise
        finally:
            if task.cancelling() > requests:
                raise asyncio.CancelledError


class World:
    def __init__(self, url, server, driver, pool):
        self.url = url
        self.database = urlsplit(url).path
        self.driver = driver
        self.pool = pool
        self.tuning = Tuning()
        self._server = server

    @property
    def server(self):
        """A test that touches it, for a fault or a counter, is skipped on a real database."""
        if self._server is None:
            pytest.skip("it needs the local server")
        return self._server

    @property
    def faults(self):
        return self.server.faults

    def set_time(self, moment):
        """Sets the time that the views' clocks read."""
        self.faults.set_time(moment, "AS present")

    async def sql(self, *statements, parameters=None):
        """Runs each statement, which must be safe to repeat, and returns the last one's rows as dicts."""
        for statement in statements:
            parts = await self._execute(statement, parameters)
        return [dict(row) for part in parts for row in part.rows]

    async def _execute(self, statement, parameters):
        patient = ydb.RetrySettings(max_retries=100, idempotent=True, backoff_ceiling=2, backoff_slot_duration=0.01)
        return await sdk_call(lambda: self.pool.execute_with_retries(statement, parameters, retry_settings=patient))

    async def rows(self, table, columns="*"):
        """Sorted tuples."""
        names = None if columns == "*" else [name.strip() for name in columns.split(",")]
        rows = await self.sql(f"SELECT {columns} FROM `{table}`")
        return sorted((tuple(row[name] for name in names or sorted(row)) for row in rows), key=repr)

    async def fill(self, table, count, first=0, **columns):
        """Upserts rows numbered from `first`. Each column is YQL over the row's number, `n`."""
        outputs = ", ".join(f"{value} AS {name}" for name, value in columns.items())
        query = f"DECLARE $n AS List<Struct<n: Int64>>; UPSERT INTO `{table}` SELECT {outputs} FROM AS_TABLE($n)"
        kind = ydb.ListType(ydb.StructType().add_member("n", ydb.PrimitiveType.Int64))
        for start in range(first, first + count, 5000):
            numbers = [{"n": n} for n in range(start, min(start + 5000, first + count))]
            await self.sql(query, parameters={"$n": (numbers, kind)})

    async def describe(self, table):
        describe, path = self.driver.table_client.describe_table, f"{self.database}/{table}"
        return await sdk_call(lambda: ydb.retry_operation_async(describe, None, path))

    def config(self, definitions=None, settings=None):
        quick = {"job.grace.seconds": 0.1} if self._server else {}
        return Config(url=self.url, definitions=definitions, settings=quick | (settings or {}))

    def engine(self, definitions=None, settings=None, **options):
        return Materializer(self.config(definitions, settings), **options, _tuning=self.tuning)

    def tune(self, **sections):
        """Changes fields of the tuning of the engines that are made from now on, given as a dict for each section."""
        changed = {name: attrs.evolve(getattr(self.tuning, name), **fields) for name, fields in sections.items()}
        self.tuning = attrs.evolve(self.tuning, **changed)

    @contextlib.asynccontextmanager
    async def running(self, definitions, settings=None, **options):
        """An engine that has been set up, runs every handler, and has caught up."""
        engine = self.engine(definitions, settings, **options)
        await engine.setup()
        async with engine.running():
            await engine.caught_up()
            yield engine

    async def differences(self, definitions):
        """By view, for those that differ from their queries right now."""
        found = {}
        for view, query in oracle.queries(definitions).items():
            tables = {
                name: ([c.name for c in (await self.describe(name)).columns], await self.sql(f"SELECT * FROM `{name}`"))
                for name in oracle.tables_of(query)
            }
            key, stored = (await self.describe(view)).primary_key, await self.sql(f"SELECT * FROM `{view}`")
            if wrong := oracle.differences(key, oracle.evaluate(query, tables), stored):
                found[view] = wrong[:10]
        return found

    async def assert_converges(self, engine, definitions=None):
        """Once the engine has caught up, each view equals its query."""
        await engine.caught_up()
        wrong = await self.differences(definitions or engine.config.read_definitions()[0])
        assert not wrong, wrong

    async def wipe(self, folder=""):
        listing = await self.driver.scheme_client.list_directory(f"{self.database}/{folder}")
        for entry in listing.children:
            if entry.is_directory() and not entry.name.startswith("."):
                await self.wipe(f"{folder}{entry.name}/")
            elif entry.is_any_table():
                await self.sql(f"DROP TABLE `{folder}{entry.name}`")


@contextlib.asynccontextmanager
async def open_world(*, local=False, **server_options):
    """On a fresh local server; or, emptied first, the database at YDB_TEST_URL unless the test asks for a local one."""
    async with contextlib.AsyncExitStack() as stack:
        server = None
        if local or server_options or not REAL_URL:
            server = await stack.enter_async_context(LocalServer(**FAST_SERVER | server_options))
        url = urlsplit(server.url if server else REAL_URL)
        assert url.hostname in ("127.0.0.1", "localhost"), "tests drop every table, so YDB_TEST_URL must be on loopback"
        driver = ydb.aio.Driver(
            endpoint=f"{url.scheme}://{url.netloc}",
            database=url.path,
            credentials=ydb.AnonymousCredentials(),
            # Ports are reused, and a shared pool would pass on an earlier test's pause before it reconnects there.
            channel_options=[("grpc.use_local_subchannel_pool", 1)],
        )
        await stack.enter_async_context(driver)
        await driver.wait(30)  # Not fail_fast: on a loaded machine the SDK's first attempt can fail.
        world = World(url.geturl(), server, driver, await stack.enter_async_context(ydb.aio.QuerySessionPool(driver)))
        if server is None:
            await world.wipe()
        yield world


def installed(program, required_by):
    """The program's path. Without one the test is skipped, or fails if the variable `required_by` is set."""
    give_up = pytest.fail if os.environ.get(required_by) else pytest.skip
    return shutil.which(program) or give_up(f"{program} is not on PATH")


class Process:
    """`materializer ARGUMENTS`, or another program, in a process of its own. Its output goes to files in `folder`."""

    def __init__(self, child, out, err):
        self.child = child
        self._files = out, err

    @property
    def out(self):
        return self._files[0].read_text()

    @property
    def err(self):
        return self._files[1].read_text()

    async def wait(self, seconds=60):
        return await asyncio.wait_for(self.child.wait(), seconds)


@contextlib.asynccontextmanager
async def spawned(folder, *arguments, env=None, program=(sys.executable, "-m", "materializer")):
    """The process is killed when the block ends."""
    number = len(list(folder.glob("*.out")))
    out, err = folder / f"{number}.out", folder / f"{number}.err"
    with out.open("wb") as stdout, err.open("wb") as stderr:
        command = (*program, *map(str, arguments))
        child = await asyncio.create_subprocess_exec(
            *command, cwd=folder, stdout=stdout, stderr=stderr, env={**os.environ, **(env or {})}
        )
    try:
        yield Process(child, out, err)
    finally:
        with contextlib.suppress(ProcessLookupError):
            child.kill()
        await child.wait()


async def command(folder, *arguments, env=None):
    """Runs the command line to its end, and returns the status, standard output and standard error."""
    async with spawned(folder, *arguments, env=env) as process:
        return await process.wait(), process.out, process.err
