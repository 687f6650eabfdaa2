"""One stream of server-sent events for all the views on the page.

The library's router has a stream for each replica. But over HTTP/1.1 a browser opens at most six connections to a host,
so six such streams would leave none for the page's requests.
"""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator, Collection, Mapping
from typing import Any

from fastapi.encoders import jsonable_encoder

from materializer.replica import FellBehindError, Replica


class Live:
    """Tells pages of changes. It sends the rows of the views in `shown`, and of the others only the name."""

    def __init__(self, replicas: Mapping[str, Replica[Any]], shown: Collection[str]) -> None:
        self._replicas = replicas
        self._shown = shown
        self._versions = dict.fromkeys(replicas, 0)
        self._closed = False

    @contextlib.asynccontextmanager
    async def watching(self, app: object) -> AsyncIterator[None]:
        """A lifespan, which goes after the replicas."""
        tasks = [asyncio.create_task(self._count_changes(name)) for name in self._replicas]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _count_changes(self, name: str) -> None:
        while True:
            self._versions[name] += 1  # For whatever changed while nobody was reading.
            with contextlib.suppress(FellBehindError):
                async for _ in self._replicas[name].changes():
                    self._versions[name] += 1
                return

    def close(self) -> None:
        """Ends the streams, for which a server that is stopping would wait."""
        self._closed = True

    async def events(self) -> AsyncIterator[str]:
        """Every view at first, and then those that change. A busy view is sent at most ten times a second."""
        sent: dict[str, int] = {}
        was_solid = None
        end = time.monotonic() + 50  # Before a proxy takes it for idle. The browser reconnects.
        yield "retry: 500\n\n"
        while not self._closed and time.monotonic() < end:
            changed = {name: self._rows(name) for name, version in self._versions.items() if sent.get(name) != version}
            solid = all(replica.solid for replica in self._replicas.values())
            if changed or solid != was_solid:
                sent, was_solid = dict(self._versions), solid
                yield f"data: {json.dumps(jsonable_encoder({'changed': changed, 'solid': solid}))}\n\n"
            await asyncio.sleep(0.1)

    def _rows(self, name: str) -> list[Any] | None:
        return list(self._replicas[name].values()) if name in self._shown else None
