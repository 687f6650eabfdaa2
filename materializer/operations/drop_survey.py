"""What `drop` reads before it changes anything: which views are meant, what stands in the way, and what they use."""

import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import anyio
import attrs

from materializer.database import TransientError
from materializer.deployment import machine
from materializer.deployment.machine import Deployment, Facts, Proposer, Script, ViewState
from materializer.deployment.stored import FileScripts, StoredDeployment, ViewAddress, place_of
from materializer.deployment.table import Observed, no_event, preview, read_deployment
from materializer.errors import ConfigError, DatabaseError, DefinitionError
from materializer.jobs.owners import OwnerState
from materializer.language import fingerprint
from materializer.language.syntax import Definitions, Handler, View
from materializer.operations.connection import Connection
from materializer.operations.deliveries import deliveries_by_place, removal_advice
from materializer.operations.drop_decision import Needs
from materializer.planning.dependencies import tables_read
from materializer.planning.findings import suggestion_or_choices
from materializer.planning.schema_objects import SchemaObject
from materializer.planning.used_indexes import used_indexes
from materializer.rebuild.table import RebuildTable
from materializer.store.drops import Drop, FeedUse, UnfinishedDrops
from materializer.store.handlers import HandlerTable
from materializer.store.scripts import parse_if_known
from materializer.store.views import ViewStore
from materializer.tasks import Polling

_SILENT_OWNER_SECONDS = 10


@attrs.frozen(kw_only=True)
class DropSurvey:
    """The drops that some names come to.

    Attributes:
        already_dropped: The names of the views of which nothing is left to do.
        undeployed: By place, the fingerprint of each view that only the file has.
        after: The deployment without the views.
    """

    drops: Sequence[Drop]
    already_dropped: Sequence[str]
    undeployed: Mapping[str, str]
    after: Deployment
    needs: Needs

    @property
    def handlers(self) -> list[str]:
        return list(dict.fromkeys(name for drop in self.drops for name in drop.handlers))

    @property
    def emptied_handlers(self) -> list[str]:
        return [name for name in self.handlers if name in self.after.scripts and not _has_views(self.after, name)]


def after_drops(old: Deployment, places: Iterable[str], undeployed: Mapping[str, str]) -> Deployment:
    """The event of a drop. A definition that only a file has is retired too, so that the file does not bring it."""
    for place in places:
        if place in undeployed:
            old = machine.observed(old, place, Facts(retired=(undeployed[place],)))
        old = machine.dropped(old, place)
    return old


def _has_views(state: Deployment, handler: str) -> bool:
    return bool(state.scripts[handler].views or state.kept_by(handler))


def _deployed(view: ViewState) -> list[str]:
    """A view's definitions, but for those that only wait in a file."""
    if view.built is None and view.keeper:
        return view.live
    return [*filter(None, [view.built]), *(each.fingerprint for each in view.queue if each.source is not Proposer.FILE)]


def _check_is_undelivered(drop: Drop, deliveries: tuple[str, ...]) -> None:
    """Even if the table is kept: its receiver would go stale with no sign."""
    if deliveries:
        raise ConfigError(
            f"{drop.name} is delivered by {', '.join(deliveries)}: take that out of your code,"
            f" and run {removal_advice(deliveries)} first"
        )


