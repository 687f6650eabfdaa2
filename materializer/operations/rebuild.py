"""Starting and steering rebuilds, from any process."""

import functools
import time
from collections.abc import Callable
from typing import Any

import attrs

from materializer.database import BRIEFLY, retry
from materializer.definitions.lookup import handler_of
from materializer.definitions.setup_steps import SetupStep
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
from materializer.store.handlers import HandlerTable
from materializer.store.rebuild_status import CHANGING_TABLES, RebuildStatus, read_rebuild
from materializer.store.requests import Action, Request
from materializer.tasks import Polling

_BLOCKED_SECONDS = 15

RebuildProgress = Callable[[RebuildStatus], object] | None


def wishes(priority: int | None, rate: int | None, duration: str | float | None, window: str | None) -> dict[str, Any]:
    """The fields of a `Control` that were given, checked. An empty window removes the window."""
    check_rate(rate)
    if window:
        schedule.Window.parse(window)
    if priority is not None and (not isinstance(priority, int) or abs(priority) >= 2**63):
        raise ConfigError(f"A priority is a whole number, not {priority!r}")
    given = {
        name: value for name, value in (("priority", priority), ("rate", rate), ("window", window)) if value is not None
    }
    return {
        **given,
        "paused": False,
        "deadline": None if duration is None else time.time() + schedule.parse_duration(duration),
    }


def _flags(**flags: bool) -> dict[str, bool]:
    """A flag that is left out does not undo an earlier one."""
    return {name: True for name, given in flags.items() if given}


def _goes_on(row: RebuildRow) -> bool:
    return row.rebuild.is_active and row.rebuild.phase is not Phase.CLEANING and not row.control.cancel


