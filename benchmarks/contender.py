"""The engine or the baseline in a process of its own. It answers each line with its measurements."""

import asyncio
import contextlib
import cProfile
import json
import logging
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable

from benchmarks import baseline
from benchmarks.catalog import EVERY_WORKLOAD
from benchmarks.probes import Probe, commands
from benchmarks.workloads import Workload
from materializer import Config, Materializer

Fill = Callable[[], Awaitable[object]]
CRAWL = 10
"""The fill starts by itself. At this rate it does next to nothing until the start-up is over."""


@contextlib.asynccontextmanager
async def run_engine(url: str, workload: Workload, settings: dict[str, object]) -> AsyncIterator[Fill]:
    logging.getLogger("materializer").setLevel(logging.ERROR)
    if workload.fills:
        settings["job.scan.rate"] = CRAWL
    engine = Materializer(Config(url=url, definitions=workload.definitions, settings=settings))
    async with engine.running():
        if workload.fills:
            await engine.set_scan_rate("v", CRAWL)  # It returns once the handler runs.
        else:
            await engine.caught_up(timeout=None)
        yield lambda: engine.set_scan_rate("v", 10**9)


@contextlib.asynccontextmanager
async def run_baseline(url: str, workload: Workload, settings: dict[str, object]) -> AsyncIterator[Fill]:
    async with baseline.running(url, workload) as loop:
        yield lambda: loop.fill(workload.page)


SIDES = {"engine": run_engine, "baseline": run_baseline}


async def serve(probe: Probe, side: str, url: str, workload: str, settings: str, profile_path: str) -> None:
    profile = cProfile.Profile()
    async with SIDES[side](url, EVERY_WORKLOAD[workload], json.loads(settings)) as fill:
        print("ready", flush=True)
        async for command in commands():
            if command == "start":
                probe.start()
                if profile_path:
                    profile.enable()
            elif command == "fill":
                await fill()
            elif profile_path:
                profile.dump_stats(profile_path)
            print(json.dumps(probe.read()), flush=True)
        os._exit(0)  # Whoever asked is gone, and so is the server.


if __name__ == "__main__":
    probe = Probe()
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(probe)) as runner:
        runner.run(serve(probe, *sys.argv[1:]))
