"""Starting and steering rebuilds, from any process."""

import functools
import time
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from materializer.database import BRIEFLY, retry
from materializer.definitions.bindings import Rebinding
from materializer.definitions.lookup import handler_of
from materializer.definitions.setup_steps import SetupStep
from materializer.deployment import machine
from materializer.deployment.stored import FileScripts
from materializer.deployment.table import change
from materializer.errors import ConfigError, MaterializerError
from materializer.health import State
from materializer.jobs.kinds import Mode
from materializer.jobs.owners import OwnerState
from materializer.language.syntax import Definitions
from materializer.logs import log
from materializer.operations.connection import Connection
from materializer.operations.controls import check_rate
from materializer.operations.ddl_steps import run_steps, setup_lock
from materializer.planning.yql import quote
from materializer.rebuild import preparation, schedule
from materializer.rebuild.state import Phase, Rebuild, RebuildOptions
from materializer.rebuild.table import RebuildRow, RebuildTable
from materializer.store.handlers import HandlerRow, HandlerTable
from materializer.store.rebuild_status import CHANGING_TABLES, RebuildStatus, read_rebuild
from materializer.store.requests import Action, Request
from materializer.tasks import Polling

_SILENT_SECONDS = 15
_LASTING_REASONS = (schedule.HELD, schedule.OUT_OF_TIME)

RebuildProgressCallback = Callable[[RebuildStatus], object] | None


def given_options(
    priority: int | None, rate: int | None, duration: str | float | None, window: str | None
) -> dict[str, Any]:
    """The fields of `RebuildOptions` that a command sets, checked. An empty window removes the window."""
    check_rate(rate)
    if window:
        schedule.Window.parse(window)
    if priority is not None and (not isinstance(priority, int) or abs(priority) >= 2**63):
        raise ConfigError(f"A priority is a whole number, not {priority!r}")
    optional = {"priority": priority, "rate": rate, "window": window}
    given = {name: value for name, value in optional.items() if value is not None}
    deadline = None if duration is None else time.time() + schedule.parse_duration(duration)
    return {**given, "paused": False, "deadline": deadline}


def _given_flags(**flags: bool) -> dict[str, bool]:
    """The flags that are set. One that is left out does not undo an earlier one."""
    return {name: True for name, given in flags.items() if given}


def goes_on(row: RebuildRow) -> bool:
    """Whether a rebuild is active, and not being given up."""
    return row.rebuild.is_active and row.rebuild.phase is not Phase.CLEANING and not row.options.cancel


def _with_options(row: RebuildRow, options: Mapping[str, Any]) -> RebuildRow:
    return attrs.evolve(row, options=attrs.evolve(row.options, **options))


def _ends_a_wait(status: RebuildStatus, row: RebuildRow, now: float) -> bool:
    """Whether a rebuild has ended, or its owner has stopped it for a reason that only a command takes away."""
    if not status.is_active:
        return True
    must_stop = schedule.reason_to_wait(row.options, row.rebuild.phase, now) in _LASTING_REASONS
    return must_stop and not row.options.cancel and status.waiting in _LASTING_REASONS


@attrs.frozen
class _StuckHandler:
    """A handler's state that keeps its rebuild from going on, with the cause or what to do."""

    state: State
    detail: str | None


def _stuck_handler(handler: HandlerRow, row: RebuildRow) -> _StuckHandler | None:
    """What keeps the handler from working on a rebuild, if anything does.

    A rollback goes on under a blocked handler, and a swap under a paused one. Then the rebuild's row is still written.
    """
    is_silent = row.age > _SILENT_SECONDS
    if handler.paused and (row.rebuild.phase not in CHANGING_TABLES or is_silent):
        return _StuckHandler(State.PAUSED, "resume the handler")
    report = handler.report
    if report and report.state is State.BLOCKED and is_silent and handler.report_age < _SILENT_SECONDS:
        return _StuckHandler(State.BLOCKED, report.last_error)
    return None


def _discarding_old_tables(rebuild: Rebuild) -> Rebuild:
    names = [old.name for old in rebuild.olds]
    return attrs.evolve(rebuild, olds=(), discarded=(*rebuild.discarded, *names))


def _dismissed(rebuild: Rebuild) -> Rebuild:
    return attrs.evolve(rebuild, phase=Phase.CANCELLED, error=None) if rebuild.phase is Phase.FAILED else rebuild


