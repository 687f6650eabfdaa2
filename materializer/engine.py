"""`Materializer`, the one object that users hold. Each method checks its arguments, connects, and hands the work on."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import Any, NoReturn, Self, TypeVar, overload

import anyio
from prometheus_client import CollectorRegistry

from materializer.cluster.job_commands import JobCommands
from materializer.cluster.runner import Runner
from materializer.cluster.status import Cluster, JobStatus, Status, read_cluster, with_cluster
from materializer.config import Config
from materializer.database import Driver
from materializer.definitions.source import parse_file
from materializer.delivery.block import Delivering
from materializer.delivery.opening import check_delivery_name, check_view_name, running_delivery
from materializer.delivery.receiver import OnReset, Receive, Receiver
from materializer.doctor import DoctorReport, examine
from materializer.errors import ConfigError
from materializer.language.syntax import Definitions
from materializer.logs import log
from materializer.metrics import Metrics
from materializer.operations import controls, deliveries
from materializer.operations.apply import apply
from materializer.operations.apply_wait import ApplyProgressCallback
from materializer.operations.connection import SharedConnection
from materializer.operations.drop import Removal, drop_views
from materializer.operations.explain import ExplainStyle, explain_view
from materializer.operations.generate import ListingStyle, generate
from materializer.operations.java_migration import Migration, check_migration
from materializer.operations.plan import make_plan
from materializer.operations.plan_model import Plan
from materializer.operations.rebuild import RebuildCommands, RebuildProgressCallback, given_options
from materializer.operations.report import Report
from materializer.operations.run import running_jobs
from materializer.operations.setup import setup
from materializer.operations.status import read_status
from materializer.operations.status_model import ScanStatus
from materializer.operations.time_limit import time_limit
from materializer.operations.validate import validate
from materializer.operations.verify import Verification, VerifyOptions, verify
from materializer.operations.wait import CaughtUp, Waits
from materializer.rebuild.preparation import RebuildPlan
from materializer.rebuild.state import Phase
from materializer.replica.opening import add_replica_feed, check_replica_name, new_replica
from materializer.replica.replica import Replica
from materializer.replica.shapes import MAX_ROWS
from materializer.store.parked import ParkedKey
from materializer.store.rebuild_status import RebuildStatus
from materializer.store.requests import Action
from materializer.tasks import hosted
from materializer.tuning import Tuning

Row = TypeVar("Row")
Handlers = str | Iterable[str] | None

_USUAL_TUNING = Tuning()


class Materializer:
    """The engine. It keeps views up to date, and inspects and controls those that any process keeps.

    Making one costs nothing. Each call connects for as long as it needs, and calls that overlap share the connection.

    Args:
        config: The settings and definitions.
        driver: A `ydb.aio.Driver` of yours to use in place of `config`'s connection. It is never stopped.
        registry: Where to register the metrics. Without one they are not exported.
    """

    def __init__(
        self,
        config: Config,
        *,
        driver: Driver | None = None,
        registry: CollectorRegistry | None = None,
        _tuning: Tuning = _USUAL_TUNING,
    ) -> None:
        if not isinstance(config, Config):
            raise ConfigError("Materializer takes a Config, such as Config.load('config.xml')")
        if not isinstance(driver, Driver | None):
            raise ConfigError("driver= takes a ydb.aio.Driver, not the blocking ydb.Driver or a session pool")
        self.config = config
        self._driver = driver
        self._metrics = Metrics(registry)
        self._connected = SharedConnection(config, self._metrics, driver, _tuning)
        self._runner: Runner | None = None
        for warning in config.warnings:
            log.warning("%s", warning)

    def __repr__(self) -> str:
        return f"Materializer({self.config!r})"

    def _names(self, handlers: Handlers) -> list[str]:
        if not isinstance(handlers, Iterable | None):
            raise ConfigError(f"Name a handler or several, not {handlers!r}. A time-out is passed as timeout=")
        if handlers is None:
            return list(self.config.handlers)
        return [handlers] if isinstance(handlers, str) else list(handlers)

    # Definitions and the schema

    async def parse(self) -> Definitions:
        """The views and handlers, by name. It needs no database unless the definitions are kept in one."""
        if self.config.definitions_table is None:
            return await parse_file(self.config)
        async with self._connected() as connection:
            return await connection.resources.source.read(needed=None)

    async def validate(self) -> Report:
        """Checks the definitions against the database, and changes nothing."""
        async with self._connected() as connection:
            return await validate(connection.resources)

    async def generate(self, *, style: ListingStyle = "full") -> str:
        """The DDL that `setup` would run and the queries that will run; or the Java tool's SQL or SQL_DEBUG listing."""
        async with self._connected() as connection:
            return await generate(connection.resources, style)

    async def setup(self, *, dry_run: bool = False, feeds_only: bool = False) -> list[str]:
        """Creates what is missing, has changed definitions adopted, and returns the statements."""
        async with self._connected() as connection:
            return await setup(connection.resources, dry_run=dry_run, feeds_only=feeds_only)

    async def plan(self, *, allow_rollback: bool = False) -> Plan:
        """What `apply` would do to each view, and why. It changes nothing."""
        async with self._connected() as connection:
            return await make_plan(connection.resources, allow_rollback=allow_rollback)

    async def apply(
        self,
        *,
        wait: bool = True,
        prune: bool = False,
        allow_rollback: bool = False,
        progress: ApplyProgressCallback = None,
    ) -> Plan:
        """Carries the plan out, and returns it. Any number of processes may call it at once, with old and new files.

        Args:
            wait: Wait for rebuilds and fills, and meanwhile run the handlers that nobody runs.
            prune: Drop the left-over views afterwards.
            allow_rollback: Deploy even a retired file. Without it, such a file is logged and changes nothing.
            progress: Called now and then for each view that is waited for.
        """
        async with self._connected() as connection:
            return await apply(connection, wait=wait, prune=prune, allow_rollback=allow_rollback, progress=progress)

    async def explain(self, view: str, *, style: ExplainStyle = "tree") -> str:
        """A view's joins, how a change in each table finds its rows, its ownership case and its lanes.

        It goes by the configured definitions, or without any by the stored ones, and changes nothing.
        """
        async with self._connected() as connection:
            source = connection.resources.source
            definitions = await (source.read() if source.is_configured else connection.snapshots.definitions())
            return await explain_view(connection.resources, definitions, view, style)

    async def check_migration(self) -> Migration:
        """What a move from the Java tool would cost, and what stands in the way of a move back. It changes nothing."""
        async with self._connected() as connection:
            return await check_migration(connection.resources)

    async def doctor(self) -> DoctorReport:
        """Tries on the server all that the guarantees rest on, in a scratch folder, and judges this user's rights.

        It needs no definitions. If it is cancelled, it first removes the folder.
        """
        return await examine(self.config, self._driver)

    # Running and waiting

    async def run(self, handlers: Handlers = None, *, allow_blocked: bool = False) -> NoReturn:
        """Runs these handlers, or the configured ones, or else all, until it is cancelled."""
        async with self.running(handlers, allow_blocked=allow_blocked):
            while True:
                await anyio.sleep_forever()

    @contextlib.asynccontextmanager
    async def running(self, handlers: Handlers = None, *, allow_blocked: bool = False) -> AsyncIterator[Self]:
        """Runs the handlers in the background. It enters once they are valid, and no later fault cancels the block.

        With `allow_blocked` it enters even if a view does not fit the database. That view is blocked until it does.
        """
        names = self._names(handlers)
        async with (
            self._connected() as connection,
            hosted(running_jobs(connection.resources, connection.jobs, names, allow_blocked=allow_blocked)),
        ):
            yield self

    async def caught_up(self, handlers: Handlers = None, *, timeout: float | None = 60) -> CaughtUp:
        """Waits until what was committed before this call is in the views. It raises WaitTimeoutError.

        By default it waits for the handlers that this object runs, or else the configured ones, or else all.
        """
        async with self._connected() as connection:
            waits = Waits(connection)
            async with time_limit(connection, timeout, "The views did not catch up", waits.awaited):
                return await waits.for_handlers(self._names(handlers), prefer_own=handlers is None)

    async def sync_rows(
        self,
        table: str,
        keys: Iterable[object],
        *,
        views: str | Iterable[str] | None = None,
        timeout: float | None = 60,
    ) -> CaughtUp:
        """Waits until the views reflect the rows of `table` that have these keys, which are tuples.

        With `views` it waits only for those, and for the views that they read.
        """
        names = None if views is None else _view_names(views)
        if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
            raise ConfigError(f"sync_rows takes a list of keys, such as [({keys!r},)]")
        async with self._connected() as connection:
            waits = Waits(connection)
            async with time_limit(connection, timeout, f"The rows of {table} did not reach the views", waits.awaited):
                return await waits.for_rows(table, list(keys), names)

    # Looking at views, and steering them

    async def status(self) -> Status:
        """Each handler's owner, lag and its cause, the state of its views, the deliveries, and the cluster."""
        async with self._connected() as connection:
            return await with_cluster(connection.resources.store, self.config.cluster, await read_status(connection))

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
    ) -> Verification:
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
        options = VerifyOptions(repair, rate, sample, start, end, restart, timeout, progress)
        async with self._connected() as connection:
            return await verify(connection, view, options)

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
        async with self._connected() as connection:
            if wait:
                await controls.scan(connection, view, rate, progress)
            else:
                await controls.ask_about(connection, view, Action.START_SCAN, rate)

    async def stop_scan(self, view: str) -> bool:
        """Whether there was one. A scan that the view needs keeps its place, and `scan` starts it again."""
        async with self._connected() as connection:
            return bool(await controls.ask_about(connection, view, Action.STOP_SCAN))

    async def set_scan_rate(self, view: str, rate: int | None) -> bool:
        """Whether there was a scan to re-rate. None stands for `job.scan.rate`."""
        controls.check_rate(rate)
        async with self._connected() as connection:
            return bool(await controls.ask_about(connection, view, Action.SET_SCAN_RATE, rate))

    async def parked(self, view: str | None = None, *, limit: int = 1000) -> list[ParkedKey]:
        """The keys that are set aside because their rows cannot be written or delivered, up to `limit` of each.

        `view` is a view's name, or `delivery:NAME`. Without it, all views and deliveries are listed.
        """
        async with self._connected() as connection:
            return await controls.list_parked(connection, view, limit)

    async def retry_parked(self, view: str) -> list[ParkedKey]:
        """Tries the parked keys of a view, or of `delivery:NAME`, again now, and returns those that still fail."""
        async with self._connected() as connection:
            await controls.retry_parked(connection, view)
            return await controls.list_parked(connection, view, 1000)

    async def pause(self, handler: str, *, timeout: float | None = 60) -> None:
        """Stops the work of a handler, or of `delivery:NAME`, wherever it runs and across restarts, until `resume`."""
        async with (
            self._connected() as connection,
            time_limit(connection, timeout, f"The owner of {handler} did not pause"),
        ):
            await controls.set_paused(connection, handler, True)

    async def resume(self, handler: str, *, timeout: float | None = 60) -> None:
        """Ends a pause, and waits until the handler or the delivery runs again."""
        async with (
            self._connected() as connection,
            time_limit(connection, timeout, f"The owner of {handler} did not resume"),
        ):
            await controls.set_paused(connection, handler, False)

    # Rebuilds

    async def plan_rebuild(self, view: str, *, recreate_feeds: bool = False) -> RebuildPlan:
        """What `rebuild` would change, its DDL, and the space that it needs. It changes nothing."""
        async with self._connected() as connection:
            return (await (await RebuildCommands.of(connection, view, as_configured=True)).plan(recreate_feeds)).plan

    async def rebuild(
        self,
        view: str,
        *,
        wait: bool = True,
        priority: int | None = None,
        rate: int | None = None,
        duration: str | float | None = None,
        window: str | None = None,
        hold: bool = False,
        recreate_feeds: bool = False,
        progress: RebuildProgressCallback = None,
    ) -> RebuildStatus:
        """Builds the view anew from the configured definition and settings, and swaps it in with no gap.

        If the same rebuild is under way, it goes on with the options given here. A failure is a MaterializerError.

        Args:
            view: Its name.
            wait: Wait as `wait_for_rebuild` does, or return once it is queued.
            priority: Higher ones leave the queue first. The default is 0.
            rate: Rows a second, in place of `job.scan.rate`.
            duration: Stop working after this long, in seconds or as text such as "2h", until `resume_rebuild`.
            window: Work only at these times of day, such as "01:00-05:00" (UTC) or "22:00-06:00 Europe/Berlin".
            hold: Stop before the swap, until `swap_rebuild`.
            recreate_feeds: Drop the view's changefeeds for the swap, and add them again.
            progress: Called now and then with the status.
        """
        options = given_options(priority, rate, duration, window)
        async with self._connected() as connection:
            commands = await RebuildCommands.of(connection, view, as_configured=True)
            await commands.start(recreate_feeds, hold, options)
            return await (commands.wait(progress) if wait else commands.status())

    async def wait_for_rebuild(self, view: str, *, progress: RebuildProgressCallback = None) -> RebuildStatus:
        """Waits until it ends, is held, or runs out of time. Meanwhile it runs the handler if nobody does."""
        async with self._connected() as connection:
            return await (await RebuildCommands.of(connection, view)).wait(progress)

    async def pause_rebuild(self, view: str) -> RebuildStatus:
        """Stops the copying and the verifying. The new table still gets every change."""
        async with self._connected() as connection:
            commands = await RebuildCommands.of(connection, view)
            await commands.steer(paused=True)
            return await commands.status()

    async def resume_rebuild(
        self,
        view: str,
        *,
        priority: int | None = None,
        rate: int | None = None,
        duration: str | float | None = None,
        window: str | None = None,
        progress: RebuildProgressCallback = None,
    ) -> RebuildStatus:
        """Lets it go on, with these changes. If nobody runs the handler, this call does the work."""
        options = given_options(priority, rate, duration, window)
        async with self._connected() as connection:
            commands = await RebuildCommands.of(connection, view)
            await commands.steer(**options)
            return await (commands.wait(progress) if await commands.is_unattended() else commands.status())

    async def cancel_rebuild(self, view: str) -> RebuildStatus:
        """Drops the new table. A swap that has begun is finished instead, and a failed rebuild is dismissed."""
        async with self._connected() as connection:
            return await (await RebuildCommands.of(connection, view)).cancel()

    async def swap_rebuild(self, view: str) -> RebuildStatus:
        """Swaps in a table that is ready, at once."""
        async with self._connected() as connection:
            commands = await RebuildCommands.of(connection, view)
            if (phase := (await commands.status()).phase) not in (Phase.READY, Phase.SWAPPING):
                raise ConfigError(f"The rebuild of {view} is {phase}, and only one that is ready can be swapped")
            await commands.steer(swap=True)
            return await commands.wait()

    async def rollback_rebuild(
        self,
        view: str,
        *,
        rate: int | None = None,
        recreate_feeds: bool = False,
        progress: RebuildProgressCallback = None,
    ) -> RebuildStatus:
        """Catches up the table that the last swap put aside, and swaps it back with its definition."""
        options = given_options(None, rate, None, None)
        async with self._connected() as connection:
            commands = await RebuildCommands.of(connection, view)
            await commands.roll_back(recreate_feeds, options)
            return await commands.wait(progress)

    async def drop_old_tables(self, view: str) -> list[str]:
        """Drops the tables that swaps have put aside, and returns their names. There is no rollback after this."""
        async with self._connected() as connection:
            return await (await RebuildCommands.of(connection, view)).drop_old()

    # Removing views

    async def drop(self, views: str | Iterable[str], *, keep_table: bool = False, dry_run: bool = False) -> Removal:
        """Stops views for good, and removes their tables, their state, and what was made only for them.

        It refuses while one has a delivery, or another view reads it. After a kill, the same call finishes the work.

        Args:
            views: A view's name, or several.
            keep_table: Leave the tables, which nobody then keeps up to date.
            dry_run: Only say what would be removed.
        """
        names = [views] if isinstance(views, str) else list(views)
        async with self._connected() as connection:
            return await drop_views(connection, names, keep_table=keep_table, dry_run=dry_run)

    # JOB mode

    @property
    def runner_id(self) -> str | None:
        """This object's name in the cluster, or None while it is not a member: a readiness check."""
        return self._runner.id if self._runner and self._runner.is_member else None

    async def run_cluster(self) -> NoReturn:
        """Runs its share of the cluster's jobs until it is cancelled, and then hands them over."""
        async with self.running_cluster():
            while True:
                await anyio.sleep_forever()

    @contextlib.asynccontextmanager
    async def running_cluster(self) -> AsyncIterator[Self]:
        """The same in the background. No fault after it has entered cancels the block."""
        async with self._connected() as connection:
            if self._runner:
                raise ConfigError("This object is in the cluster already: make another Materializer for another runner")
            self._runner = Runner(connection)
            try:
                with connection.snapshots.as_runner(JobCommands(connection).wanted_handlers):
                    async with hosted(self._runner.running()):
                        yield self
            finally:
                self._runner = None

    async def jobs(self) -> Cluster:
        """The jobs, the runners, and which runs where."""
        async with self._connected() as connection:
            return await read_cluster(connection.resources.store, self.config.cluster)

    async def start_job(
        self,
        name: str,
        *,
        settings: Mapping[str, object] | None = None,
        copies: int | None = None,
        wait: bool = True,
        timeout: float | None = 60,
    ) -> JobStatus:
        """Has the cluster run a handler, or `ydbmv$dictionary`. It is safe to repeat.

        Args:
            name: The job.
            settings: Its `job_settings`, in place of those that it has. They apply at its next start.
            copies: On how many runners it is to run.
            wait: Return only once it runs, unless no runner is alive. A failure to start is raised.
            timeout: For that wait.
        """
        async with self._connected() as connection:
            return await JobCommands(connection).start(name, settings, copies, wait=wait, timeout=timeout)

    async def stop_job(self, name: str, *, wait: bool = True, timeout: float | None = 60) -> JobStatus:
        """Sets `should_run` to false, and waits until the job has stopped. Its settings stay."""
        async with self._connected() as connection:
            return await JobCommands(connection).stop(name, wait=wait, timeout=timeout)

    async def remove_job(self, name: str, *, wait: bool = True, timeout: float | None = 60) -> JobStatus:
        """Deletes a job's row and its requests for scans, which stops it. Its views and consumers stay."""
        async with self._connected() as connection:
            return await JobCommands(connection).remove(name, wait=wait, timeout=timeout)

    # Deliveries

    async def deliver(
        self, view: str, receiver: Receive, *, name: str, on_reset: OnReset | None = None, row_type: type | None = None
    ) -> NoReturn:
        """Hands every row of a view to `receiver`, and then each change, until it is cancelled.

        Args:
            view: Its name.
            receiver: A coroutine function that takes a list of `RowChange`. If it raises, it gets them again.
            name: The delivery's. Of all the processes that give the same, one delivers at a time.
            on_reset: A coroutine function that empties the receiver. It spares a table of the delivered keys.
            row_type: An attrs class or dataclass whose fields name the columns. Without one, rows are dicts.
        """
        async with self.delivering(view, receiver, name=name, on_reset=on_reset, row_type=row_type):
            while True:
                await anyio.sleep_forever()

    def delivering(
        self, view: str, receiver: Receive, *, name: str, on_reset: OnReset | None = None, row_type: type | None = None
    ) -> Delivering[Self]:
        """The same in the background of an `async with` block, or of a FastAPI `lifespan`.

        It enters once the feed exists, and no later fault cancels the block.
        """
        check_view_name(view)
        check_delivery_name(name)
        checked = Receiver.of(receiver, on_reset, row_type)

        @contextlib.asynccontextmanager
        async def run() -> AsyncIterator[Self]:
            async with (
                self._connected() as connection,
                hosted(running_delivery(connection.resources, view, name, checked)),
            ):
                yield self

        return Delivering(name, run)

    async def restart_delivery(self, name: str, *, timeout: float | None = 60) -> None:
        """Has a delivery hand over every row again, as after a gap. It does not wait for those rows."""
        check_delivery_name(name)
        async with (
            self._connected() as connection,
            time_limit(connection, timeout, f"The owner of the delivery {name} did not start again"),
        ):
            await deliveries.restart_delivery(connection, name)

    async def remove_delivery(self, name: str, *, timeout: float | None = 600) -> None:
        """Stops a delivery wherever it runs, and removes its consumer and its state. It is safe to repeat."""
        check_delivery_name(name)
        async with (
            self._connected() as connection,
            time_limit(connection, timeout, f"The delivery {name} was not removed"),
        ):
            await deliveries.remove_delivery(connection, name)

    # Replicas

    @overload
    def replica(
        self,
        name: str,
        *,
        prefix: object = (),
        columns: Iterable[str] | None = None,
        row_type: None = None,
        max_rows: int | None = MAX_ROWS,
        until_filled: bool = False,
    ) -> Replica[dict[str, Any]]: ...

    @overload
    def replica(
        self,
        name: str,
        *,
        prefix: object = (),
        columns: Iterable[str] | None = None,
        row_type: type[Row],
        max_rows: int | None = MAX_ROWS,
        until_filled: bool = False,
    ) -> Replica[Row]: ...

    def replica(
        self,
        name: str,
        *,
        prefix: object = (),
        columns: Iterable[str] | None = None,
        row_type: type | None = None,
        max_rows: int | None = MAX_ROWS,
        until_filled: bool = False,
    ) -> Replica[Any]:
        """A live copy of a view or table in this process's memory, to be entered with `async with`.

        Args:
            name: The view or table. It must have a JSON changefeed.
            prefix: Only the rows whose key starts with these values.
            columns: Only these columns.
            row_type: An attrs class or dataclass whose fields name the columns. Without one, rows are dicts.
            max_rows: Fail rather than hold more rows than this.
            until_filled: On entering, wait until it holds all of the view's first fill.
        """
        return new_replica(self._connected, name, prefix, columns, row_type, max_rows, until_filled=until_filled)

    async def setup_replica(self, name: str, *, dry_run: bool = False) -> list[str]:
        """Adds a feed to a view or table, unless it has one that a replica can follow. Returns the statements."""
        check_replica_name(name)
        async with self._connected() as connection:
            return await add_replica_feed(connection.resources, name, dry_run=dry_run)


def _view_names(views: str | Iterable[str]) -> list[str]:
    names = list(views) if isinstance(views, Iterable) and not isinstance(views, str) else [views]
    if not all(isinstance(name, str) for name in names):
        raise ConfigError(f"views= takes a view's name or several, not {views!r}")
    return names


def metrics_of(engine: Materializer) -> Metrics:
    """An engine's metrics, for the router, which serves them beside its replicas' with no registry."""
    return engine._metrics
