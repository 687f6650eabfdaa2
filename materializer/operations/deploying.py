"""The step that `setup` and `apply` share: making a file the deployment, once its tables and feeds exist."""

import functools
import time
from collections.abc import Collection

from materializer.database import BRIEFLY, retry
from materializer.definitions import first_release
from materializer.deployment import machine
from materializer.deployment.assembly import as_shared
from materializer.deployment.stored import FileScripts, place_of
from materializer.deployment.table import Observed, change, read_deployment
from materializer.language import fingerprint
from materializer.language.syntax import Definitions
from materializer.logs import log
from materializer.planning.dependencies import without_views
from materializer.store.handlers import HandlerTable
from materializer.store.scripts import StoredDefinition
from materializer.store.store import Store
from materializer.store.views import ViewStore


async def as_deployable(store: Store, file: Definitions) -> Definitions:
    """The file as it would run: without the views that it cannot bring back, and beside other files' views."""
    path = store.db.path
    state = (await read_deployment(store)).state
    dropped = [
        name
        for name, view in file.views.items()
        if machine.stays_dropped(state.view(place_of(view, path)), fingerprint(view))
    ]
    for name in dropped:
        log.warning("view %s: it has been dropped, and comes back only by `apply --allow-rollback`", name)
    return as_shared(without_views(file, dropped, path), state, path)


async def deploy(
    store: Store, file: Definitions, *, is_apply: bool = False, revives: bool = False, rebuilt: Collection[str] = ()
) -> Observed:
    """Deploys all of a file's handlers, under the setup lock. The options are a `Deploy`'s, with views by name."""
    scripts = FileScripts.of(file, store.db.path)
    stored = await read_deployment(store)
    state = stored.state
    names = {address.name for address in scripts.addresses.values()}
    leaving = {
        keeper
        for script in scripts.scripts.values()
        for place in script.views
        if (keeper := state.view(place).keeper) and keeper != script.handler
    }
    event = machine.Deploy(
        scripts=list(scripts.scripts.values()),
        is_apply=is_apply,
        revives=revives,
        rebuilt={place_of(file.views[name], store.db.path) for name in rebuilt},
        displaced=[
            place for place, each in stored.addresses.items() if each.name in names and state.view(place).keeper
        ],
        unattended={name for name in leaving if await store.lock_holder(name) is None},
    )
    observed = await change(store, lambda old: machine.deployed(old, event), scripts)
    handlers = HandlerTable(store)
    for name in scripts.scripts.keys() - (await handlers.read()).keys():
        await retry(functools.partial(handlers.add, name), BRIEFLY)
    for place in scripts.addresses:
        if error := observed.unreachable.get(place):
            raise error
        if place not in event.rebuilt and not observed.state.view(place).is_dropped:
            await _copy_for_first_release(store, scripts, observed, place)
    return observed


async def _copy_for_first_release(store: Store, scripts: FileScripts, observed: Observed, place: str) -> None:
    address = scripts.addresses[place]
    wanted = scripts.fingerprints[place]
    row = observed.observations[place].row
    if request := first_release.request_for(StoredDefinition(scripts.texts[wanted], wanted), row, time.time()):
        await ViewStore(store.tables_in(await store.databases.of(address.destination)), address.name).set(
            wanted=request
        )
    if row.is_built_otherwise(wanted):
        log.info("view %s: its new definition will be adopted, with a scan", address.name)
