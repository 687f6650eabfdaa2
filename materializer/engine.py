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
from materializer.operations.trace import check_key_arguments, explain_key
from materializer.operations.validate import validate
from materializer.operations.verify import Verification, VerifyOptions, verify
from materializer.operations.wait import CaughtUp, Waits
from materializer.operations.wait_delivery import caught_up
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

    Making one does no I/O. Each call connects for as long as it needs. Calls that overlap, or are made inside
    `running()`, share one connection. The methods that wait for views, inspect them or steer them work from any
    process, not only from the one that runs the views.

    Time-outs are in seconds, and `None` waits for ever. Any method may raise `ConfigError` for a wrong argument, and
    `DatabaseError` if YDB cannot be reached or refuses a request.

    Args:
        config: The settings and definitions.
        driver: A `ydb.aio.Driver` of yours, to use in place of the configured connection. The engine opens its own
            session pool on it, and never stops it. The engine's time-outs and shutdown do not cancel your queries.
        registry: The `prometheus_client.CollectorRegistry` that gets the metrics. Without one they are not exported.

    Attributes:
        config (Config): The settings and definitions that it was given.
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
        """Reads the definitions. It needs a database only if they are kept in a table.

        Returns:
            The views and the handlers by name, with the handler and the inputs that are inferred.

        Raises:
            DefinitionError: The definitions do not parse.
        """
        if self.config.definitions_table is None:
            return await parse_file(self.config)
        async with self._connected() as connection:
            return await connection.resources.source.read(needed=None)

    async def validate(self) -> Report:
        """Checks the definitions against the database, and changes nothing.

        Returns:
            The problems that `materializer check` would print.
        """
        async with self._connected() as connection:
            return await validate(connection.resources)

    async def generate(self, *, style: ListingStyle = "full") -> str:
        """Lists the DDL that `setup` would run, and the queries that will keep the views.

        Args:
            style: `"full"`, or `"SQL"` or `"SQL_DEBUG"` for the Java tool's listings of those names.

        Returns:
            The listing.
        """
        async with self._connected() as connection:
            return await generate(connection.resources, style)

    async def setup(self, *, dry_run: bool = False, feeds_only: bool = False) -> list[str]:
        """Creates the missing tables, indexes, changefeeds and consumers, and has changed definitions adopted.

        It drops nothing. It is safe to repeat, and to run in several processes at once. Use `apply` for a change that
        may need a rebuild.

        Args:
            dry_run: Only return the statements.
            feeds_only: Create only changefeeds and consumers.

        Returns:
            The statements that were run, or would be.

        Raises:
            DefinitionError: The definitions do not parse, or do not fit the database.
        """
        async with self._connected() as connection:
            return await setup(connection.resources, dry_run=dry_run, feeds_only=feeds_only)

    async def plan(self, *, allow_rollback: bool = False) -> Plan:
        """Tells what `apply` would do to each view, and why. It changes nothing.

        Args:
            allow_rollback: Plan as `apply(allow_rollback=True)` would.

        Returns:
            The plan.
        """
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
        """Deploys the definitions, with any rebuilds that they need.

        It is safe to repeat. Any number of processes may call it at once, with old and new files.

        Args:
            wait: Wait for rebuilds and first fills, and meanwhile run the handlers that nobody runs.
            prune: Afterwards, drop the views that no file defines any more.
            allow_rollback: Deploy the file even if a newer one has replaced it. Without this, such a file is logged and
                changes nothing.
            progress: Called now and then for each view that is waited for. Its argument has `view`, `phase`,
                `rows_done`, `rows_total` and `eta_seconds`. The phase is `filling`, or that of a rebuild.

        Returns:
            The plan that was carried out.

        Raises:
            DefinitionError: The definitions do not parse, or do not fit the database.
        """
        async with self._connected() as connection:
            return await apply(connection, wait=wait, prune=prune, allow_rollback=allow_rollback, progress=progress)

    async def explain(
        self, view: str, *, style: ExplainStyle = "tree", key: object = None, of: str | None = None
    ) -> str:
        """Shows a view's joins, and how a change in each table finds the view's rows. It changes nothing.

        It goes by the configured definitions, or without any by the stored ones.

        Args:
            view: The view's name.
            style: `"tree"` for text, or `"mermaid"` for a diagram.
            key: Follow this primary key of the view instead, and say why its row is missing or wrong. Several values
                go in a tuple, and so does None for NULL. A key's first values stand for all the rows that have them.
            of: The source table whose primary key `key` is, if it is not the view's.

        Returns:
            The text of `materializer explain`.
        """
        check_key_arguments(key, of)
        if key is not None and style != "tree":
            raise ConfigError(f"A key cannot be explained in the style {style!r}")
        async with self._connected() as connection:
            if key is not None:
                return await explain_key(connection, view, key, of)
            source = connection.resources.source
            definitions = await (source.read() if source.is_configured else connection.snapshots.definitions())
            return await explain_view(connection.resources, definitions, view, style)

    async def check_migration(self) -> Migration:
        """Reports on a move from the Java tool, or back to it. It changes nothing.

        Returns:
            What the move would cost, and what stands in the way of a move back.
        """
        async with self._connected() as connection:
            return await check_migration(connection.resources)

    async def doctor(self) -> DoctorReport:
        """Tries on the server all that the guarantees rest on, and checks this user's rights.

        It needs no definitions. It works in a scratch folder, which it removes even if it is cancelled.

        Returns:
            The outcome of each probe.
        """
        return await examine(self.config, self._driver)

    # Running and waiting

    async def run(self, handlers: Handlers = None, *, allow_blocked: bool = False) -> NoReturn:
        """Keeps the views up to date until it is cancelled. It is `running()` with no block.

        Args:
            handlers: A handler's name, or several. By default those of `job.handlers`, or else all.
            allow_blocked: Start even if a view does not fit the database.

        Raises:
            DefinitionError: At the start, the definitions do not parse or do not fit the database.
        """
        async with self.running(handlers, allow_blocked=allow_blocked):
            while True:
                await anyio.sleep_forever()

    @contextlib.asynccontextmanager
    async def running(self, handlers: Handlers = None, *, allow_blocked: bool = False) -> AsyncIterator[Self]:
        """Keeps the views up to date in the background of an `async with` block.

        It enters once the definitions are valid. It does not wait for a view's first fill. Nor does it wait for a
        handler that another process runs: it stands by, and takes over when that process stops.

        No later fault cancels the block. Outages and blocked handlers show in `status()`. Leaving the block ends every
        task, releases the locks and closes the engine's own connections. The engine can then run again.

        Args:
            handlers: A handler's name, or several. By default those of `job.handlers`, or else all. A view that no
                handler names is in the handler `default`.
            allow_blocked: Enter even if a view does not fit the database. That view is blocked until it does.

        Yields:
            This engine.

        Raises:
            DefinitionError: The definitions do not parse, or do not fit the database.
            DatabaseError: The database cannot be reached at the start.
        """
        names = self._names(handlers)
        async with (
            self._connected() as connection,
            hosted(running_jobs(connection.resources, connection.jobs, names, allow_blocked=allow_blocked)),
        ):
            yield self

    async def caught_up(self, handlers: Handlers = None, *, timeout: float | None = 60) -> CaughtUp:
        """Waits until all that was committed before this call is in the views. It usually takes a second or two.

        Args:
            handlers: A handler's name, or several. By default those that this engine is running, or else those of
                `job.handlers`, or else all. `"delivery:NAME"` waits for that delivery's view, and then until its
                receiver has taken it all. No delivery is waited for unless it is named.
            timeout: The longest wait.

        Returns:
            The keys whose rows could not be written, or that a named delivery has parked. They are not waited for.

        Raises:
            WaitTimeoutError: The time ran out. The message says what holds the views back.
            ConfigError: The definitions have a view that nobody keeps, or is about to. Or there is no such delivery.
        """
        names = self._names(handlers)
        async with self._connected() as connection:
            return await caught_up(connection, names, timeout, are_named=handlers is not None)

    async def sync_rows(
        self,
        table: str,
        keys: Iterable[object],
        *,
        views: str | Iterable[str] | None = None,
        timeout: float | None = 60,
    ) -> CaughtUp:
        """Waits until the views reflect some rows of a source table.

        It hands the keys to the process that keeps the views, so it need not wait for the changefeed. Where a key does
        not lead to a view's rows, it waits for that view as `caught_up` does.

        Args:
            table: The table that you wrote to.
            keys: The primary keys of the rows that you inserted, updated or deleted, as tuples: `[(10,), (11,)]`.
            views: Wait only for this view or these, and for the views that they read. A view that you name is waited
                for even if your definitions lack it and it is blocked.
            timeout: The longest wait.

        Returns:
            The keys of those views whose rows could not be written.

        Raises:
            WaitTimeoutError: The time ran out. The message says what holds the views back.
            ConfigError: A key is wrong, or a view in the Java form reads the table with no `INPUT`.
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
        """Tells who runs each handler and delivery, how far behind it is and why, and the state of each view.

        Returns:
            The status. Inside `running()` it answers during an outage too, with `error` set.
        """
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
        key: object = None,
        of: str | None = None,
    ) -> Verification:
        """Compares a view with its query, while writes go on. An interrupted run with the same options is resumed.

        Args:
            view: The view's name.
            repair: Mend the rows that differ.
            rate: Check at most this many keys a second.
            sample: Check this share of the keys if it is below 1, or else about this many.
            start: The least value to check, of the first column of the main table's key.
            end: The least value of that column not to check.
            restart: Begin at the beginning, and do not resume.
            timeout: For each wait on the handler, not for the whole run.
            progress: Called with the number of keys read, and their estimated total.
            key: Check only this primary key of the view, given as for `explain`.
            of: The source table whose primary key `key` is, if it is not the view's.

        Returns:
            The counts of wrong rows, with examples.

        Raises:
            ConfigError: The key or the range has no row, either in the view or in its query.
        """
        controls.check_rate(rate)
        options = VerifyOptions(repair, rate, sample, start, end, restart, timeout, progress, key, of)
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
        """Recomputes every row of a view.

        Args:
            view: The view's name.
            rate: Keys a second, in place of `job.scan.rate`.
            wait: Wait for the end, and meanwhile run the view's handler if nobody does. Otherwise it returns once the
                scan is stored.
            progress: Called now and then with a `ScanStatus`.
        """
        controls.check_rate(rate)
        async with self._connected() as connection:
            if wait:
                await controls.scan(connection, view, rate, progress)
            else:
                await controls.ask_about(connection, view, Action.START_SCAN, rate)

    async def stop_scan(self, view: str) -> bool:
        """Stops a view's scan. A scan that the view needs keeps its place, and `scan` starts it again.

        Args:
            view: The view's name.

        Returns:
            Whether there was a scan.
        """
        async with self._connected() as connection:
            return bool(await controls.ask_about(connection, view, Action.STOP_SCAN))

    async def set_scan_rate(self, view: str, rate: int | None) -> bool:
        """Changes the rate of a view's scan.

        Args:
            view: The view's name.
            rate: Keys a second. `None` stands for `job.scan.rate`.

        Returns:
            Whether there was a scan.
        """
        controls.check_rate(rate)
        async with self._connected() as connection:
            return bool(await controls.ask_about(connection, view, Action.SET_SCAN_RATE, rate))

    async def parked(self, view: str | None = None, *, limit: int = 1000) -> list[ParkedKey]:
        """Lists the keys that are set aside because their rows cannot be written, or a receiver refuses them.

        Args:
            view: A view's name, or `"delivery:NAME"`. By default, all views and deliveries.
            limit: The most keys to list for each.

        Returns:
            The keys, each with its error.
        """
        async with self._connected() as connection:
            return await controls.list_parked(connection, view, limit)

    async def retry_parked(self, view: str) -> list[ParkedKey]:
        """Tries parked keys again now.

        Args:
            view: A view's name, or `"delivery:NAME"`. A delivery must be running.

        Returns:
            The keys that still fail, up to 1,000.
        """
        async with self._connected() as connection:
            await controls.retry_parked(connection, view)
            return await controls.list_parked(connection, view, 1000)

    async def pause(self, handler: str, *, timeout: float | None = 60) -> None:
        """Stops the work of a handler or a delivery until `resume`, wherever it runs and across restarts.

        Args:
            handler: A handler's name, or `"delivery:NAME"`.
            timeout: The longest wait for it to stop.

        Raises:
            WaitTimeoutError: It did not stop in time.
        """
        async with (
            self._connected() as connection,
            time_limit(connection, timeout, f"The owner of {handler} did not pause"),
        ):
            await controls.set_paused(connection, handler, True)

    async def resume(self, handler: str, *, timeout: float | None = 60) -> None:
        """Ends a pause, and waits until the handler or the delivery runs again.

        Args:
            handler: A handler's name, or `"delivery:NAME"`.
            timeout: The longest wait.

        Raises:
            WaitTimeoutError: It did not go on in time.
        """
        async with (
            self._connected() as connection,
            time_limit(connection, timeout, f"The owner of {handler} did not resume"),
        ):
            await controls.set_paused(connection, handler, False)

    # Rebuilds

    async def plan_rebuild(self, view: str, *, recreate_feeds: bool = False) -> RebuildPlan:
        """Tells what `rebuild` would do. It changes nothing.

        Args:
            view: The view's name.
            recreate_feeds: As for `rebuild`.

        Returns:
            What would change, the DDL, and the space that it needs.
        """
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
        """Builds a view anew from the configured definition and settings, and swaps it in with no gap for readers.

        If the same rebuild is under way, it goes on with the options given here.

        Args:
            view: The view's name.
            wait: Wait as `wait_for_rebuild` does. Otherwise it returns once the rebuild is queued.
            priority: Higher ones leave the queue first. The default is 0.
            rate: Rows a second, in place of `job.scan.rate`.
            duration: Stop working after this long, until `resume_rebuild`. It is seconds, or text such as `"2h"`.
            window: Work only at these times of day, such as `"01:00-05:00"` (UTC) or `"22:00-06:00 Europe/Berlin"`.
            hold: Stop before the swap, until `swap_rebuild`.
            recreate_feeds: Drop the view's changefeeds for the swap, and add them again.
            progress: Called now and then with a `RebuildStatus`.

        Returns:
            The state of the rebuild.

        Raises:
            MaterializerError: The rebuild is refused, or has failed.
        """
        options = given_options(priority, rate, duration, window)
        async with self._connected() as connection:
            commands = await RebuildCommands.of(connection, view, as_configured=True)
            await commands.start(recreate_feeds, hold, options)
            return await (commands.wait(progress) if wait else commands.status())

    async def wait_for_rebuild(self, view: str, *, progress: RebuildProgressCallback = None) -> RebuildStatus:
        """Waits until a rebuild ends, is held, or has used up its `duration`.

        Meanwhile it runs the view's handler if nobody does.

        Args:
            view: The view's name.
            progress: Called now and then with a `RebuildStatus`.

        Returns:
            The state of the rebuild.

        Raises:
            MaterializerError: The rebuild has failed.
        """
        async with self._connected() as connection:
            return await (await RebuildCommands.of(connection, view)).wait(progress)

    async def pause_rebuild(self, view: str) -> RebuildStatus:
        """Stops a rebuild's copying and verifying. The new table still gets every change.

        Args:
            view: The view's name.

        Returns:
            The state of the rebuild.
        """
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
        """Lets a rebuild go on from where it stopped. If nobody runs the view's handler, this call does the work.

        Args:
            view: The view's name.
            priority: A new priority, as for `rebuild`.
            rate: A new rate.
            duration: A new limit on its working time.
            window: New times of day.
            progress: Called now and then with a `RebuildStatus`, if this call does the work.

        Returns:
            The state of the rebuild.
        """
        options = given_options(priority, rate, duration, window)
        async with self._connected() as connection:
            commands = await RebuildCommands.of(connection, view)
            await commands.steer(**options)
            return await (commands.wait(progress) if await commands.is_unattended() else commands.status())

    async def cancel_rebuild(self, view: str) -> RebuildStatus:
        """Gives a rebuild up, and drops its new table.

        A swap that has begun is finished instead. A rebuild that has failed is dismissed.

        Args:
            view: The view's name.

        Returns:
            The state of the rebuild.
        """
        async with self._connected() as connection:
            return await (await RebuildCommands.of(connection, view)).cancel()

    async def swap_rebuild(self, view: str) -> RebuildStatus:
        """Swaps in the new table of a rebuild that was started with `hold=True`.

        Args:
            view: The view's name.

        Returns:
            The state of the rebuild after the swap.

        Raises:
            ConfigError: The new table is not ready.
        """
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
        """Brings up to date the table that the last swap put aside, and swaps it back with its definition.

        Args:
            view: The view's name.
            rate: Rows a second, in place of `job.scan.rate`.
            recreate_feeds: As for `rebuild`.
            progress: Called now and then with a `RebuildStatus`.

        Returns:
            The state of the rollback.
        """
        options = given_options(None, rate, None, None)
        async with self._connected() as connection:
            commands = await RebuildCommands.of(connection, view)
            await commands.roll_back(recreate_feeds, options)
            return await commands.wait(progress)

    async def drop_old_tables(self, view: str) -> list[str]:
        """Drops the tables that swaps have put aside. There is no rollback after this.

        Args:
            view: The view's name.

        Returns:
            The names of the dropped tables.
        """
        async with self._connected() as connection:
            return await (await RebuildCommands.of(connection, view)).drop_old()

    # Removing views

    async def drop(self, views: str | Iterable[str], *, keep_table: bool = False, dry_run: bool = False) -> Removal:
        """Stops views for good, and removes their tables, their state, and what was made only for them.

        It refuses while a view has a delivery, or another view reads it. If it is interrupted, the same call finishes
        the work.

        Args:
            views: A view's name, or several.
            keep_table: Leave the tables, which nobody then keeps up to date.
            dry_run: Only say what would be removed.

        Returns:
            What was removed, and what is left for you to judge.
        """
        names = [views] if isinstance(views, str) else list(views)
        async with self._connected() as connection:
            return await drop_views(connection, names, keep_table=keep_table, dry_run=dry_run)

    # JOB mode

    @property
    def runner_id(self) -> str | None:
        """This engine's name in the cluster, or `None` while it is not a member. It serves as a readiness check."""
        return self._runner.id if self._runner and self._runner.is_member else None

    async def run_cluster(self) -> NoReturn:
        """Joins the cluster, and runs its share of the jobs until it is cancelled. It then hands them over."""
        async with self.running_cluster():
            while True:
                await anyio.sleep_forever()

    @contextlib.asynccontextmanager
    async def running_cluster(self) -> AsyncIterator[Self]:
        """Does what `run_cluster` does, in the background of an `async with` block.

        It enters once the definitions parse and the cluster's tables are there. No later fault cancels the block.

        Yields:
            This engine.

        Raises:
            ConfigError: This engine is in the cluster already.
        """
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
        """Lists the cluster's jobs and runners.

        Returns:
            The jobs, the runners, and which runs where.
        """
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
        """Has the cluster run a job. It is safe to repeat.

        Args:
            name: A handler's name, or `ydbmv$dictionary`.
            settings: The job's `job_settings`, in place of those that it has. They apply at its next start.
            copies: On how many runners it is to run.
            wait: Return only once it runs, unless no runner is alive.
            timeout: The longest wait.

        Returns:
            The state of the job.

        Raises:
            MaterializerError: The job failed to start, or did not start in time.
        """
        async with self._connected() as connection:
            return await JobCommands(connection).start(name, settings, copies, wait=wait, timeout=timeout)

    async def stop_job(self, name: str, *, wait: bool = True, timeout: float | None = 60) -> JobStatus:
        """Has the cluster stop a job. Its settings stay.

        Args:
            name: The job's name.
            wait: Return only once it has stopped.
            timeout: The longest wait.

        Returns:
            The state of the job.
        """
        async with self._connected() as connection:
            return await JobCommands(connection).stop(name, wait=wait, timeout=timeout)

    async def remove_job(self, name: str, *, wait: bool = True, timeout: float | None = 60) -> JobStatus:
        """Deletes a job and its requests for scans, which stops it. Its views and consumers stay.

        Args:
            name: The job's name.
            wait: Return only once it has stopped.
            timeout: The longest wait.

        Returns:
            The last state of the job.
        """
        async with self._connected() as connection:
            return await JobCommands(connection).remove(name, wait=wait, timeout=timeout)

    # Deliveries

    async def deliver(
        self, view: str, receiver: Receive, *, name: str, on_reset: OnReset | None = None, row_type: type | None = None
    ) -> NoReturn:
        """Hands every row of a view to `receiver`, and then each change, until it is cancelled.

        The process need not run the view's handler, or have any definitions.

        Args:
            view: A view, also one in a `DESTINATION`, or any other row table. Its table must exist.
            receiver: An `async def` function that takes a list of `RowChange`. It must raise unless it has stored them
                all, and then gets them again.
            name: The delivery's name: up to 64 letters, digits, `_` and `-`. A name belongs to one view. Of all the
                processes that give the same name, one delivers at a time.
            on_reset: An `async def` function that empties the receiver. It is called before the first fill and after a
                gap, and is retried if it raises. If it has a parameter with no default, that gets a version. Without
                `on_reset`, the delivered keys are recorded in a table.
            row_type: An attrs class or a dataclass whose fields name the columns. Without one, rows are dicts.

        Raises:
            DatabaseError: At the start, this user may not create the changefeed or the tables. The message has the DDL.
        """
        async with self.delivering(view, receiver, name=name, on_reset=on_reset, row_type=row_type):
            while True:
                await anyio.sleep_forever()

    def delivering(
        self, view: str, receiver: Receive, *, name: str, on_reset: OnReset | None = None, row_type: type | None = None
    ) -> Delivering[Self]:
        """Does what `deliver` does, in the background of an `async with` block or of a FastAPI `lifespan`.

        It enters once the changefeed exists, without waiting for any row. No later fault cancels the block.

        Args:
            view: As for `deliver`.
            receiver: As for `deliver`.
            name: As for `deliver`.
            on_reset: As for `deliver`.
            row_type: As for `deliver`.

        Returns:
            An async context manager that gives this engine.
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
        """Has a delivery hand over every row again, as after a gap. It does not wait for those rows.

        It works whether or not the delivery is running.

        Args:
            name: The delivery's name.
            timeout: The longest wait for a running delivery to start again.
        """
        check_delivery_name(name)
        async with (
            self._connected() as connection,
            time_limit(connection, timeout, f"The owner of the delivery {name} did not start again"),
        ):
            await deliveries.restart_delivery(connection, name)

    async def remove_delivery(self, name: str, *, timeout: float | None = 600) -> None:
        """Stops a delivery in every process, and removes its consumer and its state. It is safe to repeat.

        Calls of `deliver` that are running log a warning and stay idle. A new call makes the delivery anew, so take it
        out of your code first.

        Args:
            name: The delivery's name.
            timeout: The longest wait for the removal.
        """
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
        """Makes a live copy of a view or a table in this process's memory. It loads when `async with` enters it.

        Args:
            name: A view, or any other row table. It must have a JSON changefeed, which `setup_replica` adds.
            prefix: Hold only the rows whose key starts with these values, such as `(tenant,)`. Keys stay whole. A
                prefix cannot hold `None`.
            columns: Hold only these columns. A change to another column is then no change.
            row_type: An attrs class or a dataclass whose fields choose the columns. With `columns`, fields that have
                defaults may be left out. Without a `row_type`, rows are dicts.
            max_rows: With more rows than this, entering raises `ReplicaError`. If the table outgrows it later, the
                replica keeps its last state, is not `solid`, and says so in `error`. The default is 1,000,000, and
                `None` lifts the limit.
            until_filled: On entering, wait until the replica holds all of the view's first fill. That wait has no time
                limit.

        Returns:
            The replica, not yet loaded.
        """
        replica = new_replica(self._connected, name, prefix, columns, row_type, max_rows, until_filled=until_filled)
        replica._engine = self
        return replica

    async def setup_replica(self, name: str, *, dry_run: bool = False) -> list[str]:
        """Adds a changefeed to a view or a table, unless it has one that a replica can follow.

        Args:
            name: The view or table.
            dry_run: Only return the statements.

        Returns:
            The statements that were run, or would be.
        """
        check_replica_name(name)
        async with self._connected() as connection:
            return await add_replica_feed(connection.resources, name, dry_run=dry_run)


def _view_names(views: str | Iterable[str]) -> list[str]:
    names = list(views) if isinstance(views, Iterable) and not isinstance(views, str) else [views]
    if not all(isinstance(name, str) for name in names):
        raise ConfigError(f"views= takes a view's name or several, not {views!r}")
    return names


def engine_of(replica: Replica[Any]) -> Materializer | None:
    """The engine that has made a replica, for the lifespan. One that follows a stream over HTTP has none."""
    return replica._engine if isinstance(replica._engine, Materializer) else None


def metrics_of(engine: Materializer) -> Metrics:
    """An engine's metrics, for the router, which serves them beside its replicas' with no registry."""
    return engine._metrics
