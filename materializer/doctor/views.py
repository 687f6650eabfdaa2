"""Views in the scratch folder, which the engine's own planner plans and its own writer writes."""

from collections.abc import Mapping, Sequence

import anyio.to_thread
import attrs

from materializer.config import ViewSettings
from materializer.database import Key, Rows
from materializer.definitions.inspection import Inspection
from materializer.definitions.setup_steps import setup_steps
from materializer.doctor.probe import Failed
from materializer.doctor.scratch import Scratch
from materializer.health import Health
from materializer.language import parse
from materializer.language.syntax import Definitions
from materializer.planning.plan import ViewPlan
from materializer.planning.planner import TableDesign
from materializer.planning.yql import Query
from materializer.store.fences import Fence, take_over
from materializer.store.generations import Generation, take_over_handler
from materializer.store.parked import ParkedTable
from materializer.view_kinds.protocol import ViewReader
from materializer.views.host import ViewHost, open_reader
from materializer.views.parking import Parking
from materializer.views.shared_writer import SharedWriter
from materializer.views.writer import Writer


@attrs.frozen
class ScratchView:
    """A view whose table exists. `queries` collects those that its reader has sent, by their text."""

    plan: ViewPlan
    reader: ViewReader
    writer: Writer
    fence: Fence
    queries: Mapping[str, Query]


async def parsed(script: str) -> Definitions:
    # In a thread: the first parse builds the grammar's tables, which would stall the host's loop.
    return await anyio.to_thread.run_sync(parse, script, "<doctor>")


async def set_up(scratch: Scratch, definitions: Definitions, key: Sequence[str] = ()) -> Inspection:
    """Runs the DDL that `setup` would, for definitions with one view. `key` is that of its table, if it has none."""
    design = TableDesign(ViewSettings(key=tuple(key)))
    done: list[str] = []
    while True:
        found = await scratch.resources.inspector().inspect(definitions, design=design)
        statements = [statement for _, statement in setup_steps(found.findings)]
        if not statements:
            return found
        if statements[0] in done:
            raise Failed(f"The server took a statement, and describes nothing of it: {statements[0]}")
        await scratch.ddl(*statements)
        done += statements


async def open_view(
    scratch: Scratch, path: str, query: str, *, key: Sequence[str] = (), options: str = "", shared: bool = False
) -> ScratchView:
    resources = scratch.resources
    definitions = await parsed(f"CREATE ASYNC MATERIALIZED VIEW `{path}` {options} AS {query};")
    plan = (await set_up(scratch, definitions, key)).plans[path]
    await scratch.control_tables("fences", "parked")
    queries: dict[str, Query] = {}

    async def read(query: Query, values: Mapping[str, object]) -> list[Rows]:
        queries[query.text] = query
        return await scratch.db.read(query, values)

    reader = attrs.evolve(await open_reader(scratch.store, plan), sources=read, table=read, compute=read)
    host = ViewHost(scratch.store, resources.settings, Health(path, resources.metrics), resources.wide_batches)
    parking = Parking(ParkedTable(scratch.store.main, path), reader.routes, shared=shared)
    if shared:
        generation = await new_generation(scratch, path)
        return ScratchView(plan, reader, SharedWriter(host, reader, parking, generation), generation, queries)
    return ScratchView(plan, reader, Writer(host, reader, parking), await new_fence(scratch, path), queries)


async def new_fence(scratch: Scratch, subject: str) -> Fence:
    """Takes the subject over from any earlier fence."""
    await scratch.control_tables("fences")
    return (await take_over(scratch.store.main, subject, [0]))[0]


async def new_generation(scratch: Scratch, handler: str) -> Generation:
    await scratch.control_tables("fences")
    return await Generation.begin(scratch.store.main, handler, await take_over_handler(scratch.store.main, handler))


async def reconcile(view: ScratchView, units: Sequence[Key]) -> None:
    for route in view.reader.routes:
        await view.writer.reconcile(route, units, view.fence)


async def write_step(step: ViewReader, units: Sequence[Key]) -> None:
    """Writes what the units give, and tells the next step nothing."""
    diff = await step.routes[-1].diff(step, units)
    await step.table_db.write(step.plan.upsert, {"rows": diff.rows})
