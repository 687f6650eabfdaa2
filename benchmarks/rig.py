"""A local server and engines in processes of their own, so that each one's CPU and memory can be read. Linux only."""

import asyncio
import contextlib
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import ydb

from materializer import Config, Materializer


class Child:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.process = process

    @property
    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    @property
    def peak_mib(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024


@contextlib.asynccontextmanager
async def python(*arguments: object, **options: Any) -> AsyncIterator[Child]:
    process = await asyncio.create_subprocess_exec(sys.executable, *map(str, arguments), **options)
    try:
        yield Child(process)
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def until(condition: Callable[[], Awaitable[object]], pause: float = 0.02) -> float:
    """The seconds that it took."""
    start = time.monotonic()
    while not await condition():
        await asyncio.sleep(pause)
    return time.monotonic() - start


class Rig:
    def __init__(self, url: str, driver: ydb.aio.Driver, pool: ydb.aio.QuerySessionPool, folder: Path) -> None:
        self.url = url
        self.driver = driver
        self.pool = pool
        self.folder = folder

    async def sql(self, *statements: str, parameters: Any = None) -> list[Any]:
        for statement in statements:
            parts = await self.pool.execute_with_retries(statement, parameters)
        return [row for part in parts for row in part.rows]

    async def fill(self, table: str, count: int, first: int = 0, **columns: str) -> None:
        """Upserts rows numbered from `first`. Each column is YQL over the row's number, `n`."""
        outputs = ", ".join(f"{value} AS {name}" for name, value in columns.items())
        query = f"DECLARE $n AS List<Struct<n: Int64>>; UPSERT INTO {table} SELECT {outputs} FROM AS_TABLE($n)"
        kind = ydb.ListType(ydb.StructType().add_member("n", ydb.PrimitiveType.Int64))
        for start in range(first, first + count, 5000):
            numbers = [{"n": n} for n in range(start, min(start + 5000, first + count))]
            await self.sql(query, parameters={"$n": (numbers, kind)})

    def engine(self, definitions: str, settings: dict[str, object] | None = None) -> Materializer:
        return Materializer(Config(url=self.url, definitions=definitions, settings=settings))

    def daemon(self, definitions: str, *flags: str) -> contextlib.AbstractAsyncContextManager[Child]:
        (file := self.folder / "mv.sql").write_text(definitions)
        command = ("-m", "materializer", "run", "--url", self.url, "--definitions", file, *flags)
        return python(*command, stderr=asyncio.subprocess.DEVNULL)


@contextlib.asynccontextmanager
async def connect(url: str) -> AsyncIterator[Rig]:
    endpoint, credentials = url.removesuffix("/local"), ydb.AnonymousCredentials()
    # Discovery would show in the server's counts, and may lead to a proxy.
    config = ydb.DriverConfig(endpoint, "/local", credentials=credentials, disable_discovery=True)
    async with ydb.aio.Driver(config) as driver:
        await driver.wait(30)
        async with ydb.aio.QuerySessionPool(driver) as pool:
            with tempfile.TemporaryDirectory() as folder:
                yield Rig(url, driver, pool, Path(folder))


@contextlib.asynccontextmanager
async def open_rig(cdc_delay: float = 0.05) -> AsyncIterator[Rig]:
    command = ("-m", "materializer", "dev-server", "--port", 0, "--cdc-delay", cdc_delay)
    async with python(*command, stdout=asyncio.subprocess.PIPE) as server:
        assert server.process.stdout is not None
        url = (await server.process.stdout.readline()).decode().strip()
        async with connect(url) as rig:
            yield rig
