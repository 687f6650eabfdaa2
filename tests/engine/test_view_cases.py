"""Each view in tests/cases/views equals its query, and is kept by look-ups.

SEED chooses the writes. CASE runs only the cases whose name holds that text, each in a database of its own. To save
time, only the first cases of some files go through a restart and emptying, unless one of the two is set.
"""

import contextlib
import os
import re
from pathlib import Path

import pytest

from tests.engine.view_cases import Shop, read_cases
from tests.oracle import Duck

SEED = int(os.environ.get("SEED", 1))
CASE = os.environ.get("CASE")
CASES_IN_A_DATABASE = 16
THOROUGH = "SEED" in os.environ or CASE is not None
ALWAYS_THOROUGH = ("plain", "ordinary", "groups", "recomputed")


def groups():
    size = CASES_IN_A_DATABASE if CASE is None else 1
    for file in sorted((Path(__file__).parents[1] / "cases" / "views").glob("*.sql")):
        cases = [case for case in read_cases(file) if (CASE or "") in case.name]
        for at in range(0, len(cases), size):
            yield pytest.param(
                cases[at : at + size],
                THOROUGH or (at == 0 and file.stem in ALWAYS_THOROUGH),
                id=f"{file.stem}, from {cases[at].name}",
            )


@pytest.mark.parametrize(("cases", "thorough"), list(groups()))
async def test_the_views_equal_their_queries(world, caplog, cases, thorough):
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
        ("writes", lambda: shop.write(6 * size)),
        ("a few writes", lambda: shop.write(size)),
        ("deletes", lambda: shop.write(4 * size, deletes=0.6)),
    ]
    if thorough:
        steps += [
            ("one write", lambda: shop.write(1)),
            ("a restart", restart),
            ("emptying", shop.empty),
            ("refilling", lambda: shop.write(8 * size)),
        ]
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
            assert not _scanning(world.server.queries), f"during {step}"
            await compare(step)
    rescanned = re.findall(r"view (\w+): scanning, because (?!the view is empty)", caplog.text)
    scanned = {case_of[view] for view in rescanned} - {case.name for case in cases if case.may_scan}
    assert scanned == {case.name for case in cases if "join-on-constants" in case.warns and not case.may_scan}
    assert not [case_of[view] for view in always_empty], "with this seed, these cases show nothing"


def _scanning(queries):
    """For each scanned table, a query that scans it. The engine's own tables are small, and do not count."""
    found = {table: query.text for query in queries for table in query.scanned}
    return {table: text for table, text in found.items() if not table.startswith("mv/")}
