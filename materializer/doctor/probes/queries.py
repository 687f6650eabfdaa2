"""Probes of the generated queries: each shape must compile, give the right rows, and be a look-up."""

import functools
from collections.abc import Iterable, Sequence

from materializer.database import Key
from materializer.database.paging import Pages, Read, fetch, numbered, page, project
from materializer.doctor.probe import Failed, Probe, Warned, expect, expect_rows
from materializer.doctor.probes.shapes import SHAPES, SOURCES, QueryShape
from materializer.doctor.scratch import Scratch
from materializer.doctor.views import ScratchView, open_view
from materializer.errors import DatabaseError
from materializer.planning.access import Pager
from materializer.planning.joins.plan import as_join_plan
from materializer.planning.joins.transactions import reconciling
from materializer.planning.query_plans import reads_have_limits, scanned_tables
from materializer.planning.schema import Table
from materializer.planning.walks import Walk
from materializer.planning.yql import Query, quote
from materializer.view_kinds.joins.route import JoinRoute
from materializer.view_kinds.protocol import Route
from materializer.view_kinds.view_keys import unreached_extra_keys

_PAGE = 2
_SCANS = (
    "The rows are right, but each batch of changes would read the whole table, which slows the application."
    " Keep such views off large tables, and heed the table-scan warnings of `check`."
)
_TOO_MANY_ROWS = DatabaseError("as if the rows were too many", "TOO_LARGE")


async def source_table(scratch: Scratch, name: str) -> Table:
    async def create() -> Table:
        body, rows = SOURCES[name]
        table = await scratch.new_table(name, body)
        await scratch.upsert(table, *rows)
        return table

    return await scratch.shared(("source", name), create)


async def misreading_of_plans(scratch: Scratch) -> str | None:
    """How the engine misreads this server's plans, if it does."""

    async def find_out() -> str | None:
        orders = await source_table(scratch, "orders")
        scan = Query(f"SELECT id FROM {quote(orders.path)} WHERE price = 1;")
        if scanned_tables(await scratch.db.explain(scan)) != [orders.path]:
            return "The plan of a query that reads a whole table does not show that in a form that the engine knows"
        if scanned_tables(await scratch.db.explain(Query(f"SELECT price FROM {quote(orders.path)} WHERE id = 1;"))):
            return "The plan of a query that reads one row by its key looks like that of a scan"
        return None

    return await scratch.shared("plans", find_out)


async def _plans(scratch: Scratch) -> str:
    if misreading := await misreading_of_plans(scratch):
        raise Failed(misreading)
    return "EXPLAIN tells a scan from a look-up"


async def _try_shape(shape: QueryShape, scratch: Scratch) -> str:
    view = await _open(scratch, shape)
    plan = as_join_plan(view.plan)
    outputs = list(plan.parts[0].outputs)
    stored = [column.name for column in plan.columns]
    ownerships = [route.ownership for route in plan.routes]
    expect(set(ownerships) == {shape.ownership}, f"The planner chose another plan: {ownerships[0].value}")

    await scratch.db.write(plan.upsert, {"rows": project(shape.before, outputs, stored)})
    for route in view.reader.routes:
        await _reconcile(view, route, shape)
    rows = project(await scratch.rows(plan.target), [column.name for column in plan.target.columns], outputs)
    expect_rows("rows in the view", rows, shape.after)
    extra_keys = await unreached_extra_keys(view.reader, project(rows, outputs, plan.target.key))
    expect_rows("keys that the query does not give", extra_keys, shape.extra_keys)
    for walk in plan.walks:
        if walk.alias in shape.changes:
            await _follow(view, walk, *shape.changes[walk.alias])

    if await misreading_of_plans(scratch):
        return "Right rows. Whether they were looked up is unknown, since the plans cannot be read"
    await expect_lookups(scratch, _hot_queries(view, shape))
    return "Right rows, by look-ups"


async def _open(scratch: Scratch, shape: QueryShape) -> ScratchView:
    used = [name for name in SOURCES if f"{{{name}}}" in shape.query]
    query = shape.query.format_map({name: f"`{(await source_table(scratch, name)).path}`" for name in used})
    path = (await scratch.new_table("view", shape.table)).path if shape.table else scratch.new_path("view")
    return await open_view(scratch, path, query, key=shape.key, options=shape.options, shared=shape.shared)


