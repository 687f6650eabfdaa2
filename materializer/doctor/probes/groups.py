"""Probes of the queries that keep totals. They share one grouped view, whose members are written once."""

import math
import secrets
from collections.abc import Mapping, Sequence

import attrs

from materializer.database import Key, Rows, key_text
from materializer.database.paging import Read, nulls_of, project
from materializer.doctor.probe import Probe, expect, expect_rows, expect_rows_fault
from materializer.doctor.probes.queries import by_lookups, warn_unless_limited
from materializer.doctor.scratch import Scratch
from materializer.doctor.views import parsed, set_up, write_step
from materializer.planning.groups.plan import GroupPlan
from materializer.planning.schema import Table
from materializer.planning.yql import Query
from materializer.view_kinds.groups.reading import GroupReader
from materializer.view_kinds.groups.summaries import Folded
from materializer.view_kinds.protocol import ViewReader
from materializer.views.host import open_reader

NO_GROUPS = "Avoid GROUP BY, DISTINCT and UNION in views, and report this output to the materializer's maintainers."

_LARGEST = 2**63 - 1
_READINGS: Sequence[Key] = (
    *((1, None, 5), (2, None, None), (3, None, -7), (4, None, 2)),
    *((5, 1, 3), (6, 1, 9), (7, 1, None), (8, 1, -3)),
    (9, 2, None),
    *((10, 3, _LARGEST), (11, 3, _LARGEST)),
)
"""Each has an id, a sensor and a value. The sensors are the groups."""
_SOUND_GROUPS = [(None,), (1,), (2,)]
_OVERFLOWING_GROUP = (3,)


@attrs.frozen
class _GroupedView:
    """The readers of a view's three steps, and that of its groups."""

    members: ViewReader
    totals: ViewReader
    last: ViewReader
    groups: GroupReader


async def _readings(scratch: Scratch) -> Table:
    async def create() -> Table:
        body = "id Int64 NOT NULL, sensor Int64, value Int64, PRIMARY KEY (id), INDEX ix_sensor GLOBAL SYNC ON (sensor)"
        table = await scratch.new_table("readings", body)
        await scratch.upsert(table, *_READINGS)
        return table

    return await scratch.shared("readings", create)


async def _by_sensor(scratch: Scratch, outputs: str, options: str = "") -> ViewReader:
    """Sets up a view of each sensor's `total` and other outputs."""
    source = await _readings(scratch)
    path = scratch.new_path("view")
    query = f"SELECT sensor, SUM(value) AS total, {outputs} FROM `{source.path}` GROUP BY sensor"
    definitions = await parsed(f"CREATE ASYNC MATERIALIZED VIEW `{path}` {options} AS {query};")
    return await open_reader(scratch.store, (await set_up(scratch, definitions, ["sensor"])).plans[path])


async def _grouped_view(scratch: Scratch) -> _GroupedView:
    async def create() -> _GroupedView:
        last = await _by_sensor(scratch, "MIN(value) AS lowest, MAX(value) AS highest, VARIANCE(value) AS spread")
        members, totals = last.helpers
        assert isinstance(totals.plan, GroupPlan)
        await write_step(members, [row[:1] for row in _READINGS])
        return _GroupedView(members, totals, last, GroupReader(totals.plan))

    return await scratch.shared("grouped view", create)


async def _seeks(scratch: Scratch) -> str:
    view = await _grouped_view(scratch)
    plan = view.groups.plan
    all_lost = Folded(view.groups.arithmetic.empty, tuple(range(len(plan.design.extremes))))
    found = await view.groups.with_lost_extremes(view.totals, dict.fromkeys(_SOUND_GROUPS, all_lost))
    expect_rows(
        "groups with their minimum and maximum",
        [(*group, *(each and each[0] for each in summary.extremes)) for group, summary in found.items()],
        [(None, -7, 5), (1, -3, 9), (2, None, None)],
    )
    seeks = [plan.seek(extreme, nulls_of(group)) for extreme in plan.design.extremes for group in ((None,), (1,))]
    seen = await by_lookups(scratch, seeks)
    await warn_unless_limited(
        scratch,
        seeks,
        "a seek does not stop at its first row. So removing a group's minimum or maximum may read the whole group:"
        " keep MIN and MAX off very large groups.",
    )
    return seen


