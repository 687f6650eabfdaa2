"""Starting a delivery's job in this process, once its arguments, its view and its feed are known to be in order."""

import contextlib
import logging
import re
from collections.abc import AsyncIterator

from materializer.database import BRIEFLY, Database, retry
from materializer.delivery.feed import BeingSwapped, ensure_feed
from materializer.delivery.kind import DeliveryKind, settings_for_feed
from materializer.delivery.receiver import Receiver
from materializer.delivery.starting import check_knows_deletes
from materializer.deployment.assembly import NO_DEFINITIONS
from materializer.deployment.stored import ViewAddress, place_of
from materializer.deployment.table import read_deployment
from materializer.errors import ConfigError
from materializer.health import Health
from materializer.jobs.job import Job
from materializer.jobs.kinds import Mode
from materializer.jobs.lag_monitor import LagMonitor
from materializer.jobs.resources import Resources
from materializer.replica.tables import describe_row_table
from materializer.store.deliveries import Delivery, DeliveryTable
from materializer.store.schema import ensure_delivery_tables
from materializer.tasks import background, unless

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


def check_delivery_name(name: object) -> None:
    """The name is part of a consumer's."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ConfigError(
            f"A delivery's name has up to 64 letters, digits, _ and -, and starts with neither sign, not {name!r}"
        )


def check_view_name(view: object) -> None:
    if not isinstance(view, str) or not view.strip("/"):
        raise ConfigError(f"A delivery needs the name of a view, not {view!r}")


@contextlib.asynccontextmanager
async def running_delivery(resources: Resources, view: str, name: str, receiver: Receiver) -> AsyncIterator[None]:
    db, delivery = await _set_up(resources, view, name, receiver)
    health = Health(delivery.job, resources.metrics, title=f"delivery {name}")
    kind = DeliveryKind(resources, db, health, delivery, receiver)
    lag = LagMonitor(db, health, resources.tuning.deliveries.look_seconds)
    # It is not among the `LocalJobs`, which are taken for handlers and for the source of this process's definitions.
    job = Job(resources, kind, health, lag, NO_DEFINITIONS, Mode.SERVICE)

    async def run_until_removed() -> None:
        await unless(kind.removed.wait, job.run)
        health.withdraw_metrics()
        health.log(logging.WARNING, "the delivery has been removed, so this process hands over nothing more")

    async with background(run_until_removed):
        yield


async def _set_up(resources: Resources, view: str, name: str, receiver: Receiver) -> tuple[Database, Delivery]:
    store = resources.store
    destination = await _destination_of(resources, view)
    db = await store.databases.of(destination)
    table = await retry(lambda: describe_row_table(db, view), BRIEFLY)
    receiver.options.choose_columns(view, [column.name for column in table.columns])
    await store.ensure_tables()
    await ensure_delivery_tables(store.main)
    delivery = await DeliveryTable(store.main).add(name, view, destination)
    if (delivery.destination, db.path(delivery.view)) != (destination, table.path):
        theirs = place_of(ViewAddress(delivery.view, delivery.destination), str)
        raise ConfigError(
            f"The delivery {name} is of {theirs}, not of {view}. Choose another name, or remove that delivery first"
        )
    check_knows_deletes(delivery, keeps_keys=not receiver.can_reset)
    with contextlib.suppress(BeingSwapped):  # Its owner waits for that.
        await ensure_feed(store, db, delivery, settings_for_feed(resources, view))
    return db, delivery


async def _destination_of(resources: Resources, name: str) -> str | None:
    """By this process's definitions, or else by the deployment. A table that neither knows is in the main database."""
    if resources.source.is_configured and (view := (await resources.source.read()).views.get(name)):
        found = [view.destination]
    else:
        stored = await read_deployment(resources.store)
        addresses = [each for place, each in stored.addresses.items() if not stored.state.view(place).is_dropped]
        found = [each.destination for each in addresses if each.name == name]
    if len(found) > 1:
        raise ConfigError(f"Several databases have a view {name}: pass the definitions that say which one is meant")
    return found[0].strip().lower() if found and found[0] else None