class RebuildCommands:
    """The commands on one view's rebuild. They change its row, and the handler's owner does the work."""

    def __init__(
        self, connection: Connection, definitions: Definitions, view: str, handler: str, table: RebuildTable
    ) -> None:
        self._resources = connection.resources
        self._owners = connection.owners
        self._definitions = definitions
        self._view = view
        self._handler = handler
        self._table = table
        self._path = table.db.path(view)
        self._wanted = definitions

    @classmethod
    async def of(cls, connection: Connection, view: str, *, as_configured: bool = False) -> "RebuildCommands":
        """The commands for a view. With `as_configured`, what is to be built is read afresh, whatever is running."""
        source = connection.resources.source
        wanted = await source.read(rebinding=Rebinding.ANY) if as_configured and source.is_configured else None
        if wanted:
            handler_of(wanted, view)  # It refuses a view that no handler has.
        snapshot, handler = await connection.snapshots.with_keeper(view)
        definitions = snapshot.definitions
        table = RebuildTable(await connection.resources.store.beside(definitions.views[view]))
        commands = cls(connection, definitions, view, handler, table)
        commands._wanted = wanted or definitions
        return commands

    async def plan(self, recreate_feeds: bool) -> preparation.PreparedRebuild:
        resources = self._resources
        return await preparation.prepare_rebuild(
            resources.store,
            resources.inspector(),
            resources.config,
            self._wanted,
            self._view,
            self._handler,
            recreate_feeds,
        )

    async def start(self, recreate_feeds: bool, hold: bool, options: dict[str, Any]) -> None:
        row = (await self._table.rows()).get(self._path)
        was_swapping = row is not None and row.rebuild.phase is Phase.SWAPPING
        if was_swapping:
            await self.wait(mode=Mode.WRITES_ONLY)  # Until the swap is over, the tables are not fit to be planned from.
        prepared = await self.plan(recreate_feeds)
        if was_swapping and not prepared.plan.changes:
            return
        await self._resources.store.ensure_tables([self._definitions.views[self._view].destination])
        if prepared.prerequisites:
            async with setup_lock(self._resources.store, self._resources.lock_holder):
                await run_steps(self._resources.store, lambda: self._prerequisites(recreate_feeds))
        await self.queue(prepared, options | _given_flags(hold=hold, recreate_feeds=recreate_feeds))

    async def _prerequisites(self, recreate_feeds: bool) -> list[SetupStep]:
        return [SetupStep(None, statement) for statement in (await self.plan(recreate_feeds)).prerequisites]

    async def roll_back(self, recreate_feeds: bool, options: dict[str, Any]) -> None:
        row = (await self._table.rows()).get(self._path)
        if row is None or not row.rebuild.olds:
            raise ConfigError(f"{self._view} has no old table to go back to")
        if row.rebuild.phase is Phase.SWAPPING and row.rebuild.spec.is_rollback:
            return
        old = row.rebuild.olds[-1]
        prepared = await preparation.prepare_rollback(
            self._resources.store, self._resources.inspector(), self._definitions, self._view, old, recreate_feeds
        )
        await self.queue(prepared, options | _given_flags(recreate_feeds=recreate_feeds))

    async def queue(self, prepared: preparation.PreparedRebuild, options: dict[str, Any]) -> None:
        """Stores the rebuild for the owner. If an equal one is under way, that one only gets the options."""
        for warning in prepared.plan.warnings:
            log.warning("view %s: %s", self._view, warning)
        await self._observe()  # The row is about to forget how the last rebuild has ended.
        await self._table.change(self._path, lambda row: self._queued(row, prepared, options))
        await self._tell_owner()

    async def _observe(self) -> None:
        store = self._resources.store
        file = FileScripts.of(self._definitions, store.db.path, [self._handler])
        await change(store, lambda old: machine.introduced(old, file.scripts.values()), file)
        if self._wanted is not self._definitions:  # So that a later deploy retires this file.
            wanted = FileScripts.of(self._wanted, store.db.path, [handler_of(self._wanted, self._view).name])
            await change(store, lambda old: machine.scripts_seen(old, wanted.scripts.values()))

    def _queued(
        self, row: RebuildRow | None, prepared: preparation.PreparedRebuild, options: dict[str, Any]
    ) -> RebuildRow:
        rebuild = Rebuild(prepared.id, prepared.spec)
        if row:
            is_equal = goes_on(row) and row.rebuild.spec.shape == prepared.spec.shape
            if is_equal or row.rebuild.id == prepared.id:
                return _with_options(row, options)
            if row.rebuild.is_active:
                doing = row.rebuild.phase if goes_on(row) else "being given up"
                raise ConfigError(f"Another rebuild of {self._view} is {doing}: wait for it, or cancel it")
            rebuild = attrs.evolve(rebuild, olds=row.rebuild.olds, discarded=row.rebuild.discarded)
        return RebuildRow(self._handler, rebuild, RebuildOptions(time.time(), **options))

    async def steer(self, **options: Any) -> None:
        """Changes these options of the rebuild that is under way."""

        def steered(row: RebuildRow | None) -> RebuildRow:
            if row is None or not row.rebuild.is_active:
                raise ConfigError(f"No rebuild of {self._view} is under way")
            return _with_options(row, options)

        await self._table.change(self._path, steered)
        await self._tell_owner()

    async def cancel(self) -> RebuildStatus:
        """Gives up the rebuild that is under way, or dismisses one that has failed."""
        row = (await self._table.rows()).get(self._path)
        if row and row.rebuild.phase is Phase.FAILED:
            await self._change_ended(_dismissed)
            return await self.status()
        await self.steer(cancel=True)
        return await self.wait(mode=Mode.WRITES_ONLY)

    async def _tell_owner(self) -> None:
        name = self._handler
        await self._owners.while_in(
            name, [OwnerState.WORKING], lambda: self._owners.ask(name, Request(Action.LOOK_AT_REBUILDS))
        )

    async def is_unattended(self) -> bool:
        """Whether no process runs the view's handler."""
        return await self._owners.state(self._handler) is OwnerState.NOBODY

    async def status(self) -> RebuildStatus:
        status = await retry(lambda: read_rebuild(self._table.tables, self._view))
        if status is None:
            raise ConfigError(f"No rebuild of {self._view} has been started")
        return status

    async def wait(self, progress: RebuildProgressCallback = None, mode: Mode = Mode.COMMAND) -> RebuildStatus:
        """Waits until it ends, is held, or runs out of time. Meanwhile the handler is run here if nobody runs it."""
        async with self._owners.ensuring(self._definitions, self._handler, mode):
            async for _ in Polling():
                status = await self.status()
                row = (await retry(self._table.rows))[self._path]
                now = time.time()
                if progress:
                    progress(status)
                if status.phase == Phase.FAILED:
                    raise MaterializerError(
                        f"The rebuild of {self._view} has failed, and the view is as it was: {status.error}"
                    )
                if _ends_a_wait(status, row, now):
                    break
                handler = await retry(lambda: HandlerTable(self._resources.store).row(self._handler))
                if stuck := _stuck_handler(handler, row):
                    return self._status_while_stuck(status, row, stuck)
        return status

    def _status_while_stuck(self, status: RebuildStatus, row: RebuildRow, stuck: _StuckHandler) -> RebuildStatus:
        """The status of a cancelled rebuild that cannot be cleared up yet. For any other rebuild it raises."""
        name = self._handler
        if not row.options.cancel or row.rebuild.phase is Phase.SWAPPING:
            raise MaterializerError(f"The handler {name} is {stuck.state}, so the rebuild waits: {stuck.detail}")
        return attrs.evolve(status, waiting=f"given up, and to be cleared away once {name} is not {stuck.state}")

    async def drop_old(self) -> list[str]:
        """Drops the tables that swaps have put aside, and returns their names."""
        if self._path not in await self._table.rows():
            return []
        # The names are set aside first, so that a rollback cannot take one that is being dropped.
        names = (await self._change_ended(_discarding_old_tables)).discarded
        for name in names:
            await retry(functools.partial(self._drop, name), BRIEFLY)
        await self._change_ended(lambda rebuild: attrs.evolve(rebuild, discarded=()))
        return list(names)

    async def _change_ended(self, alter: Callable[[Rebuild], Rebuild]) -> Rebuild:
        """Changes what is stored of a rebuild that has ended, and returns the result."""

        def changed(row: RebuildRow | None) -> RebuildRow:
            if row is None or row.rebuild.is_active:
                raise ConfigError(f"A rebuild of {self._view} is under way: wait for it, or cancel it")
            return attrs.evolve(row, rebuild=alter(row.rebuild))

        return (await self._table.change(self._path, changed)).rebuild

    async def _drop(self, name: str) -> None:
        db = self._table.db
        if await db.describe_table(name):
            await db.ddl(f"DROP TABLE {quote(db.path(name))};")
