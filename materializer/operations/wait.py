"""`caught_up` and `sync_rows`: waiting until views reflect what has been committed."""

import contextlib
import functools
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence

import anyio
import attrs

from materializer.database import Key, retry
from materializer.database.user_keys import wire_keys
from materializer.definitions.lookup import handler_named, is_reserved
from materializer.deployment.snapshot import Snapshot
from materializer.errors import ConfigError, MaterializerError
from materializer.jobs.handler import RunningHandler
from materializer.jobs.supervisor import NotOwner
from materializer.language.syntax import Handler, Input, View
from materializer.operations.connection import Connection
from materializer.operations.wait_course import Course
from materializer.operations.wait_order import ViewOrder, check_input, inputs_to_wait_for, unread_table, views_reading
from materializer.planning.dependencies import tables_read
from materializer.planning.schema import Table
from materializer.store.parked import ParkedKey, ParkedTable
from materializer.store.requests import Action, Request
from materializer.tasks import Polling, gather, unless

_LISTED_PARKED_KEYS = 1000
_LOOK_AGAIN_SECONDS = 3


@attrs.frozen
class CaughtUp:
    """The result of a wait. `parked` has the keys whose rows could not be written, up to 1000 of each view."""

    parked: tuple[ParkedKey, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.parked


Plot = Callable[[Snapshot, ViewOrder], Course]
"""Gives a wait's course by a snapshot."""


class Waits:
    """The maker of one wait. It goes on through any outage, so its caller sets a time limit.

    A wait reads a snapshot, lets the views settle, and reads another. If a view has meanwhile moved, or come to read
    other feeds, it begins again. `awaited` has the views that it has not yet seen settle,
    each with why nobody keeps it, if nobody does.
    """

    def __init__(self, connection: Connection) -> None:
        self.awaited: dict[str, str | None] = {}
        self._store = connection.resources.store
        self._path = self._store.db.path
        self._barriers = connection.resources.barriers
        self._dictionary_consumer = connection.resources.settings.dict_consumer
        self._warnings = connection.resources.warnings
        self._jobs = connection.jobs
        self._owners = connection.owners
        self._snapshots = connection.snapshots

    async def for_handlers(self, names: Sequence[str], *, prefer_own: bool) -> CaughtUp:
        """Waits for these handlers, or with none for all. With `prefer_own`, those of this process come first."""

        def plot(snapshot: Snapshot, order: ViewOrder) -> Course:
            known = snapshot.definitions
            chosen = self._snapshots.own_handlers(snapshot) if prefer_own else None
            if chosen is None:
                chosen = [handler_named(known, name).name for name in names if not is_reserved(name)] or [
                    *known.handlers
                ]
            own = (view for view in snapshot.views_of(chosen) if not snapshot.is_anothers(view))
            return Course.of(snapshot, order.with_upstream(own))

        course = await self._wait(plot, self._settle_all)
        return await self._parked(course, course.views)

    async def for_view_alone(self, view: str) -> None:
        """Waits until one view reflects its own sources, whatever state those are in."""
        await self._wait(lambda snapshot, _: Course.of(snapshot, [view], tables=()), self._settle_all)

    async def for_rows(self, table: str, keys: Sequence[object]) -> CaughtUp:
        """Waits for what depends on some rows of a table. An owner in this process need not wait for the feeds."""
        may_have_parked: set[str] = set()

        def plot(snapshot: Snapshot, order: ViewOrder) -> Course:
            direct = views_reading(snapshot.definitions, table, self._path)
            in_file = views_reading(snapshot.file, table, self._path)
            if not direct and not in_file:
                raise unread_table(snapshot.definitions, table)
            affected = order.with_downstream(direct)
            # Other services' views count only as sources of this one's, or if the caller can mean no others.
            own = {view for view in affected if not snapshot.is_anothers(view)}
            affected &= order.with_upstream(own or affected)
            # One that runs by another definition, which does not read the table, has nothing to catch up with.
            views = affected | in_file.difference(snapshot.definitions.views)
            return Course.of(snapshot, views, {self._path(table), *map(self._path, affected)})

        async def settle(course: Course, order: ViewOrder) -> None:
            nonlocal may_have_parked
            may_have_parked = await self._settle_rows(course, order, table, converted)

        plot(*await self._look())  # An unknown table is refused with a hint at those that views read.
        if not (converted := wire_keys(await self._describe(table), keys)):
            return CaughtUp()
        return await self._parked(await self._wait(plot, settle), may_have_parked)

    async def _look(self) -> tuple[Snapshot, ViewOrder]:
        snapshot = await retry(lambda: self._snapshots.read(trusts_local=True))
        return snapshot, await self._order(snapshot)

    async def _wait(self, plot: Plot, settle: Callable[[Course, ViewOrder], Awaitable[None]]) -> Course:
        """Returns the course by which the views have settled."""
        async for _ in Polling():
            snapshot, order = await self._look()
            course = plot(snapshot, order)
            self.awaited.clear()
            self.awaited.update({view: course.views[view].reason for view in course.not_kept() or course.views})
            if course.not_kept():
                continue
            if latest := await self._settles(plot, course, functools.partial(settle, course, order)):
                course = latest
                break
        for view, location in course.gone.items():
            self._warnings.write_once(f"view {view}: nobody keeps it, so waits leave it out: {location.reason}")
        return course

    async def _settles(self, plot: Plot, course: Course, settle: Callable[[], Awaitable[None]]) -> Course | None:
        """Lets the views settle. It returns the course as it is afterwards, unless that calls for more."""
        deployment = self._store.deployment

        async def has_changed() -> bool:
            return plot(*await self._look()).routes() != course.routes()

        async def until_changed() -> None:
            while True:  # Nobody commits in the feeds that a handler has left.
                with anyio.move_on_after(_LOOK_AGAIN_SECONDS):
                    await deployment.changed.wait()
                if await has_changed():
                    return

        try:
            if not await unless(until_changed, settle):
                return None
        except MaterializerError:
            if await has_changed():  # An owner refuses a request about a view that it has just let go of.
                return None
            raise
        latest = plot(*await self._look())
        return latest if course.covers(latest) else None

    async def _settle_all(self, course: Course, order: ViewOrder) -> None:
        await self._settle_through_feeds(course, order, set(course.views))

    async def _settle_through_feeds(self, course: Course, order: ViewOrder, views: set[str]) -> None:
        """Level by level, waits for the feeds, and then for the work that the owners have deferred."""
        for level in order.by_level(views):
            due = course.by_handler(level)
            await self._for_inputs(course.inputs(level, self._dictionary_consumer))
            await gather(
                self._owners.ask(name, Request(Action.FINISH_DEFERRED_WORK, some)) for name, some in due.items()
            )
            for view in level:
                self.awaited.pop(view, None)

    async def _settle_rows(self, course: Course, order: ViewOrder, table: str, keys: Sequence[Key]) -> set[str]:
        """Returns the views that may have parked keys."""
        runs = course.snapshot.last_run
        affected = set(course.views)
        direct = views_reading(course.snapshot.definitions, table, self._path)
        through_feeds = {view for view in affected if order.upstream[view] & affected}
        for name, views in course.by_handler(through_feeds).items():
            for view in views:
                for source in order.upstream[view] & affected:
                    check_input(runs[name].handlers[name], source, [view], self._path)
        may_have_parked: set[str] = set()
        for name, views in course.by_handler(direct).items():
            if not await self._reconcile_here(name, views, table, keys):
                check_input(runs[name].handlers[name], table, views, self._path)
                through_feeds.update(views)
            if not self._has_nothing_parked(name):
                may_have_parked.update(views)
        await self._settle_through_feeds(course, order, through_feeds)
        return may_have_parked | through_feeds

    async def _describe(self, table: str) -> Table:
        path = self._path(table)
        known = (handler.plan.tables.get(path) for handler in self._jobs.running_handlers.values())
        described = next(filter(None, known), None) or await retry(lambda: self._store.db.describe_table(path))
        if described is None:
            raise ConfigError(f"There is no table {table}")
        return described

    async def _reconcile_here(self, handler: str, views: Collection[str], table: str, keys: Sequence[Key]) -> bool:
        """Has this process reconcile what depends on the rows. False if it is not the owner, or cannot find that."""

        async def sync_rows(running: RunningHandler) -> bool:
            return await running.sync_rows(self._path(table), keys, views)

        if job := await self._jobs.owning(handler):
            with contextlib.suppress(NotOwner):
                return await job.supervisor.with_work(sync_rows)
        return False

    def _has_nothing_parked(self, handler: str) -> bool:
        """Whether this process knows that without a read."""
        running = self._jobs.running_handlers.get(handler)
        return running is not None and all(view.parking.is_empty for view in running.views.values())

    async def for_feeds(self, handler: Handler, view: View) -> None:
        """Waits until the feeds that a view reads are committed up to now, and asks nothing of the owner."""
        await self._for_inputs(inputs_to_wait_for(handler, view, self._path, self._dictionary_consumer))

    async def _for_inputs(self, inputs: Iterable[tuple[Input, str]]) -> None:
        await retry(self._store.ensure_tables)
        await self._barriers.consumers_pass_now(inputs)

    async def _order(self, snapshot: Snapshot) -> ViewOrder:
        """The order of the views. A DESTINATION may be the main database under other credentials, and so feed views."""
        definitions = snapshot.definitions
        views = dict(definitions.views)
        read = {table for view in views.values() for table in tables_read(view, self._path)}
        for view in definitions.views.values():
            try:
                if view.destination and self._path(view.name) in read and await self._is_in_main_database(view):
                    views[view.name] = attrs.evolve(view, destination=None)
            except ConfigError:
                if not snapshot.is_foreign(view.name):  # Or else this process need not know its DESTINATION.
                    raise
        return ViewOrder.of(attrs.evolve(definitions, views=views), self._path)

    async def _is_in_main_database(self, view: View) -> bool:
        main = self._store.db
        destination = await self._store.databases.of(view.destination)
        near = await retry(lambda: main.describe_table(view.name))
        far = await retry(lambda: destination.describe_table(view.name))
        return near is not None and far is not None and (main.name, near.identity) == (destination.name, far.identity)

    async def _parked(self, course: Course, views: Collection[str]) -> CaughtUp:
        parked: list[ParkedKey] = []
        for view in (each for name, each in course.snapshot.definitions.views.items() if name in views):
            try:
                table = ParkedTable(await self._store.beside(view), view.name)
            except ConfigError:
                if course.snapshot.is_foreign(view.name):
                    continue  # A later deploy has added its DESTINATION.
                raise
            parked += await retry(functools.partial(table.listed, _LISTED_PARKED_KEYS))
        return CaughtUp(tuple(parked))
