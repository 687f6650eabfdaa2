"""`caught_up`, which may also wait until a delivery's receiver has all that was committed to its view's sources."""

from collections.abc import Sequence

import anyio

from materializer.database import Database, retry
from materializer.definitions.lookup import handler_named
from materializer.deployment.stored import ViewAddress
from materializer.errors import ConfigError, DatabaseError, MaterializerError
from materializer.feeds.barriers import Barriers
from materializer.merging import Merger
from materializer.operations.connection import Connection
from materializer.operations.deliveries import delivery_meant
from materializer.operations.time_limit import time_limit
from materializer.operations.wait import LISTED_PARKED_KEYS, CaughtUp, Waits
from materializer.store.deliveries import NAME_PREFIX, Delivery, DeliveryTable, Stage
from materializer.store.parked import ParkedKey
from materializer.store.requests import Action, Request
from materializer.store.schema import ensure_markers
from materializer.tasks import Polling, unless

_LOOK_SECONDS = 1


async def caught_up(
    connection: Connection, names: Sequence[str], timeout: float | None, *, are_named: bool
) -> CaughtUp:
    """Waits for handlers. If the caller has named them, deliveries may be among them."""
    if are_named and any(map(_may_name_a_delivery, names)):
        return await _wait_with_deliveries(connection, names, timeout)
    waits = Waits(connection)
    async with time_limit(connection, timeout, "The views did not catch up", waits.awaited):
        try:
            return await waits.for_handlers(names, prefer_own=not are_named)
        except ConfigError as error:
            deliveries = await retry(DeliveryTable(connection.resources.store.main).read)
            if meant := next((name for name in deliveries if name in names), None):
                raise ConfigError(f"{error} To wait for the delivery, write {NAME_PREFIX + meant!r}.") from None
            raise


def _may_name_a_delivery(name: object) -> bool:
    return isinstance(name, str) and name.startswith(NAME_PREFIX)


async def _wait_with_deliveries(connection: Connection, names: Sequence[str], timeout: float | None) -> CaughtUp:
    """Waits for the handlers among `names`, and then for each delivery."""
    waits = Waits(connection)
    awaited: list[Delivery] = []

    async def delivery_named(name: str) -> Delivery | None:
        async def find_handler() -> None:
            handler_named(await connection.snapshots.definitions(), name)

        if not _may_name_a_delivery(name):
            return None
        return await retry(lambda: delivery_meant(connection.resources.store, name, find_handler))

    async with time_limit(connection, timeout, f"{', '.join(names)} did not catch up", waits.awaited, awaited):
        meant = {name: await delivery_named(name) for name in names}
        awaited += filter(None, meant.values())
        parked: list[ParkedKey] = []
        if handlers := [name for name, delivery in meant.items() if delivery is None]:
            parked += (await waits.for_handlers(handlers, prefer_own=False)).parked
        while awaited:
            of_delivery = await _DeliveryWait(connection, waits, awaited[0]).run()
            parked += [each for each in of_delivery if each not in parked]
            del awaited[0]
        return CaughtUp(tuple(parked))


class _DeliveryWait:
    """One wait for one delivery. It goes on through any outage, so its caller sets a time limit.

    Once the view has settled, each of its changes reaches the receiver through the feed, or else through a fill. An
    owner stores that a fill is due before it commits or skips what the fill makes up for. So the stage is read last.
    """

    def __init__(self, connection: Connection, waits: Waits, delivery: Delivery) -> None:
        self._resources = connection.resources
        self._store = connection.resources.store
        self._table = DeliveryTable(self._store.main)
        self._owners = connection.owners
        self._waits = waits
        self._delivery = delivery
        self._parked: list[ParkedKey] = []

    async def run(self) -> list[ParkedKey]:
        """Returns the parked keys of the view, of those that it reads, and of the delivery."""
        if not await unless(self._until_removed, self._settle):
            raise MaterializerError(f"The delivery {self._delivery.name} was removed during the wait")
        return self._parked

    async def _until_removed(self) -> None:
        while await self._stored():
            await anyio.sleep(_LOOK_SECONDS)

    async def _stored(self) -> Delivery | None:
        row = await retry(lambda: self._table.row(self._delivery.name))
        return row if row and row.id == self._delivery.id else None

    async def _settle(self) -> None:
        delivery = self._delivery
        db = await self._store.databases.of(delivery.destination)
        barriers = await self._barriers_in(db)
        async for _ in Polling():
            table = await self._table_identity(db)
            of_views = await self._waits.for_table(ViewAddress(delivery.view, delivery.destination))
            await self._have_owner_look()
            await barriers.consumers_pass_now([(delivery.input, delivery.consumer)])
            # A table that was swapped in meanwhile has not been seen to settle.
            if table and (refused := await self._until_live(db, table)) is not None:
                self._parked = [*of_views.parked, *refused]
                return

    async def _barriers_in(self, db: Database) -> Barriers:
        """Each database has its own clock, and so needs its own markers."""
        resources = self._resources
        await retry(self._store.ensure_tables)
        if db is self._store.db:
            return resources.barriers
        tables = self._store.tables_in(db)
        await retry(lambda: ensure_markers(tables))
        return Barriers(tables, Merger(), resources.settings.grace_seconds, resources.barriers.awaited)

    async def _table_identity(self, db: Database) -> str | None:
        table = await retry(lambda: db.describe_table(self._delivery.view))
        return table.identity if table else None

    async def _have_owner_look(self) -> None:
        """What is stored says `live` until an owner has seen a new column, or has started with an `on_reset`."""
        request = Request(Action.LOOK_AT_DELIVERY)
        async for _ in Polling(_LOOK_SECONDS):
            try:
                await retry(lambda: self._owners.ask(self._delivery.job, request))
            except DatabaseError:
                raise
            except MaterializerError:
                continue  # It is paused or blocked.
            return

    async def _until_live(self, db: Database, table: str) -> list[ParkedKey] | None:
        """The delivery's parked keys once it owes no fill, or None as soon as the view has another table."""
        delivery = self._delivery
        async for _ in Polling():
            stored = await self._stored()
            topic = await retry(lambda: db.describe_topic(delivery.view, delivery.feed))
            if await self._table_identity(db) != table:
                break
            if stored and topic and _is_live(stored, (table, topic.identity)):
                parked = await retry(lambda: self._table.parked(delivery, LISTED_PARKED_KEYS))
                if await self._stored() == stored:  # Taking a parked key may call for a fill.
                    return parked
        return None


def _is_live(delivery: Delivery, origin: tuple[str, str]) -> bool:
    """Whether the delivery follows this table and feed, and owes nothing but what the feed brings."""
    progress = delivery.progress
    return not delivery.gap and progress is not None and (progress.stage, progress.origin) == (Stage.LIVE, origin)
