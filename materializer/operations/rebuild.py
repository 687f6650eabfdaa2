"""Starting and steering rebuilds, from any process."""

import functools
import time
from collections.abc import Callable
from typing import Any

import attrs

from materializer.database import BRIEFLY, retry
from materializer.errors import ConfigError, MaterializerError
from materializer.health import State, log
from materializer.jobs.local_jobs import Crew, Owner, handler_of
from materializer.language.syntax import Definitions
from materializer.operations.controls import check_rate
from materializer.operations.setup import run_under_setup_lock
from materializer.planning.yql import quote
from materializer.rebuild import preparation, schedule
from materializer.rebuild.state import Control, Phase, Rebuild
from materializer.rebuild.store import Row, Store
from materializer.store.handlers import Registry
from materializer.store.rebuild_status import CHANGING_TABLES, RebuildStatus, read_rebuild
from materializer.store.requests import Action, Request
from materializer.store.schema import ensure_control_tables
from materializer.tasks import polling

_BLOCKED_SECONDS = 15

Progress = Callable[[RebuildStatus], object] | None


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


def _goes_on(row: Row) -> bool:
    return row.rebuild.is_active and row.rebuild.phase is not Phase.CLEANING and not row.control.cancel


class Commands:
    """For one view."""

    def __init__(self, crew: Crew, definitions: Definitions, view: str, store: Store) -> None:
        self._crew = crew
        self._context = crew.context
        self._definitions = definitions
        self._view = view
        self._handler = handler_of(definitions, view).name
        self._store = store
        self._path = store.db.path(view)

    @classmethod
    async def of(cls, crew: Crew, view: str, *, as_configured: bool = False) -> "Commands":
        """`as_configured` reads the definitions afresh, whatever is running."""
        context = crew.context
        definitions = await (
            context.definitions() if as_configured and context.config.has_definitions else crew.definitions()
        )
        handler_of(definitions, view)
        return cls(crew, definitions, view, Store(context, await context.database(definitions.views[view].destination)))

    async def plan(self, recreate_feeds: bool) -> preparation.Prepared:
        return await preparation.prepare(self._context, self._definitions, self._view, recreate_feeds)

    async def start(self, recreate_feeds: bool, hold: bool, wished: dict[str, Any]) -> None:
        row = (await self._store.rows()).get(self._path)
        if swapping := row and row.rebuild.phase is Phase.SWAPPING:
            await self.wait(lanes_only=True)  # Until the swap is over, the tables are not fit to be planned from.
        prepared = await self.plan(recreate_feeds)
        if swapping and not prepared.plan.changes:
            return
        await ensure_control_tables(self._context, [self._definitions.views[self._view].destination])
        if prepared.prerequisites:
            await run_under_setup_lock(self._context, lambda: self._prerequisites(recreate_feeds))
        await self._queue(prepared, wished | _flags(hold=hold, recreate_feeds=recreate_feeds))

    async def _prerequisites(self, recreate_feeds: bool) -> list[str]:
        return list((await self.plan(recreate_feeds)).prerequisites)

    async def roll_back(self, recreate_feeds: bool, wished: dict[str, Any]) -> None:
        row = (await self._store.rows()).get(self._path)
        if row is None or not row.rebuild.olds:
            raise ConfigError(f"{self._view} has no old table to go back to")
        if row.rebuild.phase is Phase.SWAPPING and row.rebuild.order.is_rollback:
            return
        old = row.rebuild.olds[-1]
        prepared = await preparation.prepare_rollback(self._context, self._definitions, self._view, old, recreate_feeds)
        await self._queue(prepared, wished | _flags(recreate_feeds=recreate_feeds))

    async def _queue(self, prepared: preparation.Prepared, wished: dict[str, Any]) -> None:
        """An equal order that is under way is taken to be this one."""
        number, order = prepared.id, prepared.order
        for warning in prepared.plan.warnings:
            log.warning("view %s: %s", self._view, warning)

        def queued(row: Row | None) -> Row:
            if row and (row.rebuild.id == number or (_goes_on(row) and row.rebuild.order.shape == order.shape)):
                return attrs.evolve(row, control=attrs.evolve(row.control, **wished))
            if row and row.rebuild.is_active:
                doing = row.rebuild.phase if _goes_on(row) else "being given up"
                raise ConfigError(f"Another rebuild of {self._view} is {doing}: wait for it, or cancel it")
            olds, discarded = (row.rebuild.olds, row.rebuild.discarded) if row else ((), ())
            return Row(
                self._handler, Rebuild(number, order, olds=olds, discarded=discarded), Control(time.time(), **wished)
            )

        await self._store.change(self._path, queued)
        await self._tell_owner()

    async def steer(self, **wished: Any) -> None:
        def steered(row: Row | None) -> Row:
            if row is None or not row.rebuild.is_active:
                raise ConfigError(f"No rebuild of {self._view} is under way")
            return attrs.evolve(row, control=attrs.evolve(row.control, **wished))

        await self._store.change(self._path, steered)
        await self._tell_owner()

    async def _tell_owner(self) -> None:
        crew, name = self._crew, self._handler
        await crew.while_owned(name, (Owner.WORKING,), lambda: crew.ask(name, Request(Action.REFRESH)))

    async def is_unattended(self) -> bool:
        return await self._crew.owner(self._handler) is Owner.NOBODY

    async def status(self) -> RebuildStatus:
        status = await retry(lambda: read_rebuild(self._context, self._store.db, self._view))
        if status is None:
            raise ConfigError(f"No rebuild of {self._view} has been started")
        return status

    async def wait(self, progress: Progress = None, *, lanes_only: bool = False) -> RebuildStatus:
        """Until it ends, is held, or runs out of time. Meanwhile the handler is run here if nobody else runs it."""
        async with self._crew.covering(self._definitions, self._handler, lanes_only=lanes_only):
            async for _ in polling():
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
        row = await retry(lambda: Registry(self._context).row(self._handler))
        if row.paused and (phase not in CHANGING_TABLES or silence > _BLOCKED_SECONDS):
            return State.PAUSED, "resume the handler"
        if row.report and row.report.state is State.BLOCKED and silence > _BLOCKED_SECONDS > row.report_age:
            return State.BLOCKED, row.report.last_error
        return None

    async def drop_old(self) -> list[str]:
        """The names are set aside first, so that a rollback cannot take one that is being dropped."""

        def changing(change: Callable[[Rebuild], Rebuild]) -> Callable[[Row | None], Row]:
            def changed(row: Row | None) -> Row:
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