async def _all_pages(read: Read, pager: Pager, values: dict[str, object]) -> list[Key]:
    rows: list[Key] = []
    async for more in Pages(functools.partial(page, read, pager, limit=_PAGE, values=values)):
        expect(set(more).isdisjoint(rows), "A page repeats a row of an earlier one")
        rows += more
    return rows


async def _reconcile(view: ScratchView, route: Route, shape: QueryShape) -> None:
    """Reconciles every unit, as a scan does."""
    assert isinstance(route, JoinRoute)
    units = [shape.deleted]
    for member in route.plan.members:
        pager = Pager.of(member.part.main.table)
        units += project(await _all_pages(view.reader.sources, pager, {}), pager.columns, member.claim.unit)
    units = list(dict.fromkeys(units))
    if not shape.sliced:
        await view.writer.reconcile(route, units, view.fence, keeps_values=view.plan.keeps_rows)
        return

    async def reconcile_slice(unit: Key, cursor: Key | None) -> tuple[None, Key | None]:
        view.reader.batch_size(route.plan).note_too_large(_PAGE, _TOO_MANY_ROWS)  # For the smallest slices.
        return None, await view.writer.reconcile_slice(route, unit, cursor, view.fence, unpark=False)

    for unit in units:
        await Pages(functools.partial(reconcile_slice, unit)).exhaust()


async def _follow(view: ScratchView, walk: Walk, changed: Key, expected: Sequence[Key]) -> None:
    """Follows a changed row to its units: at once, and by pages as for a row that very many others join."""
    read = view.reader.sources
    values = [changed]
    for step in walk.steps:
        paged = [row for value in values for row in await _all_pages(read, step.pager, numbered("value", value))]
        outputs = project(paged, step.pager.columns, step.outputs)
        if step.query:
            found = list(dict.fromkeys((await fetch(read, step.query, values)).tuples(step.output_positions)))
            expect_rows(f"pages of {step.alias}", outputs, found)
        values = list(dict.fromkeys(outputs))
    expect_rows(f"units for a change in {walk.alias}", values, expected)
    if walk.current and walk.current.query:
        await read(walk.current.query.plain, {"keys": []})


def _hot_queries(view: ScratchView, shape: QueryShape) -> Iterable[Query]:
    """The queries that run for live changes. A page reads a range on purpose."""
    plan = as_join_plan(view.plan)
    queries = [statement.query for statement in plan.statements() if statement.hot]
    queries += [each for each in view.queries.values() if "keys" in each.parameters and "limit" not in each.parameters]
    if shape.shared:
        for route in plan.routes:
            no_nulls = (False,) * len(route.unit)
            queries.append(reconciling(view.plan, route, no_nulls, (no_nulls,)))
    return {query.text: query for query in queries}.values()


async def expect_lookups(scratch: Scratch, queries: Iterable[Query]) -> None:
    for query in queries:
        if scanned := scanned_tables(await scratch.db.explain(query)):
            seen = f"By the server's plan, {', '.join(scanned)} is scanned in: {query.body}"
            raise Failed(seen.replace(f"{scratch.folder}/", ""), _SCANS)


async def by_lookups(scratch: Scratch, queries: Iterable[Query]) -> str:
    """What to say of queries that gave the right values. It fails the probe if one of them scans."""
    if await misreading_of_plans(scratch):
        return "Right values. Whether they were looked up is unknown, since the plans cannot be read"
    await expect_lookups(scratch, queries)
    return "Right values, by look-ups"


async def warn_unless_limited(scratch: Scratch, queries: Sequence[Query], warning: str) -> None:
    for query in () if await misreading_of_plans(scratch) else queries:
        if not reads_have_limits(await scratch.db.explain(query)):
            raise Warned(f"The rows are right, but by the server's plan {warning}")


def _meaning(shape: QueryShape) -> str:
    if shape.shared:
        return "Shared mode would stop, or write wrong rows. Leave job.shared off."
    return (
        "A view of this shape would be refused, or get wrong rows."
        " Avoid the shape, and report this output to the materializer's maintainers."
    )


PROBES = (
    Probe(
        "query plans",
        _plans,
        "`check` cannot tell when a view's query scans a table. Read the plans of `materializer sql` yourself.",
    ),
    *(Probe(shape.name, functools.partial(_try_shape, shape), _meaning(shape)) for shape in SHAPES),
)
