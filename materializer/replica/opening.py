"""Making a replica of a table, and the feed that it needs."""

import contextlib
from collections.abc import AsyncIterator, Iterable
from typing import Any

import anyio

from materializer.database import BRIEFLY, retry
from materializer.definitions.setup_steps import SetupStep
from materializer.errors import ConfigError, DatabaseError, MaterializerError
from materializer.jobs.resources import Resources
from materializer.operations.connection import SharedConnection
from materializer.operations.ddl_steps import reserve_for_replicas, run_step
from materializer.planning.schema import Table
from materializer.planning.schema_objects import Kind, SchemaObject
from materializer.replica.follower import Follower
from materializer.replica.replica import Replica
from materializer.replica.shapes import RowOptions
from materializer.replica.table_follower import TableFollower
from materializer.replica.tables import (
    database_and_view,
    describe_row_table,
    feed_ddl,
    is_being_swapped,
    suitable_feeds,
)
from materializer.tasks import Polling

_SWAP_SECONDS = 120


def check_replica_name(name: object) -> None:
    if not isinstance(name, str) or not name.strip("/"):
        raise ConfigError(f"A replica needs the name of a view or table, not {name!r}")


def new_replica(
    connected: SharedConnection,
    name: str,
    prefix: object,
    columns: Iterable[str] | None,
    row_type: type | None,
    max_rows: int | None,
    *,
    until_filled: bool,
) -> Replica[Any]:
    check_replica_name(name)
    options = RowOptions.of(columns, row_type, max_rows)
    values = tuple(prefix) if isinstance(prefix, tuple | list) else (prefix,)
    if any(value is None for value in values):
        raise ConfigError(f"The prefix {prefix!r} holds None: give values, or leave it out to get every row")

    @contextlib.asynccontextmanager
    async def run_follower() -> AsyncIterator[Follower]:
        async with connected() as connection:
            db, view = await database_and_view(connection.resources, name)
            follower = TableFollower(connection.resources, db, name, view, options, values)
            async with follower.running():
                yield follower

    return Replica(name, options.make_row, run_follower, until_filled=until_filled)


async def add_replica_feed(resources: Resources, name: str, *, dry_run: bool) -> list[str]:
    """Adds a feed that a replica can follow, unless the table has one, and returns the statements."""
    db, view = await database_and_view(resources, name)

    async def missing() -> list[str]:
        if dry_run and view and not await retry(lambda: db.describe_table(name), BRIEFLY):
            return [feed_ddl(Table(db.path(name), (), (), awaits_setup=True))]
        table = await retry(lambda: describe_row_table(db, name), BRIEFLY)
        return [] if suitable_feeds(table) else [feed_ddl(table)]

    async def missing_between_swaps() -> list[str]:
        """A swap takes the feed away and puts it back, and a new one would be in the way of its rename."""
        tables = resources.store.tables_in(db)
        with anyio.move_on_after(_SWAP_SECONDS):
            async for _ in Polling():
                if not (found := await missing()) or not await retry(lambda: is_being_swapped(tables, name), BRIEFLY):
                    return found
        raise MaterializerError(f"A rebuild of {name} has not ended its swap: see `materializer status`")

    destination = view.destination if view else None
    statements = await missing() if dry_run else await missing_between_swaps()
    if statements and not dry_run:
        try:
            await run_step(resources.store, SetupStep(destination, statements[0]), for_replicas=True)
        except DatabaseError as error:
            if await missing():
                raise DatabaseError(f"{error}\nThe statement was:\n{statements[0]}", error.status) from None
            statements = []  # Another process has added one meanwhile.
    if not statements and not dry_run:
        table = await retry(lambda: describe_row_table(db, name), BRIEFLY)
        for feed in suitable_feeds(table)[:1]:
            followed = SchemaObject(Kind.FEED, table.path, feed.name, destination=destination)
            await reserve_for_replicas(resources.store, followed)
    return [str(SetupStep(destination, statement)) for statement in statements]
