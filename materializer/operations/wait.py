"""`caught_up` and `sync_rows`: waiting until views reflect what has been committed."""

import contextlib
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence

import anyio
import attrs

from materializer.database import Key, retry
from materializer.database.user_keys import wire_keys
from materializer.definitions.lookup import consumed_inputs, handler_named, is_reserved
from materializer.errors import ConfigError
from materializer.jobs.handler import RunningHandler
from materializer.jobs.supervisor import NotOwner
from materializer.language.syntax import Definitions, View
from materializer.operations.connection import Connection
from materializer.operations.wait_order import (
    ViewOrder,
    check_input,
    gained_views,
    inputs_to_wait_for,
    outdates_a_wait,
    views_reading,
)
from materializer.planning.dependencies import tables_read
from materializer.planning.schema import Table
from materializer.store.parked import ParkedKey, ParkedTable
from materializer.store.requests import Action, Request
from materializer.tasks import gather, unless

_LISTED_PARKED_KEYS = 1000
_INPUTS_SECONDS = 3


@attrs.frozen
class CaughtUp:
    """The result of a wait. `parked` has the keys whose rows could not be written, up to 1000 of each view."""

    parked: tuple[ParkedKey, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.parked


class Waits:
    """The waits of one connection. Each goes on through any outage, so its caller sets a time limit."""

    def __init__(self, connection: Connection) -> None:
        self._store = connection.resources.store
        self._path = self._store.db.path
        self._barriers = connection.resources.barriers
        self._dictionary_consumer = connection.resources.settings.dict_consumer
        self._jobs = connection.jobs
        self._owners = connection.owners
        self._deployment = connection.deployment

    async def for_handlers(self, names: Sequence[str], *, prefer_own: bool) -> CaughtUp:
        """Waits for these handlers, or with none for all. With `prefer_own`, those of this process come first."""
        definitions = await self._deployment.definitions_to_wait_by()
        own = await self._deployment.own_handlers(definitions.handlers) if prefer_own else None
        if own == []:
            return CaughtUp()
        chosen = [handler_named(definitions, name) for name in own or names if not is_reserved(name)]
        return await self.for_views(
            definitions, [view for each in chosen or definitions.handlers.values() for view in each.views]
        )

    async def for_views(self, definitions: Definitions, views: Iterable[str]) -> CaughtUp:
        """Waits for these views, and for those that they read."""
        order = await self._order(definitions)
        wanted = order.with_upstream(views)
        for some in order.by_level(wanted):
            await self.level_with_sources(definitions, some)
        now = await self._deployment.definitions_to_wait_by()
        if outdates_a_wait(definitions, now, self._path):
            return await self.for_views(now, wanted.intersection(now.views) | gained_views(definitions, now, wanted))
        return await self._parked([view for name, view in definitions.views.items() if name in wanted])

    async def for_rows(self, table: str, keys: Sequence[object]) -> CaughtUp:
        """Waits for what depends on some rows of a table. An owner in this process need not wait for the feeds."""
        return await self._for_rows(await self._deployment.definitions_to_wait_by(), table, keys)

    async def _for_rows(self, definitions: Definitions, table: str, keys: Sequence[object]) -> CaughtUp:
        direct = views_reading(definitions, table, self._path)
        order = await self._order(definitions)
        affected = order.with_downstream(direct)
        if not (converted := wire_keys(await self._describe(table), keys)):
            return CaughtUp()
        through_feeds = {view for view in affected if order.upstream[view] & affected}
        may_have_parked: list[str] = []
        for handler in definitions.handlers.values():
            for view in through_feeds.intersection(handler.views):
                for source in order.upstream[view] & affected:
                    check_input(handler, source, [view], self._path)
            if views := direct.intersection(handler.views):
                if not await self._reconcile_here(handler.name, table, converted):
                    check_input(handler, table, views, self._path)
                    through_feeds |= views
                if not self._has_nothing_parked(handler.name):
                    may_have_parked += sorted(views)
        for some in order.by_level(through_feeds):
            await self.level_with_sources(definitions, some)
        if through_feeds:
            now = await self._deployment.definitions_to_wait_by()
            if outdates_a_wait(definitions, now, self._path):
                return await self._for_rows(now, table, keys)
        names = dict.fromkeys([*may_have_parked, *sorted(through_feeds)])
        return await self._parked([definitions.views[name] for name in names])

    async def _describe(self, table: str) -> Table:
        path = self._path(table)
        known = (handler.plan.tables.get(path) for handler in self._jobs.running_handlers.values())
        described = next(filter(None, known), None) or await retry(lambda: self._store.db.describe_table(path))
        if described is None:
            raise ConfigError(f"There is no table {table}")
        return described

    async def _reconcile_here(self, handler: str, table: str, keys: Sequence[Key]) -> bool:
        """Has this process reconcile what depends on the rows. False if it is not the owner, or cannot find that."""

        async def sync_rows(running: RunningHandler) -> bool:
            return await running.sync_rows(self._path(table), keys)

        if job := await self._jobs.owning(handler):
            with contextlib.suppress(NotOwner):
                return await job.supervisor.with_work(sync_rows)
        return False

    def _has_nothing_parked(self, handler: str) -> bool:
        """Whether this process knows that without a read."""
        running = self._jobs.running_handlers.get(handler)
        return running is not None and all(view.parking.is_empty for view in running.views.values())

    async def level_with_sources(self, definitions: Definitions, views: Collection[str]) -> None:
        """Waits until these views reflect their own sources: first for the feeds, then for the deferred work."""
        while True:
            running, due = await self._as_running(definitions, views)
            replaced = functools.partial(self._until_feeds_are_replaced, running)
            if await unless(replaced, functools.partial(self.for_feeds, running, views)):
                break
        await gather(
            self._owners.ask(name, Request(Action.FINISH_DEFERRED_WORK, some)) for name, some in due.items() if some
        )

    async def _as_running(
        self, definitions: Definitions, views: Collection[str]
    ) -> tuple[dict[str, Definitions], dict[str, tuple[str, ...]]]:
        """For each handler of these views: the definitions that it runs, and the views that are due from it."""
        running = {}
        due = {}
        for name, handler in definitions.handlers.items():
            if some := [view for view in handler.views if view in views]:
                running[name], due[name] = await self._deployment.as_running(name, some)
                if len(due[name]) < len(some):
                    # Only then can a view that has moved be told from one that is gone.
                    await self._deployment.until_starts_end()
        return running, due

    async def for_feeds(self, handlers: Mapping[str, Definitions], views: Collection[str]) -> None:
        """Waits until the feeds that these views read are committed up to now. `handlers` has what each one runs."""
        await retry(self._store.ensure_tables)
        await self._barriers.consumers_pass_now(
            inputs_to_wait_for(handlers, views, self._path, self._dictionary_consumer)
        )

    async def _until_feeds_are_replaced(self, handlers: Mapping[str, Definitions]) -> None:
        """Returns once a handler has started again on other feeds, since nobody then commits in the old ones."""
        while True:
            await anyio.sleep(_INPUTS_SECONDS)
            for name, before in handlers.items():
                now, _ = await self._deployment.as_running(name, ())
                read_before = consumed_inputs(before.handlers[name], self._dictionary_consumer)
                read_now = consumed_inputs(now.handlers[name], self._dictionary_consumer)
                if not read_before.items() <= read_now.items():
                    return

    async def _order(self, definitions: Definitions) -> ViewOrder:
        """The order of the views. A DESTINATION may be the main database under other credentials, and so feed views."""
        views = dict(definitions.views)
        read = {table for view in views.values() for table in tables_read(view, self._path)}
        for view in definitions.views.values():
            if view.destination and self._path(view.name) in read and await self._is_in_main_database(view):
                views[view.name] = attrs.evolve(view, destination=None)
        return ViewOrder.of(attrs.evolve(definitions, views=views), self._path)

    async def _is_in_main_database(self, view: View) -> bool:
        main = self._store.db
        destination = await self._store.databases.of(view.destination)
        near = await retry(lambda: main.describe_table(view.name))
        far = await retry(lambda: destination.describe_table(view.name))
        return near is not None and far is not None and (main.name, near.identity) == (destination.name, far.identity)

    async def _parked(self, views: Iterable[View]) -> CaughtUp:
        parked: list[ParkedKey] = []
        for view in views:
            table = ParkedTable(await self._store.beside(view), view.name)
            parked += await retry(functools.partial(table.listed, _LISTED_PARKED_KEYS))
        return CaughtUp(tuple(parked))
