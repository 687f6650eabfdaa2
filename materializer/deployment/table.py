"""Reading and changing the stored deployment. Each event is applied to a fresh observation, in one transaction."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping

import attrs

from materializer.deployment import machine
from materializer.deployment.facts import Observation, ObservedRows
from materializer.deployment.machine import Deployment
from materializer.deployment.stored import FileScripts, StoredDeployment, ViewAddress
from materializer.errors import ConfigError, DatabaseError, MaterializerError
from materializer.language.syntax import Definitions, View
from materializer.store import channels
from materializer.store.documents import Revision
from materializer.store.handlers import HandlerRow, HandlerTable
from materializer.store.schema import check_format
from materializer.store.scripts import parse_if_known
from materializer.store.store import Store
from materializer.store.stored_json import from_json, to_json
from materializer.tasks import gather

Event = Callable[[Deployment], Deployment]

NO_FILE = FileScripts({}, {}, {})


@attrs.frozen
class Observed:
    """The deployment after an event, with what was read of the views that it concerns, by their places.

    `unreachable` has the error of each view whose destination could not be asked.
    """

    stored: StoredDeployment
    observations: Mapping[str, Observation]
    unreachable: Mapping[str, MaterializerError]

    @property
    def state(self) -> Deployment:
        return self.stored.state

    def reachable_views(self, handler: str) -> list[ViewAddress]:
        return [self.stored.addresses[place] for place in self.state.kept_by(handler) if place not in self.unreachable]


@functools.lru_cache(maxsize=4)
def decoded(revision: Revision) -> StoredDeployment:
    return from_json(revision.text, StoredDeployment) if revision.text else StoredDeployment()


async def read_deployment(store: Store, rows: Mapping[str, HandlerRow] | None = None) -> StoredDeployment:
    """The deployment as it was last changed, with no look at the views' rows. `rows` spares reading `handlers`."""
    return await _with_imports(store, await store.deployment.read(), rows)


async def kept_views(store: Store) -> dict[str, View]:
    """The built definition of each view that a handler keeps, by name, as far as this release can read it."""
    stored = await read_deployment(store)
    near = [place for place, address in stored.addresses.items() if address.destination is None]
    observed = await preview(store, no_event, places=near)
    views: dict[str, View] = {}
    for state in observed.state.views.values():
        if state.keeper and state.built and (script := await parse_if_known(observed.stored.texts[state.built])):
            views |= script.views
    return views


async def preview(
    store: Store,
    event: Event,
    file: FileScripts = NO_FILE,
    *,
    handlers: Collection[str] = (),
    places: Iterable[str] = (),
) -> Observed:
    """What `change` would come to. It writes nothing."""
    return await _applied(store, await store.deployment.read(), event, file, handlers, tuple(places), {})


async def change(
    store: Store,
    event: Event,
    file: FileScripts = NO_FILE,
    *,
    handlers: Collection[str] = (),
    places: Iterable[str] = (),
) -> Observed:
    """Applies an event, and stores the outcome. The control tables must exist.

    It first observes the views of the `file`, those of the `handlers`, and those in `places`.
    """
    places = tuple(places)
    revision = await store.deployment.read()
    outcome = await _applied(store, revision, event, file, handlers, places, {})
    if _is_same(outcome.stored, revision):
        return outcome
    async with store.deploying:  # The jobs of one process would only make each other try again.
        while True:
            if (latest := await store.deployment.read()) != revision:
                revision = latest
                outcome = await _applied(store, revision, event, file, handlers, places, outcome.unreachable)
            if _is_same(outcome.stored, revision):
                return outcome
            if await store.deployment.replace(revision, to_json(outcome.stored)):
                break
    await store.notifier.notify_and_wait(channels.DEPLOYS)
    return outcome


async def note_file(store: Store, definitions: Definitions, handlers: Iterable[str]) -> None:
    """Tells the deployment that a service has started with these handlers of its file."""
    file = FileScripts.of(definitions, store.db.path, handlers)
    await change(store, lambda old: machine.file_seen(old, file.scripts.values()), file)


def no_event(state: Deployment) -> Deployment:
    """The event for a caller that only wants views observed."""
    return state


def _is_same(stored: StoredDeployment, revision: Revision) -> bool:
    return to_json(stored) == (revision.text or to_json(StoredDeployment()))


async def _applied(
    store: Store,
    revision: Revision,
    event: Event,
    file: FileScripts,
    handlers: Collection[str],
    places: Collection[str],
    unreachable: Mapping[str, MaterializerError],
) -> Observed:
    """The views' rows are read after the `revision`, so that one which still stands is no newer than they are."""
    stored = await _with_imports(store, revision)
    states = (stored.state, event(stored.state))
    kept = [place for state in states for handler in handlers for place in state.kept_by(handler)]
    addresses = {**stored.addresses, **file.addresses}
    concerned = {place: addresses[place] for place in (*file.addresses, *kept, *places) if place not in unreachable}
    observations, failures = await _observe(store, concerned)
    state = stored.state
    texts: dict[str, str] = {}
    for place, observation in observations.items():
        if place in state.views or observation.row.record:
            state = machine.observed(state, place, observation.facts)
            texts |= observation.texts
    stored = stored.with_state(state, texts, concerned)
    return Observed(stored.after(event, file), observations, {**unreachable, **failures})


async def _observe(
    store: Store, addresses: Mapping[str, ViewAddress]
) -> tuple[dict[str, Observation], dict[str, MaterializerError]]:
    observations: dict[str, Observation] = {}
    failures: dict[str, MaterializerError] = {}
    by_destination: dict[str | None, dict[str, ViewAddress]] = {}
    for place, address in addresses.items():
        by_destination.setdefault(address.destination, {})[place] = address

    async def observe(destination: str | None, some: Mapping[str, ViewAddress]) -> None:
        try:
            rows = await ObservedRows.read(store, destination, [address.name for address in some.values()])
        except (ConfigError, DatabaseError) as error:
            if destination is None:
                raise
            failures.update(dict.fromkeys(some, error))
            return
        for place, address in some.items():
            try:
                observations[place] = rows.of(address.name)
            except DatabaseError as damage:
                failures[place] = damage

    await gather(observe(*each) for each in by_destination.items())
    return {place: observations[place] for place in addresses if place in observations}, failures


async def _with_imports(
    store: Store, revision: Revision, rows: Mapping[str, HandlerRow] | None = None
) -> StoredDeployment:
    """The deployment, with the handlers that only the first release has run. A running or later one wins a view."""
    try:
        stored = decoded(revision)
    except DatabaseError:
        await check_format(store.main)  # A later format is no damage.
        raise
    table = HandlerTable(store)
    if rows is None:  # Every start gets here, and the scripts of all handlers are much to read.
        names = await store.merger.result("handlers with scripts", table.names_with_scripts)
        rows = await table.read() if names - stored.state.scripts.keys() else {}
    unknown = {name: row for name, row in rows.items() if row.definitions and name not in stored.state.scripts}
    running = {name for name, row in unknown.items() if len(rows) > 1 and await table.is_running(name, row)}
    for name in sorted(unknown, key=lambda name: (name in running, -unknown[name].report_age)):
        script = await parse_if_known(unknown[name].definitions)
        if script and name in script.handlers:
            file = FileScripts.of(script, store.db.path, [name])
            state = machine.imported(stored.state, file.scripts[name])
            stored = stored.with_state(state, {**file.texts, **stored.texts}, file.addresses)
    return stored