class RebuildCommands:
    """For one view."""

    def __init__(self, connection: Connection, definitions: Definitions, view: str, store: RebuildTable) -> None:
        self._resources = connection.resources
        self._owners = connection.owners
        self._definitions = definitions
        self._view = view
        self._handler = handler_of(definitions, view).name
        self._store = store
        self._path = store.db.path(view)

    @classmethod
    async def of(cls, connection: Connection, view: str, *, as_configured: bool = False) -> "RebuildCommands":
        """`as_configured` reads the definitions afresh, whatever is running."""
        source = connection.resources.source
        definitions = await (
            source.read() if as_configured and source.is_configured else connection.deployment.definitions()
        )
        handler_of(definitions, view)
        return cls(
            connection,
            definitions,
            view,
            RebuildTable(await connection.resources.store.beside(definitions.views[view])),
        )

    async def plan(self, recreate_feeds: bool) -> preparation.Prepared:
        resources = self._resources
        return await preparation.prepare(
            resources.store, resources.inspector(), resources.config, self._definitions, self._view, recreate_feeds
        )

    async def start(self, recreate_feeds: bool, hold: bool, wished: dict[str, Any]) -> None:
        row = (await self._store.rows()).get(self._path)
        if swapping := row and row.rebuild.phase is Phase.SWAPPING:
            await self.wait(mode=Mode.WRITES_ONLY)  # Until the swap is over, the tables are not fit to be planned from.
        prepared = await self.plan(recreate_feeds)
        if swapping and not prepared.plan.changes:
            return
        await self._resources.store.ensure_tables([self._definitions.views[self._view].destination])
        if prepared.prerequisites:
            async with setup_lock(self._resources.store, self._resources.lock_holder):
                await run_steps(self._resources.store.databases, lambda: self._prerequisites(recreate_feeds))
        await self._queue(prepared, wished | _flags(hold=hold, recreate_feeds=recreate_feeds))

    async def _prerequisites(self, recreate_feeds: bool) -> list[SetupStep]:
        return [SetupStep(None, statement) for statement in (await self.plan(recreate_feeds)).prerequisites]

    async def roll_back(self, recreate_feeds: bool, wished: dict[str, Any]) -> None:
        row = (await self._store.rows()).get(self._path)
        if row is None or not row.rebuild.olds:
            raise ConfigError(f"{self._view} has no old table to go back to")
        if row.rebuild.phase is Phase.SWAPPING and row.rebuild.order.is_rollback:
            return
        old = row.rebuild.olds[-1]
        prepared = await preparation.prepare_rollback(
            self._resources.store, self._resources.inspector(), self._definitions, self._view, old, recreate_feeds
        )
        await self._queue(prepared, wished | _flags(recreate_feeds=recreate_feeds))

    async def _queue(self, prepared: preparation.Prepared, wished: dict[str, Any]) -> None:
        """An equal order that is under way is taken to be this one."""
        number, order = prepared.id, prepared.order
        for warning in prepared.plan.warnings:
            log.warning("view %s: %s", self._view, warning)

        def queued(row: RebuildRow | None) -> RebuildRow:
            if row and (row.rebuild.id == number or (_goes_on(row) and row.rebuild.order.shape == order.shape)):
                return attrs.evolve(row, control=attrs.evolve(row.control, **wished))
            if row and row.rebuild.is_active:
                doing = row.rebuild.phase if _goes_on(row) else "being given up"
                raise ConfigError(f"Another rebuild of {self._view} is {doing}: wait for it, or cancel it")
            olds, discarded = (row.rebuild.olds, row.rebuild.discarded) if row else ((), ())
            return RebuildRow(
                self._handler,
                Rebuild(number, order, olds=olds, discarded=discarded),
                RebuildOptions(time.time(), **wished),
            )

        await self._store.change(self._path, queued)
        await self._tell_owner()

    async def steer(self, **wished: Any) -> None:
        def steered(row: RebuildRow | None) -> RebuildRow:
            if row is None or not row.rebuild.is_active:
                raise ConfigError(f"No rebuild of {self._view} is under way")
            return attrs.evolve(row, control=attrs.evolve(row.control, **wished))

        await self._store.change(self._path, steered)
        await self._tell_owner()

    async def _tell_owner(self) -> None:
        name = self._handler
        await self._owners.while_in(
            name, [OwnerState.WORKING], lambda: self._owners.ask(name, Request(Action.LOOK_AT_REBUILDS))
        )

    async def is_unattended(self) -> bool:
        return await self._owners.state(self._handler) is OwnerState.NOBODY

    async def status(self) -> RebuildStatus:
        status = await retry(lambda: read_rebuild(self._store.tables, self._view))
        if status is None:
            raise ConfigError(f"No rebuild of {self._view} has been started")
        return status

    async def wait(self, progress: RebuildProgress = None, mode: Mode = Mode.COMMAND) -> RebuildStatus:
        """Until it ends, is held, or runs out of time. Meanwhile the handler is run here if nobody else runs it."""
        async with self._owners.ensuring(self._definitions, self._handler, mode):
            async for _ in Polling():
                status, row = await self.status(), (await retry(self._store.rows))[self._path]
                stops = schedule.hindrance(row.control, row.rebuild.phase, time.time()) in (
                    schedule.HELD,
                    schedule.OUT_OF_TIME,
                )
                if progress:
                    progress(status)
                if status.phase == Phase.FAILED:
                    raise MaterializerError(
                        f"The rebuild of {self._view} has failed, and the view is as it was: {status.error}"
                    )
                if not status.is_active or (
                    stops and not row.control.cancel and status.waiting in (schedule.HELD, schedule.OUT_OF_TIME)
                ):
                    break
                if stuck := await self._stuck(row.silence, row.rebuild.phase):
                    name, (state, cause) = self._handler, stuck
                    if not row.control.cancel or row.rebuild.phase is Phase.SWAPPING:
                        raise MaterializerError(f"The handler {name} is {state}, so the rebuild waits: {cause}")
                    return attrs.evolve(status, waiting=f"given up, and to be cleared away once {name} is not {state}")
        return status

    async def _stuck(self, silence: float, phase: Phase) -> tuple[State, str | None] | None:
        """A rollback goes on under a blocked handler, and a swap under a paused one. Then its row is not silent."""
        row = await retry(lambda: HandlerTable(self._resources.store).row(self._handler))
        if row.paused and (phase not in CHANGING_TABLES or silence > _BLOCKED_SECONDS):
            return State.PAUSED, "resume the handler"
        if row.report and row.report.state is State.BLOCKED and silence > _BLOCKED_SECONDS > row.report_age:
            return State.BLOCKED, row.report.last_error
        return None

    async def drop_old(self) -> list[str]:
        """The names are set aside first, so that a rollback cannot take one that is being dropped."""

        def changing(change: Callable[[Rebuild], Rebuild]) -> Callable[[RebuildRow | None], RebuildRow]:
            def changed(row: RebuildRow | None) -> RebuildRow:
                if row is None or row.rebuild.is_active:
                    raise ConfigError(f"A rebuild of {self._view} is under way: wait for it, or cancel it")
                return attrs.evolve(row, rebuild=change(row.rebuild))

            return changed

        if self._path not in await self._store.rows():
            return []
        aside = changing(
            lambda old: attrs.evolve(old, olds=(), discarded=(*old.discarded, *(each.name for each in old.olds)))
        )
        names = (await self._store.change(self._path, aside)).rebuild.discarded
        for name in names:
            await retry(functools.partial(self._drop, name), BRIEFLY)
        await self._store.change(self._path, changing(lambda old: attrs.evolve(old, discarded=())))
        return list(names)

    async def _drop(self, name: str) -> None:
        db = self._store.db
        if await db.describe_table(name):
            await db.ddl(f"DROP TABLE {quote(db.path(name))};")
