"""The probe of a whole handler, which would show a fault in anything that the other probes leave out."""

from materializer.doctor.probe import DO_NOT_RELY, Probe, expect_rows
from materializer.doctor.probes.delivery import DELIVERY
from materializer.doctor.probes.writes import create_control_tables
from materializer.doctor.scratch import Scratch
from materializer.doctor.views import parsed, set_up
from materializer.operations.connection import Connection
from materializer.operations.run import running_jobs
from materializer.operations.time_limit import time_limit
from materializer.operations.wait import Waits


async def _handler(scratch: Scratch) -> str:
    await create_control_tables(scratch)
    await scratch.coordination_node()
    source = await scratch.new_table("source", "id Uint64 NOT NULL, note Utf8, PRIMARY KEY (id)")
    await scratch.upsert(source, (1, "filled"), (2, "filled"))
    view = scratch.new_path("view")
    script = f"""
        CREATE ASYNC MATERIALIZED VIEW `{view}` AS
          SELECT s.id AS id, s.note AS note FROM `{source.path}` AS s WHERE #[ s.note != 'hidden'u ]#;
        CREATE ASYNC HANDLER materializer_doctor PROCESS `{view}`, INPUT `{source.path}` CHANGEFEED feed AS STREAM;
    """
    definitions = await parsed(script)
    table = (await set_up(scratch, definitions)).plans[view].target
    connection = Connection.of(scratch.resources_for(script))

    async def expect_in_the_view(*rows: tuple[int, str]) -> None:
        async with time_limit(connection, scratch.limits.wait_seconds, "The view did not catch up"):
            await Waits(connection).for_view_alone(view)
        expect_rows("rows in the view", await scratch.rows(table), rows)

    async with running_jobs(connection.resources, connection.jobs, [], allow_blocked=False):
        await expect_in_the_view((1, "filled"), (2, "filled"))
        await scratch.upsert(source, (1, "changed"), (2, "hidden"), (3, "added"))
        await expect_in_the_view((1, "changed"), (3, "added"))
    return "A handler fills a view and follows changes, and `caught_up()` waits for them"


PROBES = (
    Probe(
        "handler",
        _handler,
        f"Views would not be kept up to date. See to any other failure first. {DO_NOT_RELY}",
        needs=DELIVERY,
    ),
)
