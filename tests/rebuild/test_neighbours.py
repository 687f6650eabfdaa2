"""A rebuild and the other views: those that read this one, and those that share its file."""

import pytest

from materializer import ConfigError
from tests.rebuild.test_rebuilding import tables
from tests.shop import JOINED, ORDERS, stock
from tests.world import script, until

WITH_CODE = JOINED.replace("SELECT", "SELECT o.code AS code,")
NAMELESS = "SELECT o.id AS id, o.status AS status FROM orders AS o"
NAMES = "SELECT v.id AS id, v.name AS name FROM v AS v"


async def test_a_key_that_would_cost_a_dependent_view_its_deletes_is_refused(world):
    await stock(world)
    definitions = script(v=WITH_CODE, w=NAMES)
    async with world.running(definitions):
        with pytest.raises(ConfigError, match=r"w reads v.*only a scan removes an extra row"):
            await world.engine(definitions, {"view.v.key": "code"}).plan_rebuild("v", recreate_feeds=True)


async def test_a_key_that_a_dependent_view_can_live_with_is_warned_of(world, caplog):
    await stock(world)
    definitions = script(v=JOINED, w=NAMES)
    async with world.running(definitions) as owner:
        new = world.engine(definitions, {"view.v.key": "status, id"})
        assert any("w reads v" in each for each in (await new.plan_rebuild("v", recreate_feeds=True)).warnings)
        await new.rebuild("v", recreate_feeds=True)
        await until(lambda: "[duplicate-key]" in caplog.text)
        await world.sql("DELETE FROM orders WHERE id = 3")
        await world.assert_converges(owner)


async def test_a_type_is_refused_only_if_a_dependent_view_cannot_use_it(world):
    def giving(output):
        return script(
            v=f"SELECT o.id AS id, {output} AS n FROM orders AS o",
            w="SELECT v.id AS id, #[ v.n + 1 ]# AS n FROM v AS v",
        )

    await stock(world)
    async with world.running(giving("o.customer_id")):
        with pytest.raises(ConfigError, match=r"w reads v.*refuses this expression"):
            await world.engine(giving("o.code")).plan_rebuild("v", recreate_feeds=True)
        plan = await world.engine(giving("#[ CAST(o.customer_id AS Int32) ]#")).plan_rebuild("v", recreate_feeds=True)
        assert "change the column n from Int64? to Int32?" in plan.changes


async def test_a_view_that_was_dropped_forbids_nothing(world):
    await stock(world)
    async with world.running(ORDERS + script(w=NAMES, handler="g")):
        pass
    await world.sql("DROP TABLE w", "ALTER TABLE v DROP CHANGEFEED feed")
    assert "drop the column name" in (await world.engine(script(v=NAMELESS)).plan_rebuild("v")).changes


async def test_nor_does_what_a_handler_ran_under_its_old_name(world):
    await stock(world)
    async with world.running(script(v=JOINED, w=NAMES, handler="old")):
        pass
    statuses = NAMES.replace("v.name", "v.status")
    async with world.running(script(v=JOINED, w=statuses, handler="new")):
        new = world.engine(script(v=NAMELESS, w=statuses, handler="new"))
        assert "drop the column name" in (await new.plan_rebuild("v", recreate_feeds=True)).changes


@pytest.mark.parametrize("has_owner", [True, False])
async def test_the_file_may_add_another_view_too(world, has_owner):
    await stock(world)
    new = world.engine(script(v=WITH_CODE, u=NAMELESS))
    async with world.running(ORDERS):
        if has_owner:
            await new.rebuild("v")
    if not has_owner:
        await new.rebuild("v")
    async with new.running():
        await world.assert_converges(new)
        assert (await new.status()).views["v"].rebuild.phase == "done"


async def test_a_key_of_two_columns_is_split_once(world):
    await stock(world)
    async with world.running(ORDERS) as owner:
        new = world.engine(ORDERS, {"view.v.key": "status, id", "view.v.partitioning.count": 2})
        assert any("PARTITION_AT_KEYS = ((" in each for each in (await new.plan_rebuild("v")).statements)
        await new.rebuild("v")
        await world.assert_converges(owner)


async def test_a_new_view_on_this_one_must_wait_and_nothing_is_created_for_it(world):
    await stock(world)
    async with world.running(ORDERS):
        with pytest.raises(ConfigError, match="The new view w reads v"):
            await world.engine(script(v=WITH_CODE, w=NAMES)).rebuild("v")
        assert await tables(world) == ["v"]
        assert (await world.engine(script(v=WITH_CODE)).plan_rebuild("v")).changes


async def test_no_column_is_added_to_a_neighbour_where_nothing_would_fill_it(world):
    await stock(world)
    await world.engine(script(v=JOINED, u=NAMELESS)).setup()
    newer = world.engine(script(v=JOINED, u=JOINED))
    assert (await newer.rebuild("v")).phase == "done"
    assert ["u has no column name" in problem.message for problem in (await newer.validate()).problems] == [True]


async def test_no_right_on_a_dependent_views_table_is_needed(world):
    await stock(world)
    async with world.running(ORDERS + script(w=NAMES, handler="g")):
        pass
    world.faults.fail_queries("`/local/w`", "UNAUTHORIZED", times=None)
    new = world.engine(ORDERS, {"view.v.key": "status, id"})
    assert (await new.plan_rebuild("v", recreate_feeds=True)).changes
