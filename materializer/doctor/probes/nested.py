"""Probes of the queries for subqueries, aggregates that collect, windows and the clock."""

import functools
from collections.abc import Sequence

import anyio
import attrs

from materializer.database import Key
from materializer.database.paging import Pages
from materializer.doctor.probe import Probe, expect, expect_rows, expect_rows_fault, waiting
from materializer.doctor.probes.queries import by_lookups, source_table, warn_unless_limited
from materializer.doctor.scratch import Scratch
from materializer.doctor.views import parsed, set_up, write_step
from materializer.planning.clock.plan import ClockPlan, clock_of
from materializer.planning.schema import Table
from materializer.planning.windows.plan import WindowPlan
from materializer.planning.yql import Query
from materializer.view_kinds.clock import crossed_between, crossing_keys, look
from materializer.view_kinds.protocol import ViewReader
from materializer.views.host import open_reader

_DAY = 86_400_000_000
_PLAYERS: Sequence[Key] = (
    *((None, 1, "a\0", 4), (1, 1, "я", 6), (2, 1, "a", 2), (3, 1, None, 2), (4, 1, "", None), (5, 1, "z", 6)),
    *((6, None, "b", 1), (7, None, "c", 5), (8, None, None, 3)),
    (9, 2, None, None),
)
"""Each has an id, a team, a name and a score. The names sort right only as unsigned bytes, past a zero."""
_IDS = [player[:1] for player in _PLAYERS]
_TEAMS = [(None,), (1,), (2,)]


async def _players(scratch: Scratch) -> Table:
    async def create() -> Table:
        table = await scratch.new_table("players", "id Int64, team Int64, name Utf8, score Int64, PRIMARY KEY (id)")
        await scratch.upsert(table, *_PLAYERS)
        return table

    return await scratch.shared("players", create)


async def _view(scratch: Scratch, query: str, form: str = "ASYNC") -> ViewReader:
    """Sets up a view. One in the ASYNC form gets no feeds, but no clock either."""
    path = scratch.new_path("view")
    definitions = await parsed(f"CREATE {form} MATERIALIZED VIEW `{path}` AS {query};")
    return await open_reader(scratch.store, (await set_up(scratch, definitions)).plans[path])


async def _rows(view: ViewReader, units: Sequence[Key], *outputs: str) -> list[Key]:
    """What the view's last step gives for these units."""
    diff = await view.routes[0].diff(view, units)
    names = [column.name for column in view.plan.columns]
    return diff.rows.tuples(map(names.index, outputs))


def _hot_queries(view: ViewReader) -> list[Query]:
    return [each.query for step in view.steps for each in step.plan.statements() if each.hot]


async def _subqueries(scratch: Scratch) -> str:
    orders, items, customers = [(await source_table(scratch, name)).path for name in ("orders", "items", "customers")]
    view = await _view(
        scratch,
        f"SELECT o.id, (SELECT i.product FROM `{items}` i WHERE i.order_id = o.id) AS product,"
        f" EXISTS (SELECT 1 FROM `{customers}` c WHERE c.id = o.customer_id) AS is_known FROM `{orders}` o",
    )
    members, totals = view.helpers
    await write_step(members, [(1, 1), (1, 2), (2, 1)])
    await write_step(totals, [(1,), (2,)])
    rows = await _rows(view, [(2,), (3,), (4,)], "id", "product", "is_known")
    expect_rows("rows with subqueries", rows, [(2, "p", True), (3, None, False), (4, None, False)])
    await expect_rows_fault(_rows(view, [(1,)], "product"), "A scalar subquery with two rows", "gives several rows")
    return await by_lookups(scratch, _hot_queries(view))


async def _collecting(scratch: Scratch) -> str:
    view = await _view(
        scratch,
        "SELECT team, JSON_ARRAYAGG(id ORDER BY name NULLS FIRST) AS ids, VAR_POP(DISTINCT score * 3) AS spread"
        f" FROM `{(await _players(scratch)).path}` GROUP BY team",
    )
    members, totals = view.helpers
    await write_step(members, _IDS)
    expected: dict[Key, Key] = {(None,): ("[8,6,7]", 24.0), (1,): ("[3,4,2,null,5,1]", 24.0), (2,): ("[9]", None)}
    for teams in (_TEAMS, [(1,)]):  # A group alone is read by another query.
        await write_step(totals, teams)
        rows = await _rows(view, teams, "team", "ids", "spread")
        found = [(team, ids, spread and round(spread, 9)) for team, ids, spread in rows]
        expect_rows("groups with their arrays and variances", found, [(*team, *expected[team]) for team in teams])
    return await by_lookups(scratch, _hot_queries(view))