class Surveyor:
    """The maker of surveys. It writes nothing, and raises ConfigError if the views may not be dropped."""

    def __init__(self, connection: Connection, file: Definitions) -> None:
        self._resources = connection.resources
        self._owners = connection.owners
        self._store = connection.resources.store
        self._path = self._store.db.path
        self._file = file

    async def survey(self, names: Sequence[str]) -> DropSurvey:
        stored = await read_deployment(self._store)
        addresses = dict([await self._find(name, stored) for name in names])
        observed = await preview(self._store, no_event, FileScripts({}, addresses, {}), places=stored.addresses)
        unfinished = await UnfinishedDrops(self._store).read()
        state = observed.state
        drops = [
            (await self._drop_of(observed, place, address)).after(unfinished.get(place))
            for place, address in addresses.items()
            if place in unfinished or not state.view(place).is_dropped
        ]
        places = [drop.place for drop in drops]
        in_file = {place_of(view, self._path): fingerprint(view) for view in self._file.views.values()}
        undeployed = {place: in_file[place] for place in places if place in in_file and not state.view(place).live}
        after = after_drops(state, places, undeployed)
        first_release = await self._run_by_first_release()
        delivered = await deliveries_by_place(self._store)
        for drop in drops:
            _check_is_undelivered(drop, delivered.get(drop.place, ()))
            await self._check_owners(drop, first_release)
            await self._check_is_unread(drop, observed.stored, after, first_release)
        return DropSurvey(
            drops=drops,
            already_dropped=[address.name for place, address in addresses.items() if place not in places],
            undeployed=undeployed,
            after=after,
            needs=await self._needs(drops, observed.stored, after, first_release),
        )

    async def _find(self, name: str, stored: StoredDeployment) -> tuple[str, ViewAddress]:
        """The place and the address of a view, given its name or its place."""
        known = {
            place_of(view, self._path): ViewAddress(view.name, view.destination) for view in self._file.views.values()
        }
        known |= stored.addresses
        if name in known:
            return name, known[name]
        found = [place for place, address in known.items() if name == address.name or self._path(name) == place]
        deployed = [place for place in found if place in stored.addresses]
        found = [place for place in deployed if not stored.state.view(place).is_dropped] or deployed or found
        if len(found) > 1 and not stored.state.view(found[0]).is_dropped:
            raise ConfigError(f"Several views are named {name}: give one of {', '.join(map(repr, found))}")
        if found:
            unfinished = await UnfinishedDrops(self._store).read()
            place = next((each for each in found if each in unfinished), found[0])
            return place, known[place]
        if (await ViewStore(self._store.main, name).read()).record:  # The first release has let go of it.
            return self._path(name), ViewAddress(name, None)
        names = sorted({address.name for place, address in known.items() if not stored.state.view(place).is_dropped})
        raise ConfigError(f"There is no view {name}.{suggestion_or_choices(name, names, 'views')}")

    async def _drop_of(self, observed: Observed, place: str, address: ViewAddress) -> Drop:
        if error := observed.unreachable.get(place):
            raise error
        state = observed.state
        view = state.view(place)
        old_tables = await self._old_tables(address, view)
        record = observed.observations[place].row.record
        texts = [observed.stored.texts[each] for each in view.live]
        if record:
            texts += [each.text for each in record.replaced]
        scripts = list(filter(None, [await parse_if_known(text) for text in texts]))
        views = self._definitions_of(place, scripts)
        indexes = {index for each in views for index in await self._indexes(each) or ()}
        handlers = {view.keeper, view.last_keeper, record.handler if record else None, state.lister(place)}
        return Drop(
            place=place,
            name=address.name,
            destination=address.destination,
            handlers=tuple(sorted(filter(None, handlers))),
            sources=tuple(sorted({path for each in views for path in tables_read(each, self._path)})),
            inputs=tuple(sorted(self._inputs_of(place, state, scripts))),
            indexes=tuple(sorted(indexes, key=repr)),
            old_tables=old_tables,
            skips_deletes=any(each.skip_deletes for each in views),
        )

    async def _old_tables(self, address: ViewAddress, view: ViewState) -> tuple[str, ...]:
        """The paths of the tables that the view's swaps have put aside. It refuses while a rebuild is under way."""
        tables = self._store.tables_in(await self._store.databases.of(address.destination))
        row = (await RebuildTable(tables).rows()).get(tables.db.path(address.name))
        if row is None:
            return ()
        if row.rebuild.is_active and not view.is_dropped:
            advice = f"wait for it, or run `materializer rebuild cancel {address.name}`"
            raise ConfigError(f"A rebuild of {address.name} is under way: {advice}")
        return tuple(map(tables.db.path, [*(old.name for old in row.rebuild.olds), *row.rebuild.discarded]))

    def _definitions_of(self, place: str, scripts: Iterable[Definitions]) -> list[View]:
        """All that the view has had in these stored scripts, or else the file's."""
        stored = [each for script in scripts for each in script.views.values()]
        return stored or [each for each in self._file.views.values() if place_of(each, self._path) == place]

    def _inputs_of(self, place: str, state: Deployment, scripts: Iterable[Definitions]) -> set[FeedUse]:
        """The feeds that the view has read by these stored scripts, or that a handler's script gives it."""
        listing = [*state.scripts.values(), *state.offers]
        if not state.view(place).live:
            listing += FileScripts.of(self._file, self._path).scripts.values()
        read = {use for script in scripts for handler in script.handlers.values() for use in self._uses(handler)}
        return read | {use for script in listing if place in script.views for use in self._script_uses(script, place)}

    def _use(self, handler: str, consumer: str, table: str, feed: str, batch: bool) -> FeedUse:
        consumer = self._resources.settings.dict_consumer if batch else consumer
        return FeedUse(handler, self._path(table), table, feed, consumer, batch)

    def _uses(self, handler: Handler) -> list[FeedUse]:
        return [self._use(handler.name, handler.consumer, each.table, each.feed, each.batch) for each in handler.inputs]

    def _script_uses(self, script: Script, place: str | None = None) -> Iterator[FeedUse]:
        """All of a script's inputs, or those that one view reads or that no view does."""
        for each in script.inputs:
            if place is None or place in each.read_by or not each.read_by:
                yield self._use(script.handler, script.consumer, each.table, each.feed, each.batch)

    async def _indexes(self, view: View) -> set[SchemaObject] | None:
        """The indexes that a definition reads, or None if it cannot be planned."""
        try:
            inspection = await self._resources.inspector().inspect(Definitions({view.name: view}, {}))
        except (ConfigError, DefinitionError, DatabaseError) as error:
            if isinstance(error, TransientError) and not view.destination:
                raise
            return None
        plan = inspection.plans.get(view.name)
        return used_indexes(plan) if plan else None

    async def _run_by_first_release(self) -> dict[str, Definitions]:
        """By handler, the script of each owner that runs its own file."""
        table = HandlerTable(self._store)
        scripts = {}
        for name, row in (await table.read()).items():
            if row.report and not row.report.follows_deployment and await table.is_running(name, row):
                scripts[name] = await parse_if_known(row.definitions) or Definitions({}, {})
        return scripts

    async def _check_owners(self, drop: Drop, first_release: Mapping[str, Definitions]) -> None:
        for name, script in first_release.items():
            if any(place_of(view, self._path) == drop.place for view in script.views.values()):
                raise ConfigError(
                    f"The handler {name} keeps {drop.name}, and its owner is of an older release, which would not"
                    " let go of it: upgrade or stop that process first"
                )
        for name in drop.handlers:
            with anyio.move_on_after(_SILENT_OWNER_SECONDS) as limit:  # An owner that is starting reports soon.
                async for _ in Polling():
                    if await self._owners.state(name) is not OwnerState.SILENT:
                        break
            if limit.cancelled_caught:
                raise ConfigError(
                    f"The handler {name} of {drop.name} is held by a process that takes no requests."
                    " If that is the Java tool, stop it first"
                )

    async def _check_is_unread(
        self, drop: Drop, stored: StoredDeployment, after: Deployment, first_release: Mapping[str, Definitions]
    ) -> None:
        if drop.destination:  # Sources are in the main database.
            return
        texts = [stored.texts[each] for view in after.views.values() for each in _deployed(view)]
        scripts = [*first_release.values(), *filter(None, [await parse_if_known(text) for text in texts])]
        views = (view for script in scripts for view in script.views.values())
        if readers := sorted({view.name for view in views if drop.place in tables_read(view, self._path)}):
            raise ConfigError(f"{drop.name} is read by {', '.join(readers)}: drop them together, or change that first")
        for name, script in after.scripts.items():
            if _has_views(after, name) and any(self._path(each.table) == drop.place for each in script.inputs):
                raise ConfigError(f"The handler {name} has an INPUT on {drop.name}: deploy a file without that first")

    async def _needs(
        self,
        drops: Collection[Drop],
        stored: StoredDeployment,
        after: Deployment,
        first_release: Mapping[str, Definitions],
    ) -> Needs:
        in_force = [script for name, script in after.scripts.items() if _has_views(after, name)]
        inputs = {use for script in (*in_force, *after.offers) for use in self._script_uses(script)}
        scripts = list(first_release.values())
        texts = {stored.texts[each]: view.keeper for view in after.views.values() for each in view.live}
        unreadable = []
        for text, keeper in texts.items():
            if (script := await parse_if_known(text)) is None:
                unreadable.append(text)
                continue
            scripts.append(script)
            if keeper in after.scripts:  # It brings its inputs along to a handler that it was not written for.
                as_kept = functools.partial(attrs.evolve, name=keeper, consumer=after.scripts[keeper].consumer)
                inputs |= {use for handler in script.handlers.values() for use in self._uses(as_kept(handler))}
        inputs |= {use for script in scripts for handler in script.handlers.values() for use in self._uses(handler)}
        sources = {path for drop in drops for path in drop.sources}
        indexes: set[SchemaObject] = set()
        unplanned: set[str] = set()
        for view in (view for script in scripts for view in script.views.values()):
            if tables := sources & {*tables_read(view, self._path), place_of(view, self._path)}:
                used = await self._indexes(view)
                indexes |= used or set()
                unplanned |= tables if used is None else set()
        return Needs(
            inputs=frozenset(inputs),
            indexes=frozenset(indexes),
            unplanned=frozenset(unplanned),
            texts=tuple(texts),
            unreadable=tuple(unreadable),
        )
