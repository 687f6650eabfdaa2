"""An operator's controls: pause and resume, scans, and parked keys. Each returns once it has taken effect."""

from collections.abc import Callable

from materializer.database import BRIEFLY, retry
from materializer.definitions.choice import choose_for_command
from materializer.definitions.lookup import DICTIONARY_JOB, handler_named
from materializer.errors import ConfigError, MaterializerError
from materializer.jobs.kinds import Mode
from materializer.jobs.owners import OwnerState
from materializer.jobs.snapshots import Snapshots
from materializer.language.syntax import Definitions
from materializer.operations import deliveries
from materializer.operations.connection import Connection
from materializer.operations.status_model import ScanStatus, scan_status
from materializer.store.deliveries import Delivery, DeliveryTable
from materializer.store.handlers import HandlerTable
from materializer.store.parked import ParkedKey, ParkedTable
from materializer.store.requests import Action, Request
from materializer.store.store import Store
from materializer.store.views import view_store
from materializer.tasks import Polling


def check_rate(rate: float | None) -> None:
    if rate is not None and (isinstance(rate, bool) or not isinstance(rate, int) or rate < 1):
        raise ConfigError(f"A rate is a whole number of rows a second, at least 1, not {rate!r}")


async def set_paused(connection: Connection, name: str, paused: bool) -> None:
    store = connection.resources.store
    owners = connection.owners

    async def find_handler() -> None:
        if name != DICTIONARY_JOB:
            handler_named(await connection.snapshots.definitions(), name)

    if delivery := await deliveries.delivery_meant(store, name, find_handler):
        name = delivery.job
    await store.ensure_tables()
    await retry(lambda: HandlerTable(store).set_paused(name, paused), BRIEFLY)
    request = Request(Action.PAUSE if paused else Action.RESUME)
    any_owner = (OwnerState.WORKING, OwnerState.STUCK, OwnerState.SILENT)
    await owners.while_in(name, any_owner, lambda: owners.ask(name, request))


async def _runnable_handler(connection: Connection, view: str) -> tuple[Definitions, str]:
    """The definitions and the name of a view's handler. If it would have to run here, it must be able to."""
    resources = connection.resources
    snapshot, name = await connection.snapshots.with_keeper(view)
    if await connection.owners.state(name) is OwnerState.NOBODY:
        (await choose_for_command(resources.store, resources.inspector(), snapshot.file, name)).check_can_run(view)
    await resources.store.ensure_tables()
    return snapshot.definitions, name


async def ask_about(connection: Connection, view: str, action: Action, rate: int | None = None) -> int:
    """Has the view's owner serve a request, or serves it under the handler's lock if there is none."""
    definitions, name = await _runnable_handler(connection, view)
    async with connection.owners.ensuring(definitions, name, Mode.WRITES_ONLY):
        return await connection.owners.ask(name, Request(action, (view,), rate))


async def scan(
    connection: Connection, view: str, rate: int | None, progress: Callable[[ScanStatus], object] | None
) -> None:
    """Starts a scan, and waits for its end."""
    definitions, name = await _runnable_handler(connection, view)
    stored = await view_store(connection.resources.store, definitions.views[view])
    async with connection.owners.ensuring(definitions, name, Mode.COMMAND, scan_rate=rate) as had_no_owner:
        # A scan that nobody was running is one that was interrupted: go on with it.
        number = await connection.owners.ask(name, Request(Action.START_SCAN, (view,), rate, join=had_no_owner))
        async for _ in Polling():
            scans = (await retry(stored.read)).scans
            if scans.finished >= number:
                return
            if scans.stopped or not scans.awaits(number):
                raise MaterializerError(f"The scan of {view} was stopped")
            if progress and (status := scan_status(scans, connection.resources.settings.scan_rate)):
                progress(status)


async def _delivery_or_view(connection: Connection, name: str) -> Delivery | None:
    store = connection.resources.store
    return await deliveries.delivery_meant(store, name, lambda: connection.snapshots.with_keeper(name))


async def list_parked(connection: Connection, name: str | None, limit: int) -> list[ParkedKey]:
    """The parked keys of one view or delivery, or of all, up to `limit` of each."""
    resources = connection.resources
    table = DeliveryTable(resources.store.main)
    if name is not None:
        if delivery := await _delivery_or_view(connection, name):
            return await table.parked(delivery, limit)
        return await parked_keys(resources.store, connection.snapshots, name, limit)
    stored = await table.read()
    found: list[ParkedKey] = []
    if not stored or await deliveries.snapshot_if_any(connection.snapshots, resources.source, may_lack=True):
        found += await parked_keys(resources.store, connection.snapshots, None, limit)
    for each in stored.values():
        found += await table.parked(each, limit)
    return found


async def retry_parked(connection: Connection, name: str) -> None:
    if delivery := await _delivery_or_view(connection, name):
        await deliveries.retry_parked(connection.owners, delivery)
    else:
        await ask_about(connection, name, Action.RETRY_PARKED)


async def parked_keys(store: Store, snapshots: Snapshots, view: str | None, limit: int) -> list[ParkedKey]:
    """The parked keys of one view, or of all, up to `limit` of each."""
    if view is None:
        snapshot = await snapshots.read()
        views = [each for name, each in snapshot.definitions.views.items() if not snapshot.is_anothers(name)]
    else:
        snapshot, _ = await snapshots.with_keeper(view)
        views = [snapshot.definitions.views[view]]
    found: list[ParkedKey] = []
    for each in views:
        found += await ParkedTable(await store.beside(each), each.name).listed(limit)
    return found
