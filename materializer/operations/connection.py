"""One connection for however many calls overlap."""

import contextlib
from collections.abc import AsyncIterator

import anyio

from materializer.config import Config
from materializer.database import Driver, Logins
from materializer.jobs.extension import Extend
from materializer.jobs.local_jobs import Crew
from materializer.metrics import Metrics
from materializer.store.context import open_context
from materializer.tasks import hosted


class SharedConnection:
    """The first user opens it and the last one closes it."""

    def __init__(self, config: Config, metrics: Metrics, driver: Driver | None, extend: Extend) -> None:
        self.metrics = metrics
        self._arguments = (config, metrics, driver, extend, Logins())
        self._open: tuple[Crew, contextlib.AsyncExitStack] | None = None
        self._users = 0
        self._opening = anyio.Lock(fast_acquire=True)

    @contextlib.asynccontextmanager
    async def __call__(self) -> AsyncIterator[Crew]:
        self._users += 1
        try:
            async with self._opening:
                if self._open is None:
                    stack = contextlib.AsyncExitStack()
                    self._open = Crew(await stack.enter_async_context(hosted(open_context(*self._arguments)))), stack
            yield self._open[0]
        finally:
            self._users -= 1
            if not self._users and self._open:
                (_, stack), self._open = self._open, None
                await stack.aclose()


class Calls:
    """The base of the classes that each give `Materializer` one group of its methods."""

    config: Config
    _connected: SharedConnection


def metrics_of(engine: Calls) -> Metrics:
    """For the router, which serves an engine's metrics beside its replicas' with neither registry nor connection."""
    return engine._connected.metrics
