"""`plan` and `apply` on views that group."""

import json

import pytest

from materializer import DefinitionError
from tests.cli.conftest import cli  # noqa: F401
from tests.operations.grouped import (
    BY_NAME,
    BY_STATUS,
    KEEPS_HISTORY,
    NAMED,
    WITH_SUM,
    assert_holds,
    drop_helpers,
    helpers,
    plain,
)
from tests.shop import set_status, stock


async def applied(world, options="", **views):
    """The first view's change, after which nothing must be left to change."""
    engine = world.engine(plain(options, **views))
    [change, *_] = (await engine.plan()).changes
    await engine.apply()
    await assert_holds(world, **views)
    after = await engine.plan()
    assert not after.has_changes and not after.warnings, str(after)
    return change


async def test_helper_tables_are_shown_with_their_sizes(world, cli, tmp_path):  # noqa: F811
    await stock(world, orders=100)
    (tmp_path / "views.sql").write_text(plain(v=BY_NAME))
    arguments = ("--url", world.url, "--definitions", "views.sql")
    _, out, _ = await cli("plan", *arguments)
    assert "  reads about 200 rows\n" in out  # Once for the scan, and once for the index on `customer_id`.
    assert "  helper members1: new, about 100 rows, " in out and "  helper totals1: new, up to 100 rows, " in out
    assert "  helper deltas1: new\n" in out

    assert (await cli("apply", *arguments))[0] == 0
    status, out, _ = await cli("plan", "--check", "--json", *arguments)
    sizes = {each["role"]: each for each in json.loads(out)["changes"][0]["helpers"]}
    assert status == 0 and sorted(each["path"] for each in sizes.values()) == [
        f"{world.database}/{name}" for name in await helpers(world)
    ]
    assert [(sizes[role]["exists"], sizes[role]["rows"]) for role in ("members1", "totals1")] == [
        (True, 100),
        (True, 3),
    ]
    assert sizes["members1"]["bytes"] > sizes["totals1"]["bytes"] > 0
    assert "  helper totals1: 3 rows, " in (await cli("plan", "-v", *arguments))[1]
    assert "helper" not in (await cli("plan", *arguments))[1]

    over = await world.engine(plain(v=BY_NAME, w="SELECT n, COUNT(*) AS names FROM v GROUP BY n")).plan()
    assert over.changes[1].rows == 3

    await drop_helpers(world, "totals1")
    change = await applied(world, v=BY_NAME)
    assert (change.action, change.reason, change.rows) == ("change in place", "it needs helper tables", 100)


async def test_new_helpers_make_a_change_a_rebuild(world):
    await stock(world)
    await set_status(world, 1, "paid")
    await applied(world, v=BY_STATUS)
    first = await helpers(world)
    assert (await applied(world, v=f"{BY_STATUS} HAVING COUNT(*) > 1")).action == "change in place"
    assert await helpers(world) == first

    change = await applied(world, v=WITH_SUM)
    assert (change.action, change.rows) == ("rebuild", 10) and "needs other helper tables" in change.reason
    assert not any("helpers" in each for each in change.statements)
    assert {(each.path, each.exists) for each in change.helpers} == {(None, False)}
    assert len(second := await helpers(world)) == 4 and set(second).isdisjoint(first)


async def test_starting_or_ceasing_to_group_is_a_rebuild(world):
    await stock(world)
    await applied(world, v="SELECT id, customer_id AS top FROM orders")
    change = await applied(world, v="SELECT order_id AS id, MAX(id) AS top FROM items GROUP BY order_id")
    assert change.action == "rebuild" and "starts to need helper tables" in change.reason
    change = await applied(world, v="SELECT id, customer_id AS top FROM orders WHERE id > 1")
    assert change.action == "rebuild" and "no longer needs helper tables" in change.reason
    assert not await helpers(world)


async def test_an_index_on_a_helper_waits_for_the_rebuild_that_makes_that(world):
    await stock(world)
    await applied(world, v=BY_STATUS)
    change = await applied(world, v=NAMED)
    assert change.action == "rebuild" and not any("helpers" in each for each in change.statements)


async def test_a_roll_up_may_begin_to_keep_history_but_not_lose_it(world):
    await stock(world)
    await applied(world, v=BY_STATUS)
    assert (await applied(world, KEEPS_HISTORY, v=BY_STATUS)).action == "rebuild"
    assert len(await helpers(world)) == 4
    with pytest.raises(DefinitionError, match="history-lost"):
        await world.engine(plain(KEEPS_HISTORY, v=WITH_SUM)).plan()
    assert (await applied(world, v=f"{BY_STATUS} HAVING COUNT(*) > 1")).action == "change in place"
    assert len(await helpers(world)) == 4
