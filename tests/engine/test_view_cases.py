"""Each view in tests/cases/views equals its query, and is kept by look-ups. SEED chooses the writes.

CASE runs only the cases whose name holds that text, each in a database of its own.
"""

import contextlib
import os
from pathlib import Path

import pytest

from tests.engine.view_cases import Shop, read_cases
from tests.oracle import Duck

SEED = int(os.environ.get("SEED", 1))
CASE = os.environ.get("CASE")
CASES_IN_A_DATABASE = 16


def groups():
    size = CASES_IN_A_DATABASE if CASE is None else 1
    for file in sorted((Path(__file__).parents[1] / "cases" / "views").glob("*.sql")):
        cases = [case for case in read_cases(file) if (CASE or "") in case.name]
        # A scan is counted by table, so a case that may scan would hide another's.
        for alike in ([case for case in cases if not case.scans], [case for case in cases if case.scans]):
            for at in range(0, len(alike), size):
                yield pytest.param(alike[at : at + size], id=f"{file.stem}, from {alike[at].name}")


@pytest.mark.parametrize("cases", list(groups()))
async def test_the_views_equal_their_queries(world, cases):
    definitions = "".join(case.definitions for case in cases)
    case_of = {view: case.name for case in cases for view in case.views}
    shop = Shop(world, definitions, SEED)
    size = len(shop.rows)
    await shop.create()
    await shop.write(12 * size, deletes=0)
    engine = world.engine(definitions, {"job.apply.threads": 1})
    await engine.setup()
    warnings = [problem for problem in (await engine.validate()).problems if problem.severity != "note"]
    assert {(case_of.get(each.view), each.code) for each in warnings} == {
        (case.name, code) for case in cases for code in case.warns
    }, "\n".join(map(str, warnings))
    always_empty = set(case_of)

    async def compare(step):
        for table, rows in shop.rows.items():
            duck.load(table, rows.values())
        wrong = {}
        for view, name in case_of.items():
            if stored := await world.sql(f"SELECT * FROM {view}"):
                always_empty.discard(view)
            if differences := duck.differences(view, stored):
                wrong[f"{name} ({view})"] = differences[:5]
        assert not wrong, f"after {step}: {wrong}"

    async def restart():
        await shop.write(3 * size)
        await running.aclose()
        await shop.write(3 * size)
        await running.enter_async_context(engine.running())

    steps = [
        ("writes", lambda: shop.write(8 * size)),
        ("one write", lambda: shop.write(1)),
        ("a few writes", lambda: shop.write(size)),
        ("a restart", restart),
        ("deletes", lambda: shop.write(6 * size, deletes=0.6)),
        ("emptying", shop.empty),
        ("refilling", lambda: shop.write(8 * size)),
    ]
    may_scan = {table for case in cases for table in case.scans}
    async with contextlib.AsyncExitStack() as stack:
        duck = stack.enter_context(Duck(shop.types, definitions))
        running = await stack.enter_async_context(contextlib.AsyncExitStack())
        await running.enter_async_context(engine.running())
        assert (await engine.caught_up()).ok
        await compare("the first scan")
        for step, take in steps:
            world.server.queries.clear()
            await take()
            assert (await engine.caught_up()).ok
            assert not _scanning(world.server.queries, but=may_scan), f"during {step}"
            await compare(step)
    assert not [case_of[view] for view in always_empty], "with this seed, these cases show nothing"


def _scanning(queries, but):
    """For each scanned table, a query that scans it. The engine's own tables are small, and do not count."""
    found = {table: query.text for query in queries for table in query.scanned - but}
    return {table: text for table, text in found.items() if not table.startswith("mv/")}
