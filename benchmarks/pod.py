"""A service's process that hosts the engine. It takes a command a line, in JSON, and answers each.

It uses only what the release of `sides.py` has, since it runs that too.
"""

import asyncio
import contextlib
import json
import logging
import os
import sys
import time

from benchmarks.probes import commands
from materializer import Config, Materializer


class Pod:
    def __init__(self, url: str) -> None:
        self._url = url
        self._running = contextlib.AsyncExitStack()

    async def configure(self, definitions: str, settings: dict[str, object], sifts: bool = True) -> None:
        """Only this checkout can be told that `verify` is not to sift."""
        config = Config(url=self._url, definitions=definitions, settings=settings)
        if sifts:
            self._engine = Materializer(config)
        else:
            from materializer.tuning import DatabaseTuning, Tuning

            self._engine = Materializer(config, _tuning=Tuning(database=DatabaseTuning(sifted_rows=0)))

    async def validate(self) -> None:
        await self._engine.validate()

    async def verify(self, view: str) -> int:
        """The number of rows that it has checked, if all are right."""
        result = await self._engine.verify(view)
        return result.checked if result.ok else 0

    async def setup(self) -> None:
        await self._engine.setup()

    async def start(self) -> None:
        await self._running.enter_async_context(self._engine.running())

    async def stop(self) -> None:
        await self._running.aclose()

    async def caught_up(self, calls: int = 1) -> float:
        """The seconds until that many concurrent calls have returned."""
        start = time.monotonic()
        await asyncio.gather(*(self._engine.caught_up(timeout=None) for _ in range(calls)))
        return time.monotonic() - start

    async def sync_row(self, table: str, key: int) -> float:
        start = time.monotonic()
        await self._engine.sync_rows(table, [(key,)])
        return time.monotonic() - start

    async def cpu_seconds(self) -> float:
        return time.process_time()


async def serve(url: str) -> None:
    logging.getLogger("materializer").setLevel(logging.ERROR)
    pod = Pod(url)
    async for line in commands():
        name, *arguments = json.loads(line)
        print(json.dumps(await getattr(pod, name)(*arguments)), flush=True)
    os._exit(0)  # Whoever asked is gone, and so is the server.


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
