"""`Materializer`, the one object that users hold."""

import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from typing import NoReturn, Self

import anyio
from prometheus_client import CollectorRegistry

from materializer.cluster.calls import ClusterCalls
from materializer.cluster.status import Status, with_cluster
from materializer.config import Config
from materializer.database import Driver
from materializer.definitions.choice import handler_named
from materializer.doctor import DoctorReport, examine
from materializer.errors import ConfigError
from materializer.language.syntax import Definitions
from materializer.metrics import Metrics
from materializer.operations import controls, generate, java_migration, setup, validate, verify, wait
from materializer.operations.connection import SharedConnection
from materializer.operations.explain import ExplainCalls
from materializer.operations.run import running_jobs
from materializer.operations.status import ScanStatus, read_status
from materializer.operations.wait import CaughtUp, time_limit
from materializer.rebuild.calls import RebuildCalls
from materializer.rebuild.owner import Rebuilder
from materializer.replica.calls import ReplicaCalls
from materializer.store.context import parse_file
from materializer.store.parked import ParkedKey
from materializer.store.requests import Action, Request
from materializer.tasks import hosted

log = logging.getLogger("materializer")

Handlers = str | Iterable[str] | None


class Materializer(ExplainCalls, RebuildCalls, ClusterCalls, ReplicaCalls):
    """Keeps views up to date, and inspects and controls those that any process keeps.

    Making one costs nothing. Each call connects for as long as it needs, and calls that overlap share the connection.

    Args:
        config: The settings and definitions.
        driver: A `ydb.aio.Driver` of yours to use in place of `config`'s connection. It is never stopped.
        registry: Where to register the metrics. Without one they are not exported.
    """

    def __init__(
        self, config: Config, *, driver: Driver | None = None, registry: CollectorRegistry | None = None
    ) -> None:
        if not isinstance(config, Config):
            raise ConfigError("Materializer takes a Config, such as Config.load('config.xml')")
        if not isinstance(driver, Driver | None):
            raise ConfigError("driver= takes a ydb.aio.Driver, not the blocking ydb.Driver or a session pool")
        self.config = config
        self._driver = driver
        self._connected = SharedConnection(config, Metrics(registry), driver, Rebuilder)
        for warning in config.warnings:
            log.warning("%s", warning)

    def __repr__(self) -> str:
        return f"Materializer({self.config!r})"

    def _names(self, handlers: Handlers) -> list[str]:
        if not isinstance(handlers, Iterable | None):
            raise ConfigError(f"Name a handler or several, not {handlers!r}. A time-out is passed as timeout=")
        return [handlers] if isinstance(handlers, str) else list(self.config.handlers if handlers is None else handlers)

    async def parse(self) -> Definitions:
        """The views and handlers, by name. It needs no database unless the definitions are kept in one."""
        if self.config.definitions_table is None:
            return await parse_file(self.config)
        async with self._connected() as crew:
            return await crew.context.definitions(needed=None)

    async def validate(self) -> validate.Report:
        """Checks the definitions against the database, and changes nothing."""
        async with self._connected() as crew:
            return await validate.validate(crew.context)

    async def generate(self, *, style: generate.Style = "full") -> str:
        """The DDL that `setup` would run and the queries that will run; or the Java tool's SQL or SQL_DEBUG listing."""
        async with self._connected() as crew:
            return await generate.generate(crew.context, style)

    async def setup(self, *, dry_run: bool = False, feeds_only: bool = False) -> list[str]:
        """Creates what is missing, has changed definitions adopted, and returns the statements."""
        async with self._connected() as crew:
            return await setup.setup(crew.context, dry_run=dry_run, feeds_only=feeds_only)

    async def check_migration(self) -> java_migration.Migration:
        """What a move from the Java tool would cost, and what stands in the way of a move back. It changes nothing."""
        async with self._connected() as crew:
            return await java_migration.check_migration(crew.context)

    async def doctor(self) -> DoctorReport:
        """Tries on the server all that the guarantees rest on, in a scratch folder, and judges this user's rights.

        It needs no definitions. If it is cancelled, it first removes the folder.
        """
        return await examine(self.config, self._driver)

    async def run(self, handlers: Handlers = None) -> NoReturn:
        """Runs these handlers, or the configured ones, or else all, until it is cancelled."""
        async with self.running(handlers):
            while True:
                await anyio.sleep_forever()

    @contextlib.asynccontextmanager
    async def running(self, handlers: Handlers = None) -> AsyncIterator[Self]:
        """Runs the handlers in the background. It enters once they are valid, and no later fault cancels the block."""
        async with self._connected() as crew, hosted(running_jobs(crew, self._names(handlers))):
            yield self

    async def caught_up(self, handlers: Handlers = None, *, timeout: float | None = 60) -> CaughtUp:
        """Waits until what was committed before this call is in the views. It raises WaitTimeoutError.

        By default it waits for the handlers that this object runs, or else the configured ones, or else all.
        """
        async with self._connected() as crew, time_limit(crew, timeout, "The views did not catch up"):
            definitions = await crew.patient_definitions()
            own = await self._own_handlers(crew, definitions.handlers) if handlers is None else None
            if own == []:
                return CaughtUp()
            names = own or self._names(handlers)
            chosen = [handler_named(definitions, name) for name in names if not name.lower().startswith("ydbmv$")]
            views = [view for handler in chosen or definitions.handlers.values() for view in handler.views]
            return await wait.catch_up(crew, definitions, views)

    async def sync_rows(self, table: str, keys: Iterable[object], *, timeout: float | None = 60) -> CaughtUp:
        """Waits until the views reflect the rows of `table` that have these keys, which are tuples."""
        if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
            raise ConfigError(f"sync_rows takes a list of keys, such as [({keys!r},)]")
        async with self._connected() as crew, time_limit(crew, timeout, f"The rows of {table} did not reach the views"):
            return await wait.sync_rows(crew, await crew.patient_definitions(), table, list(keys))

    async def status(self) -> Status:
        """Each handler's owner, lag and its cause, the state of its views, and the cluster's runners and jobs."""
        async with self._connected() as crew:
            return await with_cluster(crew.context, await read_status(crew))

    async def verify(
        self,
        view: str,
        *,
        repair: bool = False,
        rate: int | None = None,
        sample: float | None = None,
        start: object = None,
        end: object = None,
        restart: bool = False,
        timeout: float | None = 600,
        progress: Callable[[int, int], object] | None = None,
    ) -> verify.Verification:
        """Compares a view with its query. An interrupted run with the same options is resumed, unless `restart`.

        Args:
            view: Its name.
            repair: Mend the rows that differ.
            rate: At most this many keys a second.
            sample: Check this share of the keys if it is below 1, or about this many.
            start: The least value of the main key's first column to check.
            end: The least one not to check.
            restart: Begin at the beginning.
            timeout: For each wait on the handler, not for the whole run.
            progress: Called with the keys read, and their estimated total.
        """
        controls.check_rate(rate)
        options = verify.Options(repair, rate, sample, start, end, restart, timeout, progress)
        async with self._connected() as crew:
            return await verify.verify(crew, view, options)

    async def scan(
        self,
        view: str,
        *,
        rate: int | None = None,
        wait: bool = True,
        progress: Callable[[ScanStatus], object] | None = None,
    ) -> None:
        """Recomputes every row of a view. While it waits, it runs the view's handler if nobody does."""
        controls.check_rate(rate)
        async with self._connected() as crew:
            if wait:
                await controls.scan(crew, view, rate, progress)
            else:
                await controls.ask_about(crew, view, Request(Action.START_SCAN, (view,), rate))

    async def stop_scan(self, view: str) -> bool:
        """Whether there was one. A scan that the view needs keeps its place, and `scan` starts it again."""
        async with self._connected() as crew:
            return bool(await controls.ask_about(crew, view, Request(Action.STOP_SCAN, (view,))))

    async def set_scan_rate(self, view: str, rate: int | None) -> bool:
        """Whether there was a scan or sweep to re-rate. None stands for `job.scan.rate`."""
        controls.check_rate(rate)
        async with self._connected() as crew:
            return bool(await controls.ask_about(crew, view, Request(Action.SET_SCAN_RATE, (view,), rate)))

    async def parked(self, view: str | None = None, *, limit: int = 1000) -> list[ParkedKey]:
        """The keys that are set aside because their rows cannot be written, up to `limit` of each view."""
        async with self._connected() as crew:
            return await controls.parked_keys(crew, view, limit)

    async def retry_parked(self, view: str) -> list[ParkedKey]:
        """Tries a view's parked keys again now, and returns those that still fail."""
        async with self._connected() as crew:
            await controls.ask_about(crew, view, Request(Action.RETRY_PARKED, (view,)))
            return await controls.parked_keys(crew, view, 1000)

    async def pause(self, handler: str, *, timeout: float | None = 60) -> None:
        """Stops a handler's reads and writes, wherever it runs and across restarts, until `resume`."""
        async with self._connected() as crew, time_limit(crew, timeout, f"The owner of {handler} did not pause"):
            await controls.set_paused(crew, handler, True)

    async def resume(self, handler: str, *, timeout: float | None = 60) -> None:
        async with self._connected() as crew, time_limit(crew, timeout, f"The owner of {handler} did not resume"):
            await controls.set_paused(crew, handler, False)