async def _top_rows(scratch: Scratch) -> str:
    window = "PARTITION BY team ORDER BY name DESC NULLS LAST"
    view = await _view(
        scratch,
        f"SELECT * FROM (SELECT team, id, ROW_NUMBER() OVER ({window}) AS place,"
        f" STDDEV_POP(score) OVER ({window} ROWS BETWEEN 1 PRECEDING AND CURRENT ROW) AS spread"
        f" FROM `{(await _players(scratch)).path}`) ranked WHERE place <= 3",
    )
    members, windows = view.helpers
    assert isinstance(windows.plan, WindowPlan)
    await write_step(members, _IDS)
    # Enough for the longest query, most of whose results are empty, and the last one too.
    await write_step(windows, [(None,), *((team,) for team in range(16))])
    keys = await scratch.rows(attrs.evolve(windows.plan.target, columns=windows.plan.target.key_columns))
    expect_rows(
        "first rows of partitions",
        await _rows(view, keys, "team", "place", "id", "spread"),
        [
            *((1, 1, 1, 0.0), (1, 2, 5, 0.0), (1, 3, None, 1.0)),
            *((None, 1, 7, 0.0), (None, 2, 6, 2.0), (None, 3, 8, 1.0)),
            (2, 1, 9, None),
        ],
    )
    seen = await by_lookups(scratch, _hot_queries(view))
    ordered = windows.plan.members
    await warn_unless_limited(
        scratch,
        [ordered.firsts((False,), 4), ordered.firsts((True,), 1), ordered.pages((False,)).variant(None)],
        "the read of a partition does not stop at its first rows."
        " So each change may read its whole partition: keep a top N off very large ones.",
    )
    return seen


async def _crossing_keys(view: ViewReader, clock: ClockPlan, before: int, after: int) -> list[Key]:
    keys: list[Key] = []
    for watched, values in await crossed_between(view.sources, clock, before, after):
        async for more in Pages(functools.partial(crossing_keys, view.sources, watched, values or range(0), 1)):
            expect(set(more).isdisjoint(keys), "A page repeats a row of an earlier one")
            keys += more
    return keys


async def _clock(scratch: Scratch) -> str:
    visits = await scratch.new_table("visits", "id Int64 NOT NULL, at Timestamp, PRIMARY KEY (id)")
    await scratch.upsert(visits, (1, _DAY - 1), (2, 2 * _DAY), (3, 2 * _DAY), (4, 2 * _DAY + 1), (5, None))
    ids = [(number,) for number in range(1, 6)]
    view = await _view(scratch, f"SELECT id FROM `{visits.path}` WHERE at > NOW() - INTERVAL '1' DAY", form="")
    clock = clock_of(view.plan)
    assert clock
    first = await look(view.sources, clock)
    await expect_rows_fault(_rows(view, ids, "id"), "A comparison with no clock", "has not been started")
    for now, expected in ((2 * _DAY, ids[1:4]), (3 * _DAY, [(4,)])):
        await scratch.db.write(clock.set, {"clock": [(0, now, _DAY)]})
        expect_rows("times of the clock", [(await look(view.sources, clock))[1:]], [(now, _DAY)])
        expect_rows("rows that are compared with the clock", await _rows(view, ids, "id"), expected)
    expect_rows("rows whose time has come", await _crossing_keys(view, clock, 2 * _DAY, 3 * _DAY), ids[1:3])
    with waiting(scratch, "The server's time did not move on"):  # As it would not if it were compiled into the query.
        while (await look(view.sources, clock)).present <= first.present:
            await anyio.sleep(0.05)
    seen = await by_lookups(scratch, _hot_queries(view))
    await warn_unless_limited(
        scratch,
        [each.pager.variant(None) for each in clock.watched],
        "a page of the rows whose time has come does not stop at its end. So catching up after an outage may be slow.",
    )
    return seen


_REPORT = "and report this output to the materializer's maintainers."

PROBES = (
    Probe("subqueries", _subqueries, f"A view with a subquery would be refused, or be wrong. Avoid them, {_REPORT}"),
    Probe(
        "groups: collecting",
        _collecting,
        "JSON_ARRAYAGG, STRING_AGG, a window or an aggregate with DISTINCT would be refused, or be wrong."
        f" Avoid them, {_REPORT}",
    ),
    Probe(
        "windows",
        _top_rows,
        f"A view with a window or a LIMIT would be refused, or get wrong rows. Avoid them, {_REPORT}",
    ),
    Probe(
        "clock",
        _clock,
        f"A view that compares with the present time would be refused, or fall behind. Avoid that, {_REPORT}",
    ),
)
