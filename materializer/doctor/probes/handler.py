"""The probes of a whole handler, which would show a fault in anything that the other probes leave out."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from materializer.database import Key
from materializer.doctor.probe import DO_NOT_RELY, Probe, expect_rows
from materializer.doctor.probes.delivery import DELIVERY
from materializer.doctor.probes.groups import NO_GROUPS
from materializer.doctor.probes.writes import create_control_tables
from materializer.doctor.scratch import Scratch
from materializer.doctor.views import parsed, set_up
from materializer.operations.connection import Connection
from materializer.operations.run import running_jobs
from materializer.operations.time_limit import time_limit
from materializer.operations.wait import Waits
from materializer.planning.schema import Table

ExpectInTheView = Callable[[Sequence[Key]], Awaitable[None]]


@contextlib.asynccontextmanager
async def _running(
    scratch: Scratch, name: str, source: Table, query: str, key: Sequence[str] = ()
) -> AsyncIterator[ExpectInTheView]:
    """Runs a handler with one view. What it gives lets the view catch up, and then compares its rows."""
    await create_control_tables(scratch)
    await scratch.coordination_node()
    view = scratch.new_path("view")
    script = f"""
        CREATE ASYNC MATERIALIZED VIEW `{view}` AS {query};
        CREATE ASYNC HANDLER {name} PROCESS `{view}`, INPUT `{source.path}` CHANGEFEED feed AS STREAM;
    """
    table = (await set_up(scratch, await parsed(script), key)).plans[view].target

    async def expect_in_the_view(rows: Sequence[Key]) -> None:
        async with time_limit(connection, scratch.limits.wait_seconds, "The view did not catch up"):
            await Waits(connection).for_view_alone(view)
        expect_rows("rows in the view", await scratch.rows(table), rows)

    async with (
        Connection.of(scratch.resources_for(script)) as connection,
        running_jobs(connection.resources, connection.jobs, [], allow_blocked=False),
    ):
        yield expect_in_the_view


async def _handler(scratch: Scratch) -> str:
    source = await scratch.new_table("source", "id Uint64 NOT NULL, note Utf8, PRIMARY KEY (id)")
    await scratch.upsert(source, (1, "filled"), (2, "filled"))
    query = f"SELECT s.id AS id, s.note AS note FROM `{source.path}` AS s WHERE #[ s.note != 'hidden'u ]#"
    async with _running(scratch, "materializer_doctor", source, query) as expect_in_the_view:
        await expect_in_the_view([(1, "filled"), (2, "filled")])
        await scratch.upsert(source, (1, "changed"), (2, "hidden"), (3, "added"))
        await expect_in_the_view([(1, "changed"), (3, "added")])
    return "A handler fills a view and follows changes, and `caught_up()` waits for them"


async def _grouped_handler(scratch: Scratch) -> str:
    source = await scratch.new_table("sales", "id Uint64 NOT NULL, shop Utf8, amount Decimal(22,9), PRIMARY KEY (id)")
    await scratch.upsert(source, (1, "a", 10), (2, "a", 20), (3, None, 5), (4, "gone", 1))
    query = (
        "SELECT shop, COUNT(*) AS sales, CAST(SUM(amount) AS Decimal(22,9)) AS total"
        f" FROM `{source.path}` GROUP BY shop"
    )
    async with _running(scratch, "materializer_doctor_groups", source, query, ["shop"]) as expect_in_the_view:
        await expect_in_the_view([("a", 2, 30), (None, 1, 5), ("gone", 1, 1)])
        await scratch.upsert(source, (2, None, 21), (4, "new", None), (5, "a", -3))
        await expect_in_the_view([("a", 2, 7), (None, 2, 26), ("new", 1, None)])
    return "A handler fills a view that groups, and follows rows from one group to another"


PROBES = (
    Probe(
        "handler",
        _handler,
        f"Views would not be kept up to date. See to any other failure first. {DO_NOT_RELY}",
        needs=DELIVERY,
        is_slow=True,
    ),
    Probe(
        "handler: groups",
        _grouped_handler,
        f"Totals would not be kept up to date. See to any other failure first. {NO_GROUPS}",
        needs=DELIVERY,
        is_slow=True,
    ),
)
