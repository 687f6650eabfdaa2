"""`caught_up` and `sync_rows`: waiting until views reflect what has been committed."""

import contextlib
import functools
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence

import anyio
import attrs

from materializer.database import retry
from materializer.database.user_keys import wire_keys
from materializer.definitions.lookup import handler_named, is_reserved
from materializer.deployment.snapshot import Snapshot
from materializer.deployment.stored import ViewAddress, place_of
from materializer.deployment.table import read_deployment
from materializer.errors import ConfigError, MaterializerError
from materializer.jobs.synced_rows import TableKeys
from materializer.language.syntax import Handler, Input, View
from materializer.operations.connection import Connection
from materializer.operations.wait_course import Course, views_for_rows
from materializer.operations.wait_order import ViewOrder, inputs_to_wait_for, views_reading
from materializer.operations.wait_rows import RowSync
from materializer.planning.dependencies import tables_read
from materializer.planning.schema import Table
from materializer.store.parked import ParkedKey, ParkedTable
from materializer.store.requests import Action, Request
from materializer.tasks import Polling, gather, unless

LISTED_PARKED_KEYS = 1000
_LOOK_AGAIN_SECONDS = 3


@attrs.frozen
class CaughtUp:
    """The result of waiting for views.

    Attributes:
        parked: The keys whose rows could not be written, up to 1,000 of each view. Those rows may be wrong. After a
            wait for a delivery, also the keys that its receiver refuses.
    """

    parked: tuple[ParkedKey, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether no key is parked."""
        return not self.parked


Look = tuple[Snapshot, ViewOrder]
Plot = Callable[[Snapshot, ViewOrder], Course]
"""Gives a wait's course by a snapshot."""


class Waits:
    """The maker of one wait. It goes on through any outage, so its caller sets a time limit.

    A wait reads a snapshot, lets the views settle, and reads another. If a view has meanwhile moved, or come to read
    other feeds, it begins again. `awaited` has the views that it has not yet seen settle,
    each with why nobody keeps it, if nobody does. Waits that overlap merge their reads and their requests.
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
        self._has_file = connection.resources.source.is_configured
        self._sees_all = False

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

    async def for_table(self, address: ViewAddress) -> CaughtUp:
        """Waits for the view that has this table, if any has, and for all that it reads, whoever has defined them."""
        place = place_of(address, self._path)

        def plot(snapshot: Snapshot, order: ViewOrder) -> Course:
            views = [view for view in snapshot.addresses if snapshot.place(view) == place]
            return Course.of(snapshot, order.with_upstream(views), are_named=True)

        course = None
        if self._has_file and place in (await self._look())[0].scripts.addresses:  # It may be yet to be deployed.
            course = await self._wait(plot, self._settle_all)
        async for _ in Polling():
            stored = await retry(lambda: read_deployment(self._store))
            if place not in stored.addresses or stored.state.view(place).is_dropped:
                break
            with self._seeing_all():
                if views := plot(*await self._look()).views.keys():
                    if course is None or not course.views.keys() >= views:
                        course = await self._wait(plot, self._settle_all)
                    break
            self.awaited[address.name] = "its handler has never run"
        return await self._parked(course, course.views) if course else CaughtUp()

    @contextlib.contextmanager
    def _seeing_all(self) -> Iterator[None]:
        """While the block runs, snapshots have every deployed view, and not only those in sight of the file."""
        self._sees_all = True
        try:
            yield
        finally:
            self._sees_all = False

    async def for_rows(self, table: str, keys: Sequence[object], views: Collection[str] | None = None) -> CaughtUp:
        """Waits for what depends on some rows of a table, in these views or in all."""
        may_have_parked: set[str] = set()

        def plot(snapshot: Snapshot, order: ViewOrder) -> Course:
            awaited, sources = views_for_rows(snapshot, order, table, views)
            tables = {self._path(table), *map(self._path, sources)}
            return Course.of(snapshot, awaited, tables, are_named=views is not None)

        async def settle(course: Course, order: ViewOrder) -> None:
            nonlocal may_have_parked
            may_have_parked = await self._settle_rows(RowSync(self._owners, course, order, rows), table)

        first_look = await self._recent_look(plot)  # An unknown table is refused with a hint at those that views read.
        described = await self._describe(table)
        rows = TableKeys.of(described, wire_keys(described, keys))
        if not rows.keys:
            return CaughtUp()
        return await self._parked(await self._wait(plot, settle, first_look), may_have_parked)

    async def _look(self) -> Look:
        sees_all = self._sees_all

        async def look() -> Look:
            snapshot = await (self._snapshots.read_all() if sees_all else self._snapshots.read(trusts_local=True))
            return snapshot, await self._order(snapshot)

        return await retry(lambda: self._store.merger.result(("snapshot for waits", sees_all), look))

    async def _recent_look(self, plot: Plot) -> Look:
        """The last snapshot, if all is well by it. It is a good enough start, since a wait ends with a fresh one."""
        if snapshot := self._snapshots.latest:
            with contextlib.suppress(ConfigError):
                look = snapshot, await self._order(snapshot)
                if not plot(*look).not_kept():
                    return look
        look = await self._look()
        plot(*look)
        return look

    async def _wait(
        self, plot: Plot, settle: Callable[[Course, ViewOrder], Awaitable[None]], look: Look | None = None
    ) -> Course:
        """Returns the course by which the views have settled. The first attempt goes by `look`, if there is one."""
        async for _ in Polling():
            snapshot, order = look or await self._look()
            look = None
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
        for level in order.by_level(set(course.views)):
            await self._settle_through_feeds(course, level)

    async def _settle_through_feeds(self, course: Course, level: Collection[str]) -> None:
        """Waits for the feeds of one level's views, and then for the work that their owners have deferred."""

        async def finish_deferred_work(name: str, views: tuple[str, ...]) -> None:
            request = Request(Action.FINISH_DEFERRED_WORK, views)
            await self._store.merger.result((name, request), lambda: self._owners.ask(name, request))

        await self._for_inputs(course.inputs(level, self._dictionary_consumer))
        await gather(finish_deferred_work(*each) for each in course.by_handler(level).items())
        for view in level:
            self.awaited.pop(view, None)

    async def _settle_rows(self, sync: RowSync, table: str) -> set[str]:
        """Returns the views that may have parked keys."""
        course = sync.course
        direct = views_reading(course.snapshot.definitions, table, self._path)
        for view in course.views:
            for source in sync.changed_sources(view):
                course.check_input(source, [view])
        through_feeds: set[str] = set()
        for level in sync.order.by_level(set(course.views)):
            left = await sync.sync_level(level)
            for view in level - left:
                self.awaited.pop(view, None)
            if left:
                course.check_input(table, (left & direct) - sync.given_the_rows)
                await self._settle_through_feeds(course, left)
                through_feeds |= left
        return sync.may_have_parked | through_feeds

    async def _describe(self, table: str) -> Table:
        db = self._store.db
        path = self._path(table)
        known = (handler.plan.tables.get(path) for handler in self._jobs.running_handlers.values())
        described = next(filter(None, known), None) or await retry(lambda: self._store.describe_table(db, path))
        if described is None:
            raise ConfigError(f"There is no table {table}")
        return described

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
            listing = functools.partial(table.listed, LISTED_PARKED_KEYS)
            parked += await retry(functools.partial(self._store.merger.result, ("parked", view.name), listing))
        return CaughtUp(tuple(parked))
