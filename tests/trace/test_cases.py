"""What a trace says that the query gives is what the view, judged by DuckDB, comes to hold.

The keys are followed while the handler is stopped and every helper table is behind. To save time only some cases run,
with few keys. SEED runs all with more, and chooses the writes. ROWS lowers the bound on reads, and then
only the traces with no caveat are judged.
"""

import os
import random
import re
from pathlib import Path

import pytest

from materializer.database import python_values
from materializer.operations.trace import follow
from materializer.planning.yql import Query
from materializer.trace.model import Fate
from materializer.trace.reading import as_rows, values_in
from materializer.trace.report import Standing, report, wrong_rows
from materializer.views.host import open_reader
from tests.engine.view_cases import SHOP, Shop, read_cases
from tests.oracle import Duck

SEED = int(os.environ.get("SEED", 1))
THOROUGH = "SEED" in os.environ
KEYS = 2 if THOROUGH else 1
ROWS = int(os.environ.get("ROWS", 0))
QUICK = ("nested", "recomputed", "rollups", "windows")
LOWERED = re.compile(
    r"_mv_|sys_|\b(value|count|sum|min|max|sort|collected|recomputed)\d|groups\.|windows\.|subquery\.|\?"
)


def groups():
    files = sorted((Path(__file__).parents[1] / "cases" / "views").glob("*.sql"))
    if not THOROUGH:
        return [
            pytest.param(
                [read_cases(file)[number] for number, file in enumerate(each for each in files if each.stem in QUICK)]
            )
        ]
    cases = {file.stem: read_cases(file) for file in files}
    return [
        pytest.param(some[at : at + 12], id=f"{name}-{at}")
        for name, some in cases.items()
        for at in range(0, len(some), 12)
    ]


@pytest.mark.parametrize("cases", groups())
async def test_a_trace_gives_what_the_query_does(world, cases):
    definitions = "".join(case.definitions for case in cases)
    shop = Shop(world, definitions, SEED)
    choose = random.Random(SEED)
    await shop.create()
    await shop.write(12 * len(shop.rows), deletes=0)
    if ROWS:
        world.tune(commands={"traced_rows": ROWS})
    engine = world.engine(definitions, {"job.apply.threads": 1})
    await engine.setup()
    async with engine._connected() as connection:
        resources = connection.resources
        plans = (await resources.inspector().inspect(await resources.source.read())).plans
        # A view that another reads is taken as it is, and is about to change.
        plans = {name: plan for name, plan in plans.items() if not any(t.name in plans for t in plan.view.tables)}

        async def stored(plan):
            [rows] = await resources.store.db.read(Query(f"SELECT * FROM {plan.name};"))
            return sorted(as_rows(rows), key=repr)

        async def catch_up():
            async with engine.running():
                assert (await engine.caught_up()).ok
            return {name: await stored(plan) for name, plan in plans.items()}

        before = await catch_up()
        await shop.write(5 * len(shop.rows), deletes=0.3)
        followed = []
        for name, plan in plans.items():
            reader = await open_reader(resources.store, plan)
            columns = plan.target.key_columns
            rows = choose.sample(before[name], min(KEYS, len(before[name])))
            keys = [(python_values(columns, values_in(row, plan.target.key)), None) for row in rows]
            keys += [(key[:1], None) for key, _ in keys[:1] if len(key) > 1 and THOROUGH]
            for table in list(dict.fromkeys(each.name for each in plan.view.tables))[: 3 if THOROUGH else 1]:
                width, kinds = SHOP[table]
                keys += [(tuple(choose.choice(v) for _, v in list(kinds.values())[:width]), table) for _ in range(KEYS)]
            followed += [(plan, await follow(resources, reader, *key)) for key in keys]
        after = await catch_up()

    with Duck(shop.types, definitions) as duck:
        for table, rows in shop.rows.items():
            duck.load(table, rows.values())
        for name in plans:
            assert not duck.differences(name, await world.sql(f"SELECT * FROM {name}"))
    for plan, (sought, trace) in followed:
        text = report(plan, sought, trace, Standing())
        context = f"{plan.view.sql and plan.view.sql.text}\n{text}"
        print(context)
        if ROWS and trace.caveats:
            assert "the view is right" not in text
            continue
        assert (trace.failure, trace.caveats) == (None, {}), context
        keys = {values_in(row, plan.target.key) for row in (*trace.given, *trace.stored)}
        if sought.source:
            truth = [row for row in after[plan.name] if values_in(row, plan.target.key) in keys]
        else:
            truth = list(filter(sought.wanted.accepts, after[plan.name]))
        assert len(trace.given) == len(truth), context
        assert not wrong_rows(plan, trace.given, truth), context
        assert not [each for each in trace.sightings if LOWERED.search(each.rows + each.reason)], context
        if trace.given and not plan.helpers:
            assert sought.source or any(each.fate is Fate.TAKEN for each in trace.sightings), context
