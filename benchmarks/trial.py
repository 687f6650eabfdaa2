"""One contender's run of one workload, on a fresh server."""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

import attrs

from benchmarks.catalog import EVERY_WORKLOAD
from benchmarks.rig import Rig, connect, python, until
from benchmarks.sides import CURRENT, ROOT, Side
from benchmarks.workloads import CONSUMER

CDC_DELAY = 0.0
"""A delay of the feed would be common to both sides, and so flatter the slower."""


@attrs.frozen
class Result:
    workload: str
    side: str
    size: int
    seconds: float
    cpu_seconds: float
    queries: int
    rows_read: int
    peak_mib: float
    stall_p99: float
    stall_longest: float
    stall_longest_cpu: float
    delays: list[float]

    @property
    def cpu_per_change(self) -> float:
        return self.cpu_seconds / self.size

    @property
    def load(self) -> float:
        return self.cpu_seconds / self.seconds


class Peer:
    """A process that answers each line with a line."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process

    async def line(self) -> str:
        if not (line := await self._process.stdout.readline()):
            raise RuntimeError("a process of the benchmark has ended")
        return line.decode().strip()

    async def ask(self, command: str) -> Any:
        self._process.stdin.write(f"{command}\n".encode())
        return json.loads(await self.line())

    async def call(self, *words: object) -> Any:
        """The same for a process that takes its commands in JSON."""
        return await self.ask(json.dumps(words))


@contextlib.asynccontextmanager
async def peer(module: str, *arguments: object, side: Side = CURRENT) -> AsyncIterator[Peer]:
    pipe, environment = asyncio.subprocess.PIPE, {**os.environ, "PYTHONPATH": f"{side.folder}{os.pathsep}{ROOT}"}
    command = ("-P", "-m", f"benchmarks.{module}", *arguments)
    async with python(*command, stdin=pipe, stdout=pipe, env=environment) as child:
        yield Peer(child.process)


class Trial:
    def __init__(self, rig: Rig, server: Peer, contender: Peer) -> None:
        self.rig = rig
        self.started_at = 0.0
        self.server = server
        self.contender = contender

    async def hold_feeds(self) -> None:
        await self.server.ask("hold")

    async def start(self) -> None:
        await self.contender.ask("start")
        await self.server.ask("start")
        self.started_at = time.monotonic()

    async def fill_view(self, rows: int) -> None:
        await self.contender.ask("fill")
        await self.server.ask(f"await {rows}")

    async def write_and_wait(self, statement: str, parameters: Any) -> float:
        written = (await self.server.ask("read"))["view_rows"]
        start = time.monotonic()
        await self.rig.sql(statement, parameters=parameters)
        return (await self.server.ask(f"await {written + 1}"))["now"] - start

    async def drain(self, table: str) -> None:
        """Waits until what the feed holds now is committed."""

        async def partitions() -> list[Any]:
            topics = self.rig.driver.topic_client
            return (await topics.describe_consumer(f"/local/{table}/feed", CONSUMER, include_stats=True)).partitions

        async def committed() -> bool:
            offsets = (each.partition_consumer_stats.committed_offset for each in await partitions())
            return all(offset >= end for offset, end in zip(offsets, ends, strict=True))

        await asyncio.sleep(0.02)  # The server delivers records on a timer of 2 ms.
        ends = [each.partition_stats.partition_end for each in await partitions()]
        await until(committed)


@contextlib.asynccontextmanager
async def open_server(round_trip: float) -> AsyncIterator[tuple[Peer, str, Callable[[], Awaitable[None]]]]:
    """A server and its URL. Clients that use discovery are led through a proxy, whose delay the callable turns on."""
    if not round_trip:
        async with peer("server", CDC_DELAY) as server:
            yield server, await server.line(), lambda: asyncio.sleep(0)
        return
    async with peer("proxy") as proxy, peer("server", CDC_DELAY, await proxy.line()) as server:
        url = await server.line()
        port = urlsplit(url).port
        await proxy.call(port, 0)
        carried = 0

        async def move_away() -> None:
            nonlocal carried
            carried = await proxy.call(port, round_trip)

        yield server, url, move_away
        if await proxy.call(port, 0) == carried:
            raise AssertionError("the contender has gone around the proxy")


@contextlib.asynccontextmanager
async def open_trial(
    name: str,
    side: str,
    size: int,
    settings: dict[str, object],
    profile: str = "",
    *,
    code: Side = CURRENT,
    round_trip: float = 0,
) -> AsyncIterator[Trial]:
    """A contender that is ready, `round_trip` seconds from the server. Its work is checked when the block ends."""
    workload = EVERY_WORKLOAD[name]
    async with open_server(round_trip) as (server, url, move_away), connect(url) as rig:
        await workload.load(rig, size)
        async with peer("pod", url, side=code) as pod:
            await pod.call("configure", workload.definitions, {"job.feed.mode": "NEW_AND_OLD_IMAGES", **settings})
            await pod.call("setup")
        await workload.prefill(rig)
        async with peer("contender", side, url, name, json.dumps(settings), profile, side=code) as contender:
            await contender.line()
            await move_away()
            yield Trial(rig, server, contender)
        await workload.check(rig, size)


async def run_trial(
    name: str, side: str, size: int, settings: dict[str, object], profile: str = "", **where: Any
) -> Result:
    async with open_trial(name, side, size, settings, profile, **where) as trial:
        delays = await EVERY_WORKLOAD[name].play(trial, size)
        seconds = time.monotonic() - trial.started_at
        own, counters = await trial.contender.ask("read"), await trial.server.ask("read")
    # The writes of a trickle are in the counters too: one query and one row each.
    queries, rows_read = (counters[name] - len(delays) for name in ("queries", "rows_read"))
    return Result(name, side, size, seconds, queries=queries, rows_read=rows_read, delays=delays, **own)