async def _recount(scratch: Scratch) -> str:
    view = await _grouped_view(scratch)
    # A group of its own for each attempt, and its one member has the same number.
    group = (-1 - secrets.randbelow(_LARGEST),)
    await scratch.upsert(await _readings(scratch), (*group, *group, 1))
    unwritten = [group]

    def writing_after_the_first(read: Read) -> Read:
        async def read_and_write(query: Query, values: Mapping[str, object]) -> list[Rows]:
            results = await read(query, values)
            if unwritten:
                await write_step(view.members, [unwritten.pop()])
            return results

        return read_and_write

    async def members_counted(totals: ViewReader) -> int:
        return (await view.groups.recounts(totals, [group], may_give_up=False))[group].summary.rows

    disturbed = attrs.evolve(view.totals, timed=writing_after_the_first)
    expect(not await members_counted(disturbed), "A snapshot showed a row that was written after its first read")
    expect(await members_counted(view.totals), "A new snapshot did not show a row that was written before it")
    recounts = await view.groups.recounts(view.totals, _SOUND_GROUPS, may_give_up=False)
    counts = [(*each, recount.summary.rows) for each, recount in recounts.items()]
    expect_rows("groups with their counts", counts, [(None, 4), (1, 4), (2, 1)])
    return "A recount reads deltas, totals and members at one moment"


async def _recomputed(scratch: Scratch) -> str:
    view = await _grouped_view(scratch)
    plan = view.groups.plan
    assert plan.recompute
    rows = await view.groups.rows(view.totals, dict.fromkeys(_SOUND_GROUPS, view.groups.arithmetic.empty))
    at = plan.design.columns.index(plan.design.recomputed[0])
    for group, row in rows.items():
        value, fault = row[at : at + 2]
        expect(fault is None, f"The aggregate failed: {fault}")
        expected = {None: 39.0, 1: 36.0, 2: None}[group[0]]
        is_right = value is expected or (value and expected and math.isclose(value, expected))
        expect(is_right, f"The variance of the group {key_text(group)} is {value}, and not {expected}")
    return await by_lookups(scratch, [plan.recompute.plain, plan.members_of.plain, plan.standings.plain])


async def _expect_one_overflow(view: ViewReader) -> None:
    [route] = view.routes
    sums = await route.rows(view, _SOUND_GROUPS, view.plan.target.select(("sensor", "total")))
    expect_rows("sums beside one that overflows", sums.tuples(), [(None, 0), (1, 9), (2, None)])
    await expect_rows_fault(route.diff(view, [_OVERFLOWING_GROUP]), "A sum that overflows", "a SUM overflows Int64")


async def _overflow(scratch: Scratch) -> str:
    view = await _grouped_view(scratch)
    await write_step(view.totals, [*_SOUND_GROUPS, _OVERFLOWING_GROUP])
    await _expect_one_overflow(view.last)
    return "A sum that overflows fails only its own row, and says why"


async def _without_helpers(scratch: Scratch) -> str:
    outputs = "COUNT(DISTINCT value) AS kinds, MAX_BY(id, value) AS peak"
    view = await _by_sensor(scratch, outputs, "OPTIONS RECOMPUTE 'true'")
    diff = await view.routes[0].diff(view, _SOUND_GROUPS)
    rows = project(diff.rows.tuples(), [column.name for column in view.plan.columns], ["sensor", "kinds", "peak"])
    expect_rows("groups with their aggregates", rows, [(None, 3, 1), (1, 3, 6), (2, 0, None)])
    await _expect_one_overflow(view)
    return await by_lookups(scratch, [each.query for each in view.plan.statements() if each.hot])


PROBES = (
    Probe(
        "groups: seek",
        _seeks,
        "A MIN or a MAX would be wrong once its row is gone."
        " Avoid them, and report this output to the materializer's maintainers.",
        is_slow=True,  # It sets up the view that the others share.
    ),
    Probe("groups: recount", _recount, f"A scan could leave totals wrong. {NO_GROUPS}"),
    Probe(
        "groups: recomputed aggregate",
        _recomputed,
        "An aggregate that is not folded would be refused, or be wrong."
        " Avoid those that `check` warns of, and report this output to the materializer's maintainers.",
    ),
    Probe(
        "groups: overflow",
        _overflow,
        "A SUM that overflows its type would show as NULL, or stop other rows. CAST its values to a type with room.",
    ),
    Probe(
        "groups: RECOMPUTE",
        _without_helpers,
        "A view with OPTIONS RECOMPUTE would be refused, or get wrong rows."
        " Leave that option off, and report this output to the materializer's maintainers.",
    ),
)
