"""What commands do with deliveries: finding, starting again and removing them. None of it needs definitions."""

import contextlib
import functools
from collections.abc import Awaitable, Callable

from materializer.database import BRIEFLY, retry
from materializer.database.paging import Pages
from materializer.definitions.source import DefinitionSource
from materializer.deployment.snapshot import Snapshot
from materializer.deployment.stored import ViewAddress, place_of
from materializer.errors import ConfigError, DatabaseError, MaterializerError
from materializer.jobs.owners import Owners, OwnerState
from materializer.jobs.snapshots import Snapshots
from materializer.operations.connection import Connection
from materializer.planning.schema_objects import SchemaObject
from materializer.restarts import Fenced
from materializer.store.control_tables import Write
from materializer.store.deliveries import NAME_PREFIX, DeliveredKeys, Delivery, DeliveryTable
from materializer.store.fences import RECORDS, Fence, forgetting_fences, take_over
from materializer.store.handlers import HandlerTable
from materializer.store.made import MadeRecord, look_up, read_made
from materializer.store.requests import Action, Request
from materializer.store.store import Store

_KEYS_AT_ONCE = 1000


async def snapshot_if_any(snapshots: Snapshots, source: DefinitionSource, *, may_lack: bool) -> Snapshot | None:
    """A database may have deliveries, and no definitions at all. With `may_lack` that is no error."""
    try:
        return await snapshots.read()
    except ConfigError:
        if may_lack and not source.is_configured:
            return None
        raise


async def delivery_meant(store: Store, name: object, find_other: Callable[[], Awaitable[object]]) -> Delivery | None:
    """The delivery that a command's argument names, if any. A bare name is first the handler's or the view's.

    `find_other` raises ConfigError if there is no such handler or view, and so does this if there is no delivery.
    """
    table = DeliveryTable(store.main)
    has_prefix = isinstance(name, str) and name.startswith(NAME_PREFIX)
    bare = str(name).removeprefix(NAME_PREFIX)
    if has_prefix and (found := (await table.read()).get(bare)):
        return found
    try:
        await find_other()
    except ConfigError:
        if has_prefix or bare in await table.read():
            return await table.named(bare)
        raise
    return None


async def deliveries_by_place(store: Store) -> dict[str, tuple[str, ...]]:
    """The names of each view's deliveries, by the view's place."""
    found: dict[str, tuple[str, ...]] = {}
    for name, each in (await DeliveryTable(store.main).read()).items():
        place = place_of(ViewAddress(each.view, each.destination), store.db.path)
        found[place] = (*found.get(place, ()), name)
    return found


def removal_advice(names: tuple[str, ...]) -> str:
    return " and ".join(f"`materializer delivery remove {name}`" for name in names)


async def retry_parked(owners: Owners, delivery: Delivery) -> None:
    """Only an owner has the receiver, so no command can stand in for one."""
    request = Request(Action.RETRY_PARKED)
    states = (OwnerState.WORKING, OwnerState.SILENT)
    if not await owners.while_in(delivery.job, states, lambda: owners.ask(delivery.job, request)):
        why = "has no owner" if await owners.state(delivery.job) is OwnerState.NOBODY else "is paused or blocked"
        raise MaterializerError(f"The delivery {delivery.name} {why}. Its parked keys are tried once it runs again")


async def restart_delivery(connection: Connection, name: str) -> None:
    store = connection.resources.store
    table = DeliveryTable(store.main)
    delivery = await table.named(name)
    await _write(store, table.setting_gap(name, "it was asked to start again"))
    await _tell_owner(connection.owners, delivery, Action.LOOK_AT_DELIVERY)


async def remove_delivery(connection: Connection, name: str) -> None:
    """After a kill, the same call finishes the work."""
    store = connection.resources.store
    table = DeliveryTable(store.main)
    delivery = await table.row(name) or await table.named(name)
    await _write(store, table.removing(name))
    if await connection.owners.state(delivery.job) is OwnerState.STUCK:  # It sees nothing while it is paused.
        await retry(lambda: HandlerTable(store).set_paused(delivery.job, False), BRIEFLY)
        await _tell_owner(connection.owners, delivery, Action.RESUME)
    await _tell_owner(connection.owners, delivery, Action.LOOK_AT_DELIVERY)
    while True:
        # The fence stops a frozen owner, and stops us if the name is used again meanwhile.
        fence = (await retry(lambda: take_over(store.main, delivery.job, [RECORDS]), BRIEFLY))[RECORDS]
        if (row := await table.row(name)) and row.id:
            return
        with contextlib.suppress(Fenced):
            await _drop_consumer_and_feed(store, delivery)
            await _forget(store, delivery, fence)
            return


async def _write(store: Store, write: Write) -> None:
    await retry(lambda: store.db.write(*write), BRIEFLY)


async def _tell_owner(owners: Owners, delivery: Delivery, action: Action) -> None:
    """Waits until an owner that works has acted on what is stored. Any other does so at its next start."""
    states = [OwnerState.WORKING, OwnerState.SILENT, *([OwnerState.STUCK] if action is Action.RESUME else [])]
    try:
        await owners.while_in(delivery.job, states, lambda: owners.ask(delivery.job, Request(action)))
    except DatabaseError:
        raise
    except MaterializerError:
        return  # It has been paused or blocked since.


async def _drop_consumer_and_feed(store: Store, delivery: Delivery) -> None:
    """The feed goes too if the engine has made it, and nobody else is known to read it."""
    db = await store.databases.of(delivery.destination)
    feed, consumer = delivery.schema_objects(db.path(delivery.view))

    async def drop_if_present(unwanted: SchemaObject) -> None:
        if await look_up(db, unwanted):
            await db.ddl(unwanted.drop_statement)

    async def drop(unwanted: SchemaObject) -> None:
        try:
            await retry(lambda: drop_if_present(unwanted), BRIEFLY)
        except DatabaseError as error:
            if await look_up(db, unwanted):
                advice = (
                    f"Have someone with the right to do so run this, and remove it again:\n{unwanted.drop_statement}"
                )
                raise DatabaseError(
                    f"The delivery {delivery.name} has stopped. {error}\n{advice}", error.status
                ) from None
        await MadeRecord(store).change(lambda made: made.without([unwanted]))

    await drop(consumer)
    topic = await retry(lambda: db.describe_topic(delivery.view, delivery.feed), BRIEFLY)
    entry = (await read_made(store, [delivery.destination])).entry(feed)
    if topic and not topic.consumers and entry and not entry.for_replicas:
        await drop(feed)


async def _forget(store: Store, delivery: Delivery, fence: Fence) -> None:
    delivered = DeliveredKeys(store.main, delivery.name)
    parked = DeliveryTable(store.main).parked_table(delivery.name)

    async def write(*writes: Write) -> None:
        await retry(functools.partial(fence.write_together, writes), BRIEFLY)

    async for keys in Pages(lambda after: retry(lambda: delivered.page(after, _KEYS_AT_ONCE), BRIEFLY)):
        await write(delivered.forgetting(keys))
    async for rows in Pages(parked.page):
        await write(parked.unparking(rows))
    await write(HandlerTable(store).forgetting(delivery.job), forgetting_fences(store.main, delivery.job))
